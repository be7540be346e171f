"""Is a batch still what the model was fitted on?"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import bdtrc

from quadpca._data.inputs import column_names, row_labels
from quadpca._data.rows import Rows
from quadpca._data.types import Array
from quadpca._linalg.subspace import squared_norms
from quadpca.monitor.monitor import Monitor

_SAMPLE_ROWS = 10_000
_TOLERATED_ALARMS = 3  # times the stated rate: the limits are estimates themselves
_TOLERATED_ERROR = 1.25
_LEAST_GAIN_KEPT = 0.5


@dataclass(frozen=True)
class StrangeRow:
    row: int
    id: Any
    excess: float  # the larger statistic over its limit
    column: str | int  # that contributes most to it


@dataclass(frozen=True)
class Drift:
    """`reasons` says why to refit, and is empty for a familiar batch."""

    rows: int
    alarm_rate: float
    expected_alarm_rate: float
    error_ratio: float | None  # the batch's SPE over that of held-out rows
    gain_kept: float | None  # the share of the quadratic's held-out gain that it has on the batch
    strangest: list[StrangeRow]
    reasons: list[str]

    @property
    def familiar(self) -> bool:
        return not self.reasons


def check(
    model: Any, X: ArrayLike, false_alarm_rate: float | None = None, n_strangest: int = 5
) -> Drift:
    """Judge a batch by any fitted model or index.

    A refit is advised when, beyond chance, rows alarm at over three times the expected rate, their
    error is over 1.25 times the usual, or the quadratic keeps under half of its gain.
    """
    model = getattr(model, "codec", model)
    rate = (
        getattr(model, "false_alarm_rate", 0.01) if false_alarm_rate is None else false_alarm_rate
    )
    monitor = Monitor.from_model(model, rate)
    t2, spe = monitor.statistics(X)
    excess, n, reasons = np.maximum(t2 / monitor.t2_limit_, spe / monitor.spe_limit_), len(t2), []

    alarms = int(np.sum(excess > 1))
    if (
        alarms and bdtrc(alarms - 1, n, min(_TOLERATED_ALARMS * rate, (1 + rate) / 2)) < 0.001
    ) or alarms == n:
        reasons.append(f"{alarms / n:.1%} of the rows raise an alarm, where {rate:.1%} would")

    usual, error_ratio = monitor.calibration_.decoded_spe, None
    if len(usual) and np.isfinite(monitor.spe_limit_) and usual.mean() > 1e-3 * monitor.spe_limit_:
        # Capped, so that one wild row is an alarm and not a drift.
        now, before = (np.minimum(errors, monitor.spe_limit_) for errors in (spe, usual))
        error_ratio = float(min(spe.mean() / usual.mean(), 1e300))
        doubt = 3 * before.std() * np.sqrt(1 / n + 1 / len(before))
        if now.mean() - doubt > _TOLERATED_ERROR * before.mean():
            reasons.append(f"their error is {error_ratio:.3g} times that of familiar rows")

    gain_kept = None
    if (ratios := _error_ratios(model, monitor, X)) is not None:
        gains, usual_gains = (
            1 - ratios,
            1 - _ratios(model.calibration_.decoded_spe, model.calibration_.spe),
        )
        if usual_gains.mean() > 0:
            gain_kept = max(float(gains.mean() / usual_gains.mean()), 0)
            doubt = 3 * usual_gains.std() * np.sqrt(1 / len(gains) + 1 / len(usual_gains))
            if gains.mean() + doubt < _LEAST_GAIN_KEPT * usual_gains.mean():
                reasons.append(f"the quadratic keeps {gain_kept:.0%} of its gain")

    worst = np.argsort(-excess, kind="stable")[:n_strangest].tolist()
    strangest = [_describe(monitor, X, row, float(excess[row])) for row in worst]
    return Drift(n, alarms / n, rate, error_ratio, gain_kept, strangest, reasons)


def _error_ratios(model: Any, monitor: Monitor, X: ArrayLike) -> Array | None:
    """For a sample of the rows, the squared error with the quadratic over that without."""
    if hasattr(type(model), "scheme"):
        scheme = model.scheme
        if scheme.predictor is None:
            return None
        rows, size = Rows(model.rows(X).sample(_SAMPLE_ROWS)), scheme.block_rows

        def errors(block: Array) -> tuple[Array, Array]:
            return scheme.tail_errors(scheme.frame.project(block))
    else:
        seen, manifold = monitor._seen(monitor._rows(X))
        if manifold.decoder is None:
            return None
        rows, size = Rows(seen.sample(_SAMPLE_ROWS), allow_nan=True), manifold.block_rows

        def errors(block: Array) -> tuple[Array, Array]:
            T, E = manifold.subspace.split(manifold.ready(block))
            return squared_norms(E), squared_norms(E - manifold.residuals(T))

    before, after = np.hstack(list(rows.map(errors, size)))
    return _ratios(after, before)


def _ratios(after: Array, before: Array) -> Array:
    """At most 1: where the quadratic would do harm, the guard turns it off."""
    return np.divide(after, before, out=np.ones(len(after)), where=after < before)


def _describe(monitor: Monitor, X: Any, row: int, excess: float) -> StrangeRow:
    history = monitor._rows(X).window(slice(max(row - monitor.lags, 0), row + 1))
    column = int(monitor._contributions(history, "alarm")[-1].argmax())
    labels, names = row_labels(X), monitor._names or column_names(X)
    label = row if labels is None else np.asarray(labels[row]).item()
    return StrangeRow(row, label, excess, names[column] if names else column)
