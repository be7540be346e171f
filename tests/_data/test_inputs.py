import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from quadpca import Codec, Index, Monitor, ProbabilisticPCA, QuadraticPCA, load
from quadpca._data import memory
from quadpca._data.inputs import as_rows, is_vector
from quadpca._data.rows import Rows
from tests.data import codec, curved, embeddings, with_gaps


def frame(X):
    return pd.DataFrame(X).add_prefix("c")


def lists(X, size=-1):
    values = pa.array(X.ravel(), from_pandas=True)
    return pa.FixedSizeListArray.from_arrays(values, X.shape[1]).cast(pa.list_(pa.float32(), size))


def masked(X):
    return np.ma.masked_equal(np.nan_to_num(X, nan=-9999), -9999)


CONTAINERS = {
    "masked": masked,
    "masked rows": lambda X: list(masked(X)),
    "nullable": lambda X: frame(X).astype("Float32"),
    "Arrow-backed": lambda X: frame(X).astype("float32[pyarrow]"),
    "mixed": lambda X: frame(X).astype({"c0": "Float32", "c1": "float32[pyarrow]"}),
    "polars nulls": lambda X: pl.from_pandas(frame(X)),
    "Arrow table": lambda X: pa.Table.from_pandas(frame(X)),
    "series of arrays": lambda X: pd.Series(list(X)),
    "array of arrays": lambda X: pd.Series(list(X)).to_numpy(),
    "frame of lists": lambda X: pd.DataFrame({"v": X.tolist()}),
    "Arrow-backed lists": lambda X: pd.DataFrame({"v": pd.arrays.ArrowExtensionArray(lists(X))}),
    "polars lists": lambda X: pl.DataFrame({"v": lists(X)}),
    "polars arrays": lambda X: pl.Series(lists(X, X.shape[1])),
    "Arrow lists": lambda X: pa.chunked_array([lists(X[:9]), lists(X[9:])]),
    "Arrow table of lists": lambda X: pa.table({"v": lists(X, X.shape[1])}),
    "Dask frame": lambda X: dd.from_pandas(frame(X).astype("Float32"), npartitions=2),
}


@pytest.mark.parametrize("container", CONTAINERS.values(), ids=CONTAINERS)
def test_a_container_gives_its_numbers_and_its_gaps(container):
    X = with_gaps(curved(40, d=5), 0.05).astype(np.float32)
    assert_array_equal(Rows(as_rows(container(X)).source, allow_nan=True).read(), X)
    assert not is_vector(container(X))
    X = curved(40, d=5).astype(np.float32)
    model = QuadraticPCA(2, alpha=1).fit(container(X))
    expected = QuadraticPCA(2, alpha=1).fit(X).reconstruct(X)
    assert_allclose(np.asarray(model.reconstruct(container(X))), expected, atol=0.02)
    vectors = embeddings(20)
    assert_array_equal(codec().encode(container(vectors)), codec().encode(vectors))


def test_masked_cells_stay_out_of_a_fit():
    X = with_gaps(curved(300), 0.05)
    assert_allclose(QuadraticPCA(3).fit(masked(X)).mean_, np.nanmean(X, axis=0), atol=0.2)
    with pytest.raises(ValueError, match="NaN at row 0, column 1"):
        as_rows(np.ma.masked_equal([[1, -9999]], -9999)).read()


def test_a_missing_vector_is_a_row_of_gaps():
    source = as_rows(pd.Series([None, [1, 2], [3, None]])).source
    assert_array_equal(source, [[np.nan, np.nan], [1, 2], [3, np.nan]])


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (pd.Series([[1, 2], [3]]), "2 different lengths"),
        (pd.DataFrame({"id": [1], "v": [[1, 2]]}), "Give that column alone"),
        (pd.DataFrame({"id": ["a"], "v": [1.0]}), "Give real numbers"),
    ],
)
def test_other_contents_are_refused(X, message):
    with pytest.raises(ValueError, match=message):
        as_rows(X)


@pytest.mark.parametrize("zone", [None, "UTC"])
def test_a_column_of_times_is_named(zone):
    X = frame(curved(50)).assign(when=pd.date_range("2024-01-01", periods=50, tz=zone))
    for take in (as_rows, QuadraticPCA(2).fit):
        with pytest.raises(ValueError, match=r"dates.*\['when'\].*Leave those out"):
            take(X)


def test_a_dask_frame_stays_in_parts_and_keeps_its_names():
    parts = dd.from_pandas(frame(curved(90)), npartitions=3)
    assert as_rows(parts).source.chunks[0] == (30, 30, 30)
    assert QuadraticPCA(2).fit(parts).feature_names_in_[1] == "c1"


def test_a_containers_memory_limit_counts(tmp_path, monkeypatch):
    (tmp_path / "unlimited").write_text("max\n")
    (tmp_path / "limited").write_text("100000000\n")
    monkeypatch.setattr(memory, "_LIMIT_FILES", [tmp_path / "unlimited", tmp_path / "absent"])
    memory.require_memory(1e8, "This", "")
    monkeypatch.setattr(memory, "_LIMIT_FILES", [tmp_path / "limited"])
    with pytest.raises(MemoryError):
        memory.require_memory(1e8, "This", "")


LABELS = {
    "whole numbers": range(1100, 1124, 2),
    "fractions": np.linspace(850, 1050, 12),
    "positions": range(12),
    "positions in reverse": range(11, -1, -1),
    "dates": pd.date_range("2024-01-01", periods=12),
    "pairs": pd.MultiIndex.from_product([["u", "v"], range(6)]),
}


@pytest.mark.parametrize("labels", LABELS.values(), ids=LABELS)
@pytest.mark.parametrize("make", [QuadraticPCA, ProbabilisticPCA, Monitor, Codec])
def test_labels_of_any_type_fix_the_order_of_columns(make, labels, tmp_path):
    X = pd.DataFrame(curved(200), columns=labels)
    make(8).fit(X).save(tmp_path / "model")
    model = load(tmp_path / "model")
    answer = getattr(model, {Monitor: "predict", Codec: "encode"}.get(make, "transform"))
    assert_array_equal(answer(X), answer(np.array(X)))
    with pytest.raises(ValueError, match="not those of the fit, in the same order"):
        answer(X.iloc[:, ::-1])


@pytest.mark.parametrize("labels", LABELS.values(), ids=LABELS)
def test_the_labels_of_one_row_count_too(labels):
    X = pd.DataFrame(curved(20), columns=labels)
    index = Index.create(None, Codec(8, metric="l2"))
    index.add(X)
    assert index.search(X.iloc[7], k=1)[1] == [7]
    with pytest.raises(ValueError, match="not those of the fit, in the same order"):
        index.search(X.iloc[7, ::-1])


def test_a_model_of_filtered_rows_does_not_fill_raw_ones():
    with pytest.raises(ValueError, match="cannot fill raw ones"):
        QuadraticPCA(2, snv=True).fit(curved(50)).impute(curved(5))
