"""All that a fitted monitor needs to compute each row's mode and statistics."""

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

_LARGEST = 1e300  # stands in for infinity, from which a moving average would never come down


@dataclass(frozen=True)
class Detector:
    """A monitor's modes, and the settings that turn rows into what the modes judge.

    The *sensors* are the columns that the fit used. A *window* is a preprocessed row of sensors
    beside the `lags` rows before it, newest first. `Mode.statistics` says what a window's
    *statistics* are.
    """

    modes: Annotated[tuple[Mode, ...], Key("modes")]  # commonest first
    preprocessing: Annotated[Preprocessing, Key("preprocessing")]
    false_alarm_rate: Annotated[float, Key("false_alarm_rate")]
    lags: Annotated[int, Key("lags")] = 0
    smoothing: Annotated[float, Key("smoothing")] = 0.0
    # A row with fewer readings cannot be judged, and raises an alarm.
    least_readings: Annotated[int, Key("least_readings")] = 0
    # An alarm needs this many rows in a row over a limit.
    consecutive: Annotated[int, Key("consecutive")] = 1
    # (d,) the most readings for which each sensor may hold one value
    hold_limits: Annotated[Array | None, Key("hold_limits")] = None
    # (d,) the usual step between each sensor's values in the history
    resolutions: Annotated[Array | None, Key("resolutions")] = None
    columns: Annotated[Columns, Key("columns")] = ALL_COLUMNS
    # The share of the history that raises an alarm because of the rows that the fit set aside
    set_aside_alarm_rate: Annotated[float, Key("set_aside_alarm_rate")] = 0.0

    @property
    def expected_alarm_rate(self) -> float:
        """The share of alarms among rows like the whole history, with those that were set aside."""
        return min(self.false_alarm_rate + self.set_aside_alarm_rate, 1.0)

    @cached_property
    def d(self) -> int:
        """The number of sensors."""
        return self.modes[0].manifold.subspace.d // (self.lags + 1)

    @property
    def per_sensor(self) -> bool:
        """Whether the sensors' limits decide on an alarm. If not, those of T² and SPE do."""
        return self.modes[0].sensors is not None

    @property
    def block_rows(self) -> int:
        """The rows to judge at a time. The sensors' statistics take more working space."""
        rows = min(mode.manifold.block_rows for mode in self.modes)
        return max(rows // 8, 128) if self.per_sensor else rows

    @cached_property
    def units(self) -> Array:
        """(modes, 2): what each mode's T² and SPE are divided by.

        With several modes these are the mode's own limits, so that one chart can show all modes.
        """
        if len(self.modes) == 1:
            return np.ones((1, 2))
        return np.array([(mode.limits.t2, mode.limits.spe) for mode in self.modes])

    @cached_property
    def limits(self) -> Array:
        """The limits of T² and SPE, once they are divided by `units`."""
        if len(self.modes) > 1:
            return np.ones(2)
        return np.array([self.modes[0].limits.t2, self.modes[0].limits.spe])

    @cached_property
    def usual(self) -> Array:
        """The statistics at which the moving averages start."""
        usual, sensors = self.modes[0].limits.usual / self.units[0], self.modes[0].sensors
        return usual if sensors is None else np.append(usual, sensors.usual / sensors.limits)

    def at_rate(self, rate: float) -> Self:
        """The same modes with limits for another false-alarm rate."""
        modes = tuple(mode.at_rate(rate, self.smoothing) for mode in self.modes)
        return replace(self, modes=modes, false_alarm_rate=rate)

    def windows(self, rows: Rows) -> Rows:
        return lagged(preprocessed(self.columns.rows(rows), self.preprocessing), self.lags)

    def widen(self, values: Array, fill: float = 0) -> Array:
        """Put `fill` in for the unused columns, among values for the sensors or for a window."""
        *shape, width = values.shape
        wide = self.columns.widen(values.reshape(*shape, width // self.d, self.d), fill)
        return wide.reshape(*shape, -1)

    def smallest_faults(self, mode: int) -> Array:
        """Each column's smallest fault in one mode. It is infinite for an unused column."""
        return self.widen(self.modes[mode].smallest_faults()[: self.d], np.inf)

    @np.errstate(over="ignore", invalid="ignore")
    def judge(self, windows: Array, alarms_only: bool = False) -> tuple[Array, Array]:
        """Each window's mode, and its statistics in that mode, before smoothing.

        A row with too few readings gets the mode −1, and NaN for its statistics. `alarms_only` is
        as in `Mode.statistics`.
        """
        by_mode = [mode.statistics(windows, alarms_only) for mode in self.modes]
        for table, units in zip(by_mode, self.units, strict=True):
            table[:, :2] = np.fmin(table[:, :2] / units, _LARGEST)  # also where overflow gave NaN
        modes, statistics = np.zeros(len(windows), np.intp), by_mode[0]
        if len(by_mode) > 1:
            modes = self._nearest_modes(windows, by_mode)
            for number in range(1, len(by_mode)):
                np.copyto(statistics, by_mode[number], where=(modes == number)[:, None])
        if has_gaps(windows):
            # Preprocessing leaves a row either complete or empty.
            least = max(self.least_readings, bool(self.preprocessing))
            unread = np.sum(~np.isnan(windows[:, : self.d]), axis=1) < least
            modes[unread] = -1
            statistics[unread] = np.nan
        return modes, statistics

    def _nearest_modes(self, windows: Array, by_mode: list[Array]) -> Array:
        """For each window, the mode whose limits it exceeds least.

        A fault in one sensor stands out most in the row's true mode. So a row that suits no mode
        goes to the one that it would be nearest to, if that sensor were corrected.
        """
        excess = np.array([self.excess(statistics) for statistics in by_mode])
        suits_none = excess.min(axis=0) > 1
        if self.per_sensor and suits_none.any():
            excess[:, suits_none] = [
                mode.corrected_excess(windows[suits_none], statistics[suits_none])
                for mode, statistics in zip(self.modes, by_mode, strict=True)
            ]
        return excess.argmin(axis=0)

    def excess(self, statistics: Array) -> Array:
        """The largest of each row's deciding statistics over its limit. NaN gives infinity."""
        if self.per_sensor:
            return np.fmin(statistics[:, 2:].max(axis=1), np.inf)
        with np.errstate(over="ignore"):
            return np.fmin((statistics / self.limits).max(axis=1), np.inf)

    def log_likelihoods(self, windows: Rows) -> Array:
        """The log-density of each window under the mixture of the modes."""

        def of_block(X: Array) -> Array:
            by_mode = [np.log(mode.share) + mode.log_likelihoods(X) for mode in self.modes]
            return np.logaddexp.reduce(by_mode)

        q = max(mode.manifold.subspace.q for mode in self.modes)
        size = block_rows(windows.d + q**2, least=64)  # a row with gaps needs a q × q matrix
        return np.concatenate(list(windows.map(of_block, size)))


def preprocess(X: Array, steps: Preprocessing) -> Array:
    """Apply the steps to a block. They mix a row's cells, so a row with a gap becomes all NaN."""
    if not (steps and has_gaps(X)):
        return steps(X)
    is_complete = ~np.isnan(X).any(axis=1, keepdims=True)
    return np.where(is_complete, steps(np.nan_to_num(X)), np.nan)


def preprocessed(rows: Rows, steps: Preprocessing) -> Rows:
    if not steps:
        return rows
    return replace(rows.through(partial(preprocess, steps=steps)), allow_nan=True)


def usual_least_readings(d: int) -> int:
    """The readings that a row of d columns needs in order to be judged: a third of them."""
    return -(-d // 3)
