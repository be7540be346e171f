"""Choose the number of components by cross-validation."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from quadpca._data.checks import MOST_CHOSEN, check_count, check_seed
from quadpca._data.inputs import as_rows
from quadpca._data.progress import track
from quadpca._data.rows import Rows
from quadpca._data.types import Array
from quadpca._linalg import folds
from quadpca._linalg.choosing import first_near_best
from quadpca._linalg.columns import Columns
from quadpca._linalg.hiding import hidden_cells
from quadpca._linalg.spectrum import Standardisation
from quadpca.quadratic.fitting import fit_manifold
from quadpca.quadratic.incomplete import CELL_FOLDS
from quadpca.quadratic.manifold import Manifold
from quadpca.quadratic.preprocessing import NO_PREPROCESSING, Preprocessing
from quadpca.quadratic.settings import Settings

_MOST_ROWS = 20_000
_TESTED_VALUES = 2**16  # in each fold
_LEAST_TESTED_ROWS = 50
_EVERY_COUNT = 12  # up to here; past it, counts rise by `_GROWTH` while they help
_GROWTH = 1.4
_NEAR_THE_END = 0.8
_LEAST_INNER_ROWS = 100
_NEGLIGIBLE = 0.02  # of the least error: not worth another component, however sure


@dataclass(frozen=True)
class CrossValidation:
    """The result of `cross_validate`. R² and Q² are shares of the variance explained.

    Attributes
    ----------
    components : (counts,)
        The numbers of components that were tried, in rising order.
    r2_linear, r2_quadratic : (counts,)
        For the training rows, from PCA and from the quadratic decoder.
    q2_linear, q2_quadratic : (counts,)
        For hidden cells of held-out rows, predicted from the rest of their row. Unlike R², this
        stops rising when components stop helping.
    best_linear, best_quadratic : int
        The fewest components whose error on those cells is within a standard error, or 2%, of
        the least.
    """

    components: Array
    r2_linear: Array
    r2_quadratic: Array
    q2_linear: Array
    q2_quadratic: Array
    best_linear: int
    best_quadratic: int

    def table(self) -> dict[str, Array]:
        """The curves as columns, for `pandas.DataFrame` or the like."""
        return {name: value for name, value in vars(self).items() if isinstance(value, np.ndarray)}


@dataclass(frozen=True)
class _Measured:
    """One number of components. Each array has the plane's figures, then the curve's."""

    r2: Array
    q2: Array
    misses: Array  # (2, held-out rows)


def cross_validate(
    X: ArrayLike,
    components: int | Sequence[int] | None = None,
    *,
    groups: ArrayLike | None = None,
    time_blocks: int | None = None,
    scale: bool = False,
    snv: bool = False,
    savgol: tuple[int, int, int] | None = None,
    random_state: int | None = 0,
) -> CrossValidation:
    """R² and Q² of PCA and of the quadratic decoder, by the number of components.

    Parameters
    ----------
    X : (n, d)
        At most 20,000 rows are used, in up to five folds.
    components : int, sequence of int or None
        The counts to try, or the largest. None tries each up to 12, and then larger ones, up to
        64, for as long as Q² rises.
    groups : (n,) or None
        Rows that share a label are held out together.
    time_blocks : int or None
        In place of `groups`: cut the rows into this many runs, each held out whole.
    scale, snv, savgol, random_state
        As in `QuadraticPCA`.

    Returns
    -------
    CrossValidation

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from quadpca import cross_validate
    >>> result = cross_validate(load_iris().data)
    >>> result.components, result.r2_linear.round(2)
    (array([1, 2, 3]), array([0.92, 0.98, 0.99]))
    """
    seed = check_seed(random_state)
    rows = replace(as_rows(X), allow_nan=True)
    rows = Columns.of(rows).rows(rows)
    labels = _group_labels(groups, time_blocks, rows.n)
    chosen = rows.sample_numbers(_MOST_ROWS, seed)
    data = Preprocessing.checked(snv, savgol, rows.d)(rows.take(chosen))
    labels = None if labels is None else labels[chosen]
    sample = Rows(data, allow_nan=True)
    held_out = folds.choose_held_out(sample, None, labels, seed=seed)
    # These fits need no limits, so one fold of their own is enough to choose their ridge.
    inner_rows = int(np.clip(sample.n // 8, _LEAST_INNER_ROWS, folds.LEAST_HELD_OUT))
    settings = Settings(least_held_out=inner_rows, seed=seed)

    def fit(q: int, without: Array) -> Manifold:
        train = Rows(np.delete(data, without, axis=0), allow_nan=True)
        among = None if labels is None else np.delete(labels, without)
        return fit_manifold(train, Standardisation(scale), q, among, settings, NO_PREPROCESSING)

    def measure(q: int) -> _Measured:
        fitted = fit(q, chosen[:0]).errors(sample)
        misses = np.hstack([_cell_misses(fit(q, fold), data[fold]) for fold in held_out])
        r2 = _explained(np.array([fitted.mean, fitted.pca, fitted.unguarded]))
        return _Measured(r2, _explained(misses), misses[1:])

    largest_fold = max(map(len, held_out), default=sample.n)
    most = min(sample.n - largest_fold - 1, sample.d - 1)
    counts = _counts(_EVERY_COUNT if components is None else components, most)
    found = {q: measure(q) for q in track(counts, "components", len(counts))}
    if components is None:
        _search_further(found, measure, min(most, MOST_CHOSEN))

    counts = sorted(found)
    r2 = np.column_stack([found[q].r2 for q in counts])
    q2 = np.column_stack([found[q].q2 for q in counts])
    return CrossValidation(np.array(counts), r2[0], r2[1], q2[0], q2[1], *_best_counts(found))


def _group_labels(groups: ArrayLike | None, time_blocks: int | None, n: int) -> Array | None:
    if time_blocks is not None:
        check_count("time_blocks", time_blocks)
        if groups is not None:
            raise ValueError("Both `groups` and `time_blocks` were given. Give one of them.")
        groups = folds.time_blocks(n, time_blocks)
    return folds.check_groups(groups, n)


def _counts(components: Any, most: int) -> list[int]:
    given = np.atleast_1d(components).tolist()
    for q in given:
        check_count("components", q)
    counts = sorted(set(given) if np.ndim(components) else range(1, min(components, most) + 1))
    if not counts or counts[-1] > most:
        raise ValueError(
            f"`components={components!r}` is too many: X's folds allow at most {max(most, 0)}. "
            "Lower it, or give more rows."
        )
    return counts


def _search_further(
    found: dict[int, _Measured], measure: Callable[[int], _Measured], most: int
) -> None:
    """Add larger counts while a best one is near the end, then halve the gap below each best."""
    while max(found) < most and max(_best_counts(found)) > _NEAR_THE_END * max(found):
        q = min(int(_GROWTH * max(found)), most)
        found[q] = measure(q)
    for decoder in range(2):
        while (best := _best_counts(found)[decoder]) > 1:
            below = max(q for q in found if q < best)
            if best - below <= max(best // 12, 1):  # known to about 8%
                break
            found[(below + best) // 2] = measure((below + best) // 2)


def _best_counts(found: dict[int, _Measured]) -> list[int]:
    counts = sorted(found)
    return [
        counts[first_near_best(misses, slack=_NEGLIGIBLE * misses.mean(axis=1).min())]
        for misses in np.stack([found[q].misses for q in counts], axis=1)
    ]


def _explained(errors: Array) -> Array:
    """From each row's errors by the mean, the plane and the curve."""
    totals = errors.sum(axis=1)
    return 1 - totals[1:] / max(totals[0], 1e-300)


def _cell_misses(manifold: Manifold, X: Array) -> Array:
    """Each row's squared error over its hidden cells: by the mean, the plane and the curve."""
    if len(X) > _LEAST_TESTED_ROWS:
        X = X[:: X.size // _TESTED_VALUES + 1]
    standardise = manifold.subspace.standardise
    misses = np.zeros((3, len(X)))
    for fold in range(CELL_FOLDS if X.size < _TESTED_VALUES / 4 else 1):
        hidden = hidden_cells(X.shape, CELL_FOLDS, fold)
        gappy = np.where(hidden, np.nan, X)
        plane = standardise(manifold.fill(gappy, curved=False))
        curve = plane if manifold.decoder is None else standardise(manifold.fill(gappy, True))
        for miss, guess in zip(misses, (0, plane, curve), strict=True):
            miss += np.nansum(hidden * (standardise(X) - guess) ** 2, axis=1)
    return misses
