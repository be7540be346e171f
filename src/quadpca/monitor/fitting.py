"""From a plant's history, as it comes, to a detector."""

from dataclasses import replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from quadpca._data.rows import Rows
from quadpca._data.types import Array
from quadpca.gaussian.mixture_fitting import fit_mixture
from quadpca.monitor.detector import Detector, usual_least_readings
from quadpca.monitor.gross import gross_rows
from quadpca.monitor.mode_fitting import fit_mode
from quadpca.monitor.recipe import Recipe
from quadpca.monitor.series import lagged, picked
from quadpca.monitor.sketch import LEAST_ROWS, Sketch, sample_size
from quadpca.monitor.stuck import frozen_rows
from quadpca.monitor.valleys import split_at_valleys


def fit_detector(rows: Rows, groups: Array | None, recipe: Recipe) -> tuple[Detector, Array]:
    """The detector, and the numbers of the rows that were set aside."""
    if recipe.preprocessing:
        rows = rows.through(recipe.preprocessing)

    # 1. Set aside rows that are too sparse or gross, before they can pass for a mode.
    readings = np.concatenate(list(rows.map(lambda X: X.shape[1] - np.isnan(X).sum(axis=1))))
    least = _least_readings(readings, rows.d, recipe.spare_rate)
    kept = np.arange(rows.n)
    if recipe.robust:
        kept = _without_gross(rows, kept[readings >= least], recipe.seed)

    # 2. Part the rest into modes. Within a mode, rows show as gross that the whole had hidden.
    members = _find_modes(rows, kept, groups, recipe)
    if recipe.robust and len(members[0]) < len(kept):
        members = [_without_gross(rows, numbers, recipe.seed) for numbers in members]
    if recipe.robust:
        members = [numbers[~frozen_rows(picked(rows, numbers))] for numbers in members]
    labels = np.full(rows.n, -1)
    for label, numbers in enumerate(sorted(members, key=len, reverse=True)):
        labels[numbers] = label

    # 3. Give each mode a surface and limits, from its own rows and their lags.
    windows = lagged(rows, recipe.lags)
    usable = _usable_windows(labels, recipe)
    modes = []
    for label in range(len(members)):
        numbers = np.flatnonzero(usable & (labels == label))
        own_groups = None if groups is None else groups[numbers]
        own = picked(windows, numbers)
        if len(members) > 1 and readings.min() < rows.d:
            own = _with_every_column(own, windows, recipe.seed)
        mode = fit_mode(own, own_groups, recipe)
        modes.append(replace(mode, share=len(numbers) / usable.sum()))

    detector = Detector(
        tuple(modes), recipe.preprocessing, recipe.rate, recipe.lags, recipe.smoothing, least
    )
    return detector, np.flatnonzero(labels < 0)


def _least_readings(readings: Array, d: int, rate: float) -> int:
    """Fewer than usual if sparse rows are common in the history, as with laboratory values."""
    if not readings.any():
        raise ValueError("X is NaN in every cell. Give rows with readings.")
    sparse = np.quantile(readings[readings > 0], rate, method="lower")
    return min(usual_least_readings(d), int(sparse))


def _without_gross(rows: Rows, numbers: Array, seed: int) -> Array:
    return numbers[~gross_rows(picked(rows, numbers), seed)]


def _find_modes(rows: Rows, numbers: Array, groups: Array | None, recipe: Recipe) -> list[Array]:
    """The row numbers of each mode."""
    if recipe.n_modes == 1:
        return [numbers]
    if recipe.n_modes is None:
        return split_at_valleys(rows, numbers, groups, recipe.seed)
    return _split_by_mixture(picked(rows, numbers), numbers, recipe.n_modes, recipe.seed)


def _split_by_mixture(rows: Rows, numbers: Array, count: int, seed: int) -> list[Array]:
    sample = rows.sample(sample_size(rows.d), seed)
    sketch = Sketch.fit(sample, seed)

    def scores(X: Array) -> Array:
        """On the leading axes of the standardised columns, so that units do not decide."""
        return sketch.scores(X) / sketch.subspace.whitening

    mixture = fit_mixture(Rows(scores(sample)), count, None, None, seed=seed).mixture
    labels = np.concatenate(list(rows.map(lambda X: mixture.labels(scores(X)))))
    members = [numbers[labels == label] for label in range(count)]
    if (least := min(map(len, members))) < LEAST_ROWS:
        raise ValueError(
            f"With `n_modes={count}`, one mode has {least} rows, and each needs {LEAST_ROWS} to "
            "set its limits. Lower `n_modes`, or give more rows."
        )
    return members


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
