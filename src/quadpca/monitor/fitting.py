"""From a plant's history, as it comes, to a detector."""

from dataclasses import replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from quadpca._data.rows import Rows
from quadpca._data.types import FLOAT64, Array
from quadpca._linalg.columns import Columns
from quadpca._linalg.folds import time_blocks
from quadpca.monitor.cleaning import (
    Finding,
    Reason,
    bad_rows,
    gross_rows_across,
    rows_in,
    sample_size,
    wild_rows,
)
from quadpca.monitor.covariance import RUNS, Allowance
from quadpca.monitor.detector import Detector, preprocessed, usual_least_readings
from quadpca.monitor.holds import hold_limits
from quadpca.monitor.invariants import Invariants
from quadpca.monitor.mode import Mode
from quadpca.monitor.modes import split_at_valleys, split_by_mixture
from quadpca.monitor.recipe import Recipe
from quadpca.monitor.sensors import SensorLimits
from quadpca.monitor.series import lagged, picked
from quadpca.monitor.summaries import resolutions
from quadpca.monitor.surface import fit_surface

_STRETCHES = 120  # of consecutive rows, which stand for a long history
_CLEAR_GAIN = 0.8  # the quadratic must shrink the median sensor's smallest fault to this share


def fit_detector(
    rows: Rows, groups: Array | None, recipe: Recipe
) -> tuple[Detector, list[Finding]]:
    """The detector, and the rows that were set aside."""
    # 1. Leave out the empty columns, and the rows that have too few readings to judge.
    columns = Columns.of(rows)
    used = columns.narrow(np.arange(rows.d))
    rows = preprocessed(columns.rows(rows), recipe.preprocessing)
    readings = np.concatenate(list(rows.map(lambda X: X.shape[1] - np.isnan(X).sum(axis=1))))
    least = _least_readings(readings, rows.d)
    unread = readings < (least if recipe.robust or recipe.preprocessing else 0)
    findings = [Finding(np.flatnonzero(unread), Reason.UNREAD)]

    # 2. Part the rest into modes. Wild rows would hide the valleys between them.
    rest = np.flatnonzero(~unread)
    if recipe.n_modes is None:
        if recipe.robust:
            findings += [f.among(rest, used) for f in wild_rows(picked(rows, rest), recipe.seed)]
            rest = np.setdiff1d(rest, rows_in(findings), assume_unique=True)
        members = split_at_valleys(rows, rest, recipe.robust, recipe.seed)
    elif recipe.n_modes > 1:
        members = split_by_mixture(rows, rest, recipe.n_modes, recipe.robust, recipe.seed)
    else:
        members = [rest]
    labels = np.full(rows.n, -1)
    for label, own in enumerate(members):
        labels[own] = label

    # 3. Clean the modes together, then each alone: what is gross in one may be usual in another.
    if recipe.robust and len(members) > 1:
        found = gross_rows_across(picked(rows, rest), labels[rest], recipe.seed)
        findings += [f.among(rest, used) for f in found]
    for own in members if recipe.robust else []:
        own = np.setdiff1d(own, rows_in(findings), assume_unique=True)
        findings += [f.among(own, used) for f in bad_rows(picked(rows, own), recipe.seed)]
    labels[rows_in(findings)] = -1

    # 4. Give each mode a model and limits, from its own rows and their lags.
    windows, usable = lagged(rows, recipe.lags), _usable_windows(labels, recipe)
    modes = []
    for label in range(len(members)):
        numbers = np.flatnonzero(usable & (labels == label))
        seen = picked(windows, numbers)
        if readings.min() < rows.d:
            seen = _with_every_column(seen, windows, recipe.seed)
        mode = _fit_mode(seen, None if groups is None else groups[numbers], recipe)
        modes.append(replace(mode, share=len(numbers) / usable.sum()))

    # 5. Note how finely each sensor reads, and how long it may hold one value.
    kept = picked(rows, np.flatnonzero(labels >= 0))
    detector = Detector(
        modes=tuple(sorted(modes, key=lambda mode: -mode.share)),
        preprocessing=recipe.preprocessing,
        false_alarm_rate=recipe.rate,
        lags=recipe.lags,
        smoothing=recipe.smoothing,
        least_readings=least,
        consecutive=recipe.consecutive,
        hold_limits=hold_limits(kept) if recipe.per_sensor and recipe.detect_stuck else None,
        resolutions=resolutions(kept.sample(sample_size(rows.d), recipe.seed)),
        columns=columns,
    )
    return detector, findings


