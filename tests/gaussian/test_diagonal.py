import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import multivariate_normal
from sklearn.decomposition import FactorAnalysis

from quadpca import Monitor, ProbabilisticPCA, load
from tests.data import low_rank, with_gaps

DEVIATIONS = np.geomspace(0.05, 2.5, 16)


def factors(n, seed=0):
    noise = np.random.default_rng(seed + 9).standard_normal((n, 16)) * DEVIATIONS
    return low_rank(n, d=16, q=3, noise=0, seed=seed) + noise


def test_it_is_as_likely_as_factor_analysis_can_be(tmp_path):
    X = factors(1000)
    ProbabilisticPCA(3, noise="diagonal").fit(X).save(tmp_path / "model")
    model = load(tmp_path / "model")
    C = model.get_covariance()
    assert model.score(X) > FactorAnalysis(3, tol=1e-4, svd_method="lapack").fit(X).score(X) - 1e-3
    assert_allclose(C, model.weights_ @ model.weights_.T + np.diag(model.noise_variance_))
    assert_allclose(model.score_samples(X), multivariate_normal(model.mean_, C).logpdf(X))
    assert_allclose(model.get_precision() @ C, np.eye(16), atol=1e-8)
    Z = model.transform(X)
    assert_allclose(Z, (X - model.mean_) @ np.linalg.solve(C, model.weights_), atol=1e-8)
    assert_allclose(model.transform(model.inverse_transform(Z)), Z, atol=1e-8)


@pytest.mark.parametrize("n_components", [3, None])
def test_each_columns_interval_covers(n_components):
    model = ProbabilisticPCA(n_components, noise="diagonal").fit(with_gaps(factors(3000)))
    assert model.n_components_ == 3
    truth = factors(10_000, seed=1)
    gappy = with_gaps(truth, seed=1)
    filled, deviations = model.impute(gappy, return_std=True)
    covered = np.mean(abs(filled - truth) < 1.96 * deviations, axis=0, where=np.isnan(gappy))
    assert_allclose(covered, 0.95, atol=0.03)


@pytest.mark.parametrize("share", [0, 0.2])
def test_units_do_not_matter(share):
    X, units = with_gaps(factors(300), share), np.geomspace(1e-8, 1e8, 16)
    plain, stretched = (ProbabilisticPCA(3, noise="diagonal").fit(rows) for rows in (X, X * units))
    assert_allclose(stretched.noise_variance_, plain.noise_variance_ * units**2, rtol=1e-4)
    assert_allclose(stretched.transform(X * units), plain.transform(X), atol=1e-4)


def test_copies_and_constants_leave_the_density_finite():
    X = factors(300)
    X = np.column_stack([X, X[:, 0], np.ones(300)])
    assert np.isfinite(ProbabilisticPCA(3, noise="diagonal").fit(X).score_samples(X)).all()


def test_a_monitor_over_it_keeps_its_rate():
    monitor = Monitor.from_model(ProbabilisticPCA(3, noise="diagonal").fit(factors(3000)))
    assert 0.002 < np.mean(monitor.predict(factors(5000, seed=1)) < 0) < 0.025
