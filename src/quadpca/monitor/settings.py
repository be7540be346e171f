"""A `Monitor`'s parameters, checked against its training rows."""

from numbers import Integral, Real
from typing import Any

from quadpca._data.checks import check_choice, check_count, check_n_components, check_seed, is_count
from quadpca._data.rows import Rows
from quadpca.monitor.cleaning import LEAST_ROWS
from quadpca.monitor.series import lagged
from quadpca.quadratic.preprocessing import Preprocessing

_FORMULAS = ("box", "jackson-mudholkar")
_MOST_ALLOWANCE = 1000  # a larger `noise_floor` or `drift` is a mistake: it hides any fault


class MonitorSettings:
    """The parameters as the fit uses them. `Monitor` describes each."""

    def __init__(self, monitor: Any, rows: Rows) -> None:
        """Raises ValueError for a parameter that is not valid, or that needs more rows."""
        check_choice("scale", monitor.scale, ("auto", False, True))
        check_choice("limits", monitor.limits, ("per-sensor", "held-out", *_FORMULAS))
        check_choice("residual", monitor.residual, ("auto", "linear", "quadratic"))
        check_choice("robust", monitor.robust, (False, True))
        check_choice("detect_stuck", monitor.detect_stuck, (False, True))
        check_rate(monitor.false_alarm_rate)
        _check_allowance("noise_floor", monitor.noise_floor)
        _check_allowance("drift", monitor.drift)
        _check_time(monitor.lags, monitor.smoothing, monitor.consecutive, rows.n)
        if monitor.n_components != "all":
            check_n_components(monitor.n_components, lagged(rows, monitor.lags))
        n_modes = _checked_modes(monitor.n_modes, rows.n)

        is_textbook = monitor.limits in _FORMULAS
        several_modes = n_modes not in (None, 1)
        if is_textbook and (monitor.smoothing or monitor.residual == "quadratic" or several_modes):
            raise ValueError(
                f"`limits={monitor.limits!r}` holds only for linear, unsmoothed statistics of one "
                "mode. Leave `limits` out."
            )

        self.n_components = monitor.n_components
        self.scale = None if monitor.scale == "auto" else bool(monitor.scale)  # None: by the data
        self.rate = float(monitor.false_alarm_rate)
        self.formula = monitor.limits if is_textbook else None  # None: limits from held-out rows
        self.per_sensor = monitor.limits == "per-sensor"
        self.noise_floor = float(monitor.noise_floor)
        self.drift = float(monitor.drift)
        self.residual = "linear" if is_textbook else monitor.residual
        self.lags = int(monitor.lags)
        self.smoothing = float(monitor.smoothing)
        self.consecutive = int(monitor.consecutive)
        self.detect_stuck = bool(monitor.detect_stuck)
        self.n_modes = 1 if is_textbook else n_modes  # None: by the data
        self.robust = monitor.robust and not is_textbook
        self.preprocessing = Preprocessing.checked(monitor.snv, monitor.savgol, rows.d)
        self.seed = check_seed(monitor.random_state)


def check_rate(rate: Any) -> None:
    if not (isinstance(rate, Real) and 0 < float(rate) <= 0.5):
        raise ValueError(f"`false_alarm_rate={rate!r}` is not valid. Give a share up to 0.5.")


def _check_allowance(name: str, value: Any) -> None:
    if not (isinstance(value, Real) and 0 <= float(value) <= _MOST_ALLOWANCE):
        raise ValueError(
            f"`{name}={value!r}` is not valid. Give a number from 0 to {_MOST_ALLOWANCE}."
        )


def _check_time(lags: Any, smoothing: Any, consecutive: Any, n: int) -> None:
    if not (isinstance(lags, Integral) and int(lags) >= 0):
        raise ValueError(f"`lags={lags!r}` is not valid. Give a whole number from 0.")
    if n < int(lags) + 2:
        raise ValueError(f"X has {n} rows, and `lags={lags}` needs {lags + 2}. Give more rows.")
    if not (isinstance(smoothing, Real) and 0 <= float(smoothing) < 1):
        raise ValueError(f"`smoothing={smoothing!r}` is not valid. Give 0 to below 1.")
    check_count("consecutive", consecutive)
    if consecutive > n:
        raise ValueError(
            f"`consecutive={consecutive}` is more than the {n} rows of X. "
            "Lower `consecutive`, or give more rows."
        )


def _checked_modes(n_modes: Any, n: int) -> int | None:
    if n_modes == "auto":
        return None
    if not is_count(n_modes):
        raise ValueError(
            f'`n_modes={n_modes!r}` is not valid. Give "auto" or a whole number from 1.'
        )
    if n_modes > 1 and n_modes * LEAST_ROWS > n:
        raise ValueError(
            f"X has {n} rows, and each of `n_modes={n_modes}` needs {LEAST_ROWS} to set its "
            "limits. Lower `n_modes`, or give more rows."
        )
    return int(n_modes)
