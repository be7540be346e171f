"""Rows that count more or less than others, and columns that do not count."""

import dask.array as da
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from quadpca import MixturePCA, ProbabilisticPCA, QuadraticPCA, load
from tests.data import curved, errors, low_rank, with_gaps

BOTH = pytest.mark.parametrize("make", [QuadraticPCA, ProbabilisticPCA])


def counts(n):
    return np.random.default_rng(0).integers(0, 4, n)


@pytest.mark.parametrize(
    "settings", [{"alpha": 2.0}, {"alpha": 1e-16}, {"alpha": 2.0, "scale": True}]
)
@pytest.mark.parametrize(
    ("n", "d", "q"), [(300, 12, 3), (40, 100, 3), (60, 30, 12), (14_000, 12, 3)]
)
def test_whole_weights_repeat_rows(n, d, q, settings):
    X, new, weights = curved(n, d), curved(20, d, seed=1), counts(n)
    weighted = QuadraticPCA(q, **settings).fit(X, sample_weight=weights)
    repeated = QuadraticPCA(q, **settings).fit(X.repeat(weights, axis=0))
    for name in ("mean_", "components_", "explained_variance_", "singular_values_"):
        assert_allclose(getattr(weighted, name), getattr(repeated, name), atol=1e-8)
    T = repeated.transform(new)
    assert_allclose(weighted.decode(T, 1), repeated.decode(T, 1), atol=1e-5)


@pytest.mark.parametrize("noise", ["isotropic", "diagonal"])
@pytest.mark.parametrize("share", [0, 0.1])
def test_whole_weights_repeat_rows_in_the_likelihood(share, noise):
    X, weights = with_gaps(low_rank(200), share), counts(200)
    weighted = ProbabilisticPCA(3, noise=noise, tol=1e-10).fit(X, sample_weight=weights)
    repeated = ProbabilisticPCA(3, noise=noise, tol=1e-10).fit(X.repeat(weights, axis=0))
    assert_allclose(weighted.score_samples(X), repeated.score_samples(X), atol=5e-3)


@pytest.mark.parametrize(
    "container", [np.asarray, sparse.csr_array, lambda X: da.from_array(X, (250, 12))]
)
def test_other_weights_have_no_unit(container):
    X, weights = curved(600), np.random.default_rng(0).random(600) * (counts(600) > 0)
    small = QuadraticPCA(3).fit(container(X), sample_weight=weights * 1e-6)
    large = QuadraticPCA(3).fit(X, sample_weight=weights * 1e3)
    assert_allclose(small.mean_, np.average(X, axis=0, weights=weights))
    assert_allclose(small.score_samples(X), large.score_samples(X), atol=1e-4)


def test_held_out_errors_follow_the_weights():
    quiet, loud = curved(1000), curved(1000, noise=1, seed=1)
    model = QuadraticPCA(3).fit(np.vstack([quiet, loud]), sample_weight=np.repeat([1, 1e-5], 1000))
    new = curved(2000, seed=2)
    error = errors(new, model.decode(model.transform(new), 1)).mean()
    assert model.held_out_error_ == pytest.approx(error, rel=0.5)
    assert error < 0.05 * errors(new, model.decode(model.transform(new), 0)).mean()


@BOTH
@pytest.mark.parametrize(
    ("weights", "message"),
    [([1, 2], "each of the 30 rows"), ([1] * 29 + [-2], "is -2 at row 29"), ([np.nan] * 30, "nan")],
)
def test_bad_weights_are_named(make, weights, message):
    with pytest.raises(ValueError, match=message):
        make(2).fit(curved(30), sample_weight=weights)


@pytest.mark.parametrize("make", [QuadraticPCA, ProbabilisticPCA, lambda q: MixturePCA(q, 1)])
@pytest.mark.parametrize("share", [0, 0.05])
def test_empty_columns_are_left_out_and_come_back_as_nan(make, share, tmp_path):
    sea = with_gaps(curved(200), share)
    land = [0, 6, 14]
    field = np.insert(sea, [0, 5, 12], np.nan, axis=1)
    make(3).fit(field).save(tmp_path / "model")
    model, right = load(tmp_path / "model"), make(3).fit(sea)
    assert_array_equal(model.components_[..., land], 0)
    T = right.transform(sea)
    assert_allclose(model.transform(field), T, atol=1e-9)
    assert_allclose(model.transform(np.insert(sea, [0, 5, 12], 7, axis=1)), T, atol=1e-9)
    assert_allclose(model.score_samples(field), right.score_samples(sea))
    for found, expected in [
        (model.inverse_transform(T), right.inverse_transform(T)),
        (model.impute(field), right.impute(sea)),
        (model.sample(4, 0), right.sample(4, 0)),
    ]:
        assert_allclose(found, np.insert(expected, [0, 5, 12], np.nan, axis=1), atol=1e-9)


def test_a_column_of_no_weight_does_not_reach_the_scores():
    X, weights = curved(300), np.append(np.linspace(1, 2, 11), 0)
    model = QuadraticPCA(3, column_weights=weights).fit(X)
    right = QuadraticPCA(3, column_weights=weights[:11]).fit(X[:, :11])
    changed = X + np.eye(12)[11] * 1e6
    assert_allclose(model.transform(changed), right.transform(X[:, :11]))
    assert_allclose(model.reconstruct(X)[:, :11], right.reconstruct(X[:, :11]))
    assert_allclose(model.reconstruct(X)[:, 11], X[:, 11].mean())
    assert_array_equal(model.impute(changed), changed)
    assert_array_equal(model.jacobian(X[:2, :3])[:, 11], 0)
