"""From a plant's history, as it comes, to a detector."""

from dataclasses import replace

import numpy as np

from quadpca._data.checks import count_components
from quadpca._data.rows import Rows
from quadpca._data.types import Array
from quadpca._linalg.spectrum import Standard, decompose
from quadpca.gaussian.mixture_fitting import fit_mixture
from quadpca.monitor.columns import invariants, is_spectrum, spreads
from quadpca.monitor.detector import Detector, usual_least_readings
from quadpca.monitor.gross import gross_rows
from quadpca.monitor.limits import Limits, Textbook
from quadpca.monitor.mode import Mode
from quadpca.monitor.recipe import Recipe
from quadpca.monitor.series import lagged, picked, runs_to_hold_out
from quadpca.monitor.sketch import LEAST_ROWS, Sketch, sample_size
from quadpca.monitor.valleys import split_at_valleys
from quadpca.quadratic.fitting import fit_manifold
from quadpca.quadratic.manifold import Manifold
from quadpca.quadratic.preprocessing import NO_PREPROCESSING
from quadpca.quadratic.training import Settings

_HELD_OUT = 4000  # rows, of which 40 lie past a 1% limit
# The largest deviation of a column over the smallest: up to the first, scaling would change little,
# and past the second, the columns can hardly share a unit.
_LIKE_SIZES = 2
_LIKE_UNITS = 10
_SPARE = 0.25  # of the false-alarm rate: what a rule that the limits do not count may add to it


def fit_detector(rows: Rows, groups: Array | None, recipe: Recipe) -> tuple[Detector, Array]:
    """The detector, and the numbers of the rows that were set aside."""
    if recipe.preprocessing:
        rows = rows.through(recipe.preprocessing)
    readings = np.concatenate(list(rows.map(lambda X: np.sum(~np.isnan(X), axis=1))))
    least = _least_readings(readings, rows.d, recipe.rate)

    kept = np.arange(rows.n)
    if recipe.robust:
        kept = _without_gross(rows, kept[readings >= least], recipe.seed)
    members = _find_modes(rows, kept, groups, recipe)
    if recipe.robust and (len(members) > 1 or len(members[0]) < len(kept)):
        members = [_without_gross(rows, numbers, recipe.seed) for numbers in members]
    members.sort(key=len, reverse=True)
    labels = np.full(rows.n, -1)
    for label, numbers in enumerate(members):
        labels[numbers] = label

    windows, whole = lagged(rows, recipe.lags), _whole_windows(labels, recipe)
    modes = []
    for numbers in members:
        numbers = numbers[whole[numbers]]
        own_groups = None if groups is None else groups[numbers]
        mode = _fit_mode(picked(windows, numbers), own_groups, recipe)
        modes.append(replace(mode, share=len(numbers) / whole.sum()))
    detector = Detector(
        tuple(modes), recipe.preprocessing, recipe.rate, recipe.lags, recipe.smoothing, least
    )
    return detector, np.flatnonzero(labels < 0)


def _least_readings(readings: Array, d: int, rate: float) -> int:
    """Fewer than usual if sparse rows are common in the history, as with laboratory values."""
    if not readings.any():
        raise ValueError("X is NaN in every cell. Give rows with readings.")
    sparse = np.quantile(readings[readings > 0], _SPARE * rate, method="lower")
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

    mixture = fit_mixture(Rows(scores(sample)), count, None, None, random_state=seed).mixture
    labels = np.concatenate(list(rows.map(lambda X: mixture.labels(scores(X)))))
    members = [numbers[labels == label] for label in range(count)]
    if (least := min(map(len, members))) < LEAST_ROWS:
        raise ValueError(
            f"With `n_modes={count}`, one mode has {least} rows, and each needs {LEAST_ROWS} to "
            "set its limits. Lower `n_modes`, or give more rows."
        )
    return members


def _whole_windows(labels: Array, recipe: Recipe) -> Array:
    """A mask of the rows whose window holds none that was set aside.

    Where changes of mode are rare, a window across one would be a gross row of its mode, so it is
    left out too.
    """
    before_start = np.full(recipe.lags, -1)
    windows = np.lib.stride_tricks.sliding_window_view(
        np.append(before_start, labels), recipe.lags + 1
    )
    whole = np.all(windows >= 0, axis=1)
    across = whole & np.any(windows != labels[:, None], axis=1)
    return whole & ~across if across.mean() <= recipe.rate else whole


