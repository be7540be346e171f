"""`read_vectors`, through to the last row, beside each format's own bulk read into NumPy."""

import tempfile
import warnings
from pathlib import Path

import h5py
import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.csv
import pyarrow.json
import pyarrow.parquet
import safetensors.numpy

from benchmarks.measure import Table, best_time
from quadpca import LeftOutWarning, read_vectors
from tests.files.formats import BINARY, OTHERS


def _lists(table):
    return table["embedding"].combine_chunks().flatten().to_numpy().reshape(len(table), -1)


def _columns(table):
    return np.array([column.to_numpy() for column in table.columns]).T


def _sheet(path):
    rows = openpyxl.load_workbook(path, read_only=True).active.iter_rows(
        4, min_col=2, values_only=True
    )
    return np.array(list(rows))


TABS = (
    pyarrow.csv.ReadOptions(autogenerate_column_names=True),
    pyarrow.csv.ParseOptions(delimiter="\t"),
)
BULK = {
    "x.npy": (100_000, np.load),
    "x.npz": (100_000, lambda path: np.load(path)["X"]),
    "x.safetensors": (100_000, lambda path: safetensors.numpy.load_file(path)["embeddings"]),
    "x.hdf5": (100_000, lambda path: h5py.File(path)["train"][:]),
    "x.fvecs": (100_000, lambda path: np.fromfile(path, "<f4").reshape(-1, 385)[:, 1:].copy()),
    "x.fbin": (100_000, lambda path: np.fromfile(path, "<f4", offset=8)),
    "list.parquet": (50_000, lambda path: _lists(pyarrow.parquet.read_table(path))),
    "wide.parquet": (50_000, lambda path: _columns(pyarrow.parquet.read_table(path))),
    "x.feather": (50_000, lambda path: _lists(pa.ipc.open_file(path).read_all())),
    "x.tsv": (20_000, lambda path: _columns(pyarrow.csv.read_csv(path, *TABS))),
    "x.jsonl": (20_000, lambda path: _lists(pyarrow.json.read_json(path))),
    "x.xlsx": (500, _sheet),
}


def ours(path):
    """Batches that are still mapped are copied, so that their rows are really read."""
    for batch in read_vectors(path).batches():
        if not batch.flags.writeable:
            batch.copy(order="K")


def plant_log(path, rows):
    """A timestamp and 20 sensors, with 2% of the readings missing."""
    rng = np.random.default_rng(0)
    readings = rng.normal(50, 9, (20, rows)).round(3)
    times = np.datetime64("2024-03-01T00:00:00") + np.arange(rows)
    columns = [times, *(pa.array(each, mask=rng.random(rows) < 0.02) for each in readings)]
    pyarrow.csv.write_csv(pa.table(columns, ["time", *(f"TI{j}" for j in range(20))]), path)


def run(data):
    warnings.simplefilter("ignore", LeftOutWarning)
    X = np.random.default_rng(0).standard_normal((100_000, 384), np.float32)
    header = "file", "rows", "quadpca ms", "bulk read ms", "ratio"

    def compare(table, path, rows, bulk):
        times = [1e3 * best_time(read, path, budget=0.8) for read in (ours, bulk)]
        table.add(path.name, f"{rows:,}", *times, times[0] / times[1])
        path.unlink()

    with tempfile.TemporaryDirectory() as folder:
        table = Table("Reading 384 columns", *header)
        for name, (n, bulk) in BULK.items():
            (BINARY | OTHERS)[name](path := Path(folder, name), X[:n])
            if name == "list.parquet":  # in one row group, as is usual
                pyarrow.parquet.write_table(pyarrow.parquet.read_table(path), path)
            compare(table, path, n, bulk)

        table = Table("Reading a plant's log: a timestamp and 20 sensors with gaps", *header)
        for n in (50_000, 500_000):
            plant_log(path := Path(folder, "plant.csv"), n)
            compare(table, path, n, lambda path: _columns(pyarrow.csv.read_csv(path).drop("time")))

        table = Table("Reading wide tables without a header", *header)
        for d in (2_000, 20_000):
            np.savetxt(path := Path(folder, f"{d}.tsv"), X.reshape(100, -1)[:, :d], "%.4f", "\t")
            compare(table, path, 100, BULK["x.tsv"][1])
