"""Originals that an index keeps or is given, and a start from an unfitted codec."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

from quadpca import Codec, Index, read_vectors
from quadpca.index import writes
from quadpca.index.given_originals import open_originals
from tests.data import codec, embeddings
from tests.index.faults import in_a_child

X = embeddings(1100, seed=2)
SERIALS = np.random.default_rng(0).permutation(400)


def saved(path, ids, rows=X[:400]):
    pd.DataFrame({"id": ids, "embedding": list(rows)}).to_parquet(path)
    return read_vectors(path)


@pytest.mark.parametrize("metric", ["cosine", "dot", "l2"])
def test_the_first_rows_are_searched_exactly(tmp_path, metric):
    index = Index.create(tmp_path, Codec(8, metric=metric))
    assert index.search(X[0])[1].shape == (0,)
    rows, Q = X[:50] * np.arange(1, 51, dtype=np.float32)[:, None], X[50:55]
    index.add(rows)
    index.delete(range(40, 50))
    scores, ids = Index.open(tmp_path).search(Q, k=3, allowed=range(10, 99))
    exact = {
        "cosine": 1 - cdist(Q, rows[10:40], "cosine"),
        "dot": Q @ rows[10:40].T,
        "l2": cdist(Q, rows[10:40], "sqeuclidean"),
    }[metric]
    best = np.argsort(exact if metric == "l2" else -exact)[:, :3]
    assert_array_equal(ids, best + 10)
    assert_allclose(scores, np.take_along_axis(exact, best, 1), rtol=1e-4)


@pytest.mark.parametrize("keep_originals", [None, False])
def test_the_codec_is_fitted_once_there_are_rows_enough(tmp_path, monkeypatch, keep_originals):
    monkeypatch.setattr(writes, "_GROWTH", 2)
    mine, frame = Codec(24, quadratic=False), pd.DataFrame(X).add_prefix("x")
    index = Index.create(tmp_path, mine, keep_originals=keep_originals, fit_at=300)
    reader, fits = Index.open(tmp_path), []
    for start in range(0, 800, 200):
        index.add(frame[start : start + 200])
        assert_array_equal(reader.search(X[: start + 200], k=1)[1][:, 0], range(start + 200))
        fits.append(getattr(reader.codec, "n_samples_", None))
    keeps = keep_originals is None
    assert fits == [None, 400, 400, 800 if keeps else 400]
    assert not hasattr(mine, "n_samples_")
    assert list(reader.codec.feature_names_in_) == list(frame)
    assert len(list(tmp_path.glob("*.originals"))) == keeps
    assert np.array_equal(reader.get(range(800)), X[:800]) == keeps


def test_first_rows_that_could_never_be_coded_are_refused():
    index = Index.create(None, Codec(64))
    with pytest.raises(ValueError, match="n_bytes"):
        index.add(X[:2])
    index.add(np.ones((1, 64)))
    with pytest.raises(ValueError, match="48 columns"):
        index.add(X[:2])
    with pytest.raises(ValueError, match="NaN"):
        index.add(np.full(64, np.nan))
    assert len(index) == 1


def test_kept_originals_rerank_rebuild_and_are_erased_by_compact(tmp_path):
    index = Index.create(tmp_path, codec(12, "l2"), keep_originals=True)
    index.add(X[:300])
    assert index.search(X[7], k=1)[0] < 1e-6 < index.search(X[7], k=1, originals=False)[0]
    index.delete(7)
    index.compact()
    file = next(tmp_path.glob("*.originals"))
    assert file.stat().st_size == X[:299].nbytes
    assert X[7].tobytes() not in file.read_bytes()
    index.rebuild(codec=Codec(16, quadratic=False))
    assert (index.codec.n_bytes, index.codec.n_samples_) == (16, 299)
    assert_array_equal(index.get(index.ids), np.delete(X[:300], 7, axis=0))


def test_originals_are_never_rounded():
    index = Index.create(None, Codec(8))
    index.add(X[0])
    index.add(X[1].tolist())
    assert index.get(1).dtype == np.float32
    index.add(X[2].astype(float) / 3)
    assert_array_equal(index.get([0, 1, 2]), [X[0], X[1], X[2].astype(float) / 3])


def test_a_forked_index_in_memory_does_not_write_over_its_parent():
    index = Index.create(None, Codec(8))
    index.add(X[0])
    twin = index._snapshot()
    index.add(X[1])

    def write_from_the_earlier_state():
        index._store._latest = twin
        index.add(X[2])

    in_a_child(write_from_the_earlier_state)
    assert_array_equal(index.get([0, 1]), X[:2])


@pytest.mark.parametrize("ids", [SERIALS, SERIALS * 10**12, [f"doc{i}" for i in SERIALS]])
def test_ids_follow_their_rows(tmp_path, ids):
    ids, index = np.array(ids), Index.create(tmp_path / "index", codec(12))
    assert_array_equal(index.add(saved(tmp_path / "x.parquet", ids)), ids)
    reordered = saved(tmp_path / "y.parquet", ids[::-1], X[:400][::-1])
    index.upsert(tmp_path / "y.parquet")
    index.rebuild(reordered, codec(25))
    for originals in (reordered, tmp_path / "x.parquet"):
        scores, found = index.search(X[:400], k=1, originals=originals)
        assert_array_equal(found[:, 0], ids)
        assert_allclose(scores, 1, atol=1e-5)
    with pytest.raises(ValueError, match="not what this index stores"):
        index.search(X[0], originals=X[:400])
    with pytest.raises(ValueError, match="do not match the codes"):
        index.rebuild(saved(tmp_path / "z.parquet", ids[::-1]), codec(12))


@pytest.mark.parametrize("recorded", [True, False])
def test_a_file_is_matched_by_row_number_if_the_index_was_built_so(tmp_path, recorded):
    vectors, index = saved(tmp_path / "x.parquet", SERIALS), Index.create(None, codec(12))
    index.add(vectors if recorded else X[:400], range(400))
    index.rebuild(vectors, codec(25))
    assert_array_equal(index.search(X[:9], k=1, originals=vectors)[1][:, 0], range(9))
    assert_array_equal(index.add(vectors), range(400, 800))


@pytest.mark.filterwarnings("ignore:Most of the latest rows")
@pytest.mark.parametrize("metric", ["cosine", "l2"])
@pytest.mark.parametrize(
    "rows",
    [
        X,
        X[:1],
        -X[:, ::-1] * 50,
        X[:1].repeat(99, 0),
        9 * X[0, ::-1] + 1e-3 * X,
        X * 1e-3,
        np.zeros((9, 48)),
    ],
    ids=["familiar", "one", "unfamiliar", "copies", "near copies", "small", "zeros"],
)
def test_true_originals_are_never_refused(metric, rows):
    index = Index.create(None, codec(12, metric))
    ids = index.add(rows)
    matrix, places = open_originals(index._snapshot(), rows).rows_of(ids[None, ::-1].copy())
    assert np.shares_memory(matrix, rows) == rows.flags.c_contiguous
    assert_array_equal(matrix[places[0]], rows[::-1])


def test_originals_are_checked_again_after_a_write():
    index = Index.create(None, codec(12))
    index.add(X[:1000])
    index.search(X[0], originals=X)
    with pytest.raises(ValueError, match="do not match"):  # a row has slipped out near the end
        index.search(X[0], originals=np.delete(X, 900, axis=0))
    index.search(X[0], originals=X)
    index.upsert(X[1000:], range(100))
    with pytest.raises(ValueError, match="do not match"):
        index.search(X[0], originals=X)


@pytest.mark.filterwarnings("ignore:Most of the latest rows")
def test_a_mismatch_is_noticed_among_rows_that_are_all_alike():
    index, rows = Index.create(None, codec(25, "l2")), X[0] + X[:200] / 3
    index.add(rows)
    with pytest.raises(ValueError, match="do not match"):
        index.search(X[0], originals=np.roll(rows, 1, axis=0))
