import pickle
from concurrent.futures import ThreadPoolExecutor
from threading import get_ident

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

from quadpca import Codec, Index
from quadpca._simd.products import ROUNDED_PRECISIONS
from quadpca.codec.fitted import FittedCodec
from quadpca.index.scan import layout, searcher
from quadpca.report.ground_truth import recall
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


@pytest.fixture(autouse=True)
def _probe_even_small_indexes(monkeypatch):
    monkeypatch.setattr(searcher, "_EXHAUSTIVE_ROWS", 500)


def build(codec, X):
    index = Index.create(None, codec)
    index.add(X)
    return index


@METRICS
@pytest.mark.parametrize(
    ("size", "quadratic", "floor"),
    [(12, True, 0.66), (12, False, 0.6), (25, True, 0.9), (48, False, 0.97)],
)
def test_recall_and_scores(metric, size, quadratic, floor):
    index, (truth, best) = build(codec(size, metric, quadratic), X), exact(X, Q, metric)
    scores, ids = index.search(Q, effort=1)
    assert recall(ids, best) >= floor
    assert recall(index.search(Q)[1], best) >= recall(ids, best) - 0.02
    assert np.all(np.diff(scores) >= 0 if metric == "l2" else np.diff(scores) <= 0)
    assert np.abs(scores - np.take_along_axis(truth, ids, 1)).mean() < 0.4 * (1 - floor)


@METRICS
@pytest.mark.parametrize("in_bytes", [False, True])
def test_search_ranks_the_codes_as_their_boosted_decoding_does(metric, in_bytes, monkeypatch):
    fitted = codec(25, metric)
    scheme = fitted._fitted.scheme
    estimates = scheme.estimate(scheme.parts(fitted.encode(X)))
    truth = scheme.frame.similarities(Q, estimates)
    best = np.argsort(truth if metric == "l2" else -truth)[:, :10]
    if in_bytes:
        monkeypatch.setattr(layout, "quickest_precision", lambda *_: (ROUNDED_PRECISIONS[0], 0.0))
    scores, ids = build(fitted, X).search(Q, effort=1)
    assert_allclose(scores, np.take_along_axis(truth, ids, 1), atol=0.03 if in_bytes else 2e-3)
    assert recall(ids, best) > (0.96 if in_bytes else 0.99)


def tied_recall(index, rows, queries, k, **options):
    """A hit counts if it is as near as the true k-th."""
    truth = exact(rows, queries, "cosine")[0]
    found = np.take_along_axis(truth, index.search(queries, k, **options)[1], 1)
    return np.mean(found >= np.sort(truth)[:, [-k]] - 1e-9)


@pytest.mark.parametrize("k", [1, 4, 100])
@pytest.mark.parametrize("corpus", ["plain", "copies", "near copies", "new topic"])
def test_default_recall_holds_whatever_the_rows_and_k(corpus, k):
    rng, rows, queries = np.random.default_rng(0), X, Q
    if "copies" in corpus:
        rows = rng.permutation(X[:400].repeat(20, axis=0))
        rows += 0.01 * ("near" in corpus) * rng.standard_normal(rows.shape, np.float32)
    elif corpus == "new topic":  # with its variance on other axes
        rows, queries = np.vstack([X[:5000], X[5000:, ::-1]]), Q[:, ::-1]
    fitted = codec()
    index = build(fitted, rows)
    assert tied_recall(index, rows, queries, k, originals=rows) >= 0.97
    every_row = index.search(queries, k, effort=1)[0]
    assert np.mean(index.search(queries, k)[0] >= every_row[:, -1:] - 1e-6) >= 0.97


def patches(n, seed, flat_share):
    """Like an image's patches: flat ones that nearly coincide, among rough ones."""
    rng = np.random.default_rng(seed)
    brightness = rng.choice(np.linspace(0, 250, 6), (n, 1)) + rng.normal(0, 1, (n, 1))
    roughness = np.where(rng.random((n, 1)) < flat_share, 0.3, 30)
    return brightness + roughness * rng.standard_normal((n, 48)) * np.geomspace(1, 0.2, 48)


