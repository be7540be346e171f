"""Parquet, Arrow, JSON Lines and HDF5 carry types, and are believed."""

import datetime
import json
import uuid

import h5py
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.io import netcdf_file

from quadpca import read_vectors
from tests.data import curved

X = curved(60, d=4, q=2).round(3)
FRAME = pd.DataFrame(X, columns=list("abcd"))
UUIDS = [uuid.UUID(int=i + 1) for i in range(60)]
pytestmark = pytest.mark.filterwarnings("ignore::quadpca.LeftOutWarning")


@pytest.fixture(params=["x.parquet", "x.arrow"])
def read(request, tmp_path):
    def read(table, **options):
        table = pa.Table.from_pandas(table) if isinstance(table, pd.DataFrame) else pa.table(table)
        is_parquet = request.param == "x.parquet"
        write = pyarrow.parquet.write_table if is_parquet else pyarrow.feather.write_feather
        write(table, tmp_path / request.param)
        return read_vectors(tmp_path / request.param, **options)

    return read


@pytest.fixture
def read_json(tmp_path):
    def read(records, **options):
        (tmp_path / "x.jsonl").write_text("\n".join(map(json.dumps, records)))
        return read_vectors(tmp_path / "x.jsonl", **options)

    return read


@pytest.mark.parametrize(
    ("index", "last"),
    [
        (pd.Index(np.arange(60) / 4, name="depth"), "14.75"),
        (pd.RangeIndex(100, 220, 2, name="well"), 218),
        (pd.Index([f"{i} " for i in range(60)], name="well"), "59 "),
        (pd.Index(list(map(str, range(60))), name="well"), "59"),
    ],
)
def test_pandas_index_is_the_id_as_written(read, index, last):
    vectors = read(FRAME.set_axis(index))
    assert_array_equal(vectors, X)
    assert (vectors.id_name, vectors.ids[-1]) == (index.name, last)


def test_whole_numbers_and_a_row_named_total_are_data(read):
    frame = pd.DataFrame({"name": [*"abcd", "total"], "n": [1, 2, 3, 4, 10], "x": [1.0] * 4 + [4]})
    assert_array_equal(read(frame), frame[["n", "x"]])


@pytest.mark.parametrize("sparse", [False, True])
def test_a_spark_vector_is_the_vector(read, sparse):
    rows = [{"type": 1, "size": None, "indices": None, "values": row} for row in X.tolist()]
    expected = X.copy()
    if sparse:
        rows[3] = {"type": 0, "size": 4, "indices": [1, 3], "values": [5.0, 6.0]}
        expected[3] = 0, 5, 0, 6
    vectors = read({"features": rows, "weight": X[:, 0], "score": X[:, 1]})
    assert_array_equal(vectors, expected)
    assert vectors.ignored == ("weight", "score")


def test_columns_of_any_type_are_read(read):
    table = {
        "image": [b"\xff\x00"] * 60,
        "key": pa.array([each.bytes for each in UUIDS], pa.binary(16)).cast(pa.uuid()),
        "site": pa.array(["north", "south"] * 30).dictionary_encode(),
        "day": [datetime.date(2024, 3, 1)] * 60,
        "meta": [{"tags": ["a"]}] * 60,
        "ok": [True] * 60,
        "tensor": pa.FixedShapeTensorArray.from_numpy_ndarray(X.reshape(60, 2, 2).copy()),
    }
    vectors = read(table)
    assert_array_equal(vectors, X)
    assert vectors.ids.tolist() == list(map(str, UUIDS))
    assert vectors.ignored == ("image", "site", "day", "meta", "ok")
    assert vectors.labels("site")[:2].tolist() == ["north", "south"]


@pytest.mark.parametrize("n", [60, 12_000])
@pytest.mark.parametrize("absent", [False, True])
def test_a_json_field_that_starts_late_is_a_column_with_gaps(read_json, n, absent):
    late = {} if absent else {"b": None}
    records = [{"a": 0.5, "pad": "x" * 400, **late} for _ in range(n)]
    records[-1]["b"] = 2
    vectors = read_json(records)
    assert (vectors.columns, vectors[-1].tolist()) == (["a", "b"], [0.5, 2])
    assert np.isnan(vectors[:-1, 1:]).all()
    assert vectors.labels("b")[[0, -1]].tolist() == ["", "2"]


def test_json_as_python_writes_it(read_json):
    records = [{"v": row, "extra": [1, "a", {"b": 2}][i % 3]} for i, row in enumerate(X.tolist())]
    records[40]["v"][1] = float("nan")
    assert_array_equal(read_json(records), [record["v"] for record in records])


