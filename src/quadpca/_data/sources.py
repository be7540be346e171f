"""Matrices that wrap another matrix, and compute their values only when they are sliced."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from quadpca._data.types import Array, DType, Matrix


class Computed:
    """A source whose rows come from `read`, which takes a slice or sorted row numbers."""

    def __init__(
        self, read: Callable[[Any], Array], shape: tuple[int, int], dtype: DType, block: int
    ) -> None:
        self._read = read
        self._block = block  # the rows to read at a time, when a slice asks for whole columns
        self.shape = shape
        self.dtype = dtype

    def __getitem__(self, key: Any) -> Array:
        if not isinstance(key, tuple):
            return self._read(key)
        rows, columns = key
        if not isinstance(rows, slice) or (isinstance(columns, slice) and columns == slice(None)):
            return self._read(rows)[:, columns]
        start, stop, _ = rows.indices(self.shape[0])
        blocks = [slice(i, min(i + self._block, stop)) for i in range(start, stop, self._block)]
        return np.vstack([self._read(block)[:, columns].copy() for block in blocks or [rows]])


class Sparse:
    """A SciPy sparse matrix, of which only the slices that are read become dense."""

    def __init__(self, matrix: Any, dtype: DType) -> None:
        self.matrix = matrix.tocsr()
        if matrix.dtype != dtype:  # SciPy's `astype` would also sort every row
            self.matrix = self.matrix.copy()
            self.matrix.data = self.matrix.data.astype(dtype)
        self.shape: tuple[int, int] = matrix.shape
        self.dtype = dtype

    @cached_property
    def is_finite(self) -> bool:
        return bool(np.isfinite(self.matrix.data).all())

    @cached_property
    def near_origin(self) -> tuple[Any, Array]:
        """The matrix less an origin, and that origin. Then a large offset costs no digits.

        Only a column with no empty cell, such as a time, can lie far from 0 compared with its
        spread. Each such column is shifted by its first value, so the matrix stays as sparse.
        """
        matrix, (n, d) = self.matrix, self.shape
        if np.bincount(matrix.indices, minlength=d).max() < n:
            return matrix, np.zeros(d)
        matrix = matrix.copy()
        matrix.sum_duplicates()
        origin = self[:1][0] * (np.bincount(matrix.indices, minlength=d) == n)
        matrix.data -= origin[matrix.indices]
        return matrix, origin.astype(np.float64)

    def part(self, key: Any) -> "Sparse":
        return Sparse(self.matrix[key], self.dtype)

    def __getitem__(self, key: Any) -> Array:
        return self.matrix[key].toarray()


def is_sparse(X: object) -> bool:
    """Whether X is a SciPy sparse matrix, without importing SciPy."""
    return hasattr(X, "tocsr")


def dense(block: Any) -> Array:
    """A sparse block as an array, and anything else as it is."""
    return block.toarray() if is_sparse(block) else block


class Picked:
    """Some rows of a source. Indexing the source itself would read them all from disk at once."""

    def __init__(self, source: Matrix, rows: range | Array) -> None:
        self._source = source
        self._rows = rows
        self.shape = (len(rows), source.shape[1])
        self.dtype = source.dtype

    def __getitem__(self, key: Any) -> Array:
        which, columns = key if isinstance(key, tuple) else (key, slice(None))
        rows = self._rows
        if isinstance(self._source, np.ndarray) and isinstance(rows, np.ndarray):
            return self._source[rows[which], columns]
        if isinstance(rows, np.ndarray):
            return self._source[rows[which]][:, columns]
        if isinstance(which, slice):
            return self._source[rows[which].start : rows[which].stop][:, columns]
        return self._source[rows.start + which][:, columns]
