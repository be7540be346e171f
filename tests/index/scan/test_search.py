import os
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

from quadpca import Codec, Index
from quadpca.report.evaluation import recall
from tests.data import codec, embeddings

X, Q = embeddings(8000, seed=1), embeddings(200, seed=2)
METRICS = pytest.mark.parametrize("metric", ["cosine", "dot", "l2"])


def exact(X, Q, metric):
    """The true scores, and the ten best rows."""
    X, Q = np.asarray(X, float), np.asarray(Q, float)
    scores = (
        Q @ X.T if metric == "dot" else cdist(Q, X, "sqeuclidean" if metric == "l2" else metric)
    )
    scores = 1 - scores if metric == "cosine" else scores
    return scores, np.argsort(scores if metric == "l2" else -scores)[:, :10]


@pytest.fixture
def build(tmp_path_factory):
    def build(codec, X):
        index = Index.create(tmp_path_factory.mktemp("index"), codec)
        index.add(X)
        return index

    return build


@METRICS
@pytest.mark.parametrize(
    ("size", "predict", "floor"),
    [(12, True, 0.66), (12, False, 0.6), (25, True, 0.9), (48, False, 0.97)],
)
def test_recall_and_scores(build, metric, size, predict, floor):
    index, (truth, best) = build(codec(size, metric, predict), X), exact(X, Q, metric)
    scores, ids = index.search(Q, effort=1)
    assert recall(ids, best) >= floor
    assert recall(index.search(Q)[1], best) >= recall(ids, best) - 0.01
    assert np.all(np.diff(scores) >= 0 if metric == "l2" else np.diff(scores) <= 0)
    assert np.abs(scores - np.take_along_axis(truth, ids, 1)).mean() < 0.4 * (1 - floor)


@METRICS
def test_search_ranks_the_codes_as_their_boosted_decoding_does(build, metric):
    fitted = codec(25, metric)
    scheme = fitted.scheme
    rows = scheme.frame.restore(scheme.estimate(scheme.parts(fitted.encode(X))))
    if metric == "cosine":
        rows /= np.linalg.norm(rows, axis=1, keepdims=True) ** fitted.scheme.frame.power
    truth, best = exact(rows, Q, "l2" if metric == "l2" else "dot")
    scores, ids = build(fitted, X).search(Q, effort=1)
    assert_allclose(scores, np.take_along_axis(truth, ids, 1), atol=2e-3)
    assert recall(ids, best) > 0.985


def test_effort_buys_recall_and_k_hits_always_come(build):
    index, best = build(codec(), X), exact(X, Q, "cosine")[1]
    found = [recall(index.search(Q, effort=effort)[1], best) for effort in (0.005, 0.03, 1)]
    assert found[0] < found[1] < found[2]
    assert {len(set(row)) for row in index.search(Q, k=500, effort=0.005)[1]} == {500}


@pytest.mark.parametrize("metric", ["cosine", "dot"])
def test_a_querys_length_does_not_change_its_ranking(build, metric):
    index = build(codec(metric=metric), X)
    scores, ids = index.search(Q)
    for factor in (1024, 2.0**-100, 2.0**100):
        scaled = index.search(Q * factor)
        assert_array_equal(scaled[1], ids)
        assert_allclose(scaled[0], scores * (factor if metric == "dot" else 1), rtol=1e-5)


@pytest.mark.parametrize(("metric", "offset"), [("l2", 1e6), ("dot", 3), ("cosine", 3)])
def test_a_large_mean(build, metric, offset):
    rows, queries = X.astype(float) + offset, Q.astype(float) + offset
    scores, ids = build(Codec(25, metric=metric).fit(rows), rows).search(queries)
    truth, best = exact(rows, queries, metric)
    assert recall(ids, best) > 0.85
    assert_allclose(scores, np.take_along_axis(truth, ids, 1), rtol=0.2 if metric == "l2" else 0.01)


