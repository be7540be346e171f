"""`Vectors`: the rows of one or more files, which can be sliced like an array."""

import mmap
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from quadpca._data.dask_arrays import is_dask
from quadpca._data.rows import block_rows, spans
from quadpca._data.sources import Sparse
from quadpca._data.types import Array, DType, Matrix
from quadpca.files.tables.plan import TablePlan

_IN_MEMORY_BYTES = 2**28  # of parsed rows; the rest go to a temporary file


def batch_rows(width: int) -> int:
    """Return how many rows to read or write at a time: enough blocks to keep all threads busy."""
    return 16 * block_rows(width)


@dataclass(frozen=True)
class RawArray:
    """What a reader gives for a file of bare numbers: a matrix, or runs of rows to be read once."""

    values: Matrix | Iterator[Array]
    ids: Array | None = None
    metric: str | None = None


@dataclass(frozen=True)
class Reopened:
    """A matrix in a file that is not kept open. `open` returns it, whenever it is sliced."""

    shape: tuple[int, ...]
    dtype: DType
    open: Callable[[], Matrix]

    def __getitem__(self, key: Any) -> Array:
        return self.open()[key]


@dataclass(eq=False, repr=False)
class Vectors:
    """An (n, d) matrix that is read as it is sliced. Every quadpca model takes one as X.

    `read_vectors` makes one.

    Attributes
    ----------
    name : str
        The path, pattern or URL that was read.
    shape, dtype
        As for an array.
    columns : list of str, or None
        The names of the d columns.
    ids : array of integers or strings, or None
        One for each row, all distinct.
    id_name : str or None
        The column that the ids came from.
    ignored : tuple of str
        The file's other columns.
    plan : TablePlan or None
        For a table, the role of each of its lines and columns.
    metric : {"cosine", "dot", "l2"} or None
        The metric that the file names, as those of ann-benchmarks do.
    options : dict
        Arguments with which `read_vectors` gives the same columns and id again, also from a later
        version of the file. They can be saved as JSON.
    note : str
        Says what was left out that the arguments did not ask to leave out. Empty if nothing was.
    """

    name: str
    _pieces: list[Matrix]  # consecutive runs of the rows
    columns: list[str] | None = None
    ids: Array | None = None
    id_name: str | None = None
    ignored: tuple[str, ...] = ()
    plan: TablePlan | None = None
    metric: str | None = None
    options: dict[str, Any] = field(default_factory=dict)
    note: str = ""
    _source_table: Any = None  # for a table, the `SourceTable` that reads its other columns
    ndim = 2

    def __post_init__(self) -> None:
        self._starts = np.cumsum([0, *(piece.shape[0] for piece in self._pieces)])
        self.shape = (int(self._starts[-1]), self._pieces[0].shape[1])
        self.dtype = np.result_type(*{piece.dtype.newbyteorder("=") for piece in self._pieces})

    @property
    def mapped(self) -> Array | None:
        """The whole matrix with no copy, if it is one array on disk or in memory."""
        if len(self._pieces) > 1:
            return None
        (piece,) = self._pieces
        values = piece.open() if isinstance(piece, Reopened) else piece
        return values if isinstance(values, np.ndarray) and values.dtype.isnative else None

    @cached_property
    def sparse(self) -> Any:
        """The whole matrix as a SciPy CSR array if its files are sparse, and otherwise None."""
        parts = [piece.matrix for piece in self._pieces if isinstance(piece, Sparse)]
        if len(parts) < len(self._pieces):
            return None
        import scipy.sparse

        return parts[0] if len(parts) == 1 else scipy.sparse.vstack(parts, "csr")

    @cached_property
    def distributed(self) -> Any:
        """The whole matrix as a Dask array if workers opened its files, and otherwise None."""
        if not is_dask(self._pieces[0]):
            return None
        import dask.array

        return dask.array.concatenate(self._pieces)

    def batches(self, size: int | None = None) -> Iterator[Array]:
        """Yield the rows in order, `size` at a time. By default, sizes vary to avoid copying."""
        for start, stop in pairwise([0, len(self)] if size else self._starts.tolist()):
            for span in spans(stop - start, size or batch_rows(self.shape[1])):
                yield self[start + span.start : start + span.stop]

    def labels(self, name: str | int) -> Array:
        """Read another column of a table, such as a group.

        Parameters
        ----------
        name : str or int
            The column's name, or its position from 0.

        Returns
        -------
        array of shape (n,)
            Integers if the column holds only those, and otherwise text, with "" for a gap.
        """
        if self._source_table is None or self.options.get("transpose"):
            raise ValueError(
                f"{self.name} is a bare array or was transposed, so it has no column {name!r} to "
                "label its rows. Save it as a table, with a sample to a row."
            )
        return self._source_table.labels(name)

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        return f"Vectors({self.name!r}, shape={self.shape}, dtype={self.dtype})"

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self[:], dtype, copy=copy or None)

    def __getitem__(self, key: Any) -> Array:
        """Read rows by number, slice, mask or array of numbers, and optionally slice columns."""
        rows, columns = key if isinstance(key, tuple) else (key, slice(None))
        if isinstance(rows, slice) and rows.step in (None, 1):
            return self._read_range(range(len(self))[rows], columns)
        if not isinstance(rows, slice) and np.ndim(rows) and np.ndim(columns):
            raise IndexError("Pick the rows, and then their columns: vectors[rows][:, columns].")
        numbers = self._row_numbers(rows)
        # Read each distinct row once, in the files' order. Then put the rows in the order asked.
        distinct, order = np.unique(numbers.astype(np.intp) % len(self), return_inverse=True)
        by_piece = np.split(distinct, np.searchsorted(distinct, self._starts[1:-1]))
        parts = [self[:0, columns]] + [
            np.asarray(piece[wanted - start])[:, columns]
            for piece, start, wanted in zip(self._pieces, self._starts, by_piece, strict=False)
            if len(wanted)
        ]
        return np.concatenate(parts, dtype=self.dtype)[order]

    def _row_numbers(self, rows: Any) -> Array:
        if isinstance(rows, slice):
            return np.arange(*rows.indices(len(self)))
        numbers = np.asarray(rows)
        if numbers.dtype == bool:
            if numbers.shape != (len(self),):
                raise IndexError(
                    f"The mask has shape {numbers.shape}, but {self.name} has {len(self):,} rows. "
                    "Give one True or False for each row."
                )
            return np.flatnonzero(numbers)
        if numbers.size and numbers.dtype.kind not in "iu":
            raise IndexError(f"Row numbers must be integers, and these are {numbers.dtype}.")
        if numbers.size and not -len(self) <= numbers.min() <= numbers.max() < len(self):
            raise IndexError(f"{self.name} has only {len(self):,} rows.")
        return numbers

    def _read_range(self, rows: range, columns: Any) -> Array:
        if isinstance(columns, int | np.integer):  # older SciPy has no 1-D sparse arrays
            return self._read_range(rows, slice(columns, columns + 1 or None))[:, 0]
        # The pieces from `first` up to `last` hold the rows. An empty range still takes one.
        first = min(int(np.searchsorted(self._starts, rows.start, "right")), len(self._pieces)) - 1
        last = max(int(np.searchsorted(self._starts, rows.stop)), first + 1)
        parts = [
            self._pieces[i][max(rows.start - start, 0) : max(rows.stop - start, 0), columns]
            for i, start in enumerate(self._starts[first:last].tolist(), first)
        ]
        arrays = [np.asarray(part, self.dtype) for part in parts]  # a Dask array is computed here
        return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)


class Spool:
    """Keeps rows that can be read only once: in memory at first, then in a temporary file."""

    def __init__(self) -> None:
        self._n_bytes = 0
        self._file: Any = None

    def keep(self, values: Array) -> Matrix:
        """Return a matrix that gives these rows again. Rows that are mapped stay in their file."""
        shape, dtype = values.shape, values.dtype
        self._n_bytes += 0 if isinstance(values, np.memmap) else values.nbytes
        if isinstance(values, np.memmap) or not values.size or self._n_bytes <= _IN_MEMORY_BYTES:
            return values
        self._file = file = self._file or tempfile.TemporaryFile()  # noqa: SIM115
        offset = file.tell()
        file.write(np.ascontiguousarray(values).data)
        file.flush()
        return Reopened(shape, dtype, lambda: np.ndarray(shape, dtype, self._mapped, offset))

    @cached_property
    def _mapped(self) -> mmap.mmap:
        """The temporary file. No rows are read until all are kept, so the file is complete."""
        return mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ)

    def __del__(self) -> None:
        if self._file:
            self._file.close()
