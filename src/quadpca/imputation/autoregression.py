"""A vector autoregression, and the distribution of a series' gaps under it.

    zₜ = A₁zₜ₋₁ + … + Aₚzₜ₋ₚ + eₜ,    eₜ ~ N(0, S)

The cells of such a series are jointly Gaussian, and their precision matrix couples only rows that
are at most p apart. So the gaps, given every reading before, beside and after them, solve a banded
system, in time proportional to their number. It is what a Kalman smoother would give.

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

_RIDGE = 1e-7  # of a column's variance: constant and duplicate columns leave S singular
_PRIOR = 1e-4  # a precision for every cell, so that even a long gap in a pure trend has a bound
_LEAST_BLOCK = 48  # gaps that are solved together; with fewer, Python dominates


class Gaps(NamedTuple):
    """Arrays of the series' shape."""

    means: Array  # with the readings as they are
    deviations: Array  # 0 for a reading
    draw: Array  # one series from the distribution


@dataclass(frozen=True)
class Autoregression:
    """Of columns with mean 0 and variance about 1."""

    filters: Array  # (p + 1, d, d): the sum of filters[k] @ zₜ₋ₖ is white noise of unit variance

    @classmethod
    @serial_blas()
    def fit(cls, stretches: Array, order: int) -> Self:
        """By least squares, on stretches of consecutive rows without gaps: (stretches, rows, d).

        A short, wide series links its columns by chance. So the moments between different columns
        are shrunk, which leads towards an autoregression of each column alone as rows get scarce.
        """
        d = stretches.shape[2]
        windows = sliding_window_view(stretches, (order + 1, d), (1, 2))
        lagged = np.array(windows).reshape(-1, (order + 1) * d)  # the oldest row first
        n, width = lagged.shape
        same_column = np.tile(np.eye(d, dtype=bool), (order + 1, order + 1))
        trust = np.where(same_column, 1, 1 / (1 + (width / n) ** 2))
        moments = trust * (lagged.T @ lagged) / n + _RIDGE * np.eye(width)
        # Each row of the inverse Cholesky factor regresses one cell on all the cells before it.
        newest = _inverse_factor(moments)[-d:]
        return cls(newest.reshape(d, order + 1, d).swapaxes(0, 1)[::-1].copy())

    @property
    def order(self) -> int:
        return len(self.filters) - 1

    @serial_blas()
    def gaps(self, Z: Array, rng: np.random.Generator) -> Gaps:
        """The distribution of the NaN cells of these consecutive rows."""
        # The precision is that of an endless series. So each end goes on with unknown rows, and
        # beyond those, where it hardly matters, stays level.
        p = self.order
        level = np.pad(interpolated(Z), ((3 * p, 3 * p), (0, 0)), "edge")
        unknown = np.pad(np.isnan(Z), ((2 * p, 2 * p), (0, 0)), constant_values=True)
        rows, columns = np.nonzero(unknown)
        known = level.copy()
        known[rows + p, columns] = 0
        pulls = np.zeros(unknown.shape)
        for shift, block in enumerate(self._precision[1:-1]):
            pulls -= known[shift : shift + len(unknown)] @ block.T
        solved = np.zeros((3, *unknown.shape))
        solved[:, rows, columns] = self._solve(rows, columns, pulls[unknown], rng)
        means, variances, noise = solved[:, 2 * p : -2 * p]
        means = np.where(np.isnan(Z), means, Z)
        return Gaps(means, np.sqrt(variances), means + noise)

    @cached_property
    def _precision(self) -> Array:
        """The block that couples a row with each row from p + 1 before it to p + 1 after it."""
        p, F = self.order, self.filters
        later = [np.tensordot(F[k:], F[: p + 1 - k], ((0, 1), (0, 1))) for k in range(p + 1)]
        later.append(np.zeros_like(F[0]))
        later[0] += _PRIOR * np.eye(len(F[0]))
        return np.array([block.T for block in later[:0:-1]] + later)

    def _solve(self, rows: Array, columns: Array, pulls: Array, rng: np.random.Generator) -> Array:
        """The gaps' means, variances and a draw of noise, by block-tridiagonal elimination."""
        # Two gaps' place in the flattened precision is the sum of a term for each. Gaps that are
        # too far apart fall beyond its ends, and are clipped into the blocks of zeros there.
        d = self.filters.shape[1]
        as_first = ((self.order + 1 - rows) * d + columns) * d
        as_second = rows * d * d + columns

        def coupling(first: slice, second: slice) -> Array:
            return self._precision.take(as_first[first, None] + as_second[second], mode="clip")

        # Forwards: each block's distribution, were the next block known.
        blocks = _blocks(rows, self.order)
        steps = []
        lost, pushed = np.zeros(1), np.zeros(1)
        for block, following in pairwise([*blocks, slice(0)]):
            root = _inverse_factor(coupling(block, block) - lost)
            link, pull = root @ coupling(block, following), root @ (pulls[block] - pushed)
            steps.append((block, root, link, pull))
            lost, pushed = link.T @ link, link.T @ pull

        # Backwards: the next block's own distribution takes the place of its values.
        solved = np.empty((3, len(rows)))
        mean, noise, covariance = np.zeros(0), np.zeros(0), np.zeros((0, 0))
        for block, root, link, pull in reversed(steps):
            mean = root.T @ (pull - link @ mean)
            noise = root.T @ (rng.standard_normal(len(root)) - link @ noise)
            gain = root.T @ link
            covariance = root.T @ root + gain @ covariance @ gain.T
            solved[:, block] = mean, covariance.diagonal(), noise
        return solved


def interpolated(Z: Array) -> Array:
    """Each column's gaps on straight lines between its readings, or 0 if it has none."""
    times, filled = np.arange(len(Z)), np.nan_to_num(Z)
    for j, seen in enumerate(~np.isnan(Z.T)):
        if seen.any():
            filled[~seen, j] = np.interp(times[~seen], times[seen], Z[seen, j])
    return filled


def _blocks(rows: Array, order: int) -> list[slice]:
    """Runs of gaps, each long enough that the runs on either side of it are not coupled."""
    bounds = [0]
    while (start := bounds[-1]) < len(rows):
        uncoupled = int(np.searchsorted(rows, rows[start] + order, "right"))
        bounds.append(min(max(uncoupled, start + _LEAST_BLOCK), len(rows)))
    return [slice(*pair) for pair in pairwise(bounds)]


def _inverse_factor(matrix: Array) -> Array:
    """L⁻¹, where LLᵀ is the matrix."""
    return lapack.dtrtri(np.linalg.cholesky(matrix), lower=True)[0]
