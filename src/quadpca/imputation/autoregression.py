"""A vector autoregression, and the distribution of a series' gaps under it.

    zₜ = A₁zₜ₋₁ + … + Aₚzₜ₋ₚ + eₜ,    eₜ ~ N(0, S)

The cells of such a series are jointly Gaussian, and their precision matrix couples only rows that
are at most p apart. So the gaps' means, given every reading before, beside and after them, solve a
banded system, in time proportional to their number. A Kalman smoother would give the same result.

BLAS is held to one thread. The matrices are small, and the calls alternate between NumPy's BLAS and
SciPy's, whose idle threads would spin against each other.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.linalg import lapack

from quadpca._data.parallel import serial_blas
from quadpca._data.types import Array

_RIDGE = 1e-7  # added to each variance, since constant and duplicate columns leave S singular
_PRIOR = 1e-4  # added to each cell's precision, to bound even a long gap in a pure trend
_LEAST_BLOCK = 48  # gaps that are solved together; with fewer, Python's overhead dominates


class GapPosterior(NamedTuple):
    """The distribution of a series' gaps, given its readings. Each array has the series' shape."""

    means: Array  # with the readings as they are
    deviations: Array  # 0 for a reading
    draw: Array  # one series from the distribution


@dataclass(frozen=True)
class Autoregression:
    """A model of a series whose columns have a mean of 0 and a variance of about 1."""

    filters: Array  # (p + 1, d, d): the sum of filters[k] @ zₜ₋ₖ is white noise of unit variance

    @classmethod
    @serial_blas()
    def fit(cls, stretches: Array, order: int) -> Self:
        """Fit by least squares, on stretches of consecutive complete rows: (stretches, rows, d).

        In a short, wide series, columns are correlated by chance. So the moments between different
        columns are shrunk: the fewer the rows, the more each column is predicted from its own past.
        """
        d = stretches.shape[2]
        windows = sliding_window_view(stretches, (order + 1, d), (1, 2))
        lagged = np.array(windows).reshape(-1, (order + 1) * d)  # the oldest row first
        n, width = lagged.shape
        same_column = np.tile(np.eye(d, dtype=bool), (order + 1, order + 1))
        shrinkage = np.where(same_column, 1, 1 / (1 + (width / n) ** 2))
        moments = shrinkage * (lagged.T @ lagged) / n + _RIDGE * np.eye(width)
        # Each row of the inverse Cholesky factor regresses one cell on all the cells before it.
        newest = _inverse_factor(moments)[-d:]
        return cls(newest.reshape(d, order + 1, d).swapaxes(0, 1)[::-1].copy())

    @property
    def order(self) -> int:
        return len(self.filters) - 1

    @serial_blas()
    def gaps(self, Z: Array, rng: np.random.Generator) -> GapPosterior:
        """The distribution of the NaN cells of these consecutive rows."""
        # The precision matrix is that of an endless series. So each end is padded with 2p unknown
        # rows, and then with p rows that repeat the end's values and hardly affect the real rows.
        p = self.order
        known = np.pad(interpolated(Z), ((3 * p, 3 * p), (0, 0)), "edge")
        unknown = np.pad(np.isnan(Z), ((2 * p, 2 * p), (0, 0)), constant_values=True)
        rows, columns = np.nonzero(unknown)
        known[rows + p, columns] = 0
        # With J the precision matrix, the means solve J[gaps, gaps] x = −J[gaps, known] z[known].
        right_side = np.zeros(unknown.shape)
        for shift, block in enumerate(self._precision[1:-1]):
            right_side -= known[shift : shift + len(unknown)] @ block.T
        solved = np.zeros((3, *unknown.shape))
        solved[:, rows, columns] = self._solve(rows, columns, right_side[unknown], rng)
        means, variances, noise = solved[:, 2 * p : -2 * p]
        means = np.where(np.isnan(Z), means, Z)
        return GapPosterior(means, np.sqrt(variances), means + noise)

    @cached_property
    def _precision(self) -> Array:
        """The d × d blocks that couple a row with each row from p + 1 before it to p + 1 after it.

        The first and the last block are zero.
        """
        p, F = self.order, self.filters
        later = [np.tensordot(F[k:], F[: p + 1 - k], ((0, 1), (0, 1))) for k in range(p + 1)]
        later.append(np.zeros_like(F[0]))
        later[0] += _PRIOR * np.eye(len(F[0]))
        return np.array([block.T for block in later[:0:-1]] + later)

    def _solve(
        self, rows: Array, columns: Array, right_side: Array, rng: np.random.Generator
    ) -> Array:
        """The gaps' means, variances and a draw of noise, by block-tridiagonal elimination."""
        # The coupling of two gaps is an entry of the flattened `_precision`, whose index is the sum
        # of a term for each gap. For gaps more than p rows apart, it is clipped into a zero block.
        d = self.filters.shape[1]
        as_first = ((self.order + 1 - rows) * d + columns) * d
        as_second = rows * d * d + columns

        def coupling(first: slice, second: slice) -> Array:
            return self._precision.take(as_first[first, None] + as_second[second], mode="clip")

        # Forwards: eliminate each block, which gives its distribution given the next block.
        blocks = _blocks(rows, self.order)
        steps = []
        matrix_update, side_update = np.zeros(1), np.zeros(1)  # from eliminating the last block
        for block, following in pairwise([*blocks, slice(0)]):
            root = _inverse_factor(coupling(block, block) - matrix_update)
            link = root @ coupling(block, following)
            side = root @ (right_side[block] - side_update)
            steps.append((block, root, link, side))
            matrix_update, side_update = link.T @ link, link.T @ side

        # Backwards: average that over the next block's own distribution, which is known by now.
        solved = np.empty((3, len(rows)))
        mean, noise, covariance = np.zeros(0), np.zeros(0), np.zeros((0, 0))
        for block, root, link, side in reversed(steps):
            mean = root.T @ (side - link @ mean)
            noise = root.T @ (rng.standard_normal(len(root)) - link @ noise)
            gain = root.T @ link
            covariance = root.T @ root + gain @ covariance @ gain.T
            solved[:, block] = mean, covariance.diagonal(), noise
        return solved


def interpolated(Z: Array) -> Array:
    """Z with each gap on the line between its column's nearest readings. An empty column is 0."""
    times, filled = np.arange(len(Z)), np.nan_to_num(Z)
    for j, seen in enumerate(~np.isnan(Z.T)):
        if seen.any():
            filled[~seen, j] = np.interp(times[~seen], times[seen], Z[seen, j])
    return filled


def _blocks(rows: Array, order: int) -> list[slice]:
    """Cut the gaps into blocks so long that each is coupled only with its two neighbours.

    `rows` has the row of each gap, in rising order.
    """
    bounds = [0]
    while (start := bounds[-1]) < len(rows):
        uncoupled = int(np.searchsorted(rows, rows[start] + order, "right"))
        bounds.append(min(max(uncoupled, start + _LEAST_BLOCK), len(rows)))
    return [slice(*pair) for pair in pairwise(bounds)]


def _inverse_factor(matrix: Array) -> Array:
    """L⁻¹, where LLᵀ is the matrix."""
    return lapack.dtrtri(np.linalg.cholesky(matrix), lower=True)[0]
