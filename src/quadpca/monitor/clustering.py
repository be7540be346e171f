"""Split a history into operating modes: groups of rows with an almost empty valley between them.

Likelihood cannot say how many modes there are, because a mixture also gains from more Gaussians on
a curve, a heavy tail or a slow drift.
"""

from collections.abc import Callable
from itertools import combinations
from typing import TypeAlias

import numpy as np

from quadpca._data.rows import Rows
from quadpca._data.types import Array
from quadpca.gaussian.em import UNTIL_SETTLED
from quadpca.gaussian.mixture_fitting import fit_mixture
from quadpca.monitor.cleaning import LEAST_ROWS, MOST_GROSS, draw_sample
from quadpca.monitor.column_statistics import LEAST_TOLERANCE, SortedColumns
from quadpca.monitor.covariance import Allowance, Covariance, run_means
from quadpca.monitor.series import picked

# Valleys are looked for on the leading axes. With too many axes for the rows, Fisher's discriminant
# separates any two groups, and finds a valley that is not there.
_MOST_AXES = 32
_ROWS_PER_AXIS = 10
_REFINEMENTS = 2  # steps by each way of cutting. With fewer, some planted modes are missed.
# A density is measured over a window of consecutive sorted rows: this share, or at least this many.
_WINDOW_SHARE = 0.01
_LEAST_WINDOW = 8
# Planted modes have depths from 100. A turbine's loads reach 28, and one model watches them better.
_LEAST_DEPTH = 50
_LEAST_STEP = 6  # between two modes, over the wander within them. Slices of a drift reach 4.5.

Range: TypeAlias = tuple[Array, Array]  # each column's lowest and highest believable value


def split_at_valleys(rows: Rows, numbers: Array, robust: bool, seed: int) -> list[Array]:
    """Split the rows at `numbers` into as many modes as they show. Returns each mode's numbers."""
    # 1. Cut the rows at a valley, and search each side for another.
    least_rows = max(MOST_GROSS * len(numbers), LEAST_ROWS)
    pieces, levels, pending = [], [], [numbers]
    while pending:
        piece = pending.pop()
        part = picked(rows, piece)
        rough = _RoughModel(part, _usual_range if robust else None, seed)
        above = _cut(part, rough, least_rows / part.n) if part.n > 2 * least_rows else None
        if above is None:
            pieces.append(piece)
            levels.append(run_means(rough.sample))
        else:
            pending += [piece[above], piece[~above]]

    # 2. Join again the pieces that are not modes of their own.
    labels = np.arange(len(pieces))
    for i, j in combinations(range(len(pieces)), 2):
        if _step_over_wander(levels[i], levels[j]) < _LEAST_STEP:
            labels[labels == labels[j]] = labels[i]
    return [
        np.sort(np.concatenate([pieces[i] for i in np.flatnonzero(labels == label)]))
        for label in np.unique(labels)
    ]


def split_by_mixture(
    rows: Rows, numbers: Array, count: int, robust: bool, seed: int
) -> list[Array]:
    """Split the rows at `numbers` into `count` modes, which may overlap. Returns their numbers."""
    part = picked(rows, numbers)
    rough = _RoughModel(part, _range_with_far_mode if robust else None, seed)
    covariance = rough.covariance
    deviations = covariance.noise * np.sqrt(covariance.variances)  # so that units do not matter
    sample = Rows(rough.sample / deviations)
    mixture = fit_mixture(sample, count, None, None, UNTIL_SETTLED, seed).mixture

    def label(X: Array) -> Array:
        return mixture.labels(covariance.filled(_hide_beyond(rough.range, X)) / deviations)

    labels = np.concatenate(list(part.map(label)))
    modes = [numbers[labels == mode] for mode in range(count)]
    if (least := min(map(len, modes))) < LEAST_ROWS:
        raise ValueError(
            f"With `n_modes={count}`, one mode has {least} rows, and each needs {LEAST_ROWS} to "
            "set its limits. Lower `n_modes`, or give more rows."
        )
    return modes


