import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.decomposition import PCA
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import Ridge
from sklearn.preprocessing import PolynomialFeatures
from threadpoolctl import threadpool_limits

from quadpca import QuadraticPCA
from quadpca.gaussian.em import Stopping
from tests.data import curved, errors, low_rank, with_gaps

SHAPES = [(300, 12), (12_000, 12), (60, 200), (70, 64)]  # few rows, many, wide, folds wide


def ratio(model, X, g=1):
    T = model.transform(X)
    return errors(X, model.decode(T, g)).sum() / errors(X, model.decode(T, 0)).sum()


@pytest.mark.parametrize("scale", [False, True])
@pytest.mark.parametrize(("n", "d"), SHAPES)
def test_the_encoder_is_pca(n, d, scale):
    X = curved(n, d)
    model = QuadraticPCA(3, scale=scale).fit(X)
    scaled = X / X.std(axis=0, ddof=1) if scale else X
    pca = PCA(3, svd_solver="full").fit(scaled)
    assert_allclose(model.components_, pca.components_, atol=1e-9)
    assert_allclose(model.explained_variance_ratio_, pca.explained_variance_ratio_)
    assert_allclose(model.transform(X), pca.transform(scaled), atol=1e-8)


@pytest.mark.parametrize("share", [0.3, 0.9, 0.999])
def test_a_share_of_variance(share):
    X = curved(300)
    assert QuadraticPCA(share).fit(X).n_components_ == PCA(share).fit(X).n_components_


@pytest.mark.parametrize("alpha", [0.001, 20.0])
@pytest.mark.parametrize("q", [3, 10])
@pytest.mark.parametrize(("n", "d"), SHAPES)
def test_the_decoder_is_the_ridge_on_all_rows(n, d, q, alpha):
    X, fresh = curved(n, d), curved(20, d, seed=1)
    pca = PCA(q, whiten=True, svd_solver="full").fit(X)
    poly = PolynomialFeatures(2).fit(np.zeros((1, q)))

    def features(X):
        F = poly.transform(pca.transform(X))
        return np.where(poly.powers_.max(axis=1) == 2, (F - 1) / 2**0.5, F)

    linear = lambda X: pca.inverse_transform(pca.transform(X))  # noqa: E731
    ridge = Ridge(alpha, fit_intercept=False, solver="svd").fit(features(X), X - linear(X))
    model = QuadraticPCA(q, alpha=alpha).fit(X)
    rebuilt = model.decode(model.transform(fresh), 1)
    assert_allclose(rebuilt, linear(fresh) + ridge.predict(features(fresh)), atol=1e-6)
    assert_allclose(model.transform(rebuilt), model.transform(fresh), atol=1e-8)


@pytest.mark.parametrize("decoder", ["dense", "factored"])
@pytest.mark.parametrize("n", [1500, 12_000])
def test_a_planted_manifold_is_found_and_the_reported_error_is_true(n, decoder):
    model = QuadraticPCA(3, decoder=decoder, n_squares=8).fit(curved(n))
    fresh = curved(5000, seed=1)
    assert model.decoder_ == decoder
    assert ratio(model, fresh) < 0.15
    T = model.transform(fresh)
    assert model.held_out_error_ == pytest.approx(errors(fresh, model.decode(T, 1)).mean(), 0.5)
    assert model.held_out_pca_error_ == pytest.approx(errors(fresh, model.decode(T, 0)).mean(), 0.2)


def test_many_components_take_the_factored_decoder():
    assert QuadraticPCA(150, alpha=1e3).fit(curved(400, d=160)).decoder_ == "factored"


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_noiseless_curve_is_recovered_to_rounding(dtype):
    t = np.linspace(-1, 1, 400)[:, None]
    X = (np.hstack([3 * t, t**2, 0 * t]) @ np.linalg.qr(curved(3, 3, 1))[0]).astype(dtype)
    model = QuadraticPCA(1).fit(X)
    assert np.abs(model.inverse_transform(model.transform(X)) - X).max() < 300 * np.finfo(dtype).eps


