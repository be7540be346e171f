"""Turn each row's statistics into alarms, and share out the blame for them among the columns.

Every alarm, chart and table comes from here, for a batch as for a stream, so they cannot disagree.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from quadpca._data.rows import Rows
from quadpca._data.types import Array
from quadpca.monitor.detector import Detector
from quadpca.monitor.holds import Holds
from quadpca.monitor.series import smooth

STATISTICS = ("alarm", "t2", "spe")  # those that contributions can explain
# A row enters the moving averages at no more than this many times its limit. An error code would
# otherwise keep them over the limit for hundreds of rows.
_MOST_AVERAGED = 1000


@dataclass(frozen=True)
class Verdicts:
    """What a detector makes of one block of a series."""

    detector: Detector
    windows: Array
    modes: Array  # −1 for a row with too few readings
    statistics: Array  # as `Mode.statistics` lays them out
    averages: Array  # the statistics after smoothing
    stuck: Array | None  # (n, d): a stuck sensor's hold over its limit, else 0. None if none is.
    excess: Array  # above 1 is an alarm

    def contributions(self, statistic: str, rows: Array | slice = slice(None)) -> Array:
        """Each column's blame, rescaled so that a row's parts add up to its statistic."""
        if statistic == "alarm" and self.detector.per_sensor:
            parts, totals = self._blame_by_sensor(rows), self.excess[rows]
        else:
            parts, totals = self._blame_for_t2_and_spe(statistic, rows)
        sums = parts.sum(axis=1, keepdims=True)
        even_shares = np.full(parts.shape, 1 / parts.shape[1])
        shares = np.divide(parts, sums, out=even_shares, where=sums > 0)
        totals = np.where(self.modes[rows] < 0, np.nan, totals)
        return self.detector.columns.widen(shares) * totals[:, None]

    def _blame_by_sensor(self, rows: Array | slice) -> Array:
        """Each sensor's squared miss or deviation, whichever is larger, summed over its lags.

        A fault in one sensor gives that sensor the largest miss, but only before the misses are
        divided by their limits. A fault in sensors that move together shows only in their
        deviations. Where a hold decides the excess, the stuck sensors take all the blame.
        """
        detector, ratios = self.detector, self.averages[rows, 2:]
        limits = np.array([mode.sensors.limits for mode in detector.modes if mode.sensors])
        squares = (ratios * limits[self.modes[rows]])[:, 1:]
        parts = squares.reshape(len(ratios), 2, detector.lags + 1, -1).max(axis=1).sum(axis=1)
        if self.stuck is None:
            return parts
        hold_decides = self.stuck[rows].max(axis=1) > ratios.max(axis=1)
        return np.where(hold_decides[:, None], self.stuck[rows], parts)

    @np.errstate(over="ignore")
    def _blame_for_t2_and_spe(self, statistic: str, rows: Array | slice) -> tuple[Array, Array]:
        """Each sensor's `Mode.blame`, and the value of the statistic that it explains."""
        detector, windows, modes = self.detector, self.windows[rows], self.modes[rows]
        # A sensor's error code may be the largest number of its type, whose square overflows.
        largest = np.finfo(windows.dtype).max ** 0.3
        windows = np.clip(windows, -largest, largest)
        parts = np.zeros((len(windows), detector.d))
        for number in np.unique(modes[modes >= 0]):
            mode, in_mode = detector.modes[number], modes == number
            # An alarm is explained by both statistics together: either one alone is blind to
            # some directions, and so cannot tell some sensors apart.
            both = (1 / mode.limits.t2, 1 / mode.limits.spe)
            weights = np.array({"t2": (1, 0), "spe": (0, 1), "alarm": both}[statistic], float)
            weights /= weights.max() or 1
            parts[in_mode] = mode.blame(windows[in_mode], weights, detector.lags)
        t2, spe = self.statistics[rows, :2].T
        higher = np.where(t2 / detector.limits[0] > spe / detector.limits[1], t2, spe)
        return parts, {"t2": t2, "spe": spe, "alarm": higher}[statistic]


class SeriesJudge:
    """Judges one series in order. It carries the moving averages, the holds and the latest
    excesses from each block to the next."""

    def __init__(self, detector: Detector) -> None:
        self._detector = detector
        self._averages = detector.usual
        self._holds = Holds(detector.d)
        self._latest_excess = np.zeros(detector.consecutive - 1)

    def follow(self, windows: Rows, alarms_only: bool = False) -> Iterator[Verdicts]:
        """Yield the verdicts on the next windows, a block at a time."""
        detector = self._detector
        blocks = windows.map(lambda X: (X, *detector.judge(X, alarms_only)), detector.block_rows)
        for block in blocks:
            yield self.advance(*block)

    def advance(self, windows: Array, modes: Array, statistics: Array) -> Verdicts:
        """The verdicts on the next block, from what `Detector.judge` returned for it."""
        detector = self._detector
        if detector.smoothing and detector.per_sensor:
            largest = statistics[:, 2:].max(axis=1, keepdims=True)
            statistics[:, 2:] /= np.maximum(largest / _MOST_AVERAGED, 1)
        averages, self._averages = smooth(statistics, detector.smoothing, self._averages)
        excess, stuck = detector.excess(averages), None
        if detector.hold_limits is not None:
            lengths = self._holds.advance(windows[:, : detector.d])
            if (is_stuck := lengths > detector.hold_limits).any():
                stuck = is_stuck * lengths / detector.hold_limits
                excess = np.maximum(excess, stuck.max(axis=1))
        if detector.consecutive > 1:
            series = np.append(self._latest_excess, excess)
            self._latest_excess = series[len(excess) :]
            excess = sliding_window_view(series, detector.consecutive).min(axis=1)
        return Verdicts(detector, windows, modes, statistics, averages, stuck, excess)
