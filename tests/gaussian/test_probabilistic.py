from itertools import combinations, islice

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import approx_fprime, minimize
from scipy.stats import multivariate_normal, ortho_group
from sklearn.decomposition import PCA
from sklearn.exceptions import ConvergenceWarning

from quadpca import ProbabilisticPCA
from quadpca._data.rows import Rows
from quadpca.gaussian.distribution import Gaussian
from quadpca.gaussian.em import em_steps
from quadpca.gaussian.mixture import Mixture
from tests.data import low_rank, with_gaps

X = low_rank(300, d=6, q=2)
S = np.cov(X.T, bias=True)
MODEL = ProbabilisticPCA(2).fit(X)
W, NOISE = MODEL.weights_, MODEL.noise_variance_


def likelihood(W, noise, mean=MODEL.mean_, X=X):
    """The mean log-likelihood of the observed cells, by SciPy."""
    C, total = W @ W.T + noise * np.eye(len(W)), 0
    for seen in np.unique(~np.isnan(X), axis=0):
        rows = X[(~np.isnan(X) == seen).all(axis=1)][:, seen]
        total += np.sum(multivariate_normal(mean[seen], C[np.ix_(seen, seen)]).logpdf(rows))
    return total / len(X)


def test_the_density_is_the_multivariate_normal():
    C = MODEL.get_covariance()
    assert_allclose(MODEL.score_samples(X), multivariate_normal(X.mean(axis=0), C).logpdf(X))
    assert_allclose(MODEL.get_precision() @ C, np.eye(6), atol=1e-10)


def test_the_gradient_vanishes():
    point = np.append(W, NOISE)
    gradient = approx_fprime(point, lambda p: likelihood(p[:-1].reshape(6, 2), p[-1]), 1e-8)
    assert_allclose(gradient, 0, atol=1e-4)


def test_the_stationarity_equation_holds():
    assert_allclose(S @ MODEL.get_precision() @ W, W, atol=1e-10)


def test_an_optimiser_finds_the_same_maximum():
    start = np.random.default_rng(0).standard_normal(13)
    found = minimize(lambda p: -likelihood(p[:-1].reshape(6, 2), np.exp(p[-1])), start)
    assert -found.fun == pytest.approx(MODEL.score(X), abs=1e-6)
    assert np.exp(found.x[-1]) == pytest.approx(NOISE, rel=1e-3)


def test_rotation_changes_nothing_but_the_latent_axes():
    R = ortho_group.rvs(2, random_state=0)
    rotated = Gaussian(MODEL.mean_, W @ R, NOISE).posterior(X)
    assert_allclose(rotated.log_likelihoods, MODEL.score_samples(X))
    assert_allclose(rotated.means, MODEL.transform(X) @ R, atol=1e-10)


def test_other_and_smaller_sets_of_eigenvectors_score_lower():
    values, vectors = np.linalg.eigh(S)
    for kept in map(list, [*combinations(range(6), 2), *combinations(range(6), 1)]):
        noise = np.delete(values, kept).mean()
        score = likelihood(vectors[:, kept] * np.sqrt(np.maximum(values[kept] - noise, 0)), noise)
        assert score == pytest.approx(MODEL.score(X)) if kept == [4, 5] else score < MODEL.score(X)


def test_vanishing_noise_gives_whitened_scores():
    clean = low_rank(300, d=6, q=2, noise=1e-5)
    model = ProbabilisticPCA(2).fit(clean)
    whitened = PCA(2, whiten=True).fit_transform(clean) * (300 / 299) ** 0.5
    assert_allclose(model.transform(clean), whitened, atol=1e-8)
    assert_allclose(model.posterior_covariance(clean), 0, atol=1e-9)


def test_the_optimal_reconstruction_is_the_pca_projection():
    pca = PCA(2).fit(X)
    expected = pca.inverse_transform(pca.transform(X))
    assert_allclose(MODEL.inverse_transform(MODEL.transform(X)), expected, atol=1e-10)