class _RoughModel:
    """A covariance of a sample of rows that have not been cleaned yet.

    Values beyond `range` count as gaps, so that an error code neither tilts an axis nor decides the
    mode of its row.
    """

    def __init__(self, rows: Rows, find_range: Callable[[Array], Range] | None, seed: int) -> None:
        sample = draw_sample(rows, seed)
        self.range = None if find_range is None else find_range(sample)  # None believes every value
        sample = _hide_beyond(self.range, sample)
        # Noise of half a step blurs the two values of a switch into one peak.
        noise = np.random.default_rng(seed).standard_normal(sample.shape)
        sample = sample + noise * SortedColumns(sample).resolutions() / 2
        self.covariance = Covariance.fit(sample, Allowance.of(sample))
        self.sample = self.covariance.filled(sample)

    def scores(self, X: Array) -> Array:
        """The whitened coordinates of rows on the leading axes."""
        count = np.clip(len(self.sample) // _ROWS_PER_AXIS, 1, _MOST_AXES)
        return self.covariance.scores(X)[:, :count]


def _usual_range(sample: Array) -> Range:
    """The span of each column without any gross values, widened by twice itself on each side.

    For Gaussian values that is ±7σ. A column that nearly always has one value has no bounds.
    """
    low, high = SortedColumns(sample).quantiles(MOST_GROSS, 1 - MOST_GROSS)
    margin = np.where(high > low, 2 * (high - low), np.inf)
    return low - margin, high + margin


def _range_with_far_mode(sample: Array) -> Range:
    """The usual range, widened to take in a mode that is too rare to have set it.

    The rows beyond the range are such a mode if most of them lie on the same side in two sensors or
    more, and vary there. Noise lies on both sides, and an error code does not vary.
    """
    low, high = _usual_range(sample)
    far = sample[np.sum((sample < low) | (sample > high), axis=1) >= 2]
    if len(far) < LEAST_ROWS:
        return low, high
    lower, upper = SortedColumns(far).quantiles(0.25, 0.75)
    if np.sum((lower < upper) & ((upper < low) | (high < lower))) < 2:
        return low, high
    far_low, far_high = _usual_range(far)
    return np.fmin(low, far_low), np.fmax(high, far_high)


def _hide_beyond(believable: Range | None, X: Array) -> Array:
    """X with NaN in place of the values outside the range."""
    if believable is None:
        return X
    low, high = believable
    return np.where((low <= X) & (high >= X), X, np.nan)


def _cut(rows: Rows, rough: _RoughModel, least_share: float) -> Array | None:
    """A mask of the rows on one side of the deepest valley, or None if no valley is deep enough.

    Each side should have at least `least_share` of the rows.
    """
    Z = rough.scores(rough.sample)
    if len(Z) < 8 * _LEAST_WINDOW:  # too few to measure a valley and a peak on each side of it
        return None

    # The search starts along each axis and along up to 64 columns. A step cuts the rows along a
    # direction, and then turns that direction into Fisher's discriminant of the two parts.
    # Cutting as 2-means does can find a valley that no start shows. But it may halve the middle
    # one of three modes, so the last steps cut at valleys.
    columns = rough.sample[:, :: -(-rows.d // (2 * _MOST_AXES))]
    regress = np.linalg.pinv(Z - Z.mean(axis=0), rcond=1e-6)  # on labels, this gives Fisher's
    directions = starts = regress @ np.hstack([Z, columns - columns.mean(axis=0)])
    for _ in range(_REFINEMENTS):
        along = directions.T @ Z.T
        directions = regress @ (_two_means_cuts(along, least_share) < along.T)
    directions = np.hstack([starts, directions])
    for _ in range(_REFINEMENTS):
        along = directions.T @ Z.T
        directions = regress @ (_valleys(along, least_share)[1] < along.T)
    depths, cuts = _valleys(directions.T @ Z.T, least_share)
    best = np.argmax(depths)
    if depths[best] < _LEAST_DEPTH:
        return None
    positions = rows.map(lambda X: rough.scores(_hide_beyond(rough.range, X)) @ directions[:, best])
    above = np.concatenate(list(positions)) > cuts[best]
    return above if min(above.mean(), 1 - above.mean()) > least_share / 2 else None


def _step_over_wander(first: Array, second: Array) -> float:
    """How far apart two pieces lie, over how far they wander. Each is given by its `run_means`.

    A plant holds a mode, whereas it wanders through a slice of a drift. The sensor with the
    second-largest step is measured: a step in one alone is a coarse or stuck sensor, or a switch.
    """
    origin = first[0]  # subtracted first, so that a constant sensor's step is exactly 0
    step = np.abs((first - origin).mean(axis=0) - (second - origin).mean(axis=0))
    wander = np.sqrt(first.var(axis=0) + second.var(axis=0))
    return float(np.sort(step / (wander + LEAST_TOLERANCE))[-2:][0])


def _two_means_cuts(along: Array, least_share: float) -> Array:
    """For each direction, the cut that leaves the least variance on its two sides.

    `along` is (directions, n): each row's position along each direction.
    """
    n = along.shape[1]
    sizes = np.arange(1, n)
    allowed = np.minimum(sizes, n - sizes) >= int(least_share * n)
    ordered = np.sort(along)
    sums = np.cumsum(ordered - ordered.mean(axis=1, keepdims=True), axis=1)[:, :-1]
    between = sums**2 * (allowed / (sizes * (n - sizes)))
    return ordered[np.arange(len(ordered)), between.argmax(axis=1)]


def _valleys(along: Array, least_share: float) -> tuple[Array, Array]:
    """The depth and the position of the deepest valley along each direction.

    The depth is the density at the lower of the peaks on its two sides, over the valley's own. A
    density is the inverse of the width that a window of consecutive rows spans.
    """
    n = along.shape[1]
    window = max(int(_WINDOW_SHARE * n), _LEAST_WINDOW)
    ordered = np.sort(along)
    widths = ordered[:, window:] - ordered[:, :-window]
    narrowest_before = np.minimum.accumulate(widths, axis=1)
    narrowest_after = np.minimum.accumulate(widths[:, ::-1], axis=1)[:, ::-1]

    # A valley's window begins between `first` and `stop`, which leaves enough rows on each side.
    first = max(int(least_share * n) - window, window)
    stop = n - window - first
    peaks = np.maximum(
        narrowest_before[:, first - window : stop - window],
        narrowest_after[:, first + window : stop + window],
    )
    peaks[peaks == 0] = np.inf  # a heap of identical rows has no density to compare with
    depths = widths[:, first:stop] / peaks
    each, deepest = np.arange(len(ordered)), first + depths.argmax(axis=1)
    return depths.max(axis=1), ordered[each, deepest] + widths[each, deepest] / 2
