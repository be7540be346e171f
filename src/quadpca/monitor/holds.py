"""A *hold* is a run of readings in which a sensor repeats one value. A gap does not end a hold."""

import numpy as np

from quadpca._data.rows import Rows, has_gaps
from quadpca._data.types import Array

STUCK_FACTOR = 5  # a sensor is stuck once its hold exceeds this × (its usual longest hold + 1)
LEAST_HOLDS = 30  # a column that changes less often is a setting, which may hold for any time


class Holds:
    """Each column's latest reading, and how many readings in a row have had that value."""

    def __init__(self, d: int) -> None:
        self.values: Array = np.full(d, np.nan)
        self.lengths: Array = np.zeros(d, np.intp)

    def advance(self, X: Array) -> Array:
        """Take in the next rows. Returns the length so far of each cell's hold, or 0 for a gap."""
        seen = ~np.isnan(X)
        if len(X) == 1:  # a stream's row takes a quarter of the time this way
            self.lengths = np.where(seen & (self.values != X), 1, self.lengths + seen)[0]
            self.values = np.where(seen, X, self.values)[0]
            return self.lengths * seen

        series = np.concatenate([self.values[None], X])
        if has_gaps(X):  # each gap takes the latest reading before it
            latest = np.maximum.accumulate(seen * np.arange(1, len(series))[:, None])
            series[1:] = np.take_along_axis(series, latest, axis=0)
        repeats = series[1:] == series[:-1]

        # In most columns every reading starts a new hold, so only the others are counted.
        lengths = seen.astype(np.intp)
        held = np.flatnonzero(np.any(repeats | ~seen, axis=0))
        if len(held):
            readings = self.lengths[held] + np.cumsum(seen[:, held], axis=0)
            starts_hold = seen[:, held] & ~repeats[:, held]
            lengths[:, held] = readings - np.maximum.accumulate((readings - 1) * starts_hold)
        self.values, self.lengths = series[-1].copy(), lengths[-1].copy()
        lengths *= seen
        return lengths


def hold_limits(rows: Rows) -> Array:
    """The longest hold that each sensor is allowed. `rows` must have no stuck rows left."""
    longest = counts = np.zeros(rows.d, np.intp)
    for lengths in map(Holds(rows.d).advance, rows.map(np.asarray)):
        longest = np.maximum(longest, lengths.max(axis=0))
        counts = counts + np.sum(lengths == 1, axis=0)
    return np.where(counts >= LEAST_HOLDS, STUCK_FACTOR * (longest + 1), np.inf)
