"""A fitted monitor at work on checked rows: each row's mode, statistics and contributions."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Self

import numpy as np

from quadpca._data.rows import Rows, block_rows, has_gaps
from quadpca._data.types import Array
from quadpca._format.schema import Key
from quadpca.monitor.limits import Limits
from quadpca.monitor.mode import Mode
from quadpca.monitor.series import lagged, smooth
from quadpca.quadratic.preprocessing import Preprocessing

STATISTICS = ("alarm", "t2", "spe")  # that contributions can explain
_LARGEST = 1e300  # stands for infinity, from which a moving average would never come down


@dataclass(frozen=True)
class Detector:
    """A *window* is a preprocessed row beside the `lags` rows before it, newest first."""

    modes: Annotated[tuple[Mode, ...], Key("modes")]  # commonest first
    preprocessing: Annotated[Preprocessing, Key("preprocessing")]
    false_alarm_rate: Annotated[float, Key("false_alarm_rate")]
    lags: Annotated[int, Key("lags")] = 0
    smoothing: Annotated[float, Key("smoothing")] = 0.0
    # A row with fewer readings cannot be judged, and raises an alarm.
    least_readings: Annotated[int, Key("least_readings")] = 0

    @property
    def block_rows(self) -> int:
        return min(mode.manifold.block_rows for mode in self.modes)

    @cached_property
    def units(self) -> Array:
        """(modes, 2): what T² and SPE are divided by, so that one pair of limits serves all."""
        if len(self.modes) == 1:
            return np.ones((1, 2))
        return np.array([(mode.limits.t2, mode.limits.spe) for mode in self.modes])

    @cached_property
    def limits(self) -> Array:
        if len(self.modes) > 1:
            return np.ones(2)
        return np.array([self.modes[0].limits.t2, self.modes[0].limits.spe])

    @cached_property
    def usual(self) -> Array:
        """Where the moving averages start."""
        return self.modes[0].limits.usual / self.units[0]

    def at_rate(self, rate: float) -> Self:
        """The same modes with limits for another false-alarm rate."""

        def limited(mode: Mode) -> Mode:
            limits = Limits.at_rate(mode.manifold, rate, self.smoothing, mode.limits.textbook)
            return replace(mode, limits=limits)

        return replace(self, modes=tuple(map(limited, self.modes)), false_alarm_rate=rate)

    def preprocess(self, X: Array) -> Array:
        """Preprocessing mixes a row's cells, so it turns one gap into a row of them."""
        if not (self.preprocessing and has_gaps(X)):
            return self.preprocessing(X)
        whole = ~np.isnan(X).any(axis=1, keepdims=True)
        return np.where(whole, self.preprocessing(np.nan_to_num(X)), np.nan)

    def windows(self, rows: Rows) -> Rows:
        if self.preprocessing:
            rows = replace(rows.through(self.preprocess), allow_nan=True)
        return lagged(rows, self.lags)

    @np.errstate(over="ignore", invalid="ignore")
    def judge(self, windows: Array) -> tuple[Array, Array]:
        """Each window's mode, and its T² and SPE there, (2, rows), before smoothing.

        The mode is the one whose limits it exceeds least. With too few readings it is −1, and the
        statistics are NaN.
        """
        each = np.array([mode.statistics(windows) for mode in self.modes])
        each = np.fmin(each / self.units[..., None], _LARGEST)  # also where overflow gave NaN
        if len(self.modes) == 1:
            modes, values = np.zeros(len(windows), np.intp), each[0]
        else:
            modes = each.max(axis=1).argmin(axis=0)
            values = each[modes, :, np.arange(len(windows))].T
        if has_gaps(windows):
            newest = windows[:, : windows.shape[1] // (self.lags + 1)]
            least = max(self.least_readings, bool(self.preprocessing))
            unread = np.sum(~np.isnan(newest), axis=1) < least
            modes[unread] = -1
            values[:, unread] = np.nan
        return modes, values

    def judge_blocks(self, windows: Rows) -> tuple[Array, Array]:
        """`judge`, a block at a time."""
        modes, values = zip(*windows.map(self.judge, self.block_rows), strict=True)
        return np.concatenate(modes), np.hstack(values)

    def smoothed(self, values: Array) -> Array:
        """The moving averages of a series that starts afresh."""
        return smooth(values, self.smoothing, self.usual)[0]

    @np.errstate(over="ignore")
    def excess(self, values: Array) -> Array:
        """The larger of T² and SPE over its limit: above 1 is an alarm. Infinite for NaN."""
        return np.fmin(np.maximum(values[0] / self.limits[0], values[1] / self.limits[1]), np.inf)

    def explain_blocks(self, windows: Rows, statistic: str) -> Array:
        """Each sensor's blame, rescaled so that a row's parts add up to its statistic."""
        parts = windows.map(lambda block: self._explain(block, statistic), self.block_rows)
        return np.vstack(list(parts))

    @np.errstate(over="ignore")
    def _explain(self, windows: Array, statistic: str) -> Array:
        modes, values = self.judge(windows)
        if statistic == "alarm":
            by_t2 = values[0] / self.limits[0] > values[1] / self.limits[1]
        else:
            by_t2 = np.array(statistic == "t2")
        # A sensor's error code may be the largest number of its type, which squaring overflows.
        largest = np.finfo(windows.dtype).max ** 0.3
        tamed = np.clip(windows, -largest, largest)
        parts = np.zeros((len(windows), windows.shape[1] // (self.lags + 1)))
        for number in np.unique(modes[modes >= 0]):
            mode, own = self.modes[number], modes == number
            # An alarm is explained by both statistics together: either one alone is blind to
            # some directions, and so cannot tell some sensors apart.
            both = (1 / mode.limits.t2, 1 / mode.limits.spe)
            weights = np.array({"t2": (1, 0), "spe": (0, 1), "alarm": both}[statistic], float)
            parts[own] = mode.blame(tamed[own], weights / (weights.max() or 1), self.lags)
        totals = parts.sum(axis=1, keepdims=True)
        shares = parts / np.where(totals > 0, totals, 1)
        return shares * np.where(by_t2, values[0], values[1])[:, None]

    def log_likelihoods(self, windows: Rows) -> Array:
        def of(block: Array) -> Array:
            each = [np.log(mode.share) + mode.log_likelihoods(block) for mode in self.modes]
            return np.logaddexp.reduce(each)

        # A row with gaps takes a q × q matrix.
        q = max(mode.manifold.subspace.q for mode in self.modes)
        return np.concatenate(list(windows.map(of, block_rows(windows.d + q**2, least=64))))


def usual_least_readings(d: int) -> int:
    """A third of the columns."""
    return -(-d // 3)