def test_posteriors_and_imputations_are_gaussian_conditionals():
    rows, C = with_gaps(X[:20], 0.4), MODEL.get_covariance()
    rows[0] = np.nan
    filled, deviations = MODEL.impute(rows, return_std=True)
    means, covariances = MODEL.transform(rows), MODEL.posterior_covariance(rows)
    for i, row in enumerate(rows):
        seen = ~np.isnan(row)
        inverse, offset = np.linalg.inv(C[np.ix_(seen, seen)]), (row - MODEL.mean_)[seen]
        assert_allclose(means[i], W[seen].T @ inverse @ offset, atol=1e-9)
        assert_allclose(covariances[i], np.eye(2) - W[seen].T @ inverse @ W[seen], atol=1e-9)
        assert_allclose(filled[i], MODEL.mean_ + C[:, seen] @ inverse @ offset, atol=1e-9)
        assert_allclose(deviations[i] ** 2, np.diag(C - C[:, seen] @ inverse @ C[seen]), atol=1e-9)
        assert_array_equal(filled[i, seen], row[seen])


def test_samples_have_the_models_moments():
    drawn = MODEL.sample(100_000, random_state=0)
    assert_allclose(drawn.mean(axis=0), MODEL.mean_, atol=0.05)
    assert_allclose(np.cov(drawn.T), MODEL.get_covariance(), atol=0.2)


@pytest.mark.parametrize("share", [0.05, 0.3, 0.6])
@pytest.mark.parametrize(("n", "d"), [(200, 8), (20, 50)])
def test_em_never_lowers_the_likelihood(n, d, share):
    rows = Rows(with_gaps(low_rank(n, d), share), allow_nan=True)
    start = Gaussian(np.zeros(d), np.random.default_rng(0).standard_normal((d, 3)), 1.0)
    history = [value for _, value in islice(em_steps(rows, Mixture.of(start)), 40)]
    assert np.diff(history).min() > -1e-10
    assert history[-1] > history[0] + 1


def test_em_ends_at_a_maximum_of_the_observed_likelihood():
    gappy = with_gaps(low_rank(150, d=4, q=1), 0.1)
    model = ProbabilisticPCA(1, tol=1e-12).fit(gappy)

    def objective(p):
        return likelihood(p[:4, None], p[8], p[4:8], gappy)

    point = np.concatenate([model.weights_[:, 0], model.mean_, [model.noise_variance_]])
    assert model.score(gappy) == pytest.approx(objective(point))
    assert_allclose(approx_fprime(point, objective, 1e-8), 0, atol=1e-4)


def test_em_fills_noiseless_data_exactly():
    clean = low_rank(200, noise=0)
    gappy = with_gaps(clean, 0.1)
    assert_allclose(ProbabilisticPCA(3).fit(gappy).impute(gappy), clean, atol=1e-4)


def test_em_says_when_it_stopped_early():
    with pytest.warns(ConvergenceWarning, match="max_iter=2"):
        ProbabilisticPCA(2, max_iter=2).fit(with_gaps(X))


def test_noise_averages_every_discarded_eigenvalue_when_wide():
    wide = low_rank(20, d=100)
    model = ProbabilisticPCA(3).fit(wide)
    values = np.linalg.eigvalsh(np.cov(wide.T, bias=True))
    assert model.noise_variance_ == pytest.approx(values[:97].mean())
    expected = likelihood(model.weights_, model.noise_variance_, model.mean_, wide)
    assert model.score(wide) == pytest.approx(expected)


def test_fifty_thousand_columns_need_no_square_matrix():
    rng = np.random.default_rng(0)
    wide = rng.standard_normal((40, 2)) @ rng.standard_normal((2, 50_000))
    wide += 0.5 * rng.standard_normal(wide.shape)
    model = ProbabilisticPCA().fit(wide)
    assert model.n_components_ == 2
    assert model.noise_variance_ == pytest.approx(0.25, rel=0.1)
    assert np.isfinite(model.score(wide))


@pytest.mark.parametrize("share", [0, 0.2])
@pytest.mark.parametrize(("n", "d", "q"), [(500, 12, 3), (400, 40, 11), (60, 100, 4)])
def test_the_planted_count_is_chosen(n, d, q, share):
    assert ProbabilisticPCA().fit(with_gaps(low_rank(n, d, q), share)).n_components_ == q


@pytest.mark.parametrize(("q", "noise"), [(12, 0.3), (3, 0), (5, 0), (None, 0)])
def test_scores_stay_finite_without_noise(q, noise):
    rows = low_rank(100, noise=noise)
    model = ProbabilisticPCA(q).fit(rows)
    assert np.isfinite([model.score(rows), model.score(with_gaps(rows, 0.8))]).all()
    assert model.n_components_ == (q or 3)