@pytest.mark.parametrize("metric", ["l2", "cosine"])
@pytest.mark.parametrize("flat_share", [0.2, 0.5, 0.8])
def test_flat_rows_among_rough_ones_are_told_apart(flat_share, metric):
    rows, queries = (patches(n, seed, flat_share) + 20 for n, seed in ((8000, 0), (500, 1)))
    fitted = Codec(16, metric=metric).fit(rows)
    index, best = build(fitted, rows), exact(rows, queries, metric)[1]
    assert recall(index.search(queries, originals=rows)[1], best) >= 0.97
    by_decoding = exact(fitted.decode(fitted.encode(rows)), queries, metric)[1]
    assert recall(index.search(queries)[1], best) >= recall(by_decoding, best) - 0.02


def test_codes_kept_elsewhere_tell_flat_rows_apart():
    rows, queries = patches(8000, 0, 0.2), patches(500, 1, 1.0)
    fitted = Codec(16, metric="l2").fit(rows)
    codes, best = fitted.encode(rows), exact(rows, queries, "l2")[1]
    found = np.argsort(fitted.similarities(queries, codes))[:, :10]
    assert recall(found, best) >= recall(exact(fitted.decode(codes), queries, "l2")[1], best) - 0.02


@METRICS
def test_ordinary_rows_and_their_copies_are_seldom_decoded(metric, monkeypatch):
    index, decoded = build(codec(25, metric), np.vstack([X, X[:4000]])), []
    decode = FittedCodec.decode
    monkeypatch.setattr(FittedCodec, "decode", lambda *a: decoded.append(1) or decode(*a))
    for query in Q:
        index.search(query)
    assert len(decoded) < len(Q) / 10


@pytest.mark.parametrize("axes", [1, 3])
def test_rows_at_the_edge_of_the_trained_range_find_themselves(axes):
    rng = np.random.default_rng(0)
    train = rng.standard_normal((3000, 32)) * np.geomspace(1, 0.02, 32)
    later = 0.005 * rng.standard_normal((2000, 32))
    later[:, :axes] = rng.normal(5, 0.3, (2000, 1))
    rows = np.vstack([train, later])
    index = build(Codec(24, metric="l2", max_codebooks=0).fit(train), rows)
    assert_array_equal(index.search(later[:200], 1, originals=rows)[1][:, 0], range(3000, 3200))


def test_a_hard_query_goes_on_even_where_the_stopping_rule_is_misled(monkeypatch):
    monkeypatch.setattr(searcher, "_STOP_BELOW", 1.0)
    queries, rows = np.split(np.random.default_rng(0).standard_normal((8100, 96)), [100])
    index = build(Codec(48, max_codebooks=0, quadratic=False).fit(rows), rows)
    with_the_floor = tied_recall(index, rows, queries, 10, originals=rows)
    monkeypatch.setattr(searcher, "_PROBES", 0.0)
    index = build(index.codec, rows)
    assert 1 - with_the_floor < (1 - tied_recall(index, rows, queries, 10, originals=rows)) / 5


def test_full_effort_is_the_limit_of_less():
    index = build(codec(), X)
    efforts = 0.01, 0.03, 0.1, 0.3, 0.99, 1
    found = [tied_recall(index, X, Q, 10, effort=effort, originals=X) for effort in efforts]
    assert found == sorted(found)
    assert found[-2] == found[-1] > 0.999


def test_short_lists_stop_at_their_limit_and_lose_no_query(monkeypatch):
    monkeypatch.setattr(searcher, "_LONGEST_SHORT_LIST", 300)
    rows, asked = np.vstack([X[:2000], np.tile(Q[0], (3000, 1))]), []
    queries, index = Q[np.arange(100) % 2], build(codec(), rows)

    def fetch(ids):
        asked.append(len(ids))
        return rows[ids]

    scores = index.search(queries, effort=1, originals=fetch)[0]
    assert_allclose(scores, -np.sort(-exact(rows, queries, "cosine")[0])[:, :10], atol=1e-6)
    assert max(asked) <= 600


def test_effort_buys_recall_and_k_hits_always_come():
    index, best = build(codec(), X), exact(X, Q, "cosine")[1]
    found = [recall(index.search(Q, effort=effort)[1], best) for effort in (0.005, 0.03, 1)]
    assert found[0] < found[1] < found[2]
    assert {len(set(row)) for row in index.search(Q, k=500, effort=0.005)[1]} == {500}


