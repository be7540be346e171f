"""Operating modes: groups of rows with an almost empty valley between them.

Likelihood cannot count them, because a mixture also gains from more Gaussians on a curve, a heavy
tail or a slow drift. None of those has a valley that holds on other runs of rows.
"""

from dataclasses import dataclass

import numpy as np

from quadpca._data.rows import Rows
from quadpca._data.types import Array
from quadpca._linalg.folds import time_blocks
from quadpca.monitor.gross import MOST_GROSS
from quadpca.monitor.series import picked
from quadpca.monitor.sketch import LEAST_ROWS, Sketch, medians, quantiles, sample_size
from quadpca.monitor.stuck import only_stuck_apart

_RUNS = 40  # so that the smallest mode has a run in each half
_MOST_COLUMN_STARTS = 64
_REFINEMENTS = 2
_FINALISTS = 8
_WINDOW_SHARE = 0.03  # this share of the rows may lie in a valley, on their way across
_LEAST_WINDOW = 8
_LEAST_DEPTH = 6  # two like Gaussians have it from about 5σ apart
_LEAST_MISSING = 80  # independent rows that would lie in the valley, were it as full as the peaks


@dataclass(frozen=True)
class _Cut:
    """A plane through a valley."""

    sketch: Sketch
    direction: Array
    place: float

    def side(self, X: Array) -> Array:
        return self.sketch.scores(X) @ self.direction > self.place


def split_at_valleys(rows: Rows, numbers: Array, groups: Array | None, seed: int) -> list[Array]:
    """Part the rows at `numbers` into modes. Those with a stuck sensor are in none."""
    least = max(MOST_GROSS * len(numbers), LEAST_ROWS)
    modes, pending = [], [numbers]
    while pending:
        numbers = pending.pop()
        part = picked(rows, numbers)
        drawn = part.sample_numbers(sample_size(rows.d), seed)
        sample = part.take(drawn)
        runs = time_blocks(len(drawn), _RUNS) if groups is None else groups[numbers[drawn]]
        searched = np.unique(runs, return_inverse=True)[1] % 2 == 0
        cut = _deepest_cut(sample, searched, least / part.n, seed)
        if cut is None:
            modes.append(numbers)
            continue
        side = np.concatenate(list(part.map(cut.side)))
        smaller = side if side.mean() < 0.5 else ~side
        pending.append(numbers[~smaller])
        if not only_stuck_apart(sample, smaller[drawn]):
            pending.append(numbers[smaller])
    return modes


def _deepest_cut(X: Array, searched: Array, least_share: float, seed: int) -> _Cut | None:
    """Look for a valley in the `searched` rows, and believe it if the others have it too."""
    if least_share > 0.5 or min(searched.sum(), np.sum(~searched)) < 4 * _LEAST_WINDOW:
        return None
    dithered = _dithered(X, seed)
    sketch = Sketch.fit(dithered, seed)
    Z = sketch.scores(dithered)
    directions = _parting_directions(Z[searched], _starts(sketch), least_share)
    along = Z @ directions
    depths = np.minimum(*(_valleys(along[half], least_share)[0] for half in (searched, ~searched)))
    best = int(np.argmax(depths))
    if depths[best] < _LEAST_DEPTH:
        return None

    along = along[:, [best]]
    (depth,), (place,) = _valleys(along, least_share)
    missing = depth * _window(len(X)) / max(_drift(X), _drift(along))
    if depth < _LEAST_DEPTH or missing < _LEAST_MISSING:
        return None
    return _Cut(sketch, directions[:, best], place)


def _drift(X: Array) -> float:
    """About how many neighbouring rows count as one, in the typical column.

    It is the squared change over a twentieth of the series, over that from row to row. Lower
    quartiles measure both, so that changes of mode do not count as memory.
    """

    def change(lag: int) -> Array:
        return quantiles(np.sort(np.abs(X[lag:] - X[:-lag]), axis=0), 0.25)

    near, far = change(1), change(len(X) // 20)
    moves = near > 0
    return max(float(np.median(far[moves] / near[moves])) ** 2, 1) if moves.any() else 1


def _dithered(X: Array, seed: int) -> Array:
    """Each value blurred by the step between its column's common values, if it has such.

    Otherwise a flag's two values, or a coarse sensor's few, would be modes.
    """
    marks = np.sort(X, axis=0)[:: _window(len(X)) // 2]
    common = np.sort(np.where(marks[1:] == marks[:-1], marks[1:], np.nan), axis=0)
    steps = np.diff(common, axis=0)
    step = medians(np.where(steps > 0, steps, np.nan))
    # At half a step, two blurred values make one peak.
    return X + step / 2 * np.random.default_rng(seed).standard_normal(X.shape)


def _starts(sketch: Sketch) -> Array:
    """Each axis and some columns, as directions among the whitened scores."""
    subspace = sketch.subspace
    columns = subspace.components[:, :: -(-subspace.d // _MOST_COLUMN_STARTS)]
    return np.hstack([np.eye(subspace.q), columns / subspace.whitening[:, None]])


def _parting_directions(Z: Array, starts: Array, least_share: float) -> Array:
    """A few directions with deep valleys. Each step cuts the rows, and takes Fisher's direction.

    Cutting as two-means does finds a valley that no start shows. It can also settle in the middle
    one of three modes, so the last steps cut at the valleys themselves.
    """
    Z = Z - Z.mean(axis=0)
    fisher = np.linalg.pinv(Z.T @ Z, hermitian=True) @ Z.T
    directions = starts
    for _ in range(_REFINEMENTS):
        along = Z @ directions
        directions = fisher @ (along > _two_means_places(along, least_share))
    directions = np.hstack([starts, directions])
    for _ in range(_REFINEMENTS):
        along = Z @ directions
        depths, places = _valleys(along, least_share)
        best = np.argsort(-depths)[:_FINALISTS]
        directions = fisher @ (along[:, best] > places[best])
    return directions


def _two_means_places(along: Array, least_share: float) -> Array:
    """Where to cut each centred column, to leave the least variance on the two sides."""
    n = len(along)
    sizes = np.arange(1, n)
    allowed = np.minimum(sizes, n - sizes) >= int(least_share * n)
    ordered = np.sort(along.T, axis=1)
    between = np.cumsum(ordered[:, :-1], axis=1) ** 2 * (allowed / (sizes * (n - sizes)))
    return ordered[np.arange(len(ordered)), between.argmax(axis=1)]


def _valleys(along: Array, least_share: float) -> tuple[Array, Array]:
    """The depth and the place of each column's deepest valley.

    The depth is the density at the lower of the peaks on its two sides, over its own.
    """
    n, window = len(along), _window(len(along))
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


def _window(n: int) -> int:
    return max(int(_WINDOW_SHARE * n), _LEAST_WINDOW)
