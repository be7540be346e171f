"""The originals that an index keeps: a file of bare rows, which is only ever appended to."""

import mmap
import os
import tempfile
import weakref
import zlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any, Self

import numpy as np

from quadpca._data.rows import Rows, block_rows, spans
from quadpca._data.types import FLOAT32, Array, DType
from quadpca.index.row_types import RowType


class ScratchFile:
    """A file without a name, which the system removes even if the process is killed."""

    def __init__(self) -> None:
        self.owner = os.getpid()
        self._file = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def open(self, mode: str) -> IO[Any]:
        return open(self._file.fileno(), mode, closefd=False)


@dataclass(frozen=True, eq=False)
class OriginalsFile:
    """The rows that a file had at one moment. Later ones belong to a newer or an abandoned write.

    A row's number in the file is its *slot*. Indexing by slots returns decoded values, and `matrix`
    maps the rows as they are stored.
    """

    file: Path | ScratchFile
    row_type: RowType
    matrix: Array = field(repr=False)
    crc32: int = 0

    @classmethod
    def map(
        cls, file: Path | ScratchFile, row_type: RowType, shape: tuple[int, int], crc: int = 0
    ) -> Self:
        """Map the file's first rows. `shape` does not count the columns of a scale."""
        dtype, stored_shape = row_type.dtype, (shape[0], shape[1] + row_type.extra_columns)
        n_bytes = stored_shape[0] * stored_shape[1] * dtype.itemsize
        if not n_bytes:
            return cls(file, row_type, np.empty(stored_shape, dtype))
        with file.open("rb") as opened:
            mapped = mmap.mmap(opened.fileno(), n_bytes, access=mmap.ACCESS_READ)
        return cls(file, row_type, np.ndarray(stored_shape, dtype, mapped), crc)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.matrix), self.matrix.shape[1] - self.row_type.extra_columns

    @property
    def dtype(self) -> DType:
        """A type that holds every decoded value exactly."""
        return FLOAT32 if self.row_type.scaled else self.row_type.dtype

    def __getitem__(self, slots: Any) -> Array:
        return self.row_type.decode(self.matrix[slots])

    def extended(self, rows: Rows) -> Self:
        """Append rows, and return the longer file. Readers of this object see no change."""
        return self._appended(rows.map(self.row_type.encode), rows.n)

    def with_copies(self, other: Self, slots: Array | None = None) -> Self:
        """Append all or some of another file's rows. If the types agree, bytes are copied."""
        slots = np.arange(len(other.matrix)) if slots is None else slots
        runs = (slots[span] for span in spans(len(slots), block_rows(self.shape[1])))
        if other.row_type == self.row_type:
            return self._appended((other.matrix[run] for run in runs), len(slots))
        return self._appended((self.row_type.encode(other[run]) for run in runs), len(slots))

    def _appended(self, blocks: Iterable[Array], n_rows: int) -> Self:
        crc, (n, d) = self.crc32, self.shape
        with self.file.open("r+b") as opened:
            opened.seek(self.matrix.nbytes)
            for block in blocks:
                opened.write(block.data)
                crc = zlib.crc32(block.data, crc)
        return self.map(self.file, self.row_type, (n + n_rows, d), crc)
