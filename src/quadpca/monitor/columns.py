"""What a sample says of its columns: whether they share a unit, and what in them never varied."""

import numpy as np

from quadpca._data.types import FLOAT32, FLOAT64, Array
from quadpca._linalg.subspace import Subspace, squared_norms
from quadpca.monitor.sketch import medians

_LEAST_SPECTRUM = 20  # columns
_LEAST_LIKENESS = 0.8  # the correlation of neighbouring columns, weighted by their variance
_MOST_JUMP = 5  # between the deviations of neighbouring columns; a change of unit is 10 or more
_MOST_COLUMNS = 512  # past this, looking for exact relations would take as long as the fit
_ROUNDING = 8 * float(np.finfo(FLOAT32).eps)  # so that rows may come in either float type


def spreads(X: Array) -> Array:
    """Each column's root mean square distance from its median, over its observed values."""
    counts = np.maximum(np.sum(~np.isnan(X), axis=0), 1)
    return np.sqrt(squared_norms(_centred(X).T) / counts)


def is_spectrum(X: Array) -> bool:
    """Whether the columns sample one smooth signal, so that scaling would only inflate noise."""
    C = _centred(X)
    C = C[:, C.any(axis=0)]
    if C.shape[1] < _LEAST_SPECTRUM:
        return False
    sizes = np.sqrt(squared_norms(C.T))
    alike = np.sum(C[:, 1:] * C[:, :-1]) > _LEAST_LIKENESS * (sizes[1:] @ sizes[:-1])
    return bool(alike and np.all(np.abs(np.diff(np.log(sizes))) < np.log(_MOST_JUMP)))


def invariants(X: Array, rate: float) -> Array | None:
    """Weights (k, d) of the sums that are the same in every row: constants, copies, totals.

    Each is scaled so that rounding moves its sum by well under 1. None if there are none, or if
    more than a share `rate` of new rows would break one by chance. That share is estimated by the
    rows that alone span some direction, as does the one row that has a rare flag set.
    """
    X = X[~np.isnan(X).any(axis=1)].astype(FLOAT64)
    n, d = X.shape
    if n < 2 or d > _MOST_COLUMNS:
        return None
    constant = np.ptp(X, axis=0) == 0
    spread = X[:, ~constant].std(axis=0)
    C = (X - X.mean(axis=0))[:, ~constant] / spread
    variances, axes = np.linalg.eigh(C.T @ C / n)
    exact = variances < _ROUNDING**2
    if not (exact.any() or constant.any()):
        return None
    leverages = 1 / n + squared_norms(C @ (axes[:, ~exact] / np.sqrt(n * variances[~exact])))
    if np.mean(leverages > 0.999) > rate:
        return None

    relations = np.zeros((exact.sum(), d))
    # Columns that take no part get exactly 0, so that a gap in them does not suspend the check.
    relations[:, ~constant] = np.where(np.abs(axes) > _ROUNDING / 100, axes, 0).T[exact] / spread
    return _in_units_of_rounding(np.vstack([np.eye(d)[constant], relations]), np.abs(X).max(axis=0))


def dead_axes(subspace: Subspace) -> Array | None:
    """The same from a fitted subspace alone: those of its axes that have no variance."""
    if subspace.whitening.all():
        return None
    unit = 1 if subspace.scale is None else subspace.scale
    sizes = np.abs(subspace.mean) + unit * np.sqrt(subspace.variances[0])
    return _in_units_of_rounding(subspace.components[subspace.whitening == 0] / unit, sizes)


def _in_units_of_rounding(weights: Array, sizes: Array) -> Array:
    # The floor is for a column of zeros, and keeps the square of any float32 move finite.
    return weights / np.maximum(_ROUNDING * np.abs(weights) @ sizes, 1e-30)[:, None]


def _centred(X: Array) -> Array:
    return np.nan_to_num(X - medians(X), copy=False)
