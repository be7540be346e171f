"""From each row's statistics to the verdicts on a series, and the columns to blame.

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

STATISTICS = ("alarm", "t2", "spe")  # that contributions can explain
_MOST_AVERAGED = 1000  # times a limit; an error code would else stay in the averages for hours


@dataclass(frozen=True)
class Verdicts:
    """On a block of windows. `Detector` says what their values are."""

    detector: Detector
    windows: Array
    modes: Array
    values: Array
    averages: Array  # the values after smoothing
    holds: Array | None  # (rows, d) each sensor's hold over its limit, where that is above 1
    excess: Array  # above 1 is an alarm

    def contributions(self, statistic: str, rows: Array | slice = slice(None)) -> Array:
        """Each sensor's blame, rescaled so that a row's parts add up to its statistic."""
        if statistic == "alarm" and self.detector.per_sensor:
            parts, totals = self._blame_by_sensor(rows), self.excess[rows]
        else:
            parts, totals = self._blame_for_t2_and_spe(statistic, rows)
        sums = parts.sum(axis=1, keepdims=True)
        shares = np.divide(
            parts, sums, out=np.full(parts.shape, 1 / parts.shape[1]), where=sums > 0
        )
        totals = np.where(self.modes[rows] < 0, np.nan, totals)
        return self.detector.columns.widen(shares) * totals[:, None]

    def _blame_by_sensor(self, rows: Array | slice) -> Array:
        """A sensor's miss or its deviation, whichever is larger; or its hold, if that decides.

        A fault in one sensor makes that sensor's miss the largest, but only before the misses are
        divided by their limits. Where sensors move together, only their deviations show it.
        """
        detector, ratios = self.detector, self.averages[rows, 2:]
        limits = np.array([mode.sensors.limits for mode in detector.modes if mode.sensors])
        squares = (ratios * limits[self.modes[rows]])[:, 1:]
        parts = squares.reshape(len(ratios), 2, detector.lags + 1, -1).max(axis=1).sum(axis=1)
        if self.holds is None:
            return parts
        stuck = self.holds[rows].max(axis=1) > ratios.max(axis=1)
        return np.where(stuck[:, None], self.holds[rows], parts)

    @np.errstate(over="ignore")
    def _blame_for_t2_and_spe(self, statistic: str, rows: Array | slice) -> tuple[Array, Array]:
        detector, windows, modes = self.detector, self.windows[rows], self.modes[rows]
        # A sensor's error code may be the largest number of its type, which squaring overflows.
        largest = np.finfo(windows.dtype).max ** 0.3
        tamed = np.clip(windows, -largest, largest)
        parts = np.zeros((len(windows), detector.d))
        for number in np.unique(modes[modes >= 0]):
            mode, own = detector.modes[number], modes == number
            # An alarm is explained by both statistics together: either one alone is blind to
            # some directions, and so cannot tell some sensors apart.
            both = (1 / mode.limits.t2, 1 / mode.limits.spe)
            weights = np.array({"t2": (1, 0), "spe": (0, 1), "alarm": both}[statistic], float)
            parts[own] = mode.blame(tamed[own], weights / (weights.max() or 1), detector.lags)
        t2, spe = self.values[rows, :2].T
        higher = np.where(t2 / detector.limits[0] > spe / detector.limits[1], t2, spe)
        return parts, {"t2": t2, "spe": spe, "alarm": higher}[statistic]


class Watch:
    """What a detector remembers of one series: its moving averages, holds and latest excesses."""

    def __init__(self, detector: Detector) -> None:
        self._detector = detector
        self._averages = detector.usual
        self._holds = Holds.start(detector.d)
        self._latest = np.zeros(detector.consecutive - 1)

    def follow(self, windows: Rows, brief: bool = False) -> Iterator[Verdicts]:
        """The verdicts on the next windows, a block at a time. `Mode.values` explains `brief`."""
        detector = self._detector
        for judged in windows.map(lambda X: (X, *detector.judge(X, brief)), detector.block_rows):
            yield self.advance(*judged)

    def advance(self, windows: Array, modes: Array, values: Array) -> Verdicts:
        """The verdicts on the next block, given what `Detector.judge` made of it."""
        detector = self._detector
        if detector.smoothing and detector.per_sensor:
            largest = values[:, 2:].max(axis=1, keepdims=True)
            values[:, 2:] /= np.maximum(largest / _MOST_AVERAGED, 1)
        averages, self._averages = smooth(values, detector.smoothing, self._averages)
        excess, holds = detector.excess(averages), None
        if detector.hold_limits is not None:
            lengths = self._holds.advance(windows[:, : detector.d])
            if (stuck := lengths > detector.hold_limits).any():
                holds = stuck * lengths / detector.hold_limits
                excess = np.maximum(excess, holds.max(axis=1))
        if detector.consecutive > 1:
            series = np.append(self._latest, excess)
            self._latest = series[len(excess) :]
            excess = sliding_window_view(series, detector.consecutive).min(axis=1)
        return Verdicts(detector, windows, modes, values, averages, holds, excess)
