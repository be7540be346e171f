"""`check`, which says whether a batch of rows is still like those that a model was fitted on."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import bdtrc, ndtri

from quadpca._data.inputs import column_names, row_labels
from quadpca._data.rows import Rows
from quadpca._data.types import Array
from quadpca._interface import FittedModel
from quadpca.monitor.detector import Detector
from quadpca.monitor.series import picked
from quadpca.monitor.verdicts import Verdicts
from quadpca.report.monitored import MonitoredModel

_SAMPLE_ROWS = 10_000  # the quadratic's gain is measured on this many rows
_ROUNDED_ROWS = 200  # rounding is looked for in this many
_LEAST_CHANGES = 8  # a column that changes less often may have round values by accident
# A batch is still familiar with this many times the false alarms or the usual error, and this
# share of the quadratic's gain. The limits and the usual values are only estimates themselves.
_TOLERATED_ALARMS = 3
_TOLERATED_ERROR = 1.25
_LEAST_GAIN_KEPT = 0.5
_CHANCE = 0.001  # the significance level of each test, which takes the rows to be independent


@dataclass(frozen=True)
class StrangeRow:
    """One of the rows that `check` found least familiar.

    Attributes
    ----------
    row : int
        Its position, from 0.
    id
        Its label in the frame or file, or else its position.
    excess : float
        As `Monitor.excess` gives it.
    column : str or int
        The column that contributes most to it.
    """

    row: int
    id: Any
    excess: float
    column: str | int


@dataclass(frozen=True)
class Drift:
    """What `check` found.

    Attributes
    ----------
    rows : int
        The number of rows in the batch.
    alarm_rate, expected_alarm_rate : float
        The share of them that raise an alarm, and `Monitor.expected_alarm_rate_`.
    error_ratio : float or None
        The batch's mean error over the usual. The error is the squared Mahalanobis distance for
        a monitor with per-sensor limits, and otherwise SPE.
    gain_kept : float or None
        The share of the quadratic's held-out gain that it has on the batch.
    strangest : list of StrangeRow
        The rows with the highest excess, highest first.
    reasons : list of str
        Why the batch is not familiar; empty if it is.
    unread_rows : int
        The rows with too few readings to judge. Each counts as an alarm.
    missing_share : float
        The share of the cells that are gaps.
    smallest_faults : dict
        The smallest jump that would raise an alarm in each column that the model uses, by name or
        position. It is as in `Monitor.smallest_faults_`, but for the batch's commonest mode.
    rounded : dict
        The columns that are rounded more coarsely than in training, and so coarsely that rounding
        may raise alarms. Each has its step, such as 0.01.
    """

    rows: int
    alarm_rate: float
    expected_alarm_rate: float
    error_ratio: float | None
    gain_kept: float | None
    strangest: list[StrangeRow]
    reasons: list[str]
    unread_rows: int = 0
    missing_share: float = 0.0
    smallest_faults: dict[str | int, float] = field(default_factory=dict)
    rounded: dict[str | int, float] = field(default_factory=dict)

    @property
    def familiar(self) -> bool:
        """Whether there is no reason against the batch."""
        return not self.reasons


def check(
    model: FittedModel, X: ArrayLike, false_alarm_rate: float | None = None, n_strangest: int = 5
) -> Drift:
    """Judge a batch as a whole.

    The batch is not familiar if its rows raise over three times the false alarms, if their error is
    over 1.25 times the usual, or if the quadratic keeps under half of its gain. Each must hold by
    more than chance could explain. If a monitor set rows of its history aside, the batch may have
    the same share of such rows.

    Parameters
    ----------
    model : any fitted or loaded quadpca model, or an index
    X : array or data frame of shape (n, d)
    false_alarm_rate : float, optional
        Without it, a monitor's own rate, and 0.01 for other models.
    n_strangest : int
        How many rows to describe.

    Returns
    -------
    drift : Drift

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from quadpca import Monitor, check
    >>> wines = load_wine(as_frame=True).data
    >>> monitor = Monitor().fit(wines[::2])
    >>> check(monitor, wines[1::2]).familiar
    True
    >>> drift = check(monitor, wines[1::2].assign(ash=9.0))
    >>> drift.familiar, drift.strangest[0].column
    (False, 'ash')
    """
    monitored = MonitoredModel(model, false_alarm_rate)
    detector = monitored.detector
    blocks = [(block.modes, block.excess, _errors(block)) for block in monitored.verdicts(X)]
    modes, excess, errors = map(np.concatenate, zip(*blocks, strict=True))
    unread = modes < 0

    # Errors are comparable only within a mode, so the batch's commonest stands for it.
    mode = int(np.bincount(modes[~unread], minlength=1).argmax())
    in_mode = np.flatnonzero(modes == mode)
    # The usual error leaves out the rows that the fit set aside, so the batch's leaves out as many.
    excused = math.ceil(detector.set_aside_alarm_rate * len(excess))
    errors = _without_worst_alarms(errors[in_mode], excess[in_mode] > 1, excused)
    error_ratio, error_reason = _error_growth(monitored, mode, errors)
    gain_kept, gain_reason = _gain_kept(*_gains(monitored, X, mode, in_mode))
    if (sensors := detector.modes[mode].sensors) and sensors.curved is None:
        gain_reason = None  # the alarms do not rest on the quadratic
    reasons = (_alarm_reason(excess > 1, unread, detector), error_reason, gain_reason)

    faults = detector.smallest_faults(mode)
    names = (monitored.column_names or column_names(X) or range(len(faults)))[: len(faults)]
    used = detector.columns.narrow(np.arange(len(faults)))
    steps = detector.widen(_harmful_rounding(monitored, X, faults[used]))
    return Drift(
        rows=len(excess),
        alarm_rate=float(np.mean(excess > 1)),
        expected_alarm_rate=detector.expected_alarm_rate,
        error_ratio=error_ratio,
        gain_kept=gain_kept,
        strangest=_strangest(monitored, X, names, np.where(unread, np.nan, excess), n_strangest),
        reasons=[reason for reason in reasons if reason],
        unread_rows=int(unread.sum()),
        missing_share=_missing_share(monitored.readings(X)),
        smallest_faults={names[j]: float(faults[j]) for j in used},
        rounded={names[j]: float(steps[j]) for j in np.flatnonzero(steps)},
    )


def too_many_alarms(count: int, n: int, detector: Detector) -> bool:
    """Whether `count` alarms among n rows are more than the tolerated share, beyond chance."""
    # The second term is not multiplied: a history with many bad rows must not excuse far more.
    tolerated = _TOLERATED_ALARMS * detector.false_alarm_rate + detector.set_aside_alarm_rate
    tolerated = min(tolerated, (1 + detector.expected_alarm_rate) / 2)
    return count > 0 and (count == n or bool(bdtrc(count - 1, n, tolerated) < _CHANCE))


def _alarm_reason(alarms: Array, unread: Array, detector: Detector) -> str | None:
    if not too_many_alarms(int(alarms.sum()), len(alarms), detector):
        return None
    rate = detector.expected_alarm_rate
    reason = f"{alarms.mean():.1%} of the rows raise an alarm, where {rate:.1%} would"
    return f"{reason} ({unread.mean():.1%} have too few readings)" if unread.any() else reason


def _errors(block: Verdicts) -> Array:
    """Each row's error over its limit: its distance under per-sensor limits, or else its SPE."""
    if block.detector.per_sensor:
        return block.statistics[:, 2].copy()
    with np.errstate(over="ignore"):
        return block.statistics[:, 1] / block.detector.limits[1]


