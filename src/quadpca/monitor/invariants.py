"""What never varied in training, for monitors that go by T² and SPE: both are blind to it."""

from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np

from quadpca._data.rows import has_gaps
from quadpca._data.types import Array
from quadpca._format.schema import Key
from quadpca._linalg.subspace import Subspace, unit_rows
from quadpca.monitor.summaries import LEAST_TOLERANCE, ROUNDING


@dataclass(frozen=True)
class Invariants:
    """Weighted sums of x − origin that were 0 in every row. Rounding moves one by well under 1."""

    weights: Annotated[Array, Key("weights")]  # (k, d)
    origin: Annotated[Array, Key("origin")]  # (d,)

    @classmethod
    def of_constants(cls, X: Array) -> Self | None:
        """The columns of X that have one value."""
        highest = np.fmax.reduce(X)
        constant = np.flatnonzero(highest == np.fmin.reduce(X))
        if not len(constant):
            return None
        origin = np.nan_to_num(highest)
        return cls._tolerating(np.equal.outer(constant, range(len(origin))), origin, abs(origin))

    @classmethod
    def of_axes(cls, subspace: Subspace) -> Self | None:
        """From a fitted subspace alone: those of its axes that have no variance."""
        if subspace.whitening.all():
            return None
        unit = 1 if subspace.scale is None else subspace.scale
        sizes = np.abs(subspace.mean) + unit * np.sqrt(subspace.variances[0])
        dead = subspace.components[subspace.whitening == 0]
        return cls._tolerating(dead / unit, subspace.mean, sizes)

    def breaches(self, X: Array) -> Array:
        """Each sum in each row, (rows, k); 0 where one of its columns has a gap."""
        if not has_gaps(X):
            return (X - self.origin) @ self.weights.T
        suspended = np.isnan(X) @ np.abs(self.weights.T) > 0
        return np.where(suspended, 0, np.nan_to_num(X - self.origin) @ self.weights.T)

    def suspects(self, X: Array, lags: int) -> Array:
        """A mask of the sensors that could best mend what a row breaks; of all, if nothing."""
        breaches = self.breaches(X)
        largest = np.abs(breaches).max(axis=1, keepdims=True)
        effects, _ = unit_rows(self.weights.T)
        mended = (breaches / np.maximum(largest, 1) @ effects.T) ** 2
        mended = mended.reshape(len(X), lags + 1, -1).sum(axis=1)
        return (largest < 1) | (mended >= mended.max(axis=1, keepdims=True) / 2)

    @classmethod
    def _tolerating(cls, weights: Array, origin: Array, sizes: Array) -> Self:
        """Scaled by the rounding of values as large as `sizes`."""
        tolerances = np.maximum(ROUNDING * np.abs(weights) @ sizes, LEAST_TOLERANCE)
        return cls(weights / tolerances[:, None], origin)
