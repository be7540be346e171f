"""Read the raw formats of nearest-neighbour benchmarks.

fvecs, ivecs and bvecs give each row's width, an int32, before its values. fbin and its kin begin
with two uint32, the row count and the width.
"""

from pathlib import Path
from typing import Any

import numpy as np

from quadpca._data.types import Array
from quadpca.files.limits import check_array
from quadpca.files.options import Options
from quadpca.files.vectors import RawArray

VECS = {".fvecs": "<f4", ".ivecs": "<i4", ".bvecs": "u1"}
BINS = {".fbin": "<f4", ".f16bin": "<f2", ".ibin": "<i4", ".u8bin": "u1", ".i8bin": "i1"}


class _CheckedRows:
    """A matrix that checks each row's stated width as it is read, so that opening reads no rows."""

    def __init__(self, path: Path, widths: Array, values: Array) -> None:
        self._path, self._widths, self._values = path, widths, values
        self.shape, self.dtype = values.shape, values.dtype

    def __getitem__(self, key: Any) -> Array:
        if np.any(self._widths[key[0] if isinstance(key, tuple) else key] != self.shape[1]):
            row = np.argmax(self._widths != self.shape[1])
            raise ValueError(
                f"Cannot read {self._path}: row {row} has width {self._widths[row]}, not "
                f"{self.shape[1]}, so the file is damaged. Copy it again."
            )
        return self._values[key]


def read_vecs(path: Path, options: Options) -> RawArray:
    dtype, size = np.dtype(VECS[path.suffix.lower()]), path.stat().st_size
    (d,) = _header(path, "<i4", 1)
    check_array((1, d), dtype)
    row_bytes = 4 + d * dtype.itemsize
    if size % row_bytes:
        raise ValueError(
            f"it is truncated: {size:,} bytes are not whole rows of {row_bytes:,}. Copy it again."
        )
    records = np.memmap(path, [("width", "<i4"), ("values", dtype, (d,))], "r")
    return RawArray(_CheckedRows(path, records["width"], records["values"]))


def read_bin(path: Path, options: Options) -> RawArray:
    dtype, size = np.dtype(BINS[path.suffix.lower()]), path.stat().st_size
    n, d = _header(path, "<u4", 2)
    check_array((n, d), dtype)
    if not n or size != 8 + n * d * dtype.itemsize:
        raise ValueError(
            f"it is truncated, empty or of another type: it claims {n:,} rows of {d:,} {dtype} "
            f"values, but has {size:,} bytes. Copy it again, or correct its ending."
        )
    return RawArray(np.memmap(path, dtype, "r", offset=8, shape=(n, d)))


def _header(path: Path, dtype: str, count: int) -> list[int]:
    numbers = np.fromfile(path, dtype, count).tolist()
    if len(numbers) < count:
        raise ValueError("it is truncated within its header. Copy it again.")
    return numbers
