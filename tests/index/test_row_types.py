"""The types in which an index keeps its originals."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from quadpca import Codec, Index
from quadpca._linalg.neighbours import ExactScorer
from tests.data import codec, embeddings

X = embeddings(300, seed=4)
BYTES = np.rint(100 * X + 100).astype(np.uint8)


@pytest.mark.parametrize("dtype", ["u1", "i1", "i2", "u2", "i4", "f2", "f4", ">f4", "f8", "?"])
def test_originals_keep_the_type_in_which_they_came(tmp_path, dtype):
    rows = (X > 0 if dtype == "?" else BYTES // 2).astype(dtype)
    index = Index.create(tmp_path / "index", Codec(12, metric="l2", quadratic=False), fit_at=200)
    index.add(rows[:100])
    index.add(rows[100:].tolist())
    index.rebuild(rows[::-1], ids=range(299, -1, -1))
    index.save(tmp_path / "copy")
    copy = Index.open(tmp_path / "copy")
    assert next(copy.path.glob("*.originals")).stat().st_size == rows.nbytes
    assert_array_equal(-copy.get(range(300)), -rows.astype(float))  # which bytes would wrap
    assert copy.search(rows[7], k=1)[0] == 0


@pytest.mark.parametrize(
    ("first", "later", "widened"),
    [
        ("u1", -1, "float16"),
        ("i1", 0.5, "float16"),
        ("u1", 2049, "float32"),
        ("f2", 1e5, "float32"),
        ("f2", 0.1, "float64"),
        ("i2", 0.5, "float32"),  # float16 holds the new row, but not the old
        ("i4", 0.5, "float64"),
    ],
)
def test_originals_are_widened_no_more_than_a_later_row_needs(first, later, widened):
    largest = (np.finfo if first[0] == "f" else np.iinfo)(first).max
    index = Index.create(None, Codec(8))
    index.add(np.array([1, largest], first))
    index.add([1.0, later])
    assert index.stats().originals_type == widened
    assert index.get([0, 1]).tolist() == [[1, largest], [1, later]]


@pytest.mark.filterwarnings("ignore:Most of the latest rows")
@pytest.mark.parametrize("fitted", [False, True])
@pytest.mark.parametrize("metric", ["cosine", "dot", "l2"])
@pytest.mark.parametrize(
    ("setting", "row_bytes", "error"), [("float16", 96, 2**-11), ("int8", 50, 1.04 / 254)]
)
def test_rounded_originals_are_small_near_and_scored_as_they_are(
    tmp_path, setting, row_bytes, error, metric, fitted
):
    rows = X[:30] * np.geomspace(0.1, 10, 30, dtype=np.float32)[:, None]
    rows[3] = 0
    coding = codec(12, metric) if fitted else Codec(12, metric=metric)
    Index.create(tmp_path, coding, keep_originals=setting).add(rows[:20])
    index = Index.open(tmp_path)
    index.add(rows[20:].astype(float))
    kept = index.get(range(30))
    assert index.stats().originals_bytes == 30 * row_bytes
    assert np.all(np.abs(kept - rows) <= error * np.abs(rows).max(axis=1, keepdims=True))

    scores, ids = index.search(X[100:120], k=5, effort=1)
    exact = ExactScorer(kept, metric).scores(X[100:120])
    best = np.sort(exact) if metric == "l2" else -np.sort(-exact)
    assert_allclose(scores, best[:, :5], atol=1e-5)
    assert_allclose(scores, np.take_along_axis(exact, ids, 1), atol=1e-5)

    index.delete(0)
    index.compact()
    assert_array_equal(index.get(range(1, 30)), kept[1:])  # not rounded a second time


@pytest.mark.parametrize(
    ("setting", "factor"), [("float16", 1e6), ("float16", 1e-9), ("int8", 1e60), ("int8", 1e-60)]
)
def test_a_row_beyond_the_range_of_the_rounded_type_widens_it(setting, factor):
    index, rows = Index.create(None, Codec(8), keep_originals=setting), X[:2] * [[1], [factor]]
    index.add(rows[0])
    index.add(rows[1])
    assert_allclose(index.get([0, 1]) / [[1], [factor]], X[:2], atol=0.005)


@pytest.mark.parametrize(("setting", "later"), [("float16", "float16"), ("int8", "scaled int8")])
def test_bytes_are_not_rounded_until_other_rows_come(setting, later):
    index = Index.create(None, Codec(8), keep_originals=setting)
    index.add(BYTES)
    assert_array_equal(index.get(range(300)), BYTES)
    index.add(X[0])
    assert index.stats().originals_type == later
    assert_allclose(index.get(range(301)), [*BYTES, X[0]], atol=0.8)


def test_scaled_rows_are_stored_as_the_format_says(tmp_path):
    Index.create(tmp_path, Codec(8), keep_originals="int8").add([[31.75, -1, 0.3]])
    entry = json.loads((tmp_path / "manifest.json").read_text())["originals"]
    *values, m, e = np.fromfile(tmp_path / entry["file"], entry["dtype"]).tolist()
    assert (entry["shape"], entry["scaled"]) == ([1, 3], True)
    assert (values, m * 2.0**e) == ([127, -4, 1], 0.25)


def test_compress_keeps_a_files_own_type_or_rounds_it(cli):
    np.save("half.npy", X.astype(np.float16))
    options = "--bytes 8 --no-predict --keep-originals"
    exact = cli(f"compress half.npy -o exact {options}")
    rounded = cli(f"compress half.npy -o rounded {options}-as int8")
    assert (exact["originals_type"], exact["originals_bytes"]) == ("float16", 300 * 96)
    assert (rounded["originals_type"], rounded["originals_bytes"]) == ("scaled int8", 300 * 50)
