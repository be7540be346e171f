"""Write a matrix in each format, with that format's usual tool."""

import h5py
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import safetensors.numpy


def _frame(X):
    return pd.DataFrame({"id": np.arange(len(X)) + 5, "text": "a, b", "embedding": list(X)})


def _hdf5(path, X):
    with h5py.File(path, "w") as file:
        file["train"], file["test"], file["neighbors"] = X, X[:2], np.zeros((2, 3), int)


def _stream(path, X):
    table = pa.Table.from_pandas(_frame(X))
    with pa.ipc.new_stream(str(path), table.schema) as writer:
        writer.write_table(table, max_chunksize=7)


def _vecs(path, X, dtype):
    path.write_bytes(b"".join(np.int32(len(x)).tobytes() + x.astype(dtype).tobytes() for x in X))


def _bin(path, X, dtype):
    path.write_bytes(np.array(X.shape, "<u4").tobytes() + X.astype(dtype).tobytes())


BINARY = {
    "x.npy": np.save,
    "half.npy": lambda path, X: np.save(path, np.asfortranarray(X, np.float16)),
    "big-endian.npy": lambda path, X: np.save(path, X.astype(">i2")),
    "x.npz": lambda path, X: np.savez(path, X=X, y=X[:, 0]),
    "packed.npz": lambda path, X: np.savez_compressed(path, np.asfortranarray(X)),
    "x.safetensors": lambda path, X: safetensors.numpy.save_file(
        {"a": X[:1], "embeddings": X}, path
    ),
    "x.fvecs": lambda path, X: _vecs(path, X, "<f4"),
    "x.ivecs": lambda path, X: _vecs(path, X, "<i4"),
    "X.BVECS": lambda path, X: _vecs(path, X, "u1"),
    "x.fbin": lambda path, X: _bin(path, X, "<f4"),
    "x.u8bin": lambda path, X: _bin(path, X, "u1"),
}
OTHERS = {
    "x.hdf5": _hdf5,
    "list.parquet": lambda path, X: _frame(X).to_parquet(path, row_group_size=7),
    "wide.parquet": lambda path, X: pd.DataFrame(X).add_prefix("c").to_parquet(path, index=True),
    "array.parquet": lambda path, X: pl.DataFrame({"v": X, "name": ["a"] * len(X)}).write_parquet(
        path
    ),
    "x.feather": lambda path, X: _frame(X).to_feather(path),
    "stream.arrow": _stream,
    "x.jsonl": lambda path, X: _frame(X).to_json(path, orient="records", lines=True),
    "wide.jsonl": lambda path, X: pd.DataFrame(X).to_json(path, orient="records", lines=True),
    "bare.jsonl": lambda path, X: path.write_text("\n".join(map(str, X.tolist()))),
    "x.xlsx": lambda path, X: (
        pd.DataFrame(X).add_prefix("c").to_excel(path, startrow=2, startcol=1, index=False)
    ),
    "x.csv.gz": lambda path, X: pd.DataFrame(X).add_prefix("c").to_csv(path, index=False),
    "x.tsv": lambda path, X: np.savetxt(path, X, delimiter="\t"),
    "padded.dat": lambda path, X: np.savetxt(path, X, "%14.3f"),
    "pgvector.csv": lambda path, X: _frame(X.tolist()).to_csv(path, index=False),
    "printed.csv": lambda path, X: _frame(X).to_csv(path, index=False),
}
