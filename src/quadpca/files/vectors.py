"""Rows in files, behind one array-like face."""

import mmap
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np

from quadpca._data.rows import block_rows, spans
from quadpca._data.types import Array, Matrix

_IN_MEMORY_BYTES = 2**28


@dataclass(frozen=True)
class Piece:
    """Some rows of a file, as a reader found them."""

    values: Matrix
    columns: list[str] | None = None
    ids: Array | None = None
    id_name: str | None = None
    ignored: tuple[str, ...] = ()  # columns that are neither values nor ids
    mapped: bool = False  # whether the values are still on disk, and the piece is the whole file
    metric: str | None = None


class Vectors:
    """An (n, d) matrix that is read as it is sliced. Every quadpca model takes one as X.

    Attributes
    ----------
    shape, dtype
    columns : list of str, or None
    ids : array of integers or strings, or None
    id_name : the name of the column that the ids came from
    ignored : names of the file's other columns
    metric : "cosine", "dot" or "l2" if the file names one, as ann-benchmarks' do, or None
    options : arguments with which `read_vectors` gives the same columns and id again
    """

    ndim = 2
    distributed: Matrix | None = None  # the same rows as a Dask array, if workers opened them

    def __init__(
        self, name: str, parts: list[tuple[int, Callable[[], Matrix]]], like: Piece
    ) -> None:
        self.name, self.dtype = name, like.values.dtype
        self.columns, self.ids = like.columns, like.ids
        self.id_name, self.ignored = like.id_name, like.ignored
        self.metric = like.metric
        self.options: dict[str, Any] = {}
        self._starts = np.cumsum([0, *(n for n, _ in parts)])
        self._parts = [part for _, part in parts]
        self.shape = (int(self._starts[-1]), like.values.shape[1])

    def batches(self, size: int | None = None) -> Iterator[Array]:
        """The rows in order, `size` at a time; by default, in runs that need no joining."""
        for start, stop in pairwise([0, len(self)] if size else self._starts.tolist()):
            for span in spans(stop - start, size or 16 * block_rows(self.shape[1])):
                yield self[start + span.start : start + span.stop]

    def labels(self, name: str | int) -> Array:
        """A column that is not among the values, such as a group, with an entry for each row."""
        from quadpca import read_vectors

        return np.asarray(read_vectors(self.name, **self.options | {"id_column": name}).ids)

    def __len__(self) -> int:
        return self.shape[0]

    def __repr__(self) -> str:
        return f"Vectors({self.name!r}, shape={self.shape}, dtype={self.dtype})"

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self[:], dtype, copy=copy or None)

    def __getitem__(self, key: Any) -> Array:
        """Rows by number, slice or array of numbers; then, optionally, a slice of columns."""
        rows, columns = key if isinstance(key, tuple) else (key, slice(None))
        if isinstance(rows, slice) and rows.step in (None, 1):
            return self._run(range(len(self))[rows], columns)
        numbers = np.arange(len(self))[rows] if isinstance(rows, slice) else np.asarray(rows)
        if numbers.dtype == bool:
            numbers = np.flatnonzero(numbers)
        if numbers.size and not -len(self) <= numbers.min() <= numbers.max() < len(self):
            raise IndexError(f"{self.name} has only {len(self):,} rows.")
        wanted, places = np.unique(numbers.astype(np.intp) % len(self), return_inverse=True)
        shares = np.split(wanted, np.searchsorted(wanted, self._starts[1:-1]))
        found = [self[:0, columns]] + [
            np.asarray(part()[share - start])[:, columns]
            for part, start, share in zip(self._parts, self._starts, shares, strict=False)
            if len(share)
        ]
        return np.concatenate(found, dtype=self.dtype)[places]

    def _run(self, rows: range, columns: slice) -> Array:
        first = min(int(np.searchsorted(self._starts, rows.start, "right")), len(self._parts)) - 1
        last = max(int(np.searchsorted(self._starts, rows.stop)), first + 1)
        found = [
            self._parts[i]()[max(rows.start - start, 0) : max(rows.stop - start, 0), columns]
            for i, start in enumerate(self._starts[first:last].tolist(), first)
        ]
        if len(found) == 1:
            return np.asarray(found[0], self.dtype)
        return np.concatenate(found, dtype=self.dtype)


class Spool:
    """Keeps batches that can be read only once: in memory at first, then in a temporary file."""

    def __init__(self) -> None:
        self._held = 0
        self._file: Any = None

    def keep(self, values: Array) -> Callable[[], Array]:
        self._held += 0 if isinstance(values, np.memmap) else values.nbytes
        if isinstance(values, np.memmap) or self._held <= _IN_MEMORY_BYTES:
            return lambda: values
        self._file = file = self._file or tempfile.TemporaryFile()  # noqa: SIM115
        offset, dtype, shape = file.tell(), values.dtype, values.shape
        file.write(np.ascontiguousarray(values).data)
        file.flush()
        return lambda: np.ndarray(shape, dtype, self._mapped, offset)

    @cached_property
    def _mapped(self) -> mmap.mmap:
        """First asked for once every batch is in."""
        return mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ)

    def __del__(self) -> None:
        if self._file:
            self._file.close()
