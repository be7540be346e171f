"""Find operating modes: groups of rows with an almost empty valley between them.

Likelihood cannot count them, because a mixture also gains from more Gaussians on a curve, a heavy
tail or a slow drift.
"""

from dataclasses import dataclass
from itertools import combinations
from typing import Self

import numpy as np

from quadpca._data.rows import Rows
from quadpca._data.types import Array
from quadpca.gaussian.mixture_fitting import fit_mixture
from quadpca.monitor.cleaning import LEAST_ROWS, MOST_GROSS, sample_size
from quadpca.monitor.covariance import Allowance, Covariance, run_means
from quadpca.monitor.series import picked
from quadpca.monitor.summaries import means, quantiles, resolutions

_MOST_AXES = 32
_ROWS_PER_AXIS = 10
_REFINEMENTS = 2
_VALLEY_SHARE = 0.01  # of the rows, over which a density is measured
_LEAST_VALLEY_ROWS = 8
# Planted modes have depths from 100. A turbine's loads reach 28, and one model watches them better.
_LEAST_DEPTH = 50
_LEAST_STEP = 6  # between two modes, over the wander within them; slices of a drift reach 4.5


def split_at_valleys(rows: Rows, numbers: Array, robust: bool, seed: int) -> list[Array]:
    """Part the rows at `numbers` into modes."""
    # 1. Cut the rows at a valley, and search each side for another.
    least = max(MOST_GROSS * len(numbers), LEAST_ROWS)
    pieces, pending = [], [numbers]
    while pending:
        part = picked(rows, numbers := pending.pop())
        sketch = _Sketch.of(part, robust, seed)
        above = _cut(part, sketch, least / part.n) if part.n > 2 * least else None
        if above is None:
            pieces.append((numbers, run_means(sketch.sample)))
        else:
            pending += [numbers[above], numbers[~above]]

    # 2. Join again the pieces that are not modes of their own.
    labels = np.arange(len(pieces))
    for (i, first), (j, second) in combinations(enumerate(pieces), 2):
        if _step_over_wander(first[1], second[1]) < _LEAST_STEP:
            labels[labels == labels[j]] = labels[i]
    return [
        np.sort(np.concatenate([pieces[i][0] for i in np.flatnonzero(labels == label)]))
        for label in np.unique(labels)
    ]


def split_by_mixture(
    rows: Rows, numbers: Array, count: int, robust: bool, seed: int
) -> list[Array]:
    """Part the rows at `numbers` into `count` modes, which may overlap."""
    part = picked(rows, numbers)
    sketch = _Sketch.of(part, robust, seed)
    filled = sketch.covariance.filled
    unit = sketch.covariance.noise * np.sqrt(sketch.covariance.variances)  # so units do not decide
    mixture = fit_mixture(Rows(sketch.sample / unit), count, None, None, seed=seed).mixture
    labels = np.concatenate(list(part.map(lambda X: mixture.labels(filled(sketch.tame(X)) / unit))))
    modes = [numbers[labels == label] for label in range(count)]
    if (least := min(map(len, modes))) < LEAST_ROWS:
        raise ValueError(
            f"With `n_modes={count}`, one mode has {least} rows, and each needs {LEAST_ROWS} to "
            "set its limits. Lower `n_modes`, or give more rows."
        )
    return modes


