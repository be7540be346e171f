"""Statistics of each column of a sample that is in memory. All of them ignore gaps."""

from copy import copy
from typing import Self

import numpy as np

from quadpca._data.rows import Rows, has_gaps
from quadpca._data.types import FLOAT32, FLOAT64, Array
from quadpca._linalg.columns import column_means
from quadpca._linalg.subspace import squared_norms

# A constant column may move by this share of its value, as it does when it is saved as float32.
ROUNDING = 8 * float(np.finfo(FLOAT32).eps)
# A column of zeros may move by this much. Any float32 over it still has a square in float64.
LEAST_TOLERANCE = 1e-30

_SIMILAR_SIZES = 2  # if all standard deviations are within this factor, scaling changes little
# Rows are taken for spectra if they have many columns, and neighbouring columns are strongly
# correlated and of similar size. A change of unit between two columns is a factor of 10 or more.
_LEAST_SPECTRUM_COLUMNS = 20
_LEAST_NEIGHBOUR_CORRELATION = 0.8
_MOST_NEIGHBOUR_RATIO = 5


def centred(X: Array) -> Array:
    """X minus its column means, in float64. A constant column becomes exactly 0."""
    a_reading = np.fmin.reduce(X) if has_gaps(X) else X[0]
    shifted = np.subtract(X, a_reading, dtype=FLOAT64)
    shifted -= column_means(Rows(shifted, allow_nan=True))
    return shifted


def mean_squares(X: Array) -> Array:
    """The mean square of each column's readings, or 0 if it has none."""
    if not has_gaps(X):
        return squared_norms(X.T) / len(X)
    return np.nansum(X**2, axis=0) / np.maximum(np.sum(~np.isnan(X), axis=0), 1)


class SortedColumns:
    """The columns of a sample, sorted once for all the order statistics that are needed."""

    def __init__(self, X: Array) -> None:
        self.values = np.array(X, order="F")  # contiguous columns sort several times as quickly
        self.values.sort(axis=0)  # which puts the gaps last
        self.counts = len(X) - np.count_nonzero(np.isnan(self.values), axis=0)

    def without_highest(self) -> Self:
        """The same columns, whose quantiles ignore the highest value of each."""
        shorter = copy(self)
        shorter.counts = self.counts - 1
        return shorter

    def at(self, ranks: Array) -> Array:
        """The values with these ranks, counted from 0. `ranks` has a column for each column."""
        return np.take_along_axis(self.values, ranks, axis=0).astype(FLOAT64)

    def quantiles(self, *shares: float) -> Array:
        """(shares, d), rounded down to a value of the column. An empty column gives NaN."""
        return self.at(np.outer(shares, self.counts - 1).astype(int))

    def interpolated_quantile(self, share: float) -> Array:
        """The quantile of each column as `np.quantile` defines it, for a share below 1."""
        weights, below = np.modf(share * (self.counts - 1))
        low, high = self.at(below.astype(int) + np.array([[0], [1]]))
        return low + weights * (high - low)

    def resolutions(self) -> Array:
        """The median step between a column's distinct values, or 0 if it has only one value."""
        steps = np.diff(self.values, axis=0, prepend=self.values[:1])
        steps[steps == 0] = np.nan
        return np.nan_to_num(SortedColumns(steps).quantiles(0.5)[0])


def needs_scaling(X: Array) -> bool:
    """Whether PCA should divide each column by its standard deviation.

    It should, unless the columns are alike in size already or the rows are spectra. Scaling a
    spectrum would only inflate the noise of its baseline.
    """
    C = np.nan_to_num(centred(X))
    C = C[:, C.any(axis=0)]
    sizes = np.linalg.norm(C, axis=0)
    if not len(sizes) or sizes.max() <= _SIMILAR_SIZES * sizes.min():
        return False
    correlation = np.sum(C[:, 1:] * C[:, :-1]) / (sizes[1:] @ sizes[:-1])
    is_spectrum = (
        len(sizes) >= _LEAST_SPECTRUM_COLUMNS
        and correlation > _LEAST_NEIGHBOUR_CORRELATION
        and np.abs(np.diff(np.log(sizes))).max() < np.log(_MOST_NEIGHBOUR_RATIO)
    )
    return not is_spectrum
