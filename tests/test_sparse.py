"""Sparse rows, and the other matrices whose axes are found by products alone."""

import tracemalloc
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.decomposition import PCA

from quadpca import ProbabilisticPCA, QuadraticPCA
from quadpca._data.inputs import as_rows
from quadpca._linalg import krylov
from quadpca._linalg.decomposition import decompose
from quadpca._linalg.spectrum import Standardisation
from tests.data import curved, errors


@cache
def documents(n, d, words=20, seed=0):
    """Counts of words. Each document is on one of 12 topics, which favours 30 words."""
    rng = np.random.default_rng(seed)
    topics = rng.choice(12, (n, 1), p=np.arange(1, 13) / 78)
    on_topic = 30 * topics + rng.integers(30, size=(n, words))
    chosen = np.where(rng.random((n, words)) < 0.7, on_topic, rng.integers(d, size=(n, words)))
    return sparse.coo_array(
        (np.ones(n * words), (np.arange(n).repeat(words), chosen.ravel())), (n, d)
    )


@pytest.mark.parametrize("make", [QuadraticPCA, ProbabilisticPCA])
@pytest.mark.parametrize("form", [sparse.csr_matrix, sparse.csc_array, sparse.coo_array])
def test_every_method_gives_what_dense_rows_give(make, form):
    X = np.maximum(curved(300), 0)
    X[7, 3] = np.nan if form is sparse.coo_array else 1
    ours, right = make(3).fit(form(X)), make(3).fit(X)
    names = "transform score_samples impute reconstruct preprocess reconstruction_error"
    for name in filter(lambda name: hasattr(ours, name), [*names.split(), "posterior_covariance"]):
        assert_allclose(getattr(ours, name)(form(X)), getattr(right, name)(X), atol=1e-6)


@pytest.mark.parametrize(
    "standard", [Standardisation(), Standardisation(True), Standardisation(reference=np.zeros(1))]
)
@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize(("n", "d"), [(900, 700), (500, 900)])
def test_products_give_the_axes_of_the_gram_matrix(n, d, standard, is_weighted):
    X, weights = documents(n, d), np.arange(n) % 3 + 1.0 if is_weighted else None
    if standard.reference is not None:
        standard = Standardisation(reference=np.full(d, 0.01))
    ours, right = (
        decompose(replace(rows, weights=weights), standard, 5)
        for rows in (as_rows(X), as_rows(X.toarray()))
    )
    assert isinstance(ours, krylov.KrylovSpectrum)
    assert not isinstance(right, krylov.KrylovSpectrum)
    for name, value in vars(right.subspace(5)).items():
        if value is not None:
            assert_allclose(getattr(ours.subspace(5), name), value, atol=1e-9, err_msg=name)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(("n", "d"), [(1300, 1250), (1250, 1400)])
def test_large_dense_rows_take_the_same_route(n, d, dtype, monkeypatch):
    X, new = (curved(count, d, seed=count).astype(dtype) + 5 for count in (n, 200))
    assert isinstance(decompose(as_rows(X), Standardisation(), 3), krylov.KrylovSpectrum)
    ours = QuadraticPCA(3, alpha=1).fit(X)
    monkeypatch.setattr(krylov, "is_quicker", lambda *_: False)
    right = QuadraticPCA(3, alpha=1).fit(X)
    T, tolerance = right.transform(new), 2e-3 if dtype is np.float32 else 1e-9
    assert_allclose(ours.transform(new), T, atol=tolerance)
    assert_allclose(ours.decode(T, 1), right.decode(T, 1), atol=tolerance)
    assert ours.held_out_pca_error_ == pytest.approx(right.held_out_pca_error_, rel=0.01)
    assert ours.held_out_error_ == pytest.approx(right.held_out_error_, rel=0.1)


@pytest.mark.parametrize("alpha", [5.0, 1e-16])
@pytest.mark.parametrize("scale", [False, True])
def test_the_decoder_of_wide_sparse_rows_is_that_of_dense_ones(scale, alpha):
    X, new = documents(600, 900), documents(20, 900, seed=1)
    ours, right = (QuadraticPCA(4, alpha=alpha, scale=scale).fit(rows) for rows in (X, X.toarray()))
    T = right.transform(new)
    assert_allclose(ours.decode(T, 1), right.decode(T, 1), atol=1e-6)


