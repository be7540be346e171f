"""A `Monitor`'s settings, checked against its training rows."""

from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, Self

from quadpca._data.checks import check_choice, check_count, check_n_components, check_seed, is_count
from quadpca._data.rows import Rows
from quadpca.monitor.cleaning import LEAST_ROWS
from quadpca.monitor.series import lagged
from quadpca.quadratic.preprocessing import Preprocessing

_MOST_ALLOWANCE = 1000


@dataclass(frozen=True)
class Recipe:
    n_components: Any
    scale: bool | None  # None: by the data
    rate: float
    formula: str | None  # of textbook limits; None for held-out ones
    per_sensor: bool
    noise_floor: float
    drift: float
    residual: str
    lags: int
    smoothing: float
    consecutive: int
    detect_stuck: bool
    n_modes: int | None  # None: by the data
    robust: bool
    preprocessing: Preprocessing
    seed: int

    @classmethod
    def checked(cls, monitor: Any, rows: Rows) -> Self:
        check_choice("scale", monitor.scale, ("auto", False, True))
        check_choice(
            "limits", monitor.limits, ("per-sensor", "held-out", "box", "jackson-mudholkar")
        )
        check_choice("residual", monitor.residual, ("auto", "linear", "quadratic"))
        check_choice("robust", monitor.robust, (False, True))
        check_choice("detect_stuck", monitor.detect_stuck, (False, True))
        check_count("consecutive", monitor.consecutive)
        if monitor.consecutive > rows.n:
            raise ValueError(
                f"`consecutive={monitor.consecutive}` is more than the {rows.n} rows of X. "
                "Lower `consecutive`, or give more rows."
            )
        check_rate(monitor.false_alarm_rate)
        for name in ("noise_floor", "drift"):
            value = getattr(monitor, name)
            if not (isinstance(value, Real) and 0 <= float(value) <= _MOST_ALLOWANCE):
                raise ValueError(
                    f"`{name}={value!r}` is not valid. Give a number from 0 to {_MOST_ALLOWANCE}."
                )
        _check_time(monitor.lags, monitor.smoothing, rows.n)
        if monitor.n_components != "all":
            check_n_components(monitor.n_components, lagged(rows, monitor.lags))
        if monitor.n_modes != "auto" and not is_count(monitor.n_modes):
            raise ValueError(
                f'`n_modes={monitor.n_modes!r}` is not valid. Give "auto" or a whole number from 1.'
            )
        several = monitor.n_modes not in ("auto", 1)
        if several and monitor.n_modes * LEAST_ROWS > rows.n:
            raise ValueError(
                f"X has {rows.n} rows, and each of `n_modes={monitor.n_modes}` needs {LEAST_ROWS} "
                "to set its limits. Lower `n_modes`, or give more rows."
            )

        textbook = monitor.limits in ("box", "jackson-mudholkar")
        if textbook and (monitor.smoothing or monitor.residual == "quadratic" or several):
            raise ValueError(
                f"`limits={monitor.limits!r}` holds only for linear, unsmoothed statistics of one "
                "mode. Leave `limits` out."
            )
        return cls(
            n_components=monitor.n_components,
            scale=None if monitor.scale == "auto" else bool(monitor.scale),
            rate=float(monitor.false_alarm_rate),
            formula=monitor.limits if textbook else None,
            per_sensor=monitor.limits == "per-sensor",
            noise_floor=float(monitor.noise_floor),
            drift=float(monitor.drift),
            consecutive=int(monitor.consecutive),
            detect_stuck=bool(monitor.detect_stuck),
            residual="linear" if textbook else monitor.residual,
            lags=int(monitor.lags),
            smoothing=float(monitor.smoothing),
            n_modes=1 if textbook else None if monitor.n_modes == "auto" else int(monitor.n_modes),
            robust=monitor.robust and not textbook,
            preprocessing=Preprocessing.checked(monitor.snv, monitor.savgol, rows.d),
            seed=check_seed(monitor.random_state),
        )


def check_rate(rate: Any) -> None:
    if not (isinstance(rate, Real) and 0 < float(rate) <= 0.5):
        raise ValueError(f"`false_alarm_rate={rate!r}` is not valid. Give a share up to 0.5.")


def _check_time(lags: Any, smoothing: Any, n: int) -> None:
    if not (isinstance(lags, Integral) and int(lags) >= 0):
        raise ValueError(f"`lags={lags!r}` is not valid. Give a whole number from 0.")
    if n < int(lags) + 2:
        raise ValueError(f"X has {n} rows, and `lags={lags}` needs {lags + 2}. Give more rows.")
    if not (isinstance(smoothing, Real) and 0 <= float(smoothing) < 1):
        raise ValueError(f"`smoothing={smoothing!r}` is not valid. Give 0 to below 1.")