def test_a_word_among_json_numbers_names_its_line(read_json):
    records = FRAME.to_dict("records")
    records[40]["b"] = "Bad Input"
    with pytest.raises(ValueError, match="line 41, column 'b' has 'Bad Input'"):
        read_json(records)
    assert np.isnan(read_json(records, na="Bad Input")[40]).tolist() == [False, True, False, False]


@pytest.mark.parametrize("first", [10_000_000_001, 2**62 + 1, 2**63 + 1])
def test_long_json_ids_keep_their_digits(read_json, first):
    ids = read_json([{"doc": first + i, "v": [0, 0.5]} for i in range(9)], id_column="doc").ids
    assert list(map(int, ids)) == list(range(first, first + 9))


def test_mongodb_ids_are_their_text(read_json):
    ids = ["65e1a0", "65e1a1"]
    assert read_json([{"_id": {"$oid": each}, "v": [1, 2]} for each in ids]).ids.tolist() == ids


def test_a_second_choice_of_id_is_said(read):
    vectors = read({"id": ["a", "a"], "text": ["x", "y"], "v": X[:2].tolist()})
    assert vectors.note.endswith("'id' is not distinct in every row, so the ids are 'text'.")


def test_json_ids_that_look_like_dates_stay_text(read_json):
    days = ["2024-03-01", "2024-03-02"]
    assert read_json([{"id": day, "v": [1, 2]} for day in days]).ids.tolist() == days


@pytest.mark.parametrize("storage", [{}, {"chunks": (7, 2), "compression": "gzip"}])
def test_an_ann_benchmarks_file_names_its_metric(cli, storage):
    with h5py.File("x.hdf5", "w", userblock_size=512) as file:
        file.create_dataset("train", data=X.astype(">f8"), **storage)
        file.attrs["distance"] = "euclidean"
    assert_array_equal(read_vectors("x.hdf5")[np.array([59, 3])], X[[59, 3]])
    assert cli("info x.hdf5")["metric"] == "l2"


@pytest.mark.parametrize(
    ("rows", "written", "chunks"),
    [(10**10, 0, None), (10**10, 0, True), (3000, 300, True), (3000, 300, None)],
)
def test_hdf5_rows_that_were_never_written_are_refused(tmp_path, rows, written, chunks):
    with h5py.File(tmp_path / "x.h5", "w") as file:
        dataset = file.create_dataset("train", (rows, 8), "f4", chunks=chunks)
        if written:
            dataset[:written] = 1
    with pytest.raises(ValueError, match="ever written"):
        read_vectors(tmp_path / "x.h5")


@pytest.mark.parametrize("storage", [{}, {"chunks": (7, 2)}])
@pytest.mark.parametrize("kind", ["external", "soft", "hard"])
def test_hdf5_links_are_followed(tmp_path, kind, storage):
    with h5py.File(tmp_path / "base.h5", "w", userblock_size=1024) as file:
        file.create_dataset("rows", data=X, **storage)
    with h5py.File(tmp_path / "x.h5", "w") as file:
        file["test"] = -X[:5]
        file.attrs["distance"] = "angular"
        if kind == "external":
            file["train"] = h5py.ExternalLink("base.h5", "rows")
        else:
            rows = file.create_dataset("all/rows", data=X, **storage)
            file["all/loop"] = h5py.SoftLink("/")
            file["train"] = h5py.SoftLink("/all/rows") if kind == "soft" else rows
    vectors = read_vectors(tmp_path / "x.h5")
    assert_array_equal(vectors, X)
    assert vectors.metric == "cosine"


@pytest.mark.parametrize("kind", ["external", "soft", "virtual"])
def test_hdf5_data_that_lies_elsewhere_and_is_gone_is_named(tmp_path, kind):
    with h5py.File(tmp_path / "x.h5", "w") as file:
        file["test"] = X
        if kind == "virtual":
            layout = h5py.VirtualLayout(X.shape, X.dtype)
            layout[:] = h5py.VirtualSource("gone.h5", "rows", X.shape)
            file.create_virtual_dataset("train", layout)
        else:
            is_soft = kind == "soft"
            file["train"] = h5py.SoftLink("/gone") if is_soft else h5py.ExternalLink("gone.h5", "x")
    with pytest.raises(ValueError, match=r"gone.*cannot be found"):
        read_vectors(tmp_path / "x.h5")
    assert_array_equal(read_vectors(tmp_path / "x.h5", key="test"), X)


