"""Products with a matrix that is centred and scaled only implicitly."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from quadpca._data.parallel import imap, thread_count
from quadpca._data.rows import spans
from quadpca._data.sources import is_sparse
from quadpca._data.types import FLOAT64, Array

_DENSE_WIDTH = 16  # fewer vectors would take as long, waiting for the matrix to come from memory


@dataclass(frozen=True)
class Implicit:
    """A = diag(left) · (matrix − u vᵀ) · diag(right), for a dense or a CSR matrix.

    Blocks of vectors have one vector to a row.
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
        """V Aᵀ."""
        V = V * self.right.astype(V.dtype)
        U = self.matrix @ V.T
        U -= np.outer(self.u.astype(V.dtype), V @ self.v.astype(V.dtype))
        U *= self.left.astype(V.dtype)[:, None]
        return U.T

    def transposed_times(self, U: Array) -> Array:
        """U A."""
        return Implicit(self.matrix.T, self.v, self.u, self.right, self.left).times(U)

    def normal_times(self, V: Array) -> Array:
        """V AᵀA."""
        if not is_sparse(self.matrix):
            return self.transposed_times(self.times(V))
        images = [self._sparse_normal_times(V[span]) for span in spans(len(V), self.width)]
        return np.vstack(images, dtype=V.dtype)

    def _sparse_normal_times(self, V: Array) -> Array:
        """[matrix u] times [V; −vᵀV] is the centred product, so one kernel does all of it."""
        from quadpca._simd.sparse import add_normal_products

        starts, columns, values = self._arrays
        extended = _aligned_zeros(V.shape[1] + 1, self.width)
        extended[:-1, : len(V)] = (V * self.right).T
        extended[-1] = -(self.v @ extended[:-1])

        def of_rows(rows: slice) -> Array:
            out, own_starts = _aligned_zeros(*extended.shape), starts[rows.start : rows.stop + 1]
            add_normal_products(
                own_starts, columns, values, self.u[rows], self._weights[rows], extended, out
            )
            return out

        total = np.sum(list(imap(of_rows, self._shares)), axis=0)[:, : len(V)]
        return (total[:-1].T - np.outer(total[-1], self.v)) * self.right

    @cached_property
    def _arrays(self) -> tuple[Array, Array, Array]:
        return csr_arrays(self.matrix)

    @cached_property
    def _weights(self) -> Array:
        return self.left**2

    @cached_property
    def _shares(self) -> list[slice]:
        """Runs of rows with about equally many values, one for each thread."""
        starts = self.matrix.indptr
        inner = np.searchsorted(starts, np.linspace(0, starts[-1], thread_count() + 1)[1:-1])
        bounds = [0, *inner, len(starts) - 1]
        return list(map(slice, bounds[:-1], bounds[1:]))


def csr_arrays(matrix: Any) -> tuple[Array, Array, Array]:
    """Where each row starts, and each value's column and size, in the kernels' one set of types."""
    arrays = (matrix.indptr, np.int64), (matrix.indices, np.int32), (matrix.data, FLOAT64)
    starts, columns, values = (np.require(array, dtype, ["C", "W"]) for array, dtype in arrays)
    return starts, columns, values


def _aligned_zeros(n: int, width: int) -> Array:
    """Starting on a cache line, so that no row straddles more lines than it must."""
    flat = np.zeros(n * width + 8)
    skipped = -flat.ctypes.data % 64 // flat.itemsize
    return flat[skipped : skipped + n * width].reshape(n, width)
