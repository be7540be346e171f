import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import multivariate_normal
from sklearn.model_selection import GridSearchCV

from quadpca import ProbabilisticPCA, QuadraticPCA
from tests.data import curved, low_rank, with_gaps


def parabola(n, seed=0):
    t, noise = np.random.default_rng(seed).standard_normal((2, n))
    return np.column_stack([3 * t, 0.6 * t**2 + 0.3 * noise])


@pytest.mark.parametrize("q", [1, 3, 12])
@pytest.mark.parametrize("n", [20, 400])
def test_a_linear_decoder_has_the_density_of_probabilistic_pca(n, q):
    X, new = low_rank(n), with_gaps(low_rank(50, seed=1), 0.05)
    ours, gaussian = QuadraticPCA(q, alpha=np.inf).fit(X), ProbabilisticPCA(q).fit(X)
    assert_allclose(ours.score_samples(new), gaussian.score_samples(new))
    assert_allclose(ours.sample(5, random_state=0), gaussian.sample(5, random_state=0))
    assert ours.residual_variance_ == gaussian.noise_variance_


def test_with_every_component_it_is_the_full_gaussian():
    X = low_rank(300)
    right = multivariate_normal(X.mean(axis=0), np.cov(X.T, bias=True)).logpdf(X)
    assert_allclose(QuadraticPCA().fit(X).score_samples(X), right, rtol=1e-6)


@pytest.mark.parametrize("weights", [None, [3, 0.5]])
def test_it_integrates_to_one_and_its_samples_follow_it(weights):
    model = QuadraticPCA(1, column_weights=weights).fit(parabola(2000))
    assert model.decoder_ == "dense"
    grid = np.stack(np.meshgrid(np.arange(-18, 18, 0.04), np.arange(-4, 14, 0.04)), -1).reshape(
        -1, 2
    )
    likelihoods = model.score_samples(grid)
    masses = np.exp(likelihoods) * 0.04**2
    assert masses.sum() == pytest.approx(1, abs=1e-3)
    drawn = model.sample(50_000, random_state=0)
    assert_allclose(drawn.mean(axis=0), masses @ grid, atol=0.05)
    assert model.score(drawn) == pytest.approx(masses @ likelihoods, abs=0.02)


def test_it_comes_close_to_the_planted_density():
    new = parabola(5000, seed=1)
    planted = -np.log(2 * np.pi * np.e * 3 * 0.3)
    model = QuadraticPCA(1).fit(parabola(5000))
    assert model.residual_variance_ == pytest.approx(0.3**2, rel=0.15)
    assert model.score(new) == pytest.approx(planted, abs=0.1)
    assert ProbabilisticPCA(1).fit(parabola(5000)).score(new) < planted - 0.9


def test_scaling_adds_its_jacobian():
    X, units = curved(500), np.geomspace(1e-3, 10, 12)
    plain, stretched = (QuadraticPCA(3, scale=True).fit(rows) for rows in (X, X * units))
    expected = plain.score_samples(X) - np.log(units).sum()
    assert_allclose(stretched.score_samples(X * units), expected, rtol=1e-5)


def test_a_row_with_gaps_is_judged_by_its_other_cells():
    model, new = QuadraticPCA(3).fit(curved(2000)), curved(200, seed=1)
    new[:, 5] = np.nan
    shuffled = np.random.default_rng(0).permuted(new, axis=0)
    assert np.mean(model.score_samples(new) > model.score_samples(shuffled)) > 0.95
    assert model.score_samples(np.full((1, 12), np.nan)) == 0


def test_a_grid_search_finds_the_rank():
    search = GridSearchCV(QuadraticPCA(), {"n_components": range(3, 9)}, cv=3)
    assert search.fit(low_rank(600, d=20, q=5, noise=1)).best_params_ == {"n_components": 5}
