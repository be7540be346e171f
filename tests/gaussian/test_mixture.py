from itertools import islice

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp, softmax
from scipy.stats import multivariate_normal
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import adjusted_rand_score
from sklearn.mixture import GaussianMixture

from quadpca import MixturePCA, ProbabilisticPCA, load
from quadpca._data.rows import Rows
from quadpca.gaussian.distribution import Gaussian
from quadpca.gaussian.em import em_steps
from quadpca.gaussian.mixture import Mixture
from tests.data import low_rank, process, with_gaps


def planted(n, count, d=10, q=2, apart=3.0, seed=0):
    """Rows from Gaussians of falling shares and rising noise, and their labels."""
    shape, rng = np.random.default_rng(count * d), np.random.default_rng(seed)
    shares = np.linspace(2, 1, count)
    labels = rng.choice(count, n, p=shares / shares.sum())
    means, W = apart * shape.standard_normal((count, d)), shape.standard_normal((count, d, q))
    noise = np.linspace(0.2, 0.4, count)[labels, None] * rng.standard_normal((n, d))
    return means[labels] + np.matvec(W[labels], rng.standard_normal((n, q))) + noise, labels


X, LABELS = planted(900, 3)
MODEL = MixturePCA(2, 3).fit(X)


@pytest.mark.parametrize(
    ("count", "q", "apart", "share"),
    [(1, 3, 3, 0), (1, 2, 3, 0.2), (2, 1, 0, 0), (3, 2, 3, 0.2), (5, 3, 3, 0)],
)
def test_the_planted_sizes_are_chosen(count, q, apart, share):
    rows, labels = planted(1000, count, 12, q, apart)
    rows = with_gaps(rows, share)
    model = MixturePCA().fit(rows)
    assert (model.n_mixtures_, model.n_components_) == (count, q)
    assert adjusted_rand_score(labels, model.predict(rows)) > (0.98 if apart else 0.6)


def test_the_planted_parameters_are_found():
    assert_array_equal(MODEL.predict(X), LABELS)
    assert_allclose(MODEL.shares_, np.bincount(LABELS) / len(X))
    assert_allclose(MODEL.noise_variance_**0.5, [0.2, 0.3, 0.4], rtol=0.05)
    for k in range(3):
        alone = ProbabilisticPCA(2).fit(X[k == LABELS])
        assert_allclose(MODEL.weights_[k], alone.weights_, atol=1e-3)
        assert_allclose(MODEL.components_[k], alone.components_, atol=1e-3)
        assert_allclose(MODEL.transform(X)[k == LABELS], alone.transform(X[k == LABELS]), atol=1e-2)


@pytest.mark.parametrize("q", [3, 4])
def test_at_full_rank_it_is_a_gaussian_mixture(q):
    rows, _ = planted(600, 3, d=4, apart=1.2)
    ours = MixturePCA(q, 3, tol=1e-10).fit(rows)
    theirs = GaussianMixture(3, tol=1e-10, reg_covar=0, n_init=3, random_state=0).fit(rows)
    order = np.argsort(-theirs.weights_)
    assert ours.score(rows) == pytest.approx(theirs.score(rows), abs=1e-6)
    assert_allclose(ours.get_covariance(), theirs.covariances_[order], atol=2e-3)
    assert_allclose(ours.predict_proba(rows), theirs.predict_proba(rows)[:, order], atol=2e-3)
    assert_allclose(ours.get_precision() @ ours.get_covariance(), [np.eye(4)] * 3, atol=1e-9)
    assert ours.transform(rows).shape == (600, q)


def test_on_complete_rows_one_step_is_the_weighted_closed_form():
    start = Mixture(
        MODEL.shares_, tuple(Gaussian(mean, np.eye(10, 2), 1.0) for mean in MODEL.mean_)
    )
    _, (stepped, _) = islice(em_steps(Rows(X), start), 2)
    for gaussian, weights in zip(stepped.gaussians, start.responsibilities(X).T, strict=True):
        variances, axes = np.linalg.eigh(np.cov(X.T, aweights=weights, bias=True))
        variances[:-2] = variances[:-2].mean()
        assert_allclose(gaussian.covariance(), axes * variances @ axes.T, atol=1e-9)


