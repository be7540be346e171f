from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_digits
from sklearn.linear_model import Ridge

from quadpca import QuadraticPCA, load
from quadpca._data.rows import Rows
from quadpca._format.gains import GAINS, gain_levels
from quadpca._linalg.lift import Products
from quadpca.quadratic import guard_fitting
from tests.data import curved, errors, with_gaps


def units(scale):
    return np.geomspace(0.01, 100, 12) if scale else 1


@cache
def fitted(scale=False, decoder="dense", dtype=np.float64):
    X = (curved(3000, noise=0.2) * units(scale)).astype(dtype)
    return QuadraticPCA(3, scale=scale, decoder=decoder, alpha=10).fit(X)


@settings(max_examples=150)
@given(
    scale=st.booleans(),
    decoder=st.sampled_from(["dense", "factored"]),
    dtype=st.sampled_from([np.float32, np.float64]),
    factor=st.sampled_from([0, 0.01, 0.3, 1, -1, 7, 100, 1e12, 1e25]),
    shift=st.floats(-30, 30),
    noise=st.sampled_from([0, 0.1, 10]),
    seed=st.integers(0, 1000),
)
def test_no_row_is_worse_than_pca(scale, decoder, dtype, factor, shift, noise, seed):
    model, rng = fitted(scale, decoder, dtype), np.random.default_rng(seed)
    X = factor * curved(100, seed=seed) + shift + noise * rng.standard_normal((100, 12))
    X = (X * units(scale)).astype(dtype)
    T, g = model.encode(X)
    for unit in (1, model.scale_) if scale else (1,):
        ours, pca = (errors(X / unit, model.decode(T, gain) / unit) ** 0.5 for gain in (g, 0))
        size = errors(X / unit, 0) ** 0.5 + np.linalg.norm(model.mean_ / unit)
        assert np.all(ours <= pca + 8 * np.finfo(dtype).eps * size)


def test_the_gain_is_nearly_the_best_one_at_any_size():
    model = fitted()
    for factor in (1, 7, 300):
        X = model.mean_ + factor * (curved(200, seed=1) - model.mean_)
        T, g = model.encode(X)
        best = np.min([errors(X, model.decode(T, g * by)) for by in (0, 0.8, 0.9, 1.1, 1.2)], 0)
        assert errors(X, model.decode(T, g)).sum() <= 1.01 * best.sum()
        assert errors(X, model.decode(T, g)).sum() < 0.5 * errors(X, model.decode(T, 0)).sum()


def test_gains_survive_a_byte():
    assert_array_equal(gain_levels(GAINS.astype(np.float32)), np.arange(256))
    assert {0, 1} <= set(GAINS)


@pytest.mark.parametrize("factor", [300, 1e30])
def test_inverse_transform_is_pca_outside_the_training_scores(factor):
    model = fitted(dtype=np.float32)
    T = factor * model.transform(curved(200, seed=1).astype(np.float32))
    assert_array_equal(model.inverse_transform(T), model.decode(T, 0))


def test_the_mean_is_trusted_only_if_the_rows_pass_through_it():
    angle = np.linspace(0, 2 * np.pi, 200)[:, None]
    ring = QuadraticPCA(2).fit(np.hstack([3 * np.cos(angle), 3 * np.sin(angle), np.cos(2 * angle)]))
    assert_array_equal(ring.inverse_transform([[1, 0]]), ring.decode([[1, 0]], 0))
    arch = QuadraticPCA(1).fit(np.hstack([9 * angle, (angle - np.pi) ** 2]))
    assert_allclose(arch.inverse_transform([[0]]), [[9 * np.pi, 0]], atol=1e-9)


def test_inverse_transform_keeps_the_gain_on_familiar_rows():
    model, X = fitted(), curved(5000, noise=0.2, seed=1)
    T = model.transform(X)
    pca, plain = (errors(X, model.decode(T, g)).sum() for g in (0, 1))
    assert pca - errors(X, model.inverse_transform(T)).sum() > 0.95 * (pca - plain)


def test_the_unguarded_polynomial_does_fail():
    model, X = fitted(), 30 * curved(200, seed=1)
    T = model.transform(X)
    assert errors(X, model.decode(T, 1)).sum() > 10 * errors(X, model.decode(T, 0)).sum()


def test_mirrored_digits_get_pca_and_familiar_ones_keep_the_gain(tmp_path):
    train, test = np.split(np.random.default_rng(0).permutation(load_digits().data), [1400])
    QuadraticPCA(12).fit(train).save(tmp_path / "model")
    model = load(tmp_path / "model")

    def ratios(X):
        T = model.transform(X)
        rebuilt = model.decode(T, 1), model.inverse_transform(T)
        return [errors(X, rows).sum() / errors(X, model.decode(T, 0)).sum() for rows in rebuilt]

    unguarded, guarded = ratios(test)
    assert guarded < unguarded + 0.02 < 0.65
    for _ in range(2):
        unguarded, guarded = ratios(2 * model.mean_ - test)
        assert guarded < 1.05 < 2.5 < unguarded
        model.partial_fit(test)


def test_each_score_is_predicted_by_a_ridge_that_lacks_it():
    Z, lift = np.random.default_rng(0).exponential(size=(200, 5)) - 1, Products(4)
    weights = guard_fitting._from_the_others(guard_fitting._sums(lift, Z), 4)
    first, second = np.triu_indices(5)
    for score in range(5):
        used = (first != score + 1) & (second != score + 1) & ((first > 0) | (second == 0))
        ridge = Ridge(guard_fitting._RIDGE * lift.size, fit_intercept=False)
        ridge.fit(lift(Z[:, :4]).T * used, Z[:, score])
        assert_allclose(weights[:, score], ridge.coef_, atol=1e-10)


def test_row_errors_are_those_of_each_decoder_on_observed_cells():
    model = fitted(scale=True)
    X = with_gaps(curved(50, seed=1) * units(True), 0.05)
    T, g = model.encode(X)
    rebuilt = [model.mean_, *(model.decode(T, gain) for gain in (0, 1))]
    rebuilt += [model.inverse_transform(T), model.decode(T, g)]
    expected = [np.nansum(((X - rows) / model.scale_) ** 2, axis=1) for rows in rebuilt]
    found = model._fitted().manifold.errors(Rows(X, allow_nan=True))
    assert_allclose(list(vars(found).values()), expected)
