import json
import sys
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from quadpca import QuadraticPCA, read_vectors
from quadpca.files import vectors as spooling
from tests.data import curved
from tests.files.formats import BINARY, OTHERS

X = np.random.default_rng(0).integers(0, 9, (30, 20)).astype(np.float32) * 25
FORMATS = BINARY | OTHERS
pytestmark = pytest.mark.filterwarnings("ignore::quadpca.LeftOutWarning")


@pytest.mark.parametrize("name", FORMATS)
def test_every_format_gives_the_same_rows(tmp_path, name):
    FORMATS[name](tmp_path / name, X)
    vectors = read_vectors(tmp_path / name)
    for size in (4, None):
        assert_array_equal(np.vstack(list(vectors.batches(size))), X)
    assert_array_equal(vectors[np.array([29, 3, 3, -2])], X[[29, 3, 3, -2]])
    assert_array_equal(vectors[5:20, 2:4], X[5:20, 2:4])
    assert_array_equal(vectors[7], X[7])
    if name in ("list.parquet", "x.feather", "x.jsonl", "pgvector.csv"):
        assert_array_equal(vectors.ids, np.arange(5, 35))


@pytest.mark.parametrize("name", ["x.npy", "x.npz", "x.fvecs", "x.tsv"])
def test_columns_and_transpose(tmp_path, name):
    FORMATS[name](tmp_path / name, X)
    assert_array_equal(read_vectors(tmp_path / name, columns="7,1:3,-1"), X[:, [7, 1, 2, -1]])
    assert_array_equal(read_vectors(tmp_path / name, transpose=True), X.T)


def test_bfloat16(tmp_path):
    header = json.dumps({"x": {"dtype": "BF16", "shape": X.shape, "data_offsets": [0, 2 * X.size]}})
    halves = (X.view(np.uint32) >> 16).astype("<u2").tobytes()
    (tmp_path / "x.safetensors").write_bytes(
        len(header).to_bytes(8, "little") + header.encode() + halves
    )
    assert_array_equal(read_vectors(tmp_path / "x.safetensors"), X)


def test_shards_come_in_natural_order_and_a_vector_is_a_row(tmp_path):
    rows = curved(300)
    for i, row in enumerate(rows):
        np.save(tmp_path / f"part{i}.npy", row)
    (tmp_path / "README.txt").write_text("notes")
    for source in (tmp_path, tmp_path / "part*.npy", f"file://{tmp_path}"):
        assert_array_equal(read_vectors(source), rows)
    assert_allclose(
        QuadraticPCA(2).fit(read_vectors(tmp_path)).components_,
        QuadraticPCA(2).fit(rows).components_,
    )
    np.save(tmp_path / "part300.npy", rows[0, :5])
    with pytest.raises(ValueError, match=r"part300.*rows of 5 values after rows of 12"):
        read_vectors(tmp_path)


def test_shards_are_matched_by_name(tmp_path):
    frame = pd.DataFrame(X).add_prefix("c")
    frame[:10].to_parquet(tmp_path / "1.parquet")
    frame[10:].iloc[:, ::-1].to_parquet(tmp_path / "2.parquet")
    assert_array_equal(read_vectors(tmp_path), X)


def test_converted_rows_are_sliced_block_by_block(tmp_path, monkeypatch):
    monkeypatch.setattr(spooling, "batch_rows", lambda _: 4)
    np.save(tmp_path / "x.npy", X)
    vectors = read_vectors(tmp_path / "x.npy", leave_out=[0], na=-9999)
    for key in np.s_[:, 2:4], np.s_[3:14, 1:], np.s_[5:5, :2], np.s_[2:11, [3, 0]], np.s_[3:14]:
        assert_array_equal(vectors[key], X[:, 1:][key])


def test_parsed_rows_wait_on_disk(tmp_path, monkeypatch):
    monkeypatch.setattr(spooling, "_IN_MEMORY_BYTES", 1000)
    OTHERS["stream.arrow"](tmp_path / "x.arrow", X)
    assert_array_equal(read_vectors(tmp_path / "x.arrow"), X)


@pytest.mark.parametrize("name", ["x.parquet", "x.jsonl"])
@pytest.mark.parametrize(("bad", "message"), [(None, "is null"), ([1.0], "has 1 values")])
def test_a_null_or_short_list_names_its_row(tmp_path, name, bad, message):
    frame = pd.DataFrame({"v": [*X[:17].tolist(), bad, *X.tolist()]})
    frame.to_parquet(tmp_path / "x.parquet")
    frame.to_json(tmp_path / "x.jsonl", orient="records", lines=True)
    with pytest.raises(ValueError, match=rf"(row 17 \(counting from 0\)|line 18) {message}"):
        read_vectors(tmp_path / name)


@pytest.mark.parametrize(
    "name", [*BINARY, "x.hdf5", "list.parquet", "x.feather", "x.xlsx", "x.csv.gz"]
)
def test_a_truncated_file_says_so(tmp_path, name):
    FORMATS[name](path := tmp_path / name, X)
    path.write_bytes(path.read_bytes()[:-31])
    with pytest.raises(ValueError, match="truncated"):
        read_vectors(path)


@pytest.mark.filterwarnings(
    "ignore::DeprecationWarning", "ignore::SyntaxWarning", "ignore::UserWarning"
)
@pytest.mark.parametrize("name", BINARY)
def test_damaged_headers_are_read_or_refused_in_little_memory(tmp_path, name):
    BINARY[name](path := tmp_path / name, X)
    whole, rng, refused = np.frombuffer(path.read_bytes(), np.uint8), np.random.default_rng(0), 0
    tracemalloc.start()
    for _ in range(150):
        damaged, reach = whole.copy(), rng.choice([8, 130, -130])
        damaged[rng.integers(min(reach, 0), max(reach, 0), 2)] = rng.choice([0, 57, 127, 255], 2)
        path.unlink()
        path.write_bytes(damaged.tobytes())
        try:
            assert read_vectors(path)[:].size <= len(whole) * 10
        except ValueError as error:
            refused += str(path) in str(error)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert refused > 10
    assert peak < 2**25


def test_claims_past_the_limits_are_refused(tmp_path):
    (tmp_path / "x.fbin").write_bytes(np.array([2**32 - 1, 2**31], "<u4").tobytes())
    with pytest.raises(ValueError, match="the limits are"):
        read_vectors(tmp_path / "x.fbin")
    (tmp_path / "x.csv").write_text("1," * 2**23 + "1")
    with pytest.raises(ValueError, match="line past the limit"):
        read_vectors(tmp_path / "x.csv")


def test_a_missing_extra_names_the_install_command(tmp_path, monkeypatch):
    OTHERS["x.hdf5"](tmp_path / "x.h5", X)
    monkeypatch.setitem(sys.modules, "h5py", None)
    with pytest.raises(ImportError, match=r'pip install ".\[hdf5\]"'):
        read_vectors(tmp_path / "x.h5")


def test_rows_are_picked_as_numpy_picks_them_or_refused(tmp_path):
    np.save(tmp_path / "x.npy", X)
    vectors, mask = read_vectors(tmp_path / "x.npy"), X[:, 0] > 100
    for key in (mask, [], np.s_[::-3], np.s_[::2, [1, 0]], np.s_[[4, 2], 3], np.uint8(3)):
        assert_array_equal(vectors[key], X[key])
    for key in (mask[:-1], [*mask, False], X > 100, True, [1.7], 1.0, "a", ([1, 2], [0, 1]), [30]):
        with pytest.raises(IndexError):
            vectors[key]
