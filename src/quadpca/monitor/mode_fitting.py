"""The fit of one operating mode: its scale, its surface, its limits and its invariants."""

from dataclasses import replace

import numpy as np

from quadpca._data.checks import count_components, is_count
from quadpca._data.rows import Rows, has_gaps
from quadpca._data.types import Array
from quadpca._linalg.decomposition import Count, decompose
from quadpca._linalg.runs import runs_to_hold_out
from quadpca._linalg.spectrum import Standard
from quadpca.monitor.columns import is_spectrum, repeats_by_chance, spreads
from quadpca.monitor.invariants import Invariants, without_rounding_axes
from quadpca.monitor.limits import Limits, Textbook
from quadpca.monitor.mode import Mode
from quadpca.monitor.recipe import Recipe
from quadpca.monitor.sensitivity import keener_count, sensitivities
from quadpca.monitor.sketch import sample_size
from quadpca.quadratic.fitting import fit_manifold
from quadpca.quadratic.manifold import Manifold
from quadpca.quadratic.preprocessing import NO_PREPROCESSING
from quadpca.quadratic.settings import Settings

_HELD_OUT = 4000  # rows, of which 40 lie past a 1% limit
# The largest deviation of a column over the smallest: up to the first, scaling would change little,
# and past the second, the columns can hardly share a unit.
_LIKE_SIZES = 2
_LIKE_UNITS = 10
_FEW_COLUMNS = 200  # among more, one column hardly turns the axes or swells SPE
_OVER_A_TIE = 1.001  # more than float32 rounding


def fit_mode(windows: Rows, groups: Array | None, recipe: Recipe) -> Mode:
    if windows.n < 2:
        raise ValueError(
            f"X has {windows.n} runs of {recipe.lags + 1} usable rows, and a fit needs at least 2. "
            "Give more rows, or lower lags."
        )
    sample = windows.sample(sample_size(windows.d), recipe.seed)
    sizes = spreads(sample)
    repeats = repeats_by_chance(sample)
    if groups is None or np.ptp(groups) == 0:
        groups = runs_to_hold_out(windows, always=bool(recipe.lags or recipe.smoothing or repeats))

    # 1. The surface, with the columns scaled or not.
    first, *others = _scalings(sample, recipe)
    mode = _fit_surface(windows, groups, first, recipe)
    if others and mode.manifold.decoder is not None:
        rivals = [_fit_surface(windows, groups, scale, recipe) for scale in others]
        mode = max([mode, *rivals], key=lambda each: sensitivities(each, sizes).min())
    if recipe.formula:
        return mode

    # 2. More components, where the usual share of the variance hides faults.
    if recipe.n_components is None and windows.d <= _FEW_COLUMNS:
        mode = _widened(mode, windows, groups, sample, recipe)

    # 3. Limits that pass the rows which will come again, and what never varied.
    if repeats:
        mode = _passing_repeats(mode, sample, recipe)
    return _with_invariants(mode, sample, recipe)


def _widened(
    mode: Mode, windows: Rows, groups: Array | None, sample: Array, recipe: Recipe
) -> Mode:
    """A plane with more components, if its own held-out limits bear out the gain; else `mode`."""
    if recipe.residual == "quadratic" or (q := keener_count(mode, sample, recipe.rate)) is None:
        return mode
    scale = mode.manifold.subspace.scale is not None
    wider = _fit_surface(windows, groups, scale, replace(recipe, n_components=q, residual="linear"))
    return max(mode, wider, key=lambda each: np.median(sensitivities(each, spreads(sample))))


def _passing_repeats(mode: Mode, sample: Array, recipe: Recipe) -> Mode:
    """Each held-out statistic is raised to just over that of the training row of the same rank.

    Many rows then share one value, and a limit that is a hair too low would fail them all.
    """
    held_out = mode.manifold.calibration

    def raised(values: Array, own: Array) -> Array:
        ranks = np.argsort(np.argsort(values)) / max(len(values) - 1, 1)
        return np.maximum(values, _OVER_A_TIE * np.quantile(own, ranks, method="higher"))

    t2, spe = mode.statistics(sample)
    held_out = replace(
        held_out, t2=raised(held_out.t2, t2), decoded_spe=raised(held_out.decoded_spe, spe)
    )
    manifold = replace(mode.manifold, calibration=held_out)
    return Mode.guarded(manifold, Limits.at_rate(manifold, recipe.rate, recipe.smoothing))


def _with_invariants(mode: Mode, sample: Array, recipe: Recipe) -> Mode:
    found = Invariants.find(sample, recipe.spare_rate)
    if found is None and not has_gaps(sample):
        return mode
    subspace = without_rounding_axes(mode.manifold.subspace, spreads(sample))
    # Where too few rows are whole to show an exact relation, the axes of the filled rows do.
    invariants = found or Invariants.of_axes(subspace)
    return replace(mode, manifold=replace(mode.manifold, subspace=subspace), invariants=invariants)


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
    return [True, False] if ratio <= _LIKE_UNITS and len(sizes) <= _FEW_COLUMNS else [True]


def _fit_surface(windows: Rows, groups: Array | None, scale: bool, recipe: Recipe) -> Mode:
    count = _count(recipe.n_components, windows)

    def fit(alpha: float | None) -> Manifold:
        held_out = 0 if recipe.formula else _HELD_OUT
        settings = Settings(alpha=alpha, held_out=held_out, seed=recipe.seed)
        return fit_manifold(windows, Standard(scale), count, groups, settings, NO_PREPROCESSING)

    manifold = fit(np.inf if recipe.residual == "linear" else None)
    if recipe.residual == "quadratic" and manifold.decoder is None:
        manifold = fit(manifold.subspace.q**2 / 2)  # about the number of features
    textbook = _textbook(manifold, windows, recipe.formula) if recipe.formula else None
    return Mode.guarded(manifold, Limits.at_rate(manifold, recipe.rate, recipe.smoothing, textbook))


def _count(n_components: float | str | None, windows: Rows) -> Count:
    """q, or how to find it from the variances. A small mode may have fewer axes than were asked."""
    if n_components == "all":
        return min(windows.n - 1, windows.d)
    if is_count(n_components):
        return min(int(n_components or 1), windows.n, windows.d)

    def by_share(variances: Array) -> int:
        q = count_components(n_components, variances)
        return q if n_components else max(min(q, len(variances) - 1), 1)  # an axis is left for SPE

    return by_share


def _textbook(manifold: Manifold, windows: Rows, formula: str) -> Textbook:
    subspace = manifold.subspace
    if formula == "box":
        unlimited = Mode(manifold, Limits(np.inf, np.inf, np.zeros(2)))
        _, spe = np.hstack(list(windows.map(unlimited.statistics)))
        return Textbook(formula, windows.n, np.array([spe.mean(), spe.var(ddof=1)]))
    standard = Standard(subspace.scale is not None)
    spectrum = decompose(windows.through(manifold.ready), standard, lambda _: subspace.q)
    return Textbook(formula, windows.n, spectrum.variances[subspace.q :])