@pytest.mark.parametrize("metric", ["cosine", "dot"])
def test_a_querys_length_does_not_change_its_ranking(metric):
    index = build(codec(metric=metric), X)
    scores, ids = index.search(Q)
    for factor in (1024, 2.0**-100, 2.0**100):
        scaled = index.search(Q * factor)
        assert_array_equal(scaled[1], ids)
        assert_allclose(scaled[0], scores * (factor if metric == "dot" else 1), rtol=1e-5)


@pytest.mark.parametrize(("metric", "offset"), [("l2", 1e6), ("dot", 3), ("cosine", 3)])
def test_a_large_mean(metric, offset):
    rows, queries = X.astype(float) + offset, Q.astype(float) + offset
    scores, ids = build(Codec(25, metric=metric).fit(rows), rows).search(queries)
    truth, best = exact(rows, queries, metric)
    assert recall(ids, best) > 0.85
    assert_allclose(scores, np.take_along_axis(truth, ids, 1), rtol=0.2 if metric == "l2" else 0.01)


def test_a_shared_direction_does_not_put_badly_coded_rows_first():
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


def test_tight_clusters_far_apart():
    rng = np.random.default_rng(0)
    rows = 30 * rng.standard_normal((8, 32))[np.arange(5200) % 8] + rng.standard_normal((5200, 32))
    index = build(Codec(24, metric="l2").fit(rows[200:]), rows[200:])
    assert recall(index.search(rows[:200])[1], exact(rows[200:], rows[:200], "l2")[1]) > 0.85


@pytest.mark.parametrize("metric", ["cosine", "l2"])
@pytest.mark.parametrize("apart", [100, 1000])
def test_clusters_too_tight_for_float32_rank_as_their_decoded_rows(metric, apart):
    rng = np.random.default_rng(0)
    rows = apart * rng.standard_normal((8, 32))[np.arange(3050) % 8] + rng.standard_normal(
        (3050, 32)
    )
    queries, rows = np.split(rows, [50])
    fitted = Codec(16, metric=metric).fit(rows)
    index, codes = build(fitted, rows), fitted.encode(rows)
    truth, best = exact(fitted.decode(codes), queries, metric)
    assert recall(index.search(queries)[1], best) > 0.98
    assert recall(index.search(queries, originals=rows)[1], exact(rows, queries, metric)[1]) > 0.98
    assert_allclose(fitted.similarities(queries, codes), truth, rtol=1e-6, atol=1e-12)


def test_a_block_of_copies_does_not_end_the_scan():
    rows = np.random.default_rng(0).standard_normal((10_200, 32))
    rows[200::3] = 0
    index = build(Codec(16, metric="l2").fit(rows[200:]), rows[200:])
    found, best = (index.search(rows[:200], effort=effort)[0] for effort in (None, 1))
    assert np.mean(found[:, -1] == best[:, -1]) > 0.93


def test_the_first_rows_are_searched_exactly_beside_wild_ones():
    rows = X[:2000].copy()
    rows[:10] = 999_999
    ids = build(Codec(16, metric="l2"), rows).search(Q)[1]
    assert_array_equal(ids, exact(rows, Q, "l2")[1])


def readings(n, rng):
    """Sensors far from zero, so that every query lies along the mean. Some rows are in a fault."""
    rows = rng.standard_normal((n, 24)) * np.geomspace(3, 0.1, 24)
    rows[:, 0] += rng.exponential(30, n) * (rng.random(n) < 0.1)
    return rows + np.geomspace(3000, 10, 24)