def test_collinear_features_are_solved_without_normal_equations():
    t = np.linspace(-1, 1, 600)[:, None]
    X = np.polynomial.chebyshev.chebvander(t[:, 0], 12)[:, 1:] * 0.3 ** np.arange(12)
    model = QuadraticPCA(6).fit(X[::2])
    assert ratio(model, X[1::2]) < 1e-6


@pytest.mark.parametrize(("n", "d", "q"), [(2000, 12, 3), (30, 40, 10), (12_000, 9, 4), (6, 5, 2)])
@pytest.mark.parametrize("seed", range(3))
def test_gaussian_data_gives_pca(n, d, q, seed):
    model = QuadraticPCA(q).fit(low_rank(n, d, seed=seed))
    assert (model.decoder_, model.alpha_) == ("linear", np.inf)
    assert model.held_out_error_ == model.held_out_pca_error_


def test_replicates_do_not_flatter_the_decoder():
    rng = np.random.default_rng(0)
    samples, groups = rng.standard_normal((60, 30)), np.arange(300) % 60
    assert QuadraticPCA(12).fit(samples[groups]).decoder_ == "linear"
    replicates = samples[groups] + 0.05 * rng.standard_normal((300, 30))
    assert QuadraticPCA(12).fit(replicates).decoder_ == "dense"
    assert QuadraticPCA(12).fit(replicates, groups=groups).decoder_ == "linear"


def test_two_large_groups_both_reach_the_decoder():
    X = curved(12_000)
    grouped = QuadraticPCA(3).fit(X, groups=np.arange(12_000) % 2)
    whole = QuadraticPCA(3, alpha=grouped.alpha_).fit(X)
    assert_allclose(grouped.reconstruct(X[:50]), whole.reconstruct(X[:50]), atol=1e-8)


def test_fewer_rows_than_features_does_not_interpolate():
    X = curved(100, d=40, noise=0.2)
    model = QuadraticPCA(20).fit(X)
    assert ratio(model, X) > 0.05
    assert ratio(model, curved(500, d=40, noise=0.2, seed=1)) < 1.02


def test_a_float16_memory_map_is_never_converted_whole(tmp_path):
    X = (curved(1000, d=64) * 1000).astype(np.float16)
    np.save(tmp_path / "x.npy", np.tile(X, (400, 1)))
    mapped = np.load(tmp_path / "x.npy", mmap_mode="r")
    tracemalloc.start()
    with threadpool_limits(1):
        model = QuadraticPCA(3).fit(mapped)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < mapped.nbytes / 2
    assert_allclose(model.components_, PCA(3).fit(X.astype(float)).components_, atol=1e-4)


def test_float32_stays_float32():
    X = curved(300).astype(np.float32)
    model = QuadraticPCA(3).fit(X)
    T, g = model.encode(X)
    assert {a.dtype for a in (T, g, model.decode(T, g), model.inverse_transform(T))} == {X.dtype}
    assert_array_equal(model.decode(T, g), model.reconstruct(X))
    assert model.reconstruction_error(X) == pytest.approx(errors(X, model.reconstruct(X)).mean())


@pytest.mark.parametrize(
    ("settings", "change", "message"),
    [
        ({"n_components": 10}, lambda X: X[:5], "n_components=10.*n_samples=5.*Lower"),
        ({"n_components": 0}, np.copy, "`n_components=0` is not valid"),
        ({"alpha": -1}, np.copy, "alpha=-1"),
        ({"decoder": "cubic"}, np.copy, "decoder='cubic'"),
        ({}, lambda X: X[:1], "1 sample.*at least 2"),
        ({}, lambda X: X * np.nan, "Every column of X is all NaN"),
        ({"column_weights": [1] * 11 + [-4e-8]}, np.copy, "is -4e-08 at column 11.*clip"),
        ({}, lambda X: np.insert(X, 2, np.inf, axis=1), "infinity at row 0, column 2"),
        ({}, lambda X: X * 1e200, "overflow"),
    ],
)
def test_bad_fits_say_why(settings, change, message):
    with pytest.raises(ValueError, match=message):
        QuadraticPCA(**settings).fit(change(curved(50)))


