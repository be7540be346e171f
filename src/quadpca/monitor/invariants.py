"""What never varied in training: constant columns, copies, totals."""

from dataclasses import dataclass, replace
from typing import Annotated, Self

import numpy as np

from quadpca._data.rows import has_gaps
from quadpca._data.types import FLOAT32, FLOAT64, Array
from quadpca._format.schema import Key
from quadpca._linalg.subspace import Subspace, squared_norms, unit_rows
from quadpca.monitor.columns import centred, spreads

_MOST_COLUMNS = 512  # past this, looking for exact relations would take as long as the fit
_ROUNDING = 8 * float(np.finfo(FLOAT32).eps)  # so that rows may come in either float type
_LEAST_TOLERANCE = 1e-30  # for a column of zeros; the square of any float32 over it stays finite


@dataclass(frozen=True)
class Invariants:
    """Weighted sums of x − origin that were 0 in every row. Rounding moves one by well under 1."""

    weights: Annotated[Array, Key("weights")]  # (k, d)
    origin: Annotated[Array, Key("origin")]  # (d,)

    @classmethod
    def find(cls, X: Array, rate: float) -> Self | None:
        """None if there are none, or if more than a share `rate` of new rows would break one.

        That share is estimated by the rows that alone span some direction, as does the one row
        that has a rare flag set.
        """
        d = X.shape[1]
        if d > _MOST_COLUMNS:
            return None
        gaps = np.isnan(X)
        spread = spreads(X)
        constant = (spread == 0) & (gaps.mean(axis=0) < 0.5)
        # Relations show only in whole rows. Where those are few, only whole columns are searched.
        searched = spread > 0
        if gaps[:, searched].any(axis=1).mean() > 0.9:
            searched &= ~gaps.any(axis=0)
        whole = X[~gaps[:, searched].any(axis=1)][:, searched]

        C = centred(whole) / spread[searched]
        variances, axes = np.linalg.eigh(C.T @ C / len(C))
        exact = variances < _ROUNDING**2
        if not (exact.any() or constant.any()):
            return None
        whitened = C @ (axes[:, ~exact] / np.sqrt(variances[~exact]))
        leverages = (1 + squared_norms(whitened)) / len(C)
        if np.mean(leverages > 0.999) > rate:
            return None

        # Columns that take no part get exactly 0, so that a gap in them does not suspend the check.
        axes[np.abs(axes) < _ROUNDING / 100] = 0
        relations = np.zeros((exact.sum(), d))
        relations[:, searched] = axes.T[exact] / spread[searched]
        origin = np.nan_to_num(np.fmax.reduce(X, dtype=FLOAT64))
        origin[searched] = whole.mean(axis=0, dtype=FLOAT64)
        sizes = np.nan_to_num(np.fmax.reduce(np.abs(X), dtype=FLOAT64))
        return cls._tolerating(np.vstack([np.eye(d)[constant], relations]), origin, sizes)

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
        tolerances = np.maximum(_ROUNDING * np.abs(weights) @ sizes, _LEAST_TOLERANCE)
        return cls(weights / tolerances[:, None], origin)


def without_rounding_axes(subspace: Subspace, spread: Array) -> Subspace:
    """T² leaves the axes along exact relations to the invariants, which allow for gaps."""
    sizes = spread if subspace.scale is None else spread / subspace.scale
    exact = subspace.variances < _ROUNDING**2 * (subspace.components**2 @ sizes**2)
    return replace(subspace, whitening=subspace.whitening * ~exact)