@pytest.mark.parametrize("storage", [{}, {"chunks": (7, 2)}])
@pytest.mark.parametrize("mark", ["_FillValue", "missing_value", "fillvalue"])
@pytest.mark.parametrize("packed", [False, True])
def test_hdf5_gaps_and_packing(tmp_path, mark, packed, storage):
    expected = np.vstack([np.where(X > 5, np.nan, X), np.full((70, 4), np.nan)])
    stored = np.nan_to_num(((expected - 3) * 1000).round() if packed else expected, nan=-32000)
    with h5py.File(tmp_path / "x.h5", "w") as file:
        own = {mark: -32000} if mark == "fillvalue" else {}
        dataset = file.create_dataset(
            "x", data=stored.astype("i2" if packed else "f4"), **storage | own
        )
        dataset.attrs.update({} if own else {mark: [-32000]})
        dataset.attrs.update({"scale_factor": 0.001, "add_offset": [3.0]} if packed else {})
    vectors = read_vectors(tmp_path / "x.h5")
    assert_allclose(vectors, expected, atol=1e-6)
    assert_allclose(vectors[np.array([59, 3]), 1:], expected[[59, 3], 1:], atol=1e-6)


@pytest.mark.parametrize("output", ["y.parquet", "y.csv"])
def test_polars_views_and_categories(cli, output):
    sites = ["north", "a name too long to lie in its view", None] * 20
    frame = pl.DataFrame(np.where(X > 9, np.nan, X), list("abcd")).with_columns(
        site=pl.Series(sites, dtype=pl.Categorical),
        shift=pl.Series(["day", "night"] * 30, dtype=pl.Enum(["day", "night"])),
        raw=pl.Series([b"\xff"] * 60),
        word=pl.Series([f"w{i}" for i in range(60)]),
    )
    frame.write_ipc("x.feather")
    assert_array_equal(read_vectors("x.feather"), frame[:, :4])
    cli(f"impute x.feather -o {output} -q 2")
    for vectors in map(read_vectors, ("x.feather", output)):
        assert vectors.labels("site").tolist() == [site or "" for site in sites]
        assert vectors.ids[-1] == "w59"


@pytest.mark.parametrize(
    ("stored", "attributes", "expected"),
    [
        (np.int8([1, -56, -1]), {"_Unsigned": "true", "_FillValue": np.int8(-1)}, [1, 200, np.nan]),
        (np.int16([1, -2, -1]), {"_Unsigned": np.bytes_("true")}, [1, 65534, 65535]),
        (np.int8([1, -56, -1]), {"_Unsigned": "false"}, [1, -56, -1]),
        (
            np.int8([1, -56, -2]),
            {"_Unsigned": "true", "valid_range": np.int8([0, -6])},
            [1, 200, np.nan],
        ),
        (np.float32([0, 0.1, -999]), {"valid_range": [0, 0.1]}, [0, 0.1, np.nan]),
        (np.float32([0, 7, -999]), {"valid_min": 0}, [0, 7, np.nan]),
        (np.int16([5, 90, 91]), {"valid_max": np.int16(90), "scale_factor": 2}, [10, 180, np.nan]),
        (np.int16([-5, 0, 9]), {"valid_range": [200.0, 300], "add_offset": 250}, [245, 250, 259]),
    ],
)
def test_netcdf_unsigned_values_and_valid_ranges(tmp_path, stored, attributes, expected):
    with h5py.File(tmp_path / "x.nc", "w") as file:
        file["x"] = np.tile(stored, (2, 1))
        file["x"].attrs.update(attributes)
    assert_allclose(read_vectors(tmp_path / "x.nc"), [expected] * 2)


def test_netcdf_coordinates_are_not_the_data(tmp_path):
    with h5py.File(tmp_path / "x.nc", "w") as file:
        file["flow"], file["time"], file["station"] = X, np.arange(60), np.arange(4)
        file["time"].make_scale()
        file["station"].make_scale()
    assert_array_equal(read_vectors(tmp_path / "x.nc"), X)
    assert_array_equal(read_vectors(tmp_path / "x.nc", key="station"), [range(4)])


def test_classic_netcdf_is_named(tmp_path):
    netcdf_file(tmp_path / "x.nc", "w").close()
    with pytest.raises(ValueError, match=r"classic netCDF.*nccopy"):
        read_vectors(tmp_path / "x.nc")


def test_hugging_faces_classes_are_labels(read):
    features = {"grade": {"names": ["low", "high"], "_type": "ClassLabel"}, "a": {"_type": "Value"}}
    table = pa.table(FRAME.assign(grade=[0, 1] * 30)).replace_schema_metadata(
        {"huggingface": json.dumps({"info": {"features": features}})}
    )
    assert_array_equal(read(table), X)
    assert read(table).labels("grade").tolist() == [0, 1] * 30
    assert_array_equal(read(table, columns="grade")[:2], [[0], [1]])