def _fit_mode(windows: Rows, groups: Array | None, recipe: Recipe) -> Mode:
    if windows.n < 2:
        raise ValueError(
            f"X has {windows.n} runs of {recipe.lags + 1} usable rows, and a fit needs at least 2. "
            "Give more rows, or lower lags."
        )
    if groups is None or np.ptp(groups) == 0:
        groups = runs_to_hold_out(windows, ordered=bool(recipe.lags or recipe.smoothing))

    sample = windows.sample(sample_size(windows.d), recipe.seed)
    first, *others = _scalings(sample, recipe)
    mode = _fit_surface(windows, groups, first, recipe)
    if others and mode.manifold.decoder is not None:
        rivals = [_fit_surface(windows, groups, scale, recipe) for scale in others]
        mode = max([mode, *rivals], key=lambda each: _least_sensitivity(each, spreads(sample)))
    found = invariants(sample, _SPARE * recipe.rate)
    return mode if found is None else replace(mode, invariants=found)


def _scalings(sample: Array, recipe: Recipe) -> list[bool]:
    """Whether to scale the columns; then, if the rows prove curved, what else is worth a try.

    Scaling turns the axes, and a surface that is quadratic over the old ones is not over the new.
    """
    if recipe.scale is not None:
        return [recipe.scale]
    newest = sample[:, : sample.shape[1] // (recipe.lags + 1)]
    sizes = spreads(newest)
    sizes = sizes[sizes > 0]
    ratio = sizes.max() / sizes.min() if len(sizes) else 1
    if ratio <= _LIKE_SIZES or recipe.preprocessing or is_spectrum(newest):
        return [False]
    return [True, False] if ratio <= _LIKE_UNITS else [True]


def _least_sensitivity(mode: Mode, sizes: Array) -> float:
    """How far a move of one deviation takes a row towards the limits, in the worst column."""
    subspace = mode.manifold.subspace
    P = subspace.components
    of_t2 = subspace.whitening**2 @ P**2 / mode.limits.t2
    of_spe = (1 - np.sum(P**2, axis=0)) / mode.limits.spe
    moves = sizes if subspace.scale is None else sizes / subspace.scale
    return float(np.min((np.maximum(of_t2, of_spe) * moves**2)[sizes > 0]))


def _fit_surface(windows: Rows, groups: Array | None, scale: bool, recipe: Recipe) -> Mode:
    def count(variances: Array) -> int:
        if recipe.n_components == "all":
            return min(len(variances), windows.n - 1)
        most = len(variances) if recipe.n_components else max(len(variances) - 1, 1)
        return min(count_components(recipe.n_components, variances), most)

    def fit(alpha: float | None) -> Manifold:
        held_out = 0 if recipe.formula else _HELD_OUT
        settings = Settings(alpha=alpha, held_out=held_out, seed=recipe.seed)
        return fit_manifold(windows, Standard(scale), count, groups, settings, NO_PREPROCESSING)

    manifold = fit(np.inf if recipe.residual == "linear" else None)
    if recipe.residual == "quadratic" and manifold.decoder is None:
        manifold = fit(manifold.subspace.q**2 / 2)  # about the number of features
    textbook = _textbook(manifold, windows, recipe.formula) if recipe.formula else None
    return Mode.guarded(manifold, Limits.at_rate(manifold, recipe.rate, recipe.smoothing, textbook))


def _textbook(manifold: Manifold, windows: Rows, formula: str) -> Textbook:
    subspace = manifold.subspace
    if formula == "box":
        unlimited = Mode(manifold, Limits(np.inf, np.inf, np.zeros(2)))
        _, spe = np.hstack(list(windows.map(unlimited.statistics)))
        return Textbook(formula, windows.n, np.array([spe.mean(), spe.var(ddof=1)]))
    standard = Standard(subspace.scale is not None)
    spectrum = decompose(windows.through(manifold.ready), standard, lambda _: subspace.q)
    return Textbook(formula, windows.n, spectrum.variances[subspace.q :])
