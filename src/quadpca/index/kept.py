"""The originals that an index keeps: a file of bare rows, which only ever grows at its end."""

import mmap
import os
import tempfile
import weakref
import zlib
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any, Self

import numpy as np

from quadpca._data.rows import Rows
from quadpca._data.types import Array, DType


class ScratchFile:
    """A file without a name, which the system removes even if the process is killed."""

    def __init__(self) -> None:
        self.owner = os.getpid()
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def open(self, mode: str) -> IO[Any]:
        return open(self._file.fileno(), mode, closefd=False)


@dataclass(frozen=True, eq=False)
class Kept:
    """The first rows of a file. Any beyond them are those of a later or an abandoned write."""

    file: Path | ScratchFile
    matrix: Array = field(repr=False)
    crc32: int = 0

    @classmethod
    def map(cls, file: Path | ScratchFile, shape: tuple[int, int], dtype: DType, crc: int) -> Self:
        n_bytes = shape[0] * shape[1] * dtype.itemsize
        if not n_bytes:
            return cls(file, np.empty(shape, dtype))
        with file.open("rb") as opened:
            mapped = mmap.mmap(opened.fileno(), n_bytes, access=mmap.ACCESS_READ)
        return cls(file, np.ndarray(shape, dtype, mapped), crc)

    def extended(self, rows: Rows) -> Self:
        """With more rows. Readers of this one are not disturbed."""
        dtype, crc = self.matrix.dtype, self.crc32
        with self.file.open("r+b") as opened:
            opened.seek(self.matrix.nbytes)
            for block in rows.map(lambda X: np.ascontiguousarray(X, dtype)):
                opened.write(block.data)
                crc = zlib.crc32(block.data, crc)
        return self.map(self.file, (len(self.matrix) + rows.n, rows.d), dtype, crc)

    def can_hold(self, rows: Rows) -> bool:
        """Whether these rows fit this type without rounding."""
        dtype = self.matrix.dtype

        def fits(X: Array) -> bool:
            with np.errstate(over="ignore"):
                return np.array_equal(X, X.astype(dtype))

        return np.can_cast(rows.dtype, dtype) or all(rows.map(fits))
