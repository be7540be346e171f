"""Find the leading axes of a large matrix in memory, using only products with it.

The matrix is never centred or copied, so a sparse one stays sparse.
"""

from contextlib import nullcontext, suppress
from typing import Any, Self

import numpy as np

from quadpca._data.parallel import serial_blas
from quadpca._data.rows import Rows
from quadpca._data.sources import Sparse
from quadpca._data.types import FLOAT64, Array
from quadpca._linalg.eigen import cholesky_qr
from quadpca._linalg.lanczos import expected_products, lanczos, may_have_missed, with_tail
from quadpca._linalg.products import CentredOperator, csr_arrays
from quadpca._linalg.spectrum import (
    SolverPrecision,
    Spectrum,
    Standardisation,
    deviations,
    orthonormal_completion,
)
from quadpca._linalg.sums import pivot_of

# How many times as long one multiply-add takes here as it does in forming a Gram matrix
_DENSE_SLOWNESS, _SPARSE_SLOWNESS = 2, 8
# A fold's axes only serve to measure errors, and those hardly change near the exact axes.
_FOLD_TOLERANCE = 0.01


class NotConvergedError(Exception):
    """Lanczos' method has used up its budget, so the caller should factor the matrix instead."""


def is_quicker(rows: Rows, leading: int, precision: SolverPrecision) -> bool:
    """Return whether `KrylovSpectrum` should find so many axes sooner than a Gram matrix would."""
    source = rows.source
    is_ready = type(source) is np.ndarray and source.dtype == precision.dtype and source.flags.forc
    if precision is SolverPrecision.ORTHOGONAL or not (is_ready or rows.sparse_matrix is not None):
        return False
    return expected_products(leading) <= min(_affordable_products(rows), rows.n, rows.d)


class KrylovSpectrum(Spectrum):
    """The leading axes, by Lanczos' method on XᵀX or XXᵀ, whichever is smaller. Neither is formed.

    Making one raises `NotConvergedError` if the method is too slow on these rows. `near` is the
    spectrum of these rows and a few more. The iteration then starts from its axes, and is short.
    """

    is_complete = False

    def __init__(
        self,
        rows: Rows,
        standard: Standardisation,
        precision: SolverPrecision,
        leading: int,
        near: Self | None = None,
    ) -> None:
        super().__init__(rows, standard, precision)
        mean, squares = _column_moments(rows)
        n = rows.total_weight
        self.scale = deviations(squares, mean, n) if standard.unit_variance else standard.scale
        self.mean = mean if standard.reference is None else standard.reference
        units = np.ones(rows.d) if self.scale is None else self.scale
        with np.errstate(over="ignore"):
            self._trace = float(np.sum((squares + n * (mean - self.mean) ** 2) / units**2))
        self._check_range(self._trace, self._trace)

        matrix, origin = _stored(rows)
        roots = _roots(rows)
        operator = CentredOperator(
            matrix, np.ones(len(roots)), self.mean - origin, roots, 1 / units
        )
        # For wide rows the eigenvectors are those of XXᵀ, and one more product gives the axes.
        self._is_wide = len(roots) < rows.d
        self._operator = operator.transposed() if self._is_wide else operator
        tolerance, width = 16 * precision.value, operator.width
        if near is None:
            self._solve(self._random_block(width), leading, tolerance)
            if may_have_missed(self.variances[:leading], width, precision.dtype):
                self._solve(self._random_block(leading), leading, tolerance)
        else:
            start = near._vectors * (self._operator.right > 0)
            # Products come in whole blocks, so random vectors fill up the last one.
            spare = self._random_block(-leading % width) / np.sqrt(start.shape[1])
            self._solve(np.vstack([start, spare]), leading, _FOLD_TOLERANCE)

    def without(self, indices: Array, leading: int) -> Self | None:
        rest = self.rows.without(indices)
        with suppress(NotConvergedError, OverflowError):
            return type(self)(rest, self.standard, self.precision, leading, near=self)
        return None

    def _leading(self, q: int) -> Array:
        if self.variances[q - 1] <= self.noise_floor:
            return orthonormal_completion(self._axes[:q], q)
        return cholesky_qr(self._axes[:q])  # safe, as they are orthogonal but for rounding

    def _solve(self, start: Array, leading: int, tolerance: float) -> None:
        """Set the axes and the variances, within the time that four Gram matrices would take."""
        operator, budget = self._operator, 4 * _affordable_products(self.rows)
        start = start.astype(self.precision.dtype)
        # Between its products, BLAS's idle threads would take the cores from the sparse kernel's.
        with nullcontext() if self.rows.sparse_matrix is None else serial_blas():
            pairs = lanczos(operator.normal_times, start, leading, tolerance, budget)
        if pairs is None:
            raise NotConvergedError
        values, self._vectors = pairs
        self._axes = operator.times(self._vectors) if self._is_wide else self._vectors
        values = with_tail(values, min(self.rows.n, self.rows.d), self._trace)
        self.variances = values / max(self.rows.total_weight - 1, 1)

    def _random_block(self, width: int) -> Array:
        return np.random.default_rng(0).standard_normal((width, len(self._operator.right)))


def _stored(rows: Rows) -> tuple[Any, Array]:
    """Return the matrix to multiply by, and the offset that has been taken from its rows."""
    if isinstance(rows.source, Sparse):
        return rows.source.near_origin
    return rows.source, np.zeros(rows.d)


def _roots(rows: Rows) -> Array:
    """Return the square root of each source row's weight, or 0 for an excluded row."""
    roots = np.ones(rows.source.shape[0]) if rows.weights is None else np.sqrt(rows.weights)
    roots[rows.excluded] = 0
    return roots


def _affordable_products(rows: Rows) -> float:
    """Return how many vectors can be multiplied by XᵀX in the time that forming it would take."""
    slowness = _DENSE_SLOWNESS if rows.sparse_matrix is None else _SPARSE_SLOWNESS
    return rows.d * min(rows.n, rows.d) / (4 * slowness * rows.as_stored().stored_width)


def _column_moments(rows: Rows) -> tuple[Array, Array]:
    """Return each column's mean, and its sum of squares about that mean."""
    if rows.sparse_matrix is not None:
        from quadpca._simd.sparse import column_sums

        matrix, pivot = _stored(rows)
        first, second = column_sums(*csr_arrays(matrix), _roots(rows) ** 2, rows.d)
    else:
        pivot = pivot_of(rows.sample(64), rows.dtype)

        def sums(X: Array, weights: Array | None) -> Array:
            weights = np.ones(len(X), X.dtype) if weights is None else weights
            with np.errstate(over="ignore", invalid="ignore"):  # the caller checks their range
                centred = X - pivot
                return np.array(
                    [weights @ centred, weights @ np.square(centred, out=centred)], FLOAT64
                )

        first, second = rows.weighted_sum(sums)
    shift = first / rows.total_weight
    with np.errstate(over="ignore", invalid="ignore"):
        return pivot + shift, second - first * shift
