"""A *hold* is a run of readings in which a sensor repeats one value. Gaps do not end it."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from quadpca._data.rows import Rows, has_gaps
from quadpca._data.types import Array

FAR_LONGER = 5  # a hold is a fault at this many times the usual length, plus one reading
LEAST_HOLDS = 30  # a column that changes less often is a setting, which may hold for any time


@dataclass
class Holds:
    """Each column's latest reading, and how many readings in a row have had that value."""

    values: Array
    lengths: Array

    @classmethod
    def start(cls, d: int) -> Self:
        return cls(np.full(d, np.nan), np.zeros(d, np.intp))

    def advance(self, X: Array) -> Array:
        """The length so far of the hold that each cell of the next rows is in; 0 for a gap."""
        seen = ~np.isnan(X)
        if len(X) == 1:  # a stream's row, in a quarter of the time
            self.lengths = np.where(seen & (self.values != X), 1, self.lengths + seen)[0]
            self.values = np.where(seen, X, self.values)[0]
            return self.lengths * seen
        series = np.concatenate([self.values[None], X])
        if has_gaps(X):
            latest = np.maximum.accumulate(seen * np.arange(1, len(series))[:, None])
            series[1:] = np.take_along_axis(series, latest, axis=0)
        lengths = seen.astype(np.intp)
        repeats = series[1:] == series[:-1]
        held = np.flatnonzero(np.any(repeats | ~seen, axis=0))  # in most tables, few columns
        if len(held):
            readings = self.lengths[held] + np.cumsum(seen[:, held], axis=0)
            is_start = seen[:, held] & ~repeats[:, held]
            lengths[:, held] = readings - np.maximum.accumulate((readings - 1) * is_start)
        self.values, self.lengths = series[-1].copy(), lengths[-1].copy()
        lengths *= seen
        return lengths


def hold_limits(rows: Rows) -> Array:
    """How long each sensor may hold one value, from a history without its stuck rows."""
    longest = counts = np.zeros(rows.d, np.intp)
    for lengths in map(Holds.start(rows.d).advance, rows.map(np.asarray)):
        longest = np.maximum(longest, lengths.max(axis=0))
        counts = counts + np.sum(lengths == 1, axis=0)
    return np.where(counts >= LEAST_HOLDS, FAR_LONGER * (longest + 1), np.inf)
