"""A limit for each sensor, so that one sensor's heavy tail does not blind the others."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Self

import numpy as np

from quadpca._data.types import Array
from quadpca._format.schema import Key
from quadpca._linalg.subspace import squared_norms
from quadpca.monitor.covariance import Allowance, Covariance, empty_table
from quadpca.monitor.limits import upper_quantile
from quadpca.monitor.series import smooth
from quadpca.monitor.summaries import quantiles, sorted_columns

# A statistic's scale is its 98% quantile on held-out runs, or a third of its 99.7% quantile.
_TAIL_SHARES = np.array([0.02, 0.003])
_TAIL_DIVISORS = np.array([[1], [3]])
_GAUSSIAN_SCALE = 5.41  # the 98% quantile of χ²₁. A lower scale would take back the allowance.
_MOST_COUNTED = 3  # times the quantile that is sought
_LEAST_FACTOR = 0.1  # for a history in which nothing varies


@dataclass(frozen=True)
class SensorLimits:
    """A limit on each of `Covariance.statistics`: its own scale, times one common factor."""

    covariance: Annotated[Covariance, Key("covariance")]
    scales: Annotated[Array, Key("scales")]  # (1 + 2d,)
    factor: Annotated[float, Key("factor")]
    usual: Annotated[Array, Key("usual")]  # (1 + 2d,) where the moving averages start
    # Of each held-out row: its largest statistic over that statistic's scale, and its distance.
    largest: Annotated[Array, Key("largest")]
    distances: Annotated[Array, Key("distances")]
    # (d,) the columns from which the quadratic's prediction is subtracted first; None if none
    curved: Annotated[Array | None, Key("curved")] = None

    @classmethod
    def fit(
        cls, X: Array, folds: Array, allowance: Allowance, rate: float, smoothing: float
    ) -> Self:
        """`folds` labels the rows that are held out together."""
        # The folds share one fill of the gaps, which spares each of them its own EM.
        covariance = Covariance.fit(X, allowance)
        filled = covariance.filled(X)
        held_out = empty_table(len(X), 1 + 2 * X.shape[1])
        for fold in np.unique(folds):
            without = Covariance.fit(filled[folds != fold], allowance)
            held_out[folds == fold] = without.statistics(X[folds == fold])
        held_out[:, 0] += np.isnan(X).sum(axis=1)  # what the missing readings would have added

        usual = quantiles(held_out, 0.5)[0] if smoothing else np.zeros(held_out.shape[1])
        averages, _ = smooth(held_out, smoothing, usual)
        tails = np.max(_interpolated_quantiles(averages, 1 - _TAIL_SHARES) / _TAIL_DIVISORS, axis=0)
        largest = np.max(averages / np.maximum(tails, _GAUSSIAN_SCALE), axis=1)
        # Scales that come from these very rows flatter them, most where few are independent.
        scales = np.maximum(tails * (1 + _independent_rows(averages) ** -0.5), _GAUSSIAN_SCALE)
        return cls(covariance, scales, 1.0, usual, largest, held_out[:, 0].copy()).at_rate(rate)

    def at_rate(self, rate: float) -> Self:
        """The same scales, with the factor that a share `rate` of familiar rows exceeds."""
        # A few rows far beyond the rest would stretch a fitted tail, and so blind every sensor.
        most = _MOST_COUNTED * np.quantile(self.largest, 1 - rate, method="lower")
        factor = upper_quantile(np.minimum(self.largest, most), rate)
        return replace(self, factor=max(factor, _LEAST_FACTOR))

    @cached_property
    def limits(self) -> Array:
        return self.factor * self.scales

    def smallest_faults(self) -> Array:
        """How far each column alone must move, from the mean row, to reach a limit."""
        covariance = self.covariance
        of_deviation, of_miss = np.split(self.limits[1:], 2)
        by_others = np.minimum(of_miss, self.limits[0]) / covariance.precisions
        return covariance.noise * np.sqrt(
            np.minimum(of_deviation * covariance.variances, by_others)
        )


def _interpolated_quantiles(X: Array, shares: Array) -> Array:
    """As `np.quantile` gives them for each column, but several times as quickly."""
    ordered = sorted_columns(X)
    weights, below = np.modf(shares * (len(X) - 1))
    low, high = (ordered[below.astype(int) + step] for step in (0, 1))
    return low + weights[:, None] * (high - low)


def _independent_rows(squares: Array) -> Array:
    """For each column, n times one minus the correlation between neighbouring rows."""
    sizes = np.sqrt(squares)
    sizes -= sizes.mean(axis=0)
    correlations = np.einsum("ij,ij->j", sizes[1:], sizes[:-1]) / (squared_norms(sizes.T) + 1e-300)
    return np.maximum(len(sizes) * (1 - correlations), 1)
