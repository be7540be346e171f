"""Fit one operating mode to its own clean rows: a manifold, and the limits around it."""

from dataclasses import replace

import numpy as np

from quadpca._data.checks import count_components, is_count
from quadpca._data.rows import Rows
from quadpca._data.types import FLOAT64, Array
from quadpca._linalg.decomposition import Count, decompose
from quadpca._linalg.folds import time_blocks
from quadpca._linalg.runs import is_autocorrelated, time_runs
from quadpca._linalg.spectrum import Standardisation
from quadpca.monitor.column_statistics import needs_scaling
from quadpca.monitor.covariance import RUNS, Allowance
from quadpca.monitor.invariants import Invariants
from quadpca.monitor.limits import ControlLimits, TextbookFormula
from quadpca.monitor.mode import Mode
from quadpca.monitor.sensors import SensorLimits
from quadpca.monitor.settings import MonitorSettings
from quadpca.quadratic.fitting import fit_manifold
from quadpca.quadratic.manifold import Manifold
from quadpca.quadratic.settings import Settings

_LEAST_HELD_OUT = 4000  # rows, so that 40 of them lie beyond a 1% limit
_STRETCHES = 120  # a long history is sampled in this many stretches of consecutive rows
_CLEAR_GAIN = 0.8  # the quadratic must shrink the median sensor's smallest fault to this share


def fit_mode(windows: Rows, groups: Array | None, settings: MonitorSettings) -> Mode:
    """`groups` labels the windows that are held out together."""
    if windows.n < 2:
        raise ValueError(
            f"X has {windows.n} runs of {settings.lags + 1} usable rows, and a fit needs at least "
            "2. Give more rows, or lower lags."
        )
    if groups is not None and np.ptp(groups) == 0:
        groups = None
    numbers = _stretches(windows)
    sample = windows.take(numbers).astype(FLOAT64)
    rate, smoothing = settings.rate, settings.smoothing

    # 1. Fit PCA and the quadratic, and set the limits of T² and SPE.
    manifold = _fit_manifold(windows, sample, groups, settings)
    formula = _textbook_formula(manifold, windows, settings.formula) if settings.formula else None
    mode = Mode.guarded(manifold, ControlLimits.at_rate(manifold, rate, smoothing, formula))
    if settings.formula:
        return mode
    if not settings.per_sensor:
        return replace(mode, invariants=Invariants.of_constants(sample) or mode.invariants)

    # 2. Set a limit for each sensor.
    folds = time_blocks(len(sample), RUNS) if groups is None else _folds(groups[numbers])
    allowance = Allowance.of(sample, settings.noise_floor, settings.drift)
    sensors = SensorLimits.fit(sample, folds, allowance, rate, smoothing)

    # 3. Set them again around the quadratic, and keep those if they show clearly smaller faults.
    if manifold.decoder is not None:
        varying = np.fmax.reduce(sample) > np.fmin.reduce(sample)  # a constant must stay exact
        straight = mode.straightened(sample, varying)
        curved = SensorLimits.fit(straight, folds, allowance, rate, smoothing)
        curved = replace(curved, scales=_optimism(manifold, sample) * curved.scales, curved=varying)
        gain = np.median(curved.smallest_faults() / sensors.smallest_faults())
        if gain < _CLEAR_GAIN or settings.residual == "quadratic":
            sensors = curved
    return replace(mode, sensors=sensors)


def _fit_manifold(
    windows: Rows, sample: Array, groups: Array | None, settings: MonitorSettings
) -> Manifold:
    scale = settings.scale
    if scale is None:
        newest = sample[:, : windows.d // (settings.lags + 1)]
        scale = not settings.preprocessing and needs_scaling(newest)
    if groups is None and (settings.lags or settings.smoothing or is_autocorrelated(windows)):
        groups = time_runs(windows)
    standardisation, count = Standardisation(scale), _count(settings.n_components, windows)

    def fit(alpha: float | None) -> Manifold:
        held_out = 0 if settings.formula else _LEAST_HELD_OUT
        options = Settings(alpha=alpha, least_held_out=held_out, seed=settings.seed)
        return fit_manifold(windows, standardisation, count, groups, options)

    manifold = fit(np.inf if settings.residual == "linear" else None)
    if settings.residual == "quadratic" and manifold.decoder is None:
        # Held-out rows saw no gain, so they chose no strength. Take about the number of features.
        manifold = fit(manifold.subspace.q**2 / 2)
    return manifold


def _count(n_components: float | str | None, windows: Rows) -> Count:
    """q, or a function that finds it from the variances. A small mode may get fewer than asked."""
    if n_components == "all":
        return min(windows.n - 1, windows.d)
    if is_count(n_components):
        return min(int(n_components or 1), windows.n, windows.d)

    def by_share(variances: Array) -> int:
        q = count_components(n_components, variances)
        return q if n_components else max(min(q, len(variances) - 1), 1)  # an axis is left for SPE

    return by_share


def _textbook_formula(manifold: Manifold, windows: Rows, name: str) -> TextbookFormula:
    subspace = manifold.subspace
    if name == "box":
        unlimited = Mode(manifold, ControlLimits(np.inf, np.inf, np.zeros(2)))
        spe = np.vstack(list(windows.map(unlimited.statistics)))[:, 1]
        return TextbookFormula(name, windows.n, np.array([spe.mean(), spe.var(ddof=1)]))
    standardisation = Standardisation(subspace.scale is not None)
    spectrum = decompose(windows.through(manifold.prepare), standardisation, lambda _: subspace.q)
    return TextbookFormula(name, windows.n, spectrum.variances[subspace.q :])


def _optimism(manifold: Manifold, sample: Array) -> float:
    """How many times more the quadratic gains on its own training rows than on new ones.

    The sensors' folds are straightened by a quadratic that has seen them, so their limits must be
    widened by this much.
    """
    training = manifold.errors(Rows(sample, allow_nan=True))
    held_out_pca, held_out_quadratic = manifold.calibration.mean_errors()
    divisor = held_out_pca * training.unguarded.mean()
    return max(held_out_quadratic * training.pca.mean() / divisor, 1) if divisor else 1


def _stretches(rows: Rows) -> Array:
    """The numbers of all the rows or, if there are very many, of evenly spaced stretches of them.

    Moving averages need consecutive rows, which a random sample would not give. The stretches hold
    about two million values, in 1,800 to 24,000 rows.
    """
    length = int(np.clip(2**21 // rows.d, 1800, 24_000)) // _STRETCHES
    if rows.n <= length * _STRETCHES:
        return np.arange(rows.n)
    starts = np.linspace(0, rows.n - length, _STRETCHES).astype(int)
    return np.add.outer(starts, np.arange(length)).ravel()


def _folds(groups: Array) -> Array:
    """Each row's fold. A fold is a run of whole groups, in the order in which they first appear."""
    _, firsts, labels = np.unique(groups, return_index=True, return_inverse=True)
    return time_blocks(len(firsts), RUNS)[np.argsort(np.argsort(firsts))][labels]
