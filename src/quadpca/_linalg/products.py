"""Multiply by a centred and scaled matrix without ever forming it."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from quadpca._data.parallel import imap, thread_count
from quadpca._data.rows import spans
from quadpca._data.sources import is_sparse
from quadpca._data.types import FLOAT64, Array

# Fewer vectors would take just as long, because the product waits for the matrix to be read.
_DENSE_WIDTH = 16


@dataclass(frozen=True)
class CentredOperator:
    """A = diag(left) · (matrix − u vᵀ) · diag(right), for a dense or a CSR matrix.

    For data, u is ones, v is the mean, `left` weighs the rows and `right` scales the columns. The
    methods take and return blocks that have one vector in each row.
    """

    matrix: Any
    u: Array
    v: Array
    left: Array
    right: Array

    @property
    def width(self) -> int:
        """How many vectors to multiply at a time."""
        if not is_sparse(self.matrix):
            return _DENSE_WIDTH
        from quadpca._simd.sparse import LANES  # dense rows never load Numba

        return LANES

    def transposed(self) -> Self:
        matrix = self.matrix.T.tocsr() if is_sparse(self.matrix) else self.matrix.T
        return replace(self, matrix=matrix, u=self.v, v=self.u, left=self.right, right=self.left)

    def times(self, V: Array) -> Array:
        """Return V Aᵀ."""
        V = V * self.right.astype(V.dtype)
        U = self.matrix @ V.T
        U -= np.outer(self.u.astype(V.dtype), V @ self.v.astype(V.dtype))
        U *= self.left.astype(V.dtype)[:, None]
        return U.T

    def normal_times(self, V: Array) -> Array:
        """Return V AᵀA."""
        if not is_sparse(self.matrix):
            return self.transposed().times(self.times(V))
        images = [self._sparse_normal_times(V[span]) for span in spans(len(V), self.width)]
        return np.vstack(images, dtype=V.dtype)

    def _sparse_normal_times(self, V: Array) -> Array:
        """Return V AᵀA for one block of vectors, in one pass over the sparse matrix.

        The kernel treats u as one more column of the matrix, and each vector x gains the entry
        −v·x. Their product is then the centred one.
        """
        from quadpca._simd.sparse import add_normal_products

        starts, columns, values = self._arrays
        extended = _aligned_zeros(V.shape[1] + 1, self.width)
        extended[:-1, : len(V)] = (V * self.right).T
        extended[-1] = -(self.v @ extended[:-1])

        def of_rows(rows: slice) -> Array:
            out, row_starts = _aligned_zeros(*extended.shape), starts[rows.start : rows.stop + 1]
            add_normal_products(
                row_starts, columns, values, self.u[rows], self._weights[rows], extended, out
            )
            return out

        total = np.sum(list(imap(of_rows, self._thread_spans)), axis=0)[:, : len(V)]
        return (total[:-1].T - np.outer(total[-1], self.v)) * self.right

    @cached_property
    def _arrays(self) -> tuple[Array, Array, Array]:
        return csr_arrays(self.matrix)

    @cached_property
    def _weights(self) -> Array:
        return self.left**2

    @cached_property
    def _thread_spans(self) -> list[slice]:
        """Consecutive rows with about equally many values, one for each thread."""
        starts = self.matrix.indptr
        inner = np.searchsorted(starts, np.linspace(0, starts[-1], thread_count() + 1)[1:-1])
        bounds = [0, *inner, len(starts) - 1]
        return list(map(slice, bounds[:-1], bounds[1:]))


def csr_arrays(matrix: Any) -> tuple[Array, Array, Array]:
    """Return a CSR matrix's three arrays, in the only types that the kernels are compiled for."""
    arrays = (matrix.indptr, np.int64), (matrix.indices, np.int32), (matrix.data, FLOAT64)
    starts, columns, values = (np.require(array, dtype, ["C", "W"]) for array, dtype in arrays)
    return starts, columns, values


def _aligned_zeros(n: int, width: int) -> Array:
    """Return float64 zeros that start on a cache line, so that each row spans the fewest lines."""
    flat = np.zeros(n * width + 8)
    skipped = -flat.ctypes.data % 64 // flat.itemsize
    return flat[skipped : skipped + n * width].reshape(n, width)
