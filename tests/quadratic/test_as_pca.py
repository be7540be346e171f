"""Each call of scikit-learn's PCA, beside the same call of ours."""

import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import load_digits, load_iris, load_wine
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from quadpca import MixturePCA, ProbabilisticPCA, QuadraticPCA, load
from tests.data import curved, low_rank, with_gaps

ATTRIBUTES = [name for name in vars(PCA().fit(curved(20))) if name.endswith("_")]
DATA = {"tall": curved(300), "wide": curved(30, d=50), "float32": curved(300).astype(np.float32)}


@pytest.mark.parametrize("whiten", [False, True])
@pytest.mark.parametrize("n_components", [None, 1, 3, np.int64(12), 0.95])
@pytest.mark.parametrize("X", DATA.values(), ids=DATA)
def test_the_attributes_and_the_scores(X, n_components, whiten):
    ours = QuadraticPCA(n_components, whiten=whiten).fit(X)
    theirs = PCA(n_components, whiten=whiten, svd_solver="full").fit(X)
    tolerance = 2e-3 if X.dtype == np.float32 else 1e-7
    live = slice(len(X) - 1)  # n rows leave an n-th axis arbitrary
    for name in ATTRIBUTES:
        found, right = (np.atleast_1d(getattr(model, name)) for model in (ours, theirs))
        assert found.shape == right.shape, name
        assert_allclose(found[live], right[live], rtol=tolerance, atol=tolerance, err_msg=name)
    T = theirs.transform(X)
    assert ours.fit_transform(X).dtype == T.dtype
    assert_allclose(ours.transform(X)[:, live], T[:, live], atol=10 * tolerance)
    T = ours.transform(X)
    assert_allclose(ours.decode(T, 0), theirs.inverse_transform(T), atol=10 * tolerance)


@pytest.mark.parametrize("q", [3, 12])
def test_the_covariance_and_the_likelihood_of_plain_pca(q):
    X = low_rank(2000)
    ours, theirs = QuadraticPCA(q, alpha=np.inf).fit(X), PCA(q).fit(X)
    assert_allclose(ours.get_covariance(), theirs.get_covariance(), atol=1e-9)
    assert_allclose(ours.get_precision(), theirs.get_precision(), atol=1e-7)
    assert_allclose(ours.score_samples(X), theirs.score_samples(X), atol=0.02)  # n, not n − 1


@pytest.mark.parametrize(
    "X",
    [
        *(low_rank(n, d, q, seed=n) for n, d, q in [(500, 12, 3), (40, 30, 7), (90, 20, 15)]),
        *(loader().data for loader in (load_iris, load_wine)),
        low_rank(60, 40, 20, noise=4),
    ],
)
def test_minkas_estimate(X):
    assert QuadraticPCA("mle").fit(X).n_components_ == PCA("mle").fit(X).n_components_


def test_every_parameter_is_taken():
    X, settings = curved(100), PCA(2, svd_solver="randomized", copy=False, tol=0.1).get_params()
    before = X.copy()
    assert_allclose(QuadraticPCA(**settings).fit_transform(X), PCA(2).fit_transform(X), atol=1e-8)
    assert_array_equal(X, before)


def test_the_usual_way_to_choose_a_count():
    ratios = QuadraticPCA().fit(load_digits().data).explained_variance_ratio_
    assert np.argmax(np.cumsum(ratios) >= 0.95) + 1 == 29


def test_auto_keeps_nine_tenths_as_do_the_greedy_basis_and_the_command(cli):
    X = curved(300)
    np.save("x.npy", X)
    counts = [
        QuadraticPCA("auto").fit(X).n_components_,
        QuadraticPCA(basis="greedy").fit(X).n_components_,
        cli("fit x.npy -o model")["components"],
    ]
    assert counts == [PCA(0.9).fit(X).n_components_] * 3


def test_a_classifier_downstream_sees_no_difference():
    X, y = load_wine(return_X_y=True)
    ours, theirs = (
        make_pipeline(reducer(5, whiten=True), LogisticRegression()).fit(X, y).predict_proba(X)
        for reducer in (QuadraticPCA, PCA)
    )
    assert_allclose(ours, theirs, atol=1e-6)


def test_every_method_gives_and_takes_whitened_scores(cli):
    X = curved(400)
    plain = QuadraticPCA(3).fit(X)
    QuadraticPCA(3, whiten=True).fit(X).save("model")
    model, units = load("model"), plain.explained_variance_**0.5
    T, g = plain.encode(X, refine=1)
    Z = T / units
    assert_allclose(model.encode(X, refine=1)[0], Z)
    assert_allclose(model.decode(Z, g), plain.decode(T, g), atol=1e-10)
    assert_allclose(model.inverse_transform(Z), plain.inverse_transform(T), atol=1e-10)
    assert_allclose(model.gains(Z), plain.gains(T))
    assert_allclose(model.jacobian(Z), plain.jacobian(T) * units, atol=1e-10)
    assert_allclose(model.score_samples(X), plain.score_samples(X))
    p, (i, j) = model.polynomial(), np.triu_indices(3)
    rebuilt = p.reference + p.constant + Z @ (p.basis + p.linear).T
    assert_allclose(rebuilt + Z[:, i] * Z[:, j] @ p.quadratic.T, plain.decode(T, 1), atol=1e-9)
    np.save("x.npy", X)
    cli("encode model x.npy -o codes.npy")
    cli("decode model codes.npy -o back.npy")
    assert_allclose(np.load("back.npy"), plain.reconstruct(X), atol=1e-5)


@pytest.mark.parametrize("make", [QuadraticPCA, ProbabilisticPCA, MixturePCA])
@pytest.mark.parametrize(
    "copied", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x, 4))]
)
def test_fitted_attributes_cannot_be_changed(make, copied):
    model = copied(make(2).fit(curved(100)))
    with pytest.raises(ValueError, match="read-only"):
        model.components_[0] *= -1
    with pytest.raises(AttributeError, match="`mean_` cannot be set"):
        model.mean_ = np.zeros(12)
    assert model.set_params(n_components=3).fit(curved(100)).n_components_ == 3


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda X: QuadraticPCA(2).partial_fit(X), AttributeError, "cannot start one.*memory map"),
        (lambda X: QuadraticPCA("mle").fit(X[:5]), ValueError, "as many rows as columns"),
        (lambda X: QuadraticPCA(svd_solver="fast").fit(X), ValueError, "svd_solver='fast'"),
    ],
)
def test_a_difference_is_named(call, error, message):
    with pytest.raises(error, match=message):
        call(curved(50))


def test_keeping_every_component_still_fills_gaps():
    X = low_rank(300, d=40)
    gappy = with_gaps(X, 0.1)
    misses = (QuadraticPCA().fit(gappy).impute(gappy) - X)[np.isnan(gappy)]
    assert misses.std() < 2 * 0.3  # the planted noise is 0.3, and the columns' spread about 2.6