def test_a_shared_direction_does_not_put_badly_coded_rows_first(build):
    rng = np.random.default_rng(0)
    rows = rng.standard_normal((6200, 128)) * np.geomspace(1, 0.3, 128)
    rows[:, 32:] *= rng.uniform(0.2, 1.5, (6200, 1))  # some rows lose far more in coding
    rows[:, 0] = 2 * np.linalg.norm(rows, axis=1)
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    queries, train, base = np.split(rows, [200, 4200])
    fitted, (truth, best) = Codec(8).fit(train), exact(base, queries, "cosine")
    renormalised = exact(fitted.decode(fitted.encode(base)), queries, "cosine")[1]
    scores, ids = build(fitted, base).search(queries)
    assert recall(ids, best) > 1.1 * recall(renormalised, best)
    assert np.abs(scores - np.take_along_axis(truth, ids, 1)).mean() < 0.05


def test_tight_clusters_far_apart(build):
    rng = np.random.default_rng(0)
    rows = 30 * rng.standard_normal((8, 32))[np.arange(5200) % 8] + rng.standard_normal((5200, 32))
    index = build(Codec(24, metric="l2").fit(rows[200:]), rows[200:])
    assert recall(index.search(rows[:200])[1], exact(rows[200:], rows[:200], "l2")[1]) > 0.85


def test_rows_outside_the_trained_range_are_found(build):
    rows = np.vstack([X, 50 * Q])
    assert_array_equal(
        build(codec(25, "l2"), rows).search(50 * Q, k=1)[1][:, 0], 8000 + np.arange(200)
    )


def test_one_query_is_as_in_a_batch(build):
    index = build(codec(), X)
    assert_array_equal(
        [index.search(query)[1] for query in Q[:30]],
        index.search(np.tile(Q, (30, 1)))[1][-200:-170],
    )


def test_allowed_ids(build):
    index = build(codec(25), X)
    for allowed in (np.arange(0, 8000, 97), np.arange(3000, 8000)):
        ids = index.search(Q, allowed=[*allowed, *allowed[:5], 10**9])[1]
        assert recall(ids, allowed[exact(X[allowed], Q, "cosine")[1]]) > 0.9
        assert np.isin(ids, allowed).all()
    assert index.search(Q, allowed=[])[1].shape == (200, 0)


@METRICS
def test_reranking_gives_exact_scores(build, metric):
    index, (truth, best) = build(codec(metric=metric), X), exact(X, Q, metric)
    for originals in (X, lambda ids: X[ids]):
        scores, ids = index.search(Q, originals=originals)
        assert recall(ids, best) > 0.95
        assert_allclose(scores, np.take_along_axis(truth, ids, 1), atol=1e-6)


def test_edges_are_defined(build):
    index = build(codec(), X[:0])
    assert [part.shape for part in index.search(Q)] == [(200, 0)] * 2
    index.add(np.vstack([X[:2], np.zeros(48)]))
    scores, ids = index.search(np.vstack([X[1], np.zeros(48)]), k=10)
    assert ids.shape == (2, 3)
    assert ids[0, 0] == 1
    assert_array_equal([scores[0][ids[0] == 2][0], *scores[1]], 0)


def test_a_hundred_training_rows_make_a_working_index(build):
    index = build(codec(25, n=100), X[:2000])
    assert recall(index.search(Q)[1], exact(X[:2000], Q, "cosine")[1]) > 0.8


def test_the_kernels_give_the_same_hits_without_avx2(build, tmp_path):
    index = build(codec(), X)
    np.save(tmp_path / "q.npy", Q[:5])
    script = """import sys, numpy, quadpca
print(quadpca.load(sys.argv[1]).search(numpy.load(sys.argv[2]))[1].tolist())"""
    plain = os.environ | {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": str(tmp_path)}
    output = subprocess.check_output(
        [sys.executable, "-c", script, index.path, tmp_path / "q.npy"], env=plain
    )
    assert output.decode().strip() == str(index.search(Q[:5])[1].tolist())
