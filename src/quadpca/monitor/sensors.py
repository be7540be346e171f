"""A limit for each sensor, so that one sensor's heavy tail does not blind the others."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Self

import numpy as np

from quadpca._data.types import Array
from quadpca._format.schema import Key
from quadpca._linalg.subspace import squared_norms
from quadpca.monitor.column_statistics import SortedColumns
from quadpca.monitor.covariance import Allowance, Covariance, empty_table
from quadpca.monitor.limits import upper_quantile
from quadpca.monitor.series import smooth

# The 98% quantile of χ²₁. The allowance shrinks held-out statistics on purpose, and a scale below
# that of a Gaussian sensor would undo it.
_LEAST_SCALE = 5.41
# A few rows far beyond the rest would stretch the fitted tail, and so blind every sensor. No row
# counts as more than this many times the quantile that is being estimated.
_MOST_MULTIPLE = 3
_LEAST_FACTOR = 0.1  # keeps the limits above 0 for a history in which nothing varies


@dataclass(frozen=True)
class SensorLimits:
    """A limit on each of `Covariance.statistics`: its own scale, times a factor that all share.

    The scales make the statistics comparable, and the factor sets the false-alarm rate.
    """

    covariance: Annotated[Covariance, Key("covariance")]
    scales: Annotated[Array, Key("scales")]  # (1 + 2d,)
    factor: Annotated[float, Key("factor")]
    usual: Annotated[Array, Key("usual")]  # (1 + 2d,) where the moving averages start
    # For each held-out row: the largest of its statistics over their scales, and its squared
    # Mahalanobis distance.
    largest: Annotated[Array, Key("largest")]
    distances: Annotated[Array, Key("distances")]
    # (d,) a mask of the columns from which the quadratic's prediction is subtracted first, if any
    curved: Annotated[Array | None, Key("curved")] = None

    @classmethod
    def fit(
        cls, X: Array, folds: Array, allowance: Allowance, rate: float, smoothing: float
    ) -> Self:
        """Judge each fold by a covariance of the other folds, and set the limits from that.

        `folds` has a label for each row of X.
        """
        covariance = Covariance.fit(X, allowance)
        filled = covariance.filled(X)  # the folds share these fills, which spares each its own EM
        held_out = empty_table(len(X), 1 + 2 * X.shape[1])
        # With fewer axes than `covariance`, the folds would overfit less than it does, and their
        # limits would be too tight for it.
        n_axes = covariance.W.shape[1]
        for fold in np.unique(folds):
            of_the_others = Covariance.fit(filled[folds != fold], allowance, n_axes)
            held_out[folds == fold] = of_the_others.statistics(X[folds == fold])
        held_out[:, 0] += np.isnan(X).sum(axis=1)  # each missing reading would add 1 on average

        usual = np.zeros(held_out.shape[1])
        if smoothing:
            (usual,) = SortedColumns(held_out).quantiles(0.5)
        averages, _ = smooth(held_out, smoothing, usual)
        columns = SortedColumns(averages)
        # A new row has no part in the scale that it is judged by, so a column's highest row must
        # have none either. In a short, wide history nearly every row is the highest of some column.
        tails_of_others = _tail_sizes(columns.without_highest())
        largest = np.max(averages / np.maximum(tails_of_others, _LEAST_SCALE), axis=1)
        # A tail is only an estimate, so each scale grows by about its own standard error.
        margins = 1 + _independent_rows(averages) ** -0.5
        scales = np.maximum(_tail_sizes(columns) * margins, _LEAST_SCALE)
        return cls(covariance, scales, 1.0, usual, largest, held_out[:, 0].copy()).at_rate(rate)

    def at_rate(self, rate: float) -> Self:
        """The same scales, with the factor that a share `rate` of familiar rows exceeds."""
        cap = _MOST_MULTIPLE * np.quantile(self.largest, 1 - rate, method="lower")
        factor = upper_quantile(np.minimum(self.largest, cap), rate)
        return replace(self, factor=max(factor, _LEAST_FACTOR))

    @cached_property
    def limits(self) -> Array:
        return self.factor * self.scales

    def smallest_faults(self) -> Array:
        """How far each column alone must move, from the mean row, to reach a limit."""
        covariance = self.covariance
        deviation_limits, miss_limits = np.split(self.limits[1:], 2)
        by_deviation = deviation_limits * covariance.variances
        # A fault in one column makes the row's distance equal to that column's miss.
        by_miss = np.minimum(miss_limits, self.limits[0]) / covariance.precisions
        return covariance.noise * np.sqrt(np.minimum(by_deviation, by_miss))


def _tail_sizes(columns: SortedColumns) -> Array:
    """Each column's 98% quantile, or a third of its 99.7% quantile if that is more.

    The second decides only for a heavy tail, which would otherwise raise most of the alarms.
    """
    return np.maximum(columns.interpolated_quantile(0.98), columns.interpolated_quantile(0.997) / 3)


def _independent_rows(statistics: Array) -> Array:
    """How many independent rows each column is worth: n(1 − ρ), if neighbours correlate by ρ."""
    sizes = np.sqrt(statistics)
    sizes -= sizes.mean(axis=0)
    squares = squared_norms(sizes.T)
    correlations = np.einsum("ij,ij->j", sizes[1:], sizes[:-1]) / np.where(squares, squares, 1)
    return np.maximum(len(sizes) * (1 - correlations), 1)