def test_a_cell_may_be_stored_in_parts_and_the_matrix_is_left_as_it_is():
    cells = documents(900, 700)
    parts = sparse.csr_array((cells.data.astype(int), cells.col, np.arange(901) * 20), cells.shape)
    ours, right = (QuadraticPCA(3, scale=True).fit(X) for X in (parts, cells.toarray()))
    assert_allclose(ours.explained_variance_ratio_, right.explained_variance_ratio_)
    assert_array_equal(parts.indices, cells.col)


@pytest.mark.parametrize("scale", [False, True])
def test_full_columns_far_from_zero(scale):
    times = np.random.default_rng(0).random((900, 1)) * 30
    far, near = (
        sparse.hstack([documents(900, 700), times + offset, np.full((900, 1), 0.1)])
        for offset in (1.7e9, 0)
    )
    assert isinstance(decompose(as_rows(far), Standardisation(scale), 4), krylov.KrylovSpectrum)
    ours, right, of_dense = (
        QuadraticPCA(4, alpha=np.inf, scale=scale).fit(X) for X in (far, near, near.toarray())
    )
    assert_allclose(ours.explained_variance_ratio_, of_dense.explained_variance_ratio_, rtol=1e-6)
    assert ours.held_out_error_ == pytest.approx(right.held_out_error_, rel=0.02)


def test_a_fold_whose_iteration_runs_out_is_factored_instead(monkeypatch):
    X, lanczos = documents(900, 700), krylov.lanczos

    def failing_on_folds(product, start, count, tolerance, budget):
        return lanczos(product, start, count, tolerance, budget * (tolerance < 1e-6))

    right = QuadraticPCA(4).fit(X)
    monkeypatch.setattr(krylov, "lanczos", failing_on_folds)
    assert QuadraticPCA(4).fit(X).held_out_error_ == pytest.approx(right.held_out_error_, rel=0.01)


def test_a_share_of_the_variance():
    X = documents(2500, 2000)
    kept = np.cumsum(PCA(30).fit(X.tocsr()).explained_variance_ratio_)
    assert QuadraticPCA(0.2).fit(X).n_components_ == np.argmax(kept > 0.2) + 1


def test_repeated_and_missing_eigenvalues():
    labels = np.append(np.arange(4000) % 40, np.arange(40, 2000))
    one_hot = sparse.eye_array(2000, format="csr")[labels]
    variances = QuadraticPCA(39, alpha=np.inf).fit(one_hot).explained_variance_
    assert_allclose(variances, 100 / (len(labels) - 1))
    model = QuadraticPCA(8).fit(one_hot[np.arange(2000) % 3])
    assert_allclose(model.components_ @ model.components_.T, np.eye(8), atol=1e-12)
    assert_array_equal(model.explained_variance_ > 1e-12, np.arange(8) < 2)


@pytest.mark.parametrize("make", [QuadraticPCA, ProbabilisticPCA])
def test_rows_are_never_dense_all_at_once(make):
    X = documents(6000, 60_000)  # 2.9 GB if dense
    tracemalloc.start()
    model = make(6).fit(X)
    T = model.transform(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 6000 * 60_000 * 8 / 10
    assert_allclose(T.mean(axis=0), 0, atol=1e-9)


def test_a_decoder_far_larger_than_the_data_must_gain_more():
    narrow, wide = documents(3000, 1000), documents(3000, 1000).tocsr().copy()
    wide.resize(3000, 100_000)
    model = QuadraticPCA(6).fit(narrow)
    new = documents(500, 1000, seed=1).toarray()
    T = model.transform(new)
    assert errors(new, model.decode(T, 1)).sum() < 0.995 * errors(new, model.decode(T, 0)).sum()
    assert QuadraticPCA(6).fit(wide).decoder_ == "linear"
