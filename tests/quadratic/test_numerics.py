"""Inputs that commonly break PCA codes."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from quadpca import ProbabilisticPCA, QuadraticPCA
from quadpca._data import rows
from tests.data import curved, low_rank

BOTH = pytest.mark.parametrize("estimator", [QuadraticPCA, ProbabilisticPCA])
SHAPES = pytest.mark.parametrize(("n", "d"), [(9000, 12), (40, 60)])


@BOTH
def test_two_close_rows_far_from_the_origin(estimator):
    X = np.array([[10001, 10000], [10000, 10001]], np.float32)
    assert_allclose(estimator(1).fit(X).components_, [[0.5**0.5, -(0.5**0.5)]], rtol=1e-6)


@BOTH
@SHAPES
def test_a_large_offset_costs_float32_nothing(estimator, n, d):
    X = (curved(n, d) / 2 + 1e6).astype(np.float32)
    single, double = estimator(3).fit(X), estimator(3).fit(X.astype(float))
    assert_allclose(single.components_, double.components_, atol=1e-5)
    assert_allclose(single.explained_variance_, double.explained_variance_, rtol=1e-5)
    assert_allclose(single.transform(X), double.transform(X.astype(float)), atol=1e-4)


@SHAPES
@pytest.mark.parametrize("scale", [False, True])
@pytest.mark.parametrize("unit", [1e-30, 1e-9, 1e9, 1e30])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_units_do_not_matter(n, d, scale, unit, dtype):
    X = curved(n, d).astype(dtype)
    plain, scaled = (QuadraticPCA(3, scale=scale).fit(X * dtype(u)) for u in (1, unit))
    assert scaled.decoder_ == plain.decoder_ == "dense"
    tolerance = 0.03 if dtype is np.float32 else 1e-7
    assert_allclose(scaled.reconstruct(X * unit) / unit, plain.reconstruct(X), atol=tolerance)


@SHAPES
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_more_components_than_the_rank(n, d, dtype):
    X = low_rank(n, d, q=2, noise=0).astype(dtype)
    model = QuadraticPCA(5).fit(X)
    assert_allclose(model.components_ @ model.components_.T, np.eye(5), atol=1e-6)
    assert_allclose(model.inverse_transform(model.transform(X)), X, atol=1e3 * np.finfo(dtype).eps)
    assert np.median(model.calibration_.t2) < 3


@SHAPES
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_constant_column_comes_back(n, d, dtype):
    X = curved(n, d).astype(dtype)
    X[:, 4] = 0.1
    assert_allclose(QuadraticPCA(3, scale=True).fit(X).reconstruct(X)[:, 4], X[:, 4], rtol=1e-6)


@BOTH
@pytest.mark.parametrize("q", [None, 2])
@pytest.mark.parametrize(
    "X", [np.ones((9, 4)), np.zeros((3, 8)), np.eye(6), np.eye(6).repeat(9, 0)]
)
def test_tied_and_zero_eigenvalues(estimator, q, X):
    assert np.isfinite(estimator(q).fit(X).score(X))


@pytest.mark.parametrize("unit", [1e-100, 1e100])
@pytest.mark.parametrize(("n", "d"), [(400, 300), (1300, 1250)])
def test_iterating_for_the_leading_axes_works_in_extreme_units(n, d, unit):
    X = curved(n, d)
    plain, scaled = (QuadraticPCA(3, alpha=np.inf).fit(X * u) for u in (1, unit))
    assert_allclose(scaled.explained_variance_ / unit**2, plain.explained_variance_)
    assert_allclose(scaled.components_, plain.components_, atol=1e-10)


@pytest.mark.parametrize(("n", "copies"), [(3, 1), (3, 4), (10, 1)])
def test_axes_past_a_folds_rank_do_not_hide_the_held_out_error(n, copies):
    X, new = np.split(np.random.default_rng(0).standard_normal((n + 200, 500)), [n])
    model = QuadraticPCA(n - 1).fit(X.repeat(copies, axis=0))
    assert model.held_out_error_ == pytest.approx(model.reconstruction_error(new), rel=0.25)


@pytest.mark.parametrize("n", [4001, 12_001])
def test_order_and_batch_size_do_not_matter(n, monkeypatch):
    X = curved(n)
    whole = QuadraticPCA(3).fit(X)
    monkeypatch.setattr(rows, "BLOCK_VALUES", 1)  # every pass then ends on a block of one row
    streamed = QuadraticPCA(3).fit(X[::-1])
    assert_allclose(streamed.components_, whole.components_, atol=1e-10)
    assert_allclose(streamed.reconstruct(X[:50]), whole.reconstruct(X[:50]), atol=1e-8)


@BOTH
@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.int64])
def test_integers_do_not_wrap(estimator, dtype):
    X = curved(300)
    X = ((X - X.min()) / np.ptp(X) * min(np.iinfo(dtype).max, 2**40)).astype(dtype)
    expected = estimator(3).fit(X.astype(float)).transform(X.astype(float))
    assert_allclose(estimator(3).fit(X).transform(X), expected, atol=1e-5 * expected.max())


@BOTH
@SHAPES
def test_read_only_fortran_input(estimator, n, d):
    X = np.asfortranarray(curved(n, d))
    X.flags.writeable = False
    assert_allclose(estimator(3).fit_transform(X), estimator(3).fit_transform(X.copy()), atol=1e-9)
    assert_array_equal(X, curved(n, d))
