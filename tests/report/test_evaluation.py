from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from sklearn.metrics import ndcg_score

from quadpca import evaluate, read_vectors
from quadpca.report import ground_truth
from tests.data import embeddings

X = embeddings(1500)
Q = embeddings(400, seed=1)


def by_method(evaluation):
    return {result.method: result for result in evaluation.results}


def test_it_predicts_what_compress_and_search_deliver(cli):
    X = embeddings(5000)
    names = np.array([f"document-{i}" for i in range(len(X))])
    pd.DataFrame({"id": names, "embedding": list(X)}).to_parquet("x.parquet")
    np.save("q.npy", Q)
    built = cli("compress x.parquet -o index --bytes 12")
    truth = names[cdist(Q, X, "cosine").argsort(axis=1)[:, :10]]
    delivered, reranked = (
        np.mean(list(map(np.isin, cli(f"search index q.npy -k 10 {options}")["ids"], truth)))
        for options in ("", "--originals x.parquet")
    )
    on_disk = sum(file.stat().st_size for file in Path("index").rglob("*"))

    for queries, tolerance in (("--queries q.npy", 0.003), ("", 0.02)):
        found = cli(f"evaluate x.parquet --bytes 12 {queries}")
        (ours,) = (result for result in found["results"] if result["method"] == "quadpca")
        assert ours["recall"] == pytest.approx(delivered, abs=tolerance)
        assert ours["reranked_recall"] == pytest.approx(reranked, abs=0.01)
        assert ours["error"] == pytest.approx(built["error"], rel=0.1)
        assert ours["model_bytes"] == built["model_bytes"]
        assert ours["total_bytes"] == pytest.approx(on_disk, rel=0.002)


def test_the_advice_covers_both_uses(cli):
    np.save("x.npy", X)
    found = cli("evaluate x.npy --bytes 8,16 --recall 0.97")
    assert (found["smallest_size"], found["smallest_reranked_size"]) == (None, 8)
    small, large = (one["short_list"] for one in found["results"] if one["method"] == "quadpca")
    assert small > large > 10
    text = cli("evaluate x.npy --bytes 8 --recall 0.97", as_json=False)
    assert "alone: no size reached it" in text
    assert "reranked: 8 bytes" in text


def test_a_baseline_reranks_its_best_hundred():
    found = by_method(evaluate(X, [8], metric="l2", queries=Q))["truncation"]
    truth = cdist(Q, X).argsort(axis=1)[:, :10]
    short_lists = cdist(Q[:, :8], X[:, :8]).argsort(axis=1)[:, :100]
    assert found.reranked_recall == pytest.approx(
        ground_truth.recall(truth, short_lists), abs=0.005
    )


def test_error_is_a_share_of_the_variance_in_any_units(cli):
    np.save("x.npy", 1000 * X)
    pca = by_method(evaluate(X, [8], metric="l2"))["PCA"]
    assert cli("fit x.npy -o model -q 8")["pca_error"] == pytest.approx(pca.error, rel=0.1)


def test_a_corpus_too_large_to_index_is_as_hard_as_the_whole(monkeypatch):
    X = embeddings(12_000)
    arguments = {"queries": Q[:40], "judgements": {i: {7 * i: 1} for i in range(40)}}
    whole = evaluate(X, [8], **arguments)
    monkeypatch.setattr(ground_truth, "_MOST_VALUES", 0)
    monkeypatch.setattr(ground_truth, "_LEAST_ROWS", 4000)
    monkeypatch.setattr(ground_truth, "_SAMPLE_ROWS", 1000)
    part = evaluate(X, [8], **arguments)
    assert (whole.searched_rows, part.searched_rows < 5000) == (12_000, True)
    for method in ("exact", "quadpca"):
        estimate, truth = by_method(part)[method], by_method(whole)[method]
        assert estimate.recall == pytest.approx(truth.recall, abs=0.02)
        assert estimate.error == pytest.approx(truth.error, rel=0.1)
        # The bytes of each cluster are scaled up with the rows', which shows in so small a part.
        assert truth.total_bytes <= estimate.total_bytes < 1.05 * truth.total_bytes


