"""Sensors that hold one value while the plant moves on."""

import numpy as np

from quadpca._data.rows import Rows, block_rows
from quadpca._data.types import Array
from quadpca.monitor.sketch import medians

_MOST_STUCK = 0.25  # of the rows: a sensor that holds for longer is taken to be switched off
_LIVE_REPEATS = 0.5  # a live column repeats its last value in under this share of the rows
_LEAST_HOLD = 8  # rows; shorter ones are not even listed
_CHANCE = 1e-6  # of a hold so long, at the rate at which the column otherwise repeats


def frozen_rows(rows: Rows) -> Array:
    """A mask of the rows in which a live column has been holding one value.

    Such a value may be plausible in every row, and yet widen the limits. A column's lowest and
    highest values do not count: a valve at the end of its travel holds too, and is familiar.
    """
    holds = []
    start = 0
    repeats = np.zeros(rows.d)
    lowest, highest = np.full(rows.d, np.inf), np.full(rows.d, -np.inf)
    # A hold that a block's edge cuts is found in each part that is long enough.
    for n, found, counts, low, high in rows.map(_survey, block_rows(rows.d, least=1000)):
        holds.append(found + np.array([0, start, start, 0]))
        repeats += counts
        lowest = np.fmin(lowest, low)
        highest = np.fmax(highest, high)
        start += n
    columns, starts, stops, values = np.vstack(holds).T
    columns = columns.astype(int)

    held = np.bincount(columns, stops - starts, minlength=rows.d)
    repeat_rates = np.clip((repeats - held) / np.maximum(rows.n - held, 1), 0, 1)
    live = (held <= _MOST_STUCK * rows.n) & (repeat_rates < _LIVE_REPEATS)
    unlikely = repeat_rates[columns] ** (stops - starts - 1) < _CHANCE
    stuck = live[columns] & unlikely & (lowest[columns] < values) & (values < highest[columns])
    frozen = np.zeros(rows.n, bool)
    for first, stop in zip(starts[stuck], stops[stuck], strict=True):
        frozen[int(first) : int(stop)] = True
    return frozen & (frozen.mean() <= _MOST_STUCK)


def only_stuck_apart(X: Array, smaller: Array) -> bool:
    """Whether all that sets the `smaller` rows apart is live columns that hold one value there."""
    few, many = X[smaller], X[~smaller]
    frozen = np.mean(few == medians(few), axis=0) > 0.8
    stuck = frozen & (np.mean(many == medians(many), axis=0) < _LIVE_REPEATS)
    # Three median deviations are 2σ, which a slow drift may reach within one mode.
    moved = np.abs(medians(few) - medians(many)) > 3 * medians(np.abs(many - medians(many)))
    return bool(smaller.mean() <= _MOST_STUCK and stuck.any() and not moved[~stuck].any())


def _survey(X: Array) -> tuple[int, Array, Array, Array, Array]:
    """The length; each hold's column, start, stop and value; each column's repeats and range."""
    same = X[1:] == X[:-1]
    repeats = same.sum(axis=0)
    suspects = np.flatnonzero(repeats >= _LEAST_HOLD - 1)
    which, edges = np.nonzero(np.diff(same[:, suspects].T, prepend=False, append=False))
    columns, starts, stops = suspects[which[::2]], edges[::2], edges[1::2] + 1
    holds = np.column_stack([columns, starts, stops, X[starts, columns]])
    return (
        len(X),
        holds[stops - starts >= _LEAST_HOLD],
        repeats,
        np.fmin.reduce(X),
        np.fmax.reduce(X),
    )
