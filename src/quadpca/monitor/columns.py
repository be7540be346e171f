"""What a sample says of its columns: their sizes, and whether they are a spectrum or switches."""

import numpy as np

from quadpca._data.types import FLOAT64, Array
from quadpca._linalg.subspace import squared_norms

_LEAST_SPECTRUM = 20  # columns
_LEAST_LIKENESS = 0.8  # the correlation of neighbouring columns, weighted by their variance
_MOST_JUMP = 5  # between the deviations of neighbouring columns; a change of unit is 10 or more
_FEW_LEVELS = 20  # values in a column; measurements that were merely copied have more
_MOST_DISTINCT = 0.9  # of the rows: fewer repeats than this leaves hardly move a limit


def spreads(X: Array) -> Array:
    """Each column's standard deviation, over its observed values."""
    return np.sqrt(squared_norms(centred(X).T) / _counts(X))


def is_spectrum(X: Array) -> bool:
    """Whether the columns sample one smooth signal, so that scaling would only inflate noise."""
    C = centred(X)
    C = C[:, C.any(axis=0)]
    if C.shape[1] < _LEAST_SPECTRUM:
        return False
    sizes = np.sqrt(squared_norms(C.T))
    alike = np.sum(C[:, 1:] * C[:, :-1]) > _LEAST_LIKENESS * (sizes[1:] @ sizes[:-1])
    return bool(alike and np.all(np.abs(np.diff(np.log(sizes))) < np.log(_MOST_JUMP)))


def repeats_by_chance(X: Array) -> bool:
    """Whether rows recur because the columns have few values, as switches and counts do.

    New rows will then recur too, so a row's repeats must not all be held out with it.
    """
    if len(np.unique(X[:, 0])) > _FEW_LEVELS:  # which spares most tables the sorting
        return False
    steps = np.diff(np.sort(X, axis=0), axis=0) > 0
    if steps.sum(axis=0).max(initial=0) >= _FEW_LEVELS:
        return False
    return len(np.unique(np.nan_to_num(X), axis=0)) < _MOST_DISTINCT * len(X)


def centred(X: Array) -> Array:
    """With 0 in the gaps, and exactly 0 in a constant column."""
    shifted = np.fmax(X - np.fmin.reduce(X, dtype=FLOAT64), 0)
    return np.where(np.isnan(X), 0, shifted - shifted.sum(axis=0) / _counts(X))


def _counts(X: Array) -> Array:
    return np.maximum(np.sum(~np.isnan(X), axis=0), 1)
