"""A fitted monitor at work on checked rows: each row's mode and statistics."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Annotated, Self

import numpy as np

from quadpca._data.rows import Rows, block_rows, has_gaps
from quadpca._data.types import Array
from quadpca._format.schema import Key
from quadpca._linalg.columns import ALL_COLUMNS, Columns
from quadpca.monitor.mode import Mode
from quadpca.monitor.series import lagged
from quadpca.quadratic.preprocessing import Preprocessing

_LARGEST = 1e300  # stands for infinity, from which a moving average would never come down


@dataclass(frozen=True)
class Detector:
    """The *sensors* are the columns that the fit used. A *window* is a preprocessed row of them
    beside the `lags` rows before it, newest first.

    A window's *values* are its T² and SPE, and then, if the modes have limits for each sensor,
    those statistics over their limits.
    """

    modes: Annotated[tuple[Mode, ...], Key("modes")]  # commonest first
    preprocessing: Annotated[Preprocessing, Key("preprocessing")]
    false_alarm_rate: Annotated[float, Key("false_alarm_rate")]
    lags: Annotated[int, Key("lags")] = 0
    smoothing: Annotated[float, Key("smoothing")] = 0.0
    # A row with fewer readings cannot be judged, and raises an alarm.
    least_readings: Annotated[int, Key("least_readings")] = 0
    consecutive: Annotated[int, Key("consecutive")] = 1  # rows over a limit, for an alarm
    # (d,) the most readings for which each sensor may hold one value
    hold_limits: Annotated[Array | None, Key("hold_limits")] = None
    resolutions: Annotated[Array | None, Key("resolutions")] = None  # (d,) in the history
    columns: Annotated[Columns, Key("columns")] = ALL_COLUMNS

    @cached_property
    def d(self) -> int:
        """The number of sensors."""
        return self.modes[0].manifold.subspace.d // (self.lags + 1)

    @property
    def per_sensor(self) -> bool:
        """Whether the sensors' limits decide on an alarm, and not those of T² and SPE."""
        return self.modes[0].sensors is not None

    @property
    def block_rows(self) -> int:
        rows = min(mode.manifold.block_rows for mode in self.modes)
        return max(rows // 8, 128) if self.per_sensor else rows  # which takes more working space

    @cached_property
    def units(self) -> Array:
        """(modes, 2): what T² and SPE are divided by, so that one pair of limits serves all."""
        if len(self.modes) == 1:
            return np.ones((1, 2))
        return np.array([(mode.limits.t2, mode.limits.spe) for mode in self.modes])

    @cached_property
    def limits(self) -> Array:
        """Of T² and SPE."""
        if len(self.modes) > 1:
            return np.ones(2)
        return np.array([self.modes[0].limits.t2, self.modes[0].limits.spe])

    @cached_property
    def usual(self) -> Array:
        """The values at which the moving averages start."""
        usual, sensors = self.modes[0].limits.usual / self.units[0], self.modes[0].sensors
        return usual if sensors is None else np.append(usual, sensors.usual / sensors.limits)

    def at_rate(self, rate: float) -> Self:
        """The same modes with limits for another false-alarm rate."""
        modes = tuple(mode.at_rate(rate, self.smoothing) for mode in self.modes)
        return replace(self, modes=modes, false_alarm_rate=rate)

    def windows(self, rows: Rows) -> Rows:
        return lagged(preprocessed(self.columns.rows(rows), self.preprocessing), self.lags)

    def widen(self, values: Array, fill: float = 0) -> Array:
        """Values for each sensor, or each column of a window, with `fill` for unused columns."""
        *shape, width = values.shape
        wide = self.columns.widen(values.reshape(*shape, width // self.d, self.d), fill)
        return wide.reshape(*shape, -1)

    def smallest_faults(self, mode: int) -> Array:
        """For every column. No fault shows in an unused one."""
        return self.widen(self.modes[mode].smallest_faults()[: self.d], np.inf)

    @np.errstate(over="ignore", invalid="ignore")
    def judge(self, windows: Array, brief: bool = False) -> tuple[Array, Array]:
        """Each window's mode, and its values there, before smoothing.

        With too few readings the mode is −1, and the values are NaN. `Mode.values` explains
        `brief`.
        """
        each = [mode.values(windows, brief) for mode in self.modes]
        for values, units in zip(each, self.units, strict=True):
            values[:, :2] = np.fmin(values[:, :2] / units, _LARGEST)  # also where overflow gave NaN
        modes, values = np.zeros(len(windows), np.intp), each[0]
        if len(each) > 1:
            modes = self._nearest(windows, each)
            for number in range(1, len(each)):
                np.copyto(values, each[number], where=(modes == number)[:, None])
        if has_gaps(windows):
            least = max(self.least_readings, bool(self.preprocessing))
            unread = np.sum(~np.isnan(windows[:, : self.d]), axis=1) < least
            modes[unread] = -1
            values[unread] = np.nan
        return modes, values

    def _nearest(self, windows: Array, each: list[Array]) -> Array:
        """From each mode's values, the mode whose limits a window exceeds least.

        A fault in one sensor stands out most in the row's true mode. So a row that suits no mode
        goes to the one that it would be nearest to, if that sensor were corrected.
        """
        excess = np.array([self.excess(values) for values in each])
        strange = excess.min(axis=0) > 1
        if self.per_sensor and strange.any():
            excess[:, strange] = [
                mode.corrected_excess(windows[strange], values[strange])
                for mode, values in zip(self.modes, each, strict=True)
            ]
        return excess.argmin(axis=0)

    def excess(self, values: Array) -> Array:
        """The largest of the deciding statistics over its limit. Infinite for NaN."""
        if self.per_sensor:
            return np.fmin(values[:, 2:].max(axis=1), np.inf)
        with np.errstate(over="ignore"):
            return np.fmin((values / self.limits).max(axis=1), np.inf)

    def log_likelihoods(self, windows: Rows) -> Array:
        def of(block: Array) -> Array:
            each = [np.log(mode.share) + mode.log_likelihoods(block) for mode in self.modes]
            return np.logaddexp.reduce(each)

        # A row with gaps takes a q × q matrix.
        q = max(mode.manifold.subspace.q for mode in self.modes)
        return np.concatenate(list(windows.map(of, block_rows(windows.d + q**2, least=64))))


def preprocess(X: Array, steps: Preprocessing) -> Array:
    """Preprocessing mixes a row's cells, so it turns one gap into a row of them."""
    if not (steps and has_gaps(X)):
        return steps(X)
    whole = ~np.isnan(X).any(axis=1, keepdims=True)
    return np.where(whole, steps(np.nan_to_num(X)), np.nan)


def preprocessed(rows: Rows, steps: Preprocessing) -> Rows:
    if not steps:
        return rows
    return replace(rows.through(partial(preprocess, steps=steps)), allow_nan=True)


def usual_least_readings(d: int) -> int:
    """A third of the columns."""
    return -(-d // 3)
