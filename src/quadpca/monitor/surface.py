"""Fit the surface from which one mode's T² and SPE are measured, and their limits."""

import numpy as np

from quadpca._data.checks import count_components, is_count
from quadpca._data.rows import Rows
from quadpca._data.types import Array
from quadpca._linalg.decomposition import Count, decompose
from quadpca._linalg.runs import is_autocorrelated, time_runs
from quadpca._linalg.spectrum import Standardisation
from quadpca.monitor.limits import Limits, Textbook
from quadpca.monitor.mode import Mode
from quadpca.monitor.recipe import Recipe
from quadpca.monitor.summaries import needs_scaling
from quadpca.quadratic.fitting import fit_manifold
from quadpca.quadratic.manifold import Manifold
from quadpca.quadratic.preprocessing import NO_PREPROCESSING
from quadpca.quadratic.settings import Settings

_HELD_OUT = 4000  # rows, of which 40 lie past a 1% limit


def fit_surface(windows: Rows, sample: Array, groups: Array | None, recipe: Recipe) -> Mode:
    scale = recipe.scale
    if scale is None:
        newest = sample[:, : windows.d // (recipe.lags + 1)]
        scale = not recipe.preprocessing and needs_scaling(newest)
    if groups is None and (recipe.lags or recipe.smoothing or is_autocorrelated(windows)):
        groups = time_runs(windows)
    count = _count(recipe.n_components, windows)

    def fit(alpha: float | None) -> Manifold:
        held_out = 0 if recipe.formula else _HELD_OUT
        settings = Settings(alpha=alpha, least_held_out=held_out, seed=recipe.seed)
        return fit_manifold(
            windows, Standardisation(scale), count, groups, settings, NO_PREPROCESSING
        )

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
        spe = np.vstack(list(windows.map(unlimited.values)))[:, 1]
        return Textbook(formula, windows.n, np.array([spe.mean(), spe.var(ddof=1)]))
    standard = Standardisation(subspace.scale is not None)
    spectrum = decompose(windows.through(manifold.prepare), standard, lambda _: subspace.q)
    return Textbook(formula, windows.n, spectrum.variances[subspace.q :])