@dataclass(frozen=True)
class _Sketch:
    """A rough model of a sample of rows that have not been cleaned yet."""

    sample: Array  # with its gaps filled
    covariance: Covariance
    bounds: tuple[Array, Array]

    @classmethod
    def of(cls, rows: Rows, robust: bool, seed: int) -> Self:
        sample = rows.sample(sample_size(rows.d), seed)
        low, high = quantiles(sample, MOST_GROSS, 1 - MOST_GROSS)
        margin = np.where(robust & (high > low), 2 * (high - low), np.inf)
        bounds = low - margin, high + margin
        sample = _within(sample, *bounds)
        # Blurred by half a step, a switch's two values make one peak.
        blur = resolutions(sample) / 2 * np.random.default_rng(seed).standard_normal(sample.shape)
        sample = sample + blur
        covariance = Covariance.fit(sample, Allowance.of(sample))
        return cls(covariance.filled(sample), covariance, bounds)

    def tame(self, X: Array) -> Array:
        """Far values count as gaps, so that an error code turns no axis and picks no mode."""
        return _within(X, *self.bounds)

    def scores(self, X: Array) -> Array:
        """Whitened, on the leading axes."""
        count = np.clip(len(self.sample) // _ROWS_PER_AXIS, 1, _MOST_AXES)
        return self.covariance.scores(X)[:, :count]


def _within(X: Array, low: Array, high: Array) -> Array:
    return np.where((low <= X) & (high >= X), X, np.nan)


def _cut(rows: Rows, sketch: _Sketch, least_share: float) -> Array | None:
    """A mask of the rows on one side of the deepest valley, if there is a valley."""
    Z = sketch.scores(sketch.sample)
    if len(Z) < 8 * _LEAST_VALLEY_ROWS:
        return None

    # Start from each axis and some columns. Each step cuts the rows along a direction, and turns it
    # to Fisher's discriminant of the two parts. Cutting as two-means does finds a valley that no
    # start shows, but may halve the middle one of three modes, so the last cuts are at valleys.
    columns = sketch.sample[:, :: -(-rows.d // (2 * _MOST_AXES))]
    fisher = np.linalg.pinv(Z - Z.mean(axis=0), rcond=1e-6)
    directions = starts = fisher @ np.hstack([Z, columns - columns.mean(axis=0)])
    for _ in range(_REFINEMENTS):
        along = Z @ directions
        directions = fisher @ (along > _two_means_places(along, least_share))
    directions = np.hstack([starts, directions])
    for _ in range(_REFINEMENTS):
        along = Z @ directions
        directions = fisher @ (along > _valleys(along, least_share)[1])
    depths, places = _valleys(Z @ directions, least_share)
    best = np.argmax(depths)
    if depths[best] < _LEAST_DEPTH:
        return None
    heights = rows.map(lambda X: sketch.scores(sketch.tame(X)) @ directions[:, best])
    above = np.concatenate(list(heights)) > places[best]
    return above if min(above.mean(), 1 - above.mean()) > least_share / 2 else None


def _step_over_wander(first: Array, second: Array) -> float:
    """From the run means of two pieces: how far apart they lie, over how far each wanders.

    A plant holds a mode, whereas it wanders through a slice of a drift. The sensor with the
    second-largest step is measured: a step in one alone is a coarse or stuck sensor, or a switch.
    """
    wander = np.sqrt(first.var(axis=0) + second.var(axis=0))
    return float(np.sort(np.abs(means(first) - means(second)) / (wander + 1e-100))[-2:][0])


def _two_means_places(along: Array, least_share: float) -> Array:
    """Where to cut each column, to leave the least variance on the two sides."""
    n = len(along)
    sizes = np.arange(1, n)
    allowed = np.minimum(sizes, n - sizes) >= int(least_share * n)
    ordered = np.sort(along.T, axis=1)
    sums = np.cumsum(ordered - ordered.mean(axis=1, keepdims=True), axis=1)[:, :-1]
    between = sums**2 * (allowed / (sizes * (n - sizes)))
    return ordered[np.arange(len(ordered)), between.argmax(axis=1)]


def _valleys(along: Array, least_share: float) -> tuple[Array, Array]:
    """The depth and the place of each column's deepest valley.

    The depth is the density at the lower of the peaks on its two sides, over its own.
    """
    n = len(along)
    window = max(int(_VALLEY_SHARE * n), _LEAST_VALLEY_ROWS)
    ordered = np.sort(along.T, axis=1)
    widths = ordered[:, window:] - ordered[:, :-window]
    before = np.minimum.accumulate(widths, axis=1)
    after = np.minimum.accumulate(widths[:, ::-1], axis=1)[:, ::-1]
    margin = max(int(least_share * n) - window, window)
    starts = np.arange(margin, n - window - margin)
    peaks = np.maximum(before[:, starts - window], after[:, starts + window])
    depths = widths[:, starts] / np.where(peaks > 0, peaks, np.inf)
    each, deepest = np.arange(len(ordered)), starts[depths.argmax(axis=1)]
    return depths.max(axis=1), ordered[each, deepest] + widths[each, deepest] / 2