def _without_worst_alarms(errors: Array, alarms: Array, count: int) -> Array:
    """`errors` without the `count` largest among the rows that raise an alarm."""
    return np.append(errors[~alarms], np.sort(errors[alarms])[::-1][count:])


def _error_growth(
    monitored: MonitoredModel, number: int, errors: Array
) -> tuple[float | None, str | None]:
    """The mean of `errors` over the usual in mode `number`, and a reason if it has grown."""
    mode = monitored.detector.modes[number]
    if mode.sensors is None:
        usual = mode.manifold.calibration.decoded_spe / mode.limits.spe
    else:
        # The room left for drift shortens held-out distances. Later rows may use that room, and
        # then have a mean squared distance of 1 for each column.
        usual = mode.sensors.distances
        room = max(mode.manifold.subspace.d - usual.mean(), 0)
        usual = (usual + room) / mode.sensors.limits[0]
    # If the usual error is this far below its limit, it is only rounding, and a ratio says nothing.
    if not (len(errors) and len(usual) and usual.mean() > 1e-3):
        return None, None
    ratio = float(min(errors.mean() / usual.mean(), 1e300))
    # Each error is capped at the limit, so that one wild row is an alarm and not a drift.
    now, before = np.minimum(errors, 1), np.minimum(usual, 1)
    grown = now.mean() - _margin(now, before) > _TOLERATED_ERROR * before.mean()
    return ratio, f"their error is {ratio:.3g} times that of familiar rows" if grown else None


