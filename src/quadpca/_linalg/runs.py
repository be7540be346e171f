"""Detect rows in time order, and cut them into runs that can be held out.

A single held-out row of a time series has near copies among the training rows, so its error says
little about new rows. A long run of consecutive rows has none.
"""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from quadpca._data.rows import Rows
from quadpca._data.types import Array
from quadpca._linalg.folds import FOLDS, fingerprints, time_blocks
from quadpca._linalg.subspace import squared_norms

# Gives a vector for each of some rows, such as their residuals or their scores.
Describe: TypeAlias = Callable[[Rows], Array]

_ANCHORS = 32  # rows that are each compared with the rows 1, 2, 4, 8, … places later
_NEAR_COPY = 0.5  # a near neighbour's squared distance is under this share of that to far rows
# In shuffled rows, this share of the anchors has a near neighbour about once in a million tries.
_LEAST_NEAR_ANCHORS = 0.75
# A distance has jumped if one doubling of the lag makes this share of its whole rise.
_JUMP = 0.6
_WINDOWS = 64  # whose means are tested for drift
_SHORTEST_WINDOW, _LONGEST_WINDOW = 8, 32  # in rows: enough for noise to average out


def is_time_series(rows: Rows, describe: Describe, whiten: Describe | None) -> bool:
    """Return whether neighbouring rows are near copies, or the rows drift under their noise.

    Neighbours are compared by the vectors that `describe` gives. Drift is looked for in those that
    `whiten` gives, which must have unit variance. Without `whiten`, it is not looked for.
    """
    return _parts_gradually(rows, describe) or (whiten is not None and _drifts(rows, whiten))


def is_autocorrelated(rows: Rows) -> bool:
    """Return whether any one column is correlated from row to row.

    This is a much weaker condition than `is_time_series`: sorted rows meet it too.
    """
    return autocorrelation_time(_first_rows(rows)) > 1


def time_runs(rows: Rows) -> Array:
    """Return group labels that cut the rows into runs, each many autocorrelation times long.

    There is at least one run for each fold. Where the rows allow more than 20, runs keep at least
    200 rows.
    """
    run_length = 30 * autocorrelation_time(_first_rows(rows))
    return time_blocks(rows.n, int(np.clip(rows.n / run_length, FOLDS, max(20, rows.n / 200))))


def autocorrelation_time(X: Array) -> float:
    """Return about how many consecutive rows carry the information of one independent row.

    That is 1 / (1 − ρ), where ρ is the largest correlation of a column with its own previous value.
    It is 1 where chance could explain ρ. X may have gaps.
    """
    n, seen = len(X), np.isfinite(X)
    X = np.where(seen, X, 0).astype(float)
    X = (X - X.sum(axis=0) / np.maximum(seen.sum(axis=0), 1)) * seen
    X /= np.sqrt(np.sum(X**2, axis=0)) + np.finfo(float).tiny
    correlation = float(np.max(np.sum(X[1:] * X[:-1], axis=0)))
    by_chance = min(4.5 / n**0.5, 0.7)  # 4.5 standard errors, but within reach of a short series
    return 1 / max(1 - correlation, 1 / n) if correlation > by_chance else 1.0


def with_duplicates_together(runs: Array, rows: Rows, seed: int) -> Array:
    """Return the labels `runs`, with each repeated row moved to the run of its first copy."""
    marks = fingerprints(rows, np.random.default_rng(seed))
    _, first, copy_of = np.unique(marks, return_index=True, return_inverse=True)
    return runs[first[copy_of]]


def _first_rows(rows: Rows) -> Array:
    """Return enough rows to estimate a correlation: up to 5,000, and fewer if they are wide."""
    return rows.read(slice(0, min(2**20 // rows.d + 50, 5000)))


def _parts_gradually(rows: Rows, describe: Describe) -> bool:
    """Return whether a row is near the next, and ever further from the rows after that.

    Rows that are sorted by class can be near their neighbours too. But there the distance to a
    later row stays level as the lag grows, and then jumps at the end of the class.
    """
    lags = 2 ** np.arange(max(rows.n // 2, 1).bit_length())
    anchors = np.unique(np.linspace(0, rows.n - 1 - lags[-1], _ANCHORS).astype(int))
    numbers, places = np.unique(anchors[:, None] + np.append(0, lags), return_inverse=True)
    vectors = describe(rows.subset_in_memory(numbers))
    # (anchors, lags): the squared distance from each anchor to the row that many places later
    distances = np.array([squared_norms(vectors[row[1:]] - vectors[row[0]]) for row in places])
    to_far_rows = np.median(distances[:, len(lags) // 2 :], axis=1)
    is_near = distances[:, 0] < _NEAR_COPY * to_far_rows

    logarithms = np.log(np.maximum.accumulate(distances, axis=1) + np.finfo(float).tiny)
    rises = np.diff(logarithms, axis=1, prepend=logarithms[:, :1])
    is_gradual = rises.max(axis=1) < _JUMP * rises.sum(axis=1)
    return bool(is_near.mean() >= _LEAST_NEAR_ANCHORS and is_gradual.mean() > 0.5)


def _drifts(rows: Rows, whiten: Describe) -> bool:
    """Return whether the means of short windows of rows form a series, though noise hides it.

    The means must hold most of the variance in two directions or more, because rows that are only
    sorted by some quantity move in one.
    """
    length = min(rows.n // _WINDOWS, _LONGEST_WINDOW)
    if length < _SHORTEST_WINDOW:
        return False
    starts = np.linspace(0, rows.n - length, _WINDOWS).astype(int)
    vectors = whiten(rows.subset_in_memory((starts[:, None] + np.arange(length)).ravel()))
    means = vectors.reshape(_WINDOWS, length, -1).mean(axis=1)
    variances = np.linalg.svdvals(means) ** 2 / _WINDOWS
    return bool(np.sum(variances > _NEAR_COPY) >= 2) and _parts_gradually(Rows(means), Rows.read)