def test_ndcg_is_that_of_the_whole_corpus():
    rng = np.random.default_rng(0)
    scores = Q @ X.T
    grades = np.zeros_like(scores)
    for graded, ranked in zip(grades, np.argsort(-scores), strict=True):
        graded[rng.choice(ranked[:30], 3, replace=False)] = 1, 2, 3
    judgements = {
        f"q{i}": {row: graded[row] for row in graded.nonzero()[0]}
        for i, graded in enumerate(grades)
    }
    queries = pd.DataFrame(Q, index=list(judgements))
    found = evaluate(X, [8], queries=queries, judgements=judgements)
    assert by_method(found)["exact"].ndcg == pytest.approx(ndcg_score(grades, scores, k=10))


@pytest.mark.parametrize("rank", [0, 1])
def test_a_query_is_left_out_of_its_own_hits_unless_it_is_the_answer(rank):
    answers = cdist(X[:50], X, "cosine").argsort(axis=1)[:, rank]
    judgements = {query: {answer: 1} for query, answer in enumerate(answers)}
    found = evaluate(X, [8], queries=X[:50], judgements=judgements)
    assert by_method(found)["exact"].ndcg == 1


def test_a_copy_of_a_neighbour_is_as_good_a_hit():
    found = by_method(evaluate(np.repeat(X[:150], 25, axis=0), [32], queries=Q))
    assert found["quadpca"].recall > 0.9
    assert found["float16"].recall > 0.99


@pytest.mark.parametrize("metric", ["dot", "cosine", "l2"])
def test_rows_with_equal_scores_are_equally_good_hits(metric):
    counts = np.random.default_rng(0).poisson(0.1, (400, 24)).astype(np.float32)
    queries = np.vstack([np.zeros((5, 24), np.float32), counts[:50]])
    found = by_method(evaluate(counts, [24], metric=metric, queries=queries))
    for method in ("quadpca", "8-bit scalar"):
        assert min(found[method].recall, found[method].ndcg) > 0.99


def test_the_baselines_are_those_of_a_database():
    X = np.random.default_rng(0).standard_normal((2000, 32)).astype(np.float32) + 5
    found = by_method(evaluate(X, [8], metric="l2", queries=X[:100] + 0.5))
    sizes = {method: result.n_bytes for method, result in found.items()}
    whole = {"exact": 128, "float16": 64, "8-bit scalar": 32, "binary": 4}
    assert sizes == whole | {"quadpca": 8, "PCA": 8, "truncation": 8}
    assert found["float16"].total_bytes == 2000 * 64
    assert found["binary"].error == pytest.approx(1 - 2 / np.pi, abs=0.01)
    assert found["truncation"].error == pytest.approx(24 / 32, abs=0.01)
    assert found["8-bit scalar"].error == pytest.approx((7 / 255) ** 2 / 12, rel=0.2)
    assert found["binary"].recall < found["8-bit scalar"].recall < found["exact"].recall == 1


def test_the_metric_is_the_one_that_the_file_names(cli):
    with h5py.File("x.hdf5", "w") as file:
        file["train"] = X[:300]
        file.attrs["distance"] = "euclidean"
    assert evaluate(read_vectors("x.hdf5"), [8]).metric == "l2"
    assert "queries by l2" in cli("evaluate x.hdf5 --bytes 8", as_json=False)
    assert cli("evaluate x.hdf5 --bytes 8 --metric dot")["metric"] == "dot"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"X": X[:99]}, "has 99 rows"),
        ({"sizes": [4]}, "n_bytes=4"),
        ({"metric": "manhattan"}, "metric="),
        ({"queries": Q[:0]}, "queries has no rows"),
        ({"judgements": {0: {0: 1}}}, "Give queries too"),
        ({"queries": Q, "judgements": {"a": {"b": 1}}}, "No judgement names"),
    ],
)
def test_bad_input_is_refused(arguments, message):
    with pytest.raises(ValueError, match=message):
        evaluate(**{"X": X} | arguments)
