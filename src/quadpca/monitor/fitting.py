"""Fit a detector to a plant's history as it comes, with its gaps, bad rows and several modes."""

from dataclasses import replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from quadpca._data.rows import Rows, has_gaps
from quadpca._data.types import Array
from quadpca._linalg.columns import Columns
from quadpca.monitor.cleaning import (
    Finding,
    Reason,
    bad_rows,
    draw_sample,
    gross_rows_across_modes,
    rows_in,
    wild_rows,
)
from quadpca.monitor.clustering import split_at_valleys, split_by_mixture
from quadpca.monitor.column_statistics import SortedColumns
from quadpca.monitor.detector import Detector, preprocessed, usual_least_readings
from quadpca.monitor.holds import hold_limits
from quadpca.monitor.mode_fitting import fit_mode
from quadpca.monitor.series import lagged, picked
from quadpca.monitor.settings import MonitorSettings
from quadpca.monitor.verdicts import SeriesJudge


def fit_detector(
    rows: Rows, groups: Array | None, settings: MonitorSettings
) -> tuple[Detector, list[Finding]]:
    """Returns the detector, and the rows that were set aside with the reasons."""
    robust, seed = settings.robust, settings.seed

    # 1. Leave out the empty columns, and the rows that have too few readings to judge.
    columns = Columns.of(rows)
    used = columns.narrow(np.arange(rows.d))
    rows = preprocessed(columns.rows(rows), settings.preprocessing)
    readings = np.concatenate(list(rows.map(_count_readings)))
    least_readings = _least_readings(readings, rows.d)
    unread = readings < (least_readings if robust or settings.preprocessing else 0)
    findings = [Finding(np.flatnonzero(unread), Reason.UNREAD)]

    def set_aside(among: Array, found: list[Finding]) -> None:
        findings.extend(finding.renumbered(among, used) for finding in found)

    def remaining(numbers: Array) -> Array:
        return numbers[~np.isin(numbers, rows_in(findings))]

    # 2. Split the rest into modes. Wild rows would hide the valleys between them.
    rest = np.flatnonzero(~unread)
    if settings.n_modes is None:
        if robust:
            set_aside(rest, wild_rows(picked(rows, rest), seed))
            rest = remaining(rest)
        members = split_at_valleys(rows, rest, robust, seed)
    elif settings.n_modes > 1:
        members = split_by_mixture(rows, rest, settings.n_modes, robust, seed)
    else:
        members = [rest]
    labels = np.full(rows.n, -1)
    for label, numbers in enumerate(members):
        labels[numbers] = label

    # 3. Clean the modes together, then each alone: what is gross in one may be usual in another.
    if robust:
        if len(members) > 1:
            set_aside(rest, gross_rows_across_modes(picked(rows, rest), labels[rest], seed))
        for numbers in map(remaining, members):
            set_aside(numbers, bad_rows(picked(rows, numbers), settings.detect_stuck, seed))
    labels[rows_in(findings)] = -1

    # 4. Give each mode a model and limits, from its own rows and their lags.
    all_windows, usable = lagged(rows, settings.lags), _usable_windows(labels, settings)
    modes = []
    for label in range(len(members)):
        numbers = np.flatnonzero(usable & (labels == label))
        windows = picked(all_windows, numbers)
        if readings.min() < rows.d:
            windows = _with_every_column(windows, all_windows, seed)
        mode = fit_mode(windows, None if groups is None else groups[numbers], settings)
        modes.append(replace(mode, share=len(numbers) / usable.sum()))

    # 5. Note how finely each sensor reads, and how long it may hold one value.
    clean = picked(rows, np.flatnonzero(labels >= 0))
    detector = Detector(
        modes=tuple(sorted(modes, key=lambda mode: -mode.share)),
        preprocessing=settings.preprocessing,
        false_alarm_rate=settings.rate,
        lags=settings.lags,
        smoothing=settings.smoothing,
        least_readings=least_readings,
        consecutive=settings.consecutive,
        hold_limits=hold_limits(clean) if settings.per_sensor and settings.detect_stuck else None,
        resolutions=SortedColumns(draw_sample(clean, seed)).resolutions(),
        columns=columns,
    )

    # 6. Rows like those that were set aside may come again, so count the alarms that they raise.
    alarm_rate = _set_aside_alarm_rate(detector, all_windows, rows_in(findings))
    return replace(detector, set_aside_alarm_rate=alarm_rate), findings


def _set_aside_alarm_rate(detector: Detector, windows: Rows, set_aside: Array) -> float:
    """The share of the history that raises an alarm because of the rows at `set_aside`.

    With lags or smoothing, an alarm outlasts the row that caused it. So a whole run of alarms
    counts if any of its rows was set aside.
    """
    if not len(set_aside):
        return 0.0
    verdicts = SeriesJudge(detector).follow(windows, alarms_only=True)
    alarms = np.concatenate([block.excess > 1 for block in verdicts])
    runs = np.cumsum(np.diff(alarms, prepend=False))
    return float(np.mean(alarms & np.isin(runs, runs[set_aside])))


def _count_readings(X: Array) -> Array:
    return np.sum(~np.isnan(X), axis=1) if has_gaps(X) else np.full(len(X), X.shape[1])


def _least_readings(readings: Array, d: int) -> int:
    """The readings that a row needs in order to be judged.

    That is fewer than usual if a quarter of the history has fewer, as with laboratory values.
    """
    if not readings.any():
        raise ValueError("X is NaN in every cell. Give rows with readings.")
    lower_quartile = np.quantile(readings[readings > 0], 0.25, method="lower")
    return min(usual_least_readings(d), int(lower_quartile))


def _usable_windows(labels: Array, settings: MonitorSettings) -> Array:
    """A mask of the windows to fit on: those that hold no row that was set aside.

    A window across a change of mode would be a gross row of its mode. Such windows are left out
    too, if they are so rare that the false-alarm rate can cover them.
    """
    before_start = np.full(settings.lags, -1)
    windows = sliding_window_view(np.append(before_start, labels), settings.lags + 1)
    is_clean = np.all(windows >= 0, axis=1)
    changes_mode = is_clean & np.any(windows != labels[:, None], axis=1)
    return is_clean & ~changes_mode if changes_mode.mean() <= settings.rate else is_clean


def _with_every_column(windows: Rows, all_windows: Rows, seed: int) -> Rows:
    """One mode's windows, with random readings from the other modes in any column that is empty.

    The mode then accepts whatever that sensor has read elsewhere, and learns no relation with it.
    """
    empty = np.flatnonzero(windows.sum(lambda X: np.isnan(X).sum(axis=0)) == windows.n)
    if not len(empty):
        return windows
    sample = draw_sample(all_windows, seed)
    readings = {column: sample[~np.isnan(sample[:, column]), column] for column in empty}

    def filled(X: Array) -> Array:
        X = X.copy()
        for column, values in readings.items():
            if len(values):
                X[:, column] = np.random.default_rng([seed, int(column)]).choice(values, len(X))
        return X

    return replace(windows.through(filled), allow_nan=True)