def test_rows_with_gaps_get_the_conditional_mixture():
    rows = with_gaps(X[:30], 0.7)
    rows = rows[~np.isnan(rows).all(axis=1)]
    filled, deviations = MODEL.impute(rows, return_std=True)
    for i, row in enumerate(rows):
        seen, joint, means, variances = ~np.isnan(row), [], [], []
        for share, mean, C in zip(MODEL.shares_, MODEL.mean_, MODEL.get_covariance(), strict=True):
            inner = C[np.ix_(seen, seen)]
            joint.append(np.log(share) + multivariate_normal(mean[seen], inner).logpdf(row[seen]))
            slopes = C[:, seen] @ np.linalg.inv(inner)
            means.append(mean + slopes @ (row - mean)[seen])
            variances.append(np.diag(C - slopes @ C[seen]))
        weights = softmax(joint)
        assert MODEL.score_samples(rows)[i] == pytest.approx(logsumexp(joint))
        assert_allclose(MODEL.predict_proba(rows)[i], weights, atol=1e-9)
        assert_allclose(filled[i], weights @ means, atol=1e-9)
        second_moments = weights @ (np.array(variances) + np.square(means))
        assert_allclose(deviations[i] ** 2, second_moments - filled[i] ** 2, atol=1e-8)


@pytest.mark.parametrize("share", [0, 0.4])
def test_em_never_lowers_the_likelihood(share):
    rng = np.random.default_rng(0)
    gaussians = tuple(Gaussian(row, rng.standard_normal((10, 2)), 9.0) for row in X[:4])
    steps = em_steps(Rows(with_gaps(X, share), allow_nan=True), Mixture(np.ones(4) / 4, gaussians))
    history = [value for _, value in islice(steps, 30)]
    assert np.diff(history).min() > -1e-10
    assert history[-1] > history[0] + 5


@pytest.mark.filterwarnings("ignore:Only . of n_mixtures")
@pytest.mark.parametrize("n_mixtures", [None, 3])
@pytest.mark.parametrize(("n_distinct", "jitter", "share"), [(1, 0, 0), (3, 0, 0), (1, 1e-9, 0.1)])
def test_no_gaussian_collapses_onto_repeated_rows(n_mixtures, n_distinct, jitter, share):
    rows, labels = planted(600, 2)
    repeats = np.tile(rows[:n_distinct] + 1, (90 // n_distinct, 1))
    repeats += jitter * np.random.default_rng(0).standard_normal(repeats.shape)
    model = MixturePCA(2, n_mixtures).fit(with_gaps(np.vstack([rows, repeats]), share))
    assert model.noise_variance_.min() > 0.01
    assert adjusted_rand_score(labels, model.predict(rows)) > 0.7


def test_too_few_rows_for_the_mixtures_asked_is_said():
    with pytest.warns(ConvergenceWarning, match="Only [12] of n_mixtures=5"):
        MixturePCA(2, 5).fit(X[:30])


def test_held_out_runs_keep_drift_from_passing_for_mixtures():
    rows = process(1500, memory=0.98)
    assert MixturePCA(3, max_mixtures=3).fit(rows).n_mixtures_ == 3
    assert MixturePCA(3).fit(rows, groups=np.arange(1500) // 150).n_mixtures_ == 1


def test_a_column_that_one_gaussian_never_observes():
    rows = X.copy()
    rows[LABELS == 1, 0] = np.nan
    model = MixturePCA(2, 3).fit(rows)
    assert_array_equal(model.predict(rows), LABELS)
    assert np.isfinite(model.impute(rows)).all()


def test_one_mixture_is_probabilistic_pca():
    rows = low_rank(300)
    ours, single = MixturePCA(3, 1).fit(rows), ProbabilisticPCA(3).fit(rows)
    assert_allclose(ours.score_samples(rows), single.score_samples(rows))
    assert_allclose(ours.inverse_transform(np.eye(3)), single.inverse_transform(np.eye(3)))


def test_scores_come_back_under_their_own_gaussian():
    rebuilt = MODEL.inverse_transform(MODEL.transform(X), LABELS)
    axes, centred = MODEL.components_[LABELS], X - MODEL.mean_[LABELS]
    assert_allclose(rebuilt - X + centred, np.vecmat(np.matvec(axes, centred), axes), atol=1e-9)
    for labels in (None, LABELS[1:], LABELS + 1):
        with pytest.raises(ValueError, match=r"labels=model\.predict"):
            MODEL.inverse_transform(MODEL.transform(X), labels)


def test_samples_have_each_gaussians_share_and_mean():
    drawn = MODEL.sample(20_000, random_state=0)
    labels = MODEL.predict(drawn)
    assert_allclose(np.bincount(labels[:10_000]) / 10_000, MODEL.shares_, atol=0.02)
    assert_allclose([drawn[labels == k].mean(axis=0) for k in range(3)], MODEL.mean_, atol=0.1)


def test_a_saved_mixture_answers_alike(tmp_path):
    MODEL.save(tmp_path / "model")
    loaded, rows = load(tmp_path / "model"), with_gaps(X)
    assert loaded.get_params() == MODEL.get_params()
    assert_allclose(loaded.impute(rows), MODEL.impute(rows), atol=1e-12)
    assert_allclose(loaded.components_, MODEL.components_)
