"""Directions in which the training rows never varied.

T² cannot measure a move in such a direction, and SPE may be too coarse to see it. So a monitor
that decides by those two also watches its invariants.
"""

from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np

from quadpca._data.rows import has_gaps
from quadpca._data.types import Array
from quadpca._format.schema import Key
from quadpca._linalg.subspace import Subspace, unit_rows
from quadpca.monitor.column_statistics import LEAST_TOLERANCE, ROUNDING


@dataclass(frozen=True)
class Invariants:
    """Weighted sums of x − origin that were 0 in every training row.

    The weights are scaled so that rounding moves a sum by well under 1.
    """

    weights: Annotated[Array, Key("weights")]  # (k, d)
    origin: Annotated[Array, Key("origin")]  # (d,)

    @classmethod
    def of_constants(cls, X: Array) -> Self | None:
        """One invariant for each constant column of X, or None if it has none."""
        highest = np.fmax.reduce(X)
        constant = np.flatnonzero(highest == np.fmin.reduce(X))
        if not len(constant):
            return None
        origin = np.nan_to_num(highest)
        return cls._scaled(np.equal.outer(constant, range(len(origin))), origin, abs(origin))

    @classmethod
    def of_axes(cls, subspace: Subspace) -> Self | None:
        """One invariant for each axis of `subspace` without variance, or None if it has none."""
        if subspace.whitening.all():
            return None
        unit = 1 if subspace.scale is None else subspace.scale
        sizes = np.abs(subspace.mean) + unit * np.sqrt(subspace.variances[0])
        axes = subspace.components[subspace.whitening == 0]
        return cls._scaled(axes / unit, subspace.mean, sizes)

    def breaches(self, X: Array) -> Array:
        """(n, k): the value of each sum in each row, or 0 if a column of the sum has a gap."""
        if not has_gaps(X):
            return (X - self.origin) @ self.weights.T
        has_gap = np.isnan(X) @ np.abs(self.weights.T) > 0
        return np.where(has_gap, 0, np.nan_to_num(X - self.origin) @ self.weights.T)

    def suspects(self, X: Array, lags: int) -> Array:
        """(n, sensors): a mask of the sensors that could have caused each row's breaches.

        Correcting a suspect would mend at least half as much as correcting the best sensor. In a
        row without a breach, every sensor is a suspect.
        """
        breaches = self.breaches(X)
        largest = np.abs(breaches).max(axis=1, keepdims=True)
        effects, _ = unit_rows(self.weights.T)
        mended = (breaches / np.maximum(largest, 1) @ effects.T) ** 2
        mended = mended.reshape(len(X), lags + 1, -1).sum(axis=1)
        return (largest < 1) | (mended >= mended.max(axis=1, keepdims=True) / 2)

    @classmethod
    def _scaled(cls, weights: Array, origin: Array, sizes: Array) -> Self:
        """Divide each sum by the rounding error that it has on values as large as `sizes`."""
        tolerances = np.maximum(ROUNDING * np.abs(weights) @ sizes, LEAST_TOLERANCE)
        return cls(weights / tolerances[:, None], origin)