def _fit_mode(windows: Rows, groups: Array | None, recipe: Recipe) -> Mode:
    if windows.n < 2:
        raise ValueError(
            f"X has {windows.n} runs of {recipe.lags + 1} usable rows, and a fit needs at least 2. "
            "Give more rows, or lower lags."
        )
    if groups is not None and np.ptp(groups) == 0:
        groups = None
    numbers = _stretches(windows)
    sample = windows.take(numbers).astype(FLOAT64)

    # 1. PCA and the quadratic, for T² and SPE.
    mode = fit_surface(windows, sample, groups, recipe)
    if recipe.formula:
        return mode
    if not recipe.per_sensor:
        return replace(mode, invariants=Invariants.of_constants(sample) or mode.invariants)

    # 2. A limit for each sensor.
    folds = time_blocks(len(sample), RUNS) if groups is None else _folds(groups[numbers])
    allowance = Allowance.of(sample, recipe.noise_floor, recipe.drift)
    sensors = SensorLimits.fit(sample, folds, allowance, recipe.rate, recipe.smoothing)

    # 3. The same around the quadratic, if that shows clearly smaller faults.
    if mode.manifold.decoder is not None:
        varying = np.fmax.reduce(sample) > np.fmin.reduce(sample)  # a constant must stay exact
        straight = mode.straightened(sample, varying)
        curved = SensorLimits.fit(straight, folds, allowance, recipe.rate, recipe.smoothing)
        curved = replace(curved, scales=_optimism(mode, sample) * curved.scales, curved=varying)
        gain = np.median(curved.smallest_faults() / sensors.smallest_faults())
        if gain < _CLEAR_GAIN or recipe.residual == "quadratic":
            sensors = curved
    return replace(mode, sensors=sensors)


def _optimism(mode: Mode, sample: Array) -> float:
    """How much more the quadratic gains over PCA on its own training rows than on new ones."""
    errors = mode.manifold.errors(Rows(sample, allow_nan=True))
    pca, quadratic = mode.manifold.calibration.mean_errors()
    return max(quadratic * errors.pca.mean() / (pca * errors.unguarded.mean() or np.inf), 1)


def _least_readings(readings: Array, d: int) -> int:
    """Fewer than usual if a quarter of the history has fewer, as with laboratory values."""
    if not readings.any():
        raise ValueError("X is NaN in every cell. Give rows with readings.")
    sparse = np.quantile(readings[readings > 0], 0.25, method="lower")
    return min(usual_least_readings(d), int(sparse))


def _usable_windows(labels: Array, recipe: Recipe) -> Array:
    """A mask of the rows whose window holds none that was set aside.

    Where changes of mode are rare, a window across one would be a gross row of its mode, so it is
    left out too.
    """
    before_start = np.full(recipe.lags, -1)
    windows = sliding_window_view(np.append(before_start, labels), recipe.lags + 1)
    whole = np.all(windows >= 0, axis=1)
    across = whole & np.any(windows != labels[:, None], axis=1)
    return whole & ~across if across.mean() <= recipe.rate else whole


def _with_every_column(own: Rows, everything: Rows, seed: int) -> Rows:
    """A sensor that is silent throughout a mode borrows random readings from the other modes."""
    silent = np.flatnonzero(own.sum(lambda X: np.isnan(X).sum(axis=0)) == own.n)
    if not len(silent):
        return own
    sample = everything.sample(sample_size(own.d), seed)
    readings = {j: sample[~np.isnan(sample[:, j]), j] for j in silent}

    def filled(X: Array) -> Array:
        X = X.copy()
        for column, values in readings.items():
            if len(values):
                X[:, column] = np.random.default_rng([seed, int(column)]).choice(values, len(X))
        return X

    return replace(own.through(filled), allow_nan=True)


def _stretches(rows: Rows) -> Array:
    """The numbers of all the rows, or of evenly spaced stretches if there are very many.

    Moving averages need consecutive rows, which a random sample would not give.
    """
    length = int(np.clip(2**21 // rows.d, 1800, 24_000)) // _STRETCHES
    if rows.n <= length * _STRETCHES:
        return np.arange(rows.n)
    starts = np.linspace(0, rows.n - length, _STRETCHES).astype(int)
    return np.add.outer(starts, np.arange(length)).ravel()


def _folds(groups: Array) -> Array:
    """Each row's fold: a run of whole groups, in the order in which they first appear."""
    _, firsts, labels = np.unique(groups, return_index=True, return_inverse=True)
    return time_blocks(len(firsts), RUNS)[np.argsort(np.argsort(firsts))][labels]
