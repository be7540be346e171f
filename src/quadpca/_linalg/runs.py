"""Hold out runs of rows, where rows come in time order and are like their neighbours."""

from collections.abc import Callable

import numpy as np

from quadpca._data.rows import Rows
from quadpca._data.types import Array
from quadpca._linalg.folds import fingerprints, time_blocks
from quadpca._linalg.subspace import squared_norms

_ANCHORS = 32  # rows, each of which is compared with rows ever further on
_NEAR_COPY = 0.5  # of the squared distance to a far row
_MOST_ANCHORS = 0.75  # in shuffled rows, so many are near their neighbours once in a million
_JUMP = 0.6  # of the whole rise in distance: a series takes several doublings of the lag over it
_WINDOWS = 64
_SHORTEST_WINDOW, _LONGEST_WINDOW = 8, 32  # rows, over which noise must average out


def memory_span(X: Array) -> float:
    """About how many neighbouring rows count as one: 1 unless they are clearly alike."""
    seen = np.isfinite(X)
    X = np.where(seen, X, 0).astype(float)
    X = (X - X.sum(axis=0) / np.maximum(seen.sum(axis=0), 1)) * seen
    X /= np.sqrt(np.sum(X**2, axis=0)) + 1e-300
    likeness = float(np.max(np.sum(X[1:] * X[:-1], axis=0)))
    return 1 / max(1 - likeness, 1 / len(X)) if likeness > min(4.5 / len(X) ** 0.5, 0.7) else 1.0


def runs_to_hold_out(rows: Rows, always: bool) -> Array | None:
    """Group labels for rows that are like their neighbours in time, or for any if `always`."""
    span = memory_span(rows.read(slice(0, min(2**20 // rows.d + 50, 5000))))
    if span == 1 and not always:
        return None
    return time_blocks(rows.n, int(np.clip(rows.n / (30 * span), 5, max(20, rows.n / 200))))


def is_series(rows: Rows, describe: Callable[[Rows], Array]) -> bool:
    """Whether neighbouring rows are near copies that part gradually, as `describe` sees them.

    Rows that are sorted by class can be near their neighbours too. But there the distance to a
    later row stays level as the lag grows, and then jumps at the end of the class.
    """
    lags = 2 ** np.arange(max(rows.n // 2, 1).bit_length())
    anchors = np.unique(np.linspace(0, rows.n - 1 - lags[-1], _ANCHORS).astype(int))
    numbers, places = np.unique(anchors[:, None] + np.append(0, lags), return_inverse=True)
    values = describe(rows.gathered(numbers))
    distances = np.array([squared_norms(values[row[1:]] - values[row[0]]) for row in places])
    to_far_rows = np.median(distances[:, len(lags) // 2 :], axis=1)
    are_near = np.mean(distances[:, 0] < _NEAR_COPY * to_far_rows) >= _MOST_ANCHORS
    # The rise of each anchor's distance as the lag doubles, on a log scale
    logarithms = np.log(np.maximum.accumulate(distances, axis=1) + np.finfo(float).tiny)
    rises = np.diff(logarithms, axis=1, prepend=logarithms[:, :1])
    are_gradual = np.mean(rises.max(axis=1) < _JUMP * rises.sum(axis=1)) > 0.5
    return bool(are_near and are_gradual)


def is_drifting(rows: Rows, whitened: Callable[[Rows], Array]) -> bool:
    """Whether the rows wander slowly under their noise, which hides that from `is_series`.

    The means of short windows of rows must be a series, and move in two directions or more: rows
    that are sorted by some quantity move in one. `whitened` gives values of unit variance.
    """
    length = min(rows.n // _WINDOWS, _LONGEST_WINDOW)
    if length < _SHORTEST_WINDOW:
        return False
    starts = np.linspace(0, rows.n - length, _WINDOWS).astype(int)
    values = whitened(rows.gathered((starts[:, None] + np.arange(length)).ravel()))
    means = values.reshape(_WINDOWS, length, -1).mean(axis=1)
    variances = np.linalg.svdvals(means) ** 2 / _WINDOWS
    return bool(np.sum(variances > _NEAR_COPY) >= 2) and is_series(Rows(means), Rows.read)


def with_duplicates_together(runs: Array, rows: Rows, seed: int) -> Array:
    """The same labels, but with each repeated row in the run where it first stands."""
    marks = fingerprints(rows, np.random.default_rng(seed))
    _, first, same = np.unique(marks, return_index=True, return_inverse=True)
    return runs[first[same]]