def test_bad_uses_say_why():
    X = curved(50)
    model = QuadraticPCA(3).fit(X)
    with pytest.raises(ValueError, match=r"5 features.*expecting 12.*Give the columns"):
        model.encode(X[:, :5])
    with pytest.raises(ValueError, match=r"12 columns.*3 components"):
        model.inverse_transform(X)
    with pytest.raises(ValueError, match="each of the 50 rows"):
        model.decode(X[:, :3], np.ones(4))
    with pytest.raises(ValueError, match="one label to each row"):
        model.fit(X, groups=[1, 2])


def test_a_fit_too_large_for_memory_is_refused_before_reading_a_row():
    X = np.broadcast_to(np.float32("inf"), (2_000_000, 1000))
    with pytest.raises(MemoryError, match=r"GB is available.*factored"):
        QuadraticPCA(900, decoder="dense").fit(X)


@pytest.mark.parametrize("decoder", ["dense", "factored"])
def test_random_state_moves_the_draws_and_not_the_axes(decoder, tmp_path):
    X = curved(300)
    default, same, other, drawn = (
        QuadraticPCA(3, decoder=decoder, **seed).fit(X)
        for seed in ({}, *({"random_state": s} for s in (0, 1, np.random.default_rng(0))))
    )
    assert_array_equal(default.reconstruct(X), same.reconstruct(X))
    assert_array_equal(default.components_, other.components_)
    assert len({model.held_out_error_ for model in (default, other, drawn)}) == 3
    drawn.save(tmp_path / "model")
    with pytest.raises(ValueError, match="random_state=-1"):
        QuadraticPCA(random_state=-1).fit(X)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("n", "d"), [(700, 300), (400, 500)])
def test_finding_only_the_leading_axes_gives_the_same_model(n, d, dtype):
    X = curved(n, d).astype(dtype)
    quick = QuadraticPCA(3, alpha=1).fit(X)
    whole = QuadraticPCA(quick.explained_variance_ratio_.sum() - 1e-3, alpha=1).fit(X)
    tolerance = 1e-3 if dtype is np.float32 else 1e-9
    assert_allclose(quick.explained_variance_ratio_, whole.explained_variance_ratio_, tolerance)
    assert_allclose(quick.calibration_.spe, whole.calibration_.spe, tolerance)
    T = whole.transform(X)
    assert_allclose(quick.decode(T, 1), whole.decode(T, 1), atol=tolerance)


@pytest.mark.parametrize("offset", [0, 1e4])
def test_wide_batches_keep_their_digits_their_gaps_and_their_errors(offset):
    X = (curved(200, d=80) + offset).astype(np.float32)
    model = QuadraticPCA(3).fit(X)
    assert_allclose(model.transform(X), (X - model.mean_) @ model.components_.T, atol=2e-5)
    X[5, 7] = np.nan
    assert_allclose(model.transform(X), model.transform(model.impute(X)), atol=2e-5)
    X[6, 8] = np.inf
    with pytest.raises(ValueError, match="infinity at row 6, column 8"):
        model.transform(X)


def test_unsettled_fills_name_a_setting_that_the_model_has(monkeypatch):
    monkeypatch.setattr("quadpca.quadratic.incomplete.UNTIL_SETTLED", Stopping(max_iter=2, tol=0))
    with pytest.warns(ConvergenceWarning, match="Lower `n_components`") as caught:
        QuadraticPCA(3).fit(with_gaps(curved(100)))
    assert len(caught) == 1
