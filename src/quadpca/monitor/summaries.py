"""What a sample says of each of its columns. Gaps are passed over."""

import numpy as np

from quadpca._data.rows import has_gaps
from quadpca._data.types import FLOAT32, FLOAT64, Array

# How far a constant may move: as a share of itself, so that it may come in either float type, and
# for a column of zeros, so that the square of any float32 over it stays finite.
ROUNDING = 8 * float(np.finfo(FLOAT32).eps)
LEAST_TOLERANCE = 1e-30
_LIKE_SIZES = 2  # the largest deviation over the smallest, up to which scaling would change little
_LEAST_SPECTRUM = 20  # columns
_LEAST_LIKENESS = 0.8  # the correlation of neighbouring columns, weighted by their variance
_MOST_JUMP = 5  # between the deviations of neighbouring columns; a change of unit is 10 or more


def means(X: Array) -> Array:
    """In float64, and exact for a constant column. 0 for a column without a reading."""
    if not has_gaps(X):
        return np.where(np.ptp(X, axis=0) > 0, X.mean(axis=0, dtype=FLOAT64), X[0])
    least = np.nan_to_num(np.fmin.reduce(X, dtype=FLOAT64))
    counts = np.maximum(np.sum(~np.isnan(X), axis=0), 1)
    return least + np.fmax(X - least, 0).sum(axis=0) / counts


def centred(X: Array) -> Array:
    return X - means(X)


def sorted_columns(X: Array) -> Array:
    """With the gaps last. Sorting along contiguous memory is several times as quick."""
    ordered = np.array(X, order="F")
    ordered.sort(axis=0)
    return ordered


def quantiles(X: Array, *shares: float) -> Array:
    """(shares, d), each one of the column's own values. NaN for a column without a reading."""
    last = np.sum(~np.isnan(X), axis=0) - 1
    places = np.outer(shares, last).astype(int)
    return np.take_along_axis(sorted_columns(X), places, axis=0).astype(FLOAT64)


def resolutions(X: Array) -> Array:
    """The usual step between a column's distinct values; 0 if it has only one."""
    steps = sorted_columns(X)
    steps[1:] = np.diff(steps, axis=0)
    steps[0] = steps[steps == 0] = np.nan
    return np.nan_to_num(quantiles(steps, 0.5)[0])


def needs_scaling(X: Array) -> bool:
    """Whether PCA should divide each column by its deviation.

    Not if the columns are alike in size already, nor if they sample one smooth signal, as a
    spectrum's do: scaling would only inflate the noise of its baseline.
    """
    C = np.nan_to_num(centred(X))
    C = C[:, C.any(axis=0)]
    sizes = np.linalg.norm(C, axis=0)
    if not len(sizes) or sizes.max() <= _LIKE_SIZES * sizes.min():
        return False
    alike = np.sum(C[:, 1:] * C[:, :-1]) > _LEAST_LIKENESS * (sizes[1:] @ sizes[:-1])
    smooth = np.all(np.abs(np.diff(np.log(sizes))) < np.log(_MOST_JUMP))
    return not (len(sizes) >= _LEAST_SPECTRUM and alike and smooth)