def word_forms(n, rng):
    """Each row has a few relatives, and the long rows among many others compete with them."""
    stems = rng.standard_normal((n // 4, 192))[rng.integers(n // 4, size=n)]
    return 2 * stems + rng.standard_normal((n, 192)) + rng.normal(2, 0.6, (n, 1))


@pytest.mark.parametrize("k", [1, 10])
@pytest.mark.parametrize(("make", "size"), [(readings, 8), (readings, 16), (word_forms, 16)])
def test_the_short_list_holds_the_largest_products(make, size, k, monkeypatch):
    monkeypatch.setattr(searcher, "_EXHAUSTIVE_ROWS", 6000)
    queries, rows = np.split(make(6400, np.random.default_rng(0)), [400])
    fitted = Codec(size, metric="dot", max_codebooks=0, quadratic=False).fit(rows)
    index, best = build(fitted, rows), exact(rows, queries, "dot")[1][:, :k]
    assert recall(index.search(queries, k, originals=rows)[1], best) >= 0.97
    by_decoding = exact(fitted.decode(fitted.encode(rows)), queries, "dot")[1][:, :k]
    assert recall(index.search(queries, k)[1], best) >= recall(by_decoding, best) - 0.03


def test_a_new_topic_on_the_axes_without_bits_is_found_under_dot():
    rng = np.random.default_rng(0)
    spreads = np.append(np.ones(24), np.full(40, 0.05))
    queries, rows = np.split(1 + rng.standard_normal((4200, 64)) * spreads, [200])
    fitted = Codec(12, metric="dot", max_codebooks=0, quadratic=False).fit(rows)
    topic = 0.5 * rng.standard_normal(40)
    queries[:, 24:] += topic
    rows[:200, 24:] += topic
    found = build(fitted, rows).search(queries, originals=rows)[1]
    assert recall(found, exact(rows, queries, "dot")[1]) >= 0.97


def test_long_rows_are_found_under_dot():
    rng = np.random.default_rng(0)
    rows = rng.standard_normal((10_200, 32)) * rng.lognormal(0, 1.5, (10_200, 1))
    index = build(Codec(16, metric="dot").fit(rows[200:]), rows[200:])
    assert recall(index.search(rows[:200])[1], index.search(rows[:200], effort=1)[1]) > 0.98


def test_rows_outside_the_trained_range_are_found():
    rows = np.vstack([X, 50 * Q])
    assert_array_equal(
        build(codec(25, "l2"), rows).search(50 * Q, k=1)[1][:, 0], 8000 + np.arange(200)
    )


def test_one_query_is_as_in_a_batch():
    index = build(codec(), X)
    assert_array_equal(
        [index.search(query)[1] for query in Q[:30]],
        index.search(np.tile(Q, (30, 1)))[1][-200:-170],
    )


@pytest.mark.parametrize("allowed", [range(0, 8000, 97), range(0, 8000, 3), range(1000, 8000)])
def test_a_filter_finds_what_an_index_of_those_rows_would(allowed):
    index, among = build(codec(25), X[:7000]), np.array(allowed)
    prepared = index.filter(iter(allowed))
    index.add(X[7000:])
    index.delete(among[:20])
    best = among[20:][build(codec(25), X[among[20:]]).search(Q, effort=1)[1]]
    for given in ([*allowed, *allowed[:5], 10**9], prepared, pickle.loads(pickle.dumps(prepared))):
        ids = index.search(Q, allowed=given)[1]
        assert recall(ids, best) > 0.97
        assert np.isin(ids, among[20:]).all()
    assert index.search(Q, allowed=[])[1].shape == (200, 0)


@METRICS
def test_reranking_gives_exact_scores(metric):
    index, (truth, best) = build(codec(metric=metric), X), exact(X, Q, metric)
    threads = set()

    def fetch(ids):
        threads.add(get_ident())
        return X[ids]

    for originals in (X, fetch):
        scores, ids = index.search(Q, originals=originals)
        assert recall(ids, best) > 0.95
        assert_allclose(scores, np.take_along_axis(truth, ids, 1), atol=1e-6)
    assert threads == {get_ident()}


@pytest.mark.parametrize("dtype", ["f2", "f8", "u1", "i1", "u2", ">f4"])
def test_originals_of_any_type(dtype):
    rows = (X[:999] * 100 + 100 * (dtype[0] == "u")).astype(dtype)
    scores, ids = build(Codec(16, metric="l2").fit(rows), rows).search(rows[:9], originals=rows)
    assert_allclose(scores, np.take_along_axis(exact(rows, rows[:9], "l2")[0], ids, 1))
    assert_array_equal(ids[:, 0], range(9))


@METRICS
def test_a_threshold_gives_every_row_that_passes_it(metric):
    index, (truth, _) = build(codec(25, metric), X[:3000]), exact(X[:3000], Q[:20], metric)
    threshold = np.quantile(truth, 0.02 if metric == "l2" else 0.98)
    passing = truth <= threshold if metric == "l2" else truth >= threshold
    scores, ids = index.search_within(Q[:20], threshold, effort=1, originals=X[:3000])
    assert [sorted(row) for row in ids] == [np.flatnonzero(row).tolist() for row in passing]
    assert_allclose(scores[3], truth[3, ids[3]], atol=1e-6)
    assert len(index.search_within(Q[0], np.inf if metric == "l2" else -np.inf)[1]) == 3000


def test_a_rows_own_vector_scores_about_one():
    scores, ids = build(codec(), X).search(X[:500], k=1)
    assert np.mean(ids[:, 0] == np.arange(500)) > 0.99
    assert np.median(scores) > 0.995


def test_the_default_follows_deletions_and_unfamiliar_queries():
    rng = np.random.default_rng(0)
    centres, topics = 2 * rng.standard_normal((40, 32)), np.arange(12_000) % 40
    rows = centres[topics] + rng.standard_normal((12_000, 32))
    index = build(Codec(16, metric="l2").fit(rows), rows)
    index.delete(np.flatnonzero(topics < 15))
    for queries in (rows[topics < 15][:200], rng.standard_normal((200, 32))):
        assert recall(index.search(queries)[1], index.search(queries, effort=1)[1]) > 0.975


@pytest.mark.parametrize(("metric", "spike", "offset"), [("l2", 999_999, 0), ("cosine", 0, 10_000)])
def test_one_wild_cell_or_a_narrow_cone_costs_nothing(metric, spike, offset):
    rows, queries = np.split(np.random.default_rng(0).standard_normal((6200, 32)) + offset, [6000])
    rows[17, 3] += spike
    index, (truth, best) = (
        build(Codec(16, metric=metric).fit(rows), rows),
        exact(rows, queries, metric),
    )
    scores, ids = index.search(queries)
    assert recall(ids, best) > 0.82
    distances = [values if metric == "l2" else 1 - values for values in (scores, truth)]
    assert_allclose(distances[0], np.take_along_axis(distances[1], ids, 1), rtol=0.3)


@pytest.mark.parametrize("length", [1e-170, 1e160])
def test_a_length_that_float64_cannot_square_is_refused(length):
    with pytest.raises(ValueError, match="Multiply the rows"):
        build(codec(), X[:100]).search(Q.astype(float) * length)


def test_ties_and_a_large_k():
    index = build(codec(), np.vstack([X[:1000], np.tile(Q[0], (3000, 1))]))
    for k in (10, 2000):
        ids = index.search(Q[0], k)[1]
        assert (len(set(ids)), ids.min() >= 1000) == (k, True)
    assert sorted(index.search(Q[1], 5000)[1]) == list(range(4000))


def test_copies_come_in_the_order_added_whatever_k():
    rows = np.vstack([X[:1000], np.tile(Q[0], (30, 1))])
    index = build(codec(), rows)
    for k, originals in ((5, rows), (30, rows), (5, False), (30, False)):
        assert_array_equal(index.search(Q[0], k, originals=originals)[1], 1000 + np.arange(k))


def test_concurrent_searches_agree():
    index = build(codec(), X)
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda k: index.search(Q, k)[1], [3, 30] * 4))
    assert_array_equal(found[::2], [index.search(Q, 3)[1]] * 4)


def test_a_row_takes_at_most_eight_bytes_beside_its_code(tmp_path):
    index = Index.create(tmp_path, codec(16))
    empty = sum(path.stat().st_size for path in tmp_path.iterdir())
    index.add(X)
    assert sum(path.stat().st_size for path in tmp_path.iterdir()) - empty <= len(X) * (16 + 8)


def test_edges_are_defined():
    index = build(codec(), X[:0])
    assert [part.shape for part in index.search(Q)] == [(200, 0)] * 2
    index.add(np.vstack([X[:2], np.zeros(48)]))
    scores, ids = index.search(np.vstack([X[1], np.zeros(48)]), k=10)
    assert ids.shape == (2, 3)
    assert ids[0, 0] == 1
    assert_array_equal([scores[0][ids[0] == 2][0], *scores[1]], 0)


def test_a_hundred_training_rows_make_a_working_index():
    index = build(codec(25, n=100), X[:2000])
    assert recall(index.search(Q)[1], exact(X[:2000], Q, "cosine")[1]) > 0.8