def _harmful_rounding(monitored: MonitoredModel, X: Any, faults: Array) -> Array:
    """The power of ten that each column is rounded to, or 0 unless that is new and may matter.

    `faults` has each column's smallest fault.
    """
    steps = np.zeros(len(faults))
    if monitored.detector.preprocessing:  # the faults are then not in the units of the readings
        return steps
    sample = monitored.readings(X).sample(_ROUNDED_ROWS).astype(float)
    # A step of half the smallest fault adds half as much noise again as the monitor expects.
    finest = faults / 2
    if monitored.detector.resolutions is not None:
        finest = np.maximum(finest, 2 * monitored.detector.resolutions)
    step = 10 ** np.ceil(np.log10(finest))
    # Try ever larger steps on the columns whose values are all multiples of the step so far.
    is_rounded = np.sum(np.abs(np.diff(sample, axis=0)) > 0, axis=0) >= _LEAST_CHANGES
    with np.errstate(over="ignore", invalid="ignore"):
        while is_rounded.any():
            is_rounded &= ~np.any(np.abs(sample / step - np.rint(sample / step)) > 0.01, axis=0)
            is_rounded &= np.any(np.abs(sample) > step / 2, axis=0)
            steps[is_rounded] = step[is_rounded]
            step *= 10
    return steps


def _missing_share(rows: Rows) -> float:
    return int(rows.sum(lambda X: np.isnan(X).sum())) / (rows.n * rows.d)


def _gains(monitored: MonitoredModel, X: Any, mode: int, numbers: Array) -> tuple[Array, Array]:
    """The share of each row's error that a mode's quadratic removes. Empty if it has no quadratic.

    Returns that for a sample of the rows at `numbers`, and then for the fit's held-out rows.
    """
    manifold = monitored.detector.modes[mode].manifold
    numbers = numbers[:: len(numbers) // _SAMPLE_ROWS + 1]
    errors, held_out = np.empty((2, 0)), manifold.calibration
    if separate := monitored.description.separate_quadratic:
        sample = monitored.readings(X).take(numbers)
        complete, held_out = sample[~np.isnan(sample).any(axis=1)], separate.calibration
        if len(complete):
            errors = separate.errors(Rows(complete))
    elif len(numbers) and manifold.decoder is not None:
        by_decoder = manifold.errors(picked(monitored.windows(X), numbers))
        errors = np.array([by_decoder.pca, by_decoder.unguarded])
    return _share_removed(*errors), _share_removed(held_out.spe, held_out.decoded_spe)


def _share_removed(before: Array, after: Array) -> Array:
    """It is never below 0, since a row's own gain turns the quadratic off where it does harm."""
    return 1 - np.divide(after, before, out=np.ones(len(after)), where=after < before)


def _gain_kept(now: Array, before: Array) -> tuple[float | None, str | None]:
    """The quadratic's mean gain over that on held-out rows, and a reason if it has shrunk."""
    if not len(now) or before.mean() <= 0:
        return None, None
    kept = float(now.mean() / before.mean())
    shrunk = now.mean() + _margin(now, before) < _LEAST_GAIN_KEPT * before.mean()
    return kept, f"the quadratic keeps {kept:.0%} of its gain" if shrunk else None


def _margin(now: Array, before: Array) -> float:
    """How far the means of the two samples may differ by chance: about three standard errors."""
    return float(-ndtri(_CHANCE) * before.std() * np.sqrt(1 / len(now) + 1 / len(before)))


def _strangest(
    monitored: MonitoredModel, X: Any, names: Sequence[str | int], excess: Array, count: int
) -> list[StrangeRow]:
    """The `count` rows with the highest excess. A row whose `excess` is NaN is left out."""
    worst = np.argsort(-excess, kind="stable")[: min(count, np.sum(~np.isnan(excess)))]
    labels = row_labels(X)

    def describe(row: int, column: int) -> StrangeRow:
        label = row if labels is None else np.asarray(labels[row]).item()
        return StrangeRow(row, label, float(excess[row]), names[column])

    return list(map(describe, worst.tolist(), monitored.contributions(X, worst).argmax(axis=1)))
