"""Fit a model at each number of components, and measure PCA and the quadratic with each.

`error_curve` does that on one split of the rows, and `cross_validate` on several folds. Here an
array of *errors* has three rows or entries: those of the mean alone, of PCA and of the quadratic.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from quadpca._data.checks import check_count, check_seed
from quadpca._data.inputs import as_rows
from quadpca._data.progress import track
from quadpca._data.rows import Rows
from quadpca._data.types import Array
from quadpca._linalg import folds
from quadpca._linalg.choosing import first_near_best
from quadpca._linalg.columns import Columns
from quadpca._linalg.hiding import hidden_cells
from quadpca._linalg.spectrum import Standardisation
from quadpca.quadratic.estimator import QuadraticPCA
from quadpca.quadratic.fitting import fit_manifold
from quadpca.quadratic.incomplete import CELL_FOLDS
from quadpca.quadratic.manifold import Manifold
from quadpca.quadratic.preprocessing import Preprocessing
from quadpca.quadratic.settings import Settings

_COUNTS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64)  # each about √2 times the last
_EVERY_COUNT = 12  # cross-validation also tries all the counts up to this one
_NEAR_THE_END = 0.8  # if the best count is above this share of the largest, a larger one is tried
_NEGLIGIBLE = 0.02  # a gain below this share of the error is not worth more components
# These bound the time, and are enough to rank the counts.
_MOST_ROWS = 20_000  # that are cross-validated
_MEASURED_ROWS = 5000  # on which the error of whole rows is measured
_TESTED_VALUES = 2**16  # in which cells are hidden, for each fold
_LEAST_TESTED_ROWS = 50  # however wide they are


@dataclass(frozen=True)
class ErrorCurve:
    """The result of `error_curve`. Each error is squared, and a share of the variance.

    Attributes
    ----------
    models : list of QuadraticPCA
    components : (counts,)
        The number of components of each model, in rising order.
    pca_training, quadratic_training : (counts,)
        The errors on the training rows.
    pca_held_out, quadratic_held_out : (counts,)
        The errors on the test rows.
    """

    models: list[QuadraticPCA]
    components: Array
    pca_training: Array
    quadratic_training: Array
    pca_held_out: Array
    quadratic_held_out: Array


@dataclass(frozen=True)
class CrossValidation:
    """The result of `cross_validate`. R² and Q² are shares of the variance explained.

    Attributes
    ----------
    components : (counts,)
        The numbers of components that were tried, in rising order.
    r2_linear, r2_quadratic : (counts,)
        For the training rows, as PCA and as `inverse_transform` rebuild them.
    q2_linear, q2_quadratic : (counts,)
        For hidden cells of held-out rows, predicted from the rest of their row by PCA and by
        `impute`. The two are equal for a model that fills gaps from the plane. Unlike R², this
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
        """The arrays by name, for `pandas.DataFrame` or the like."""
        return {name: value for name, value in vars(self).items() if isinstance(value, np.ndarray)}


@dataclass(frozen=True)
class _Measurement:
    """How well one number of components does."""

    training: Array  # (2,) the errors of PCA and the quadratic, as shares of the variance
    hidden: Array  # (3, held-out rows) the errors in each row's hidden cells


def error_curve(
    train: Any,
    test: Any,
    components: Sequence[int] | Array | None = None,
    groups: Array | None = None,
    **settings: Any,
) -> ErrorCurve:
    """Fit a `QuadraticPCA` at each count, and measure it on training and on held-out rows.

    The quadratic decodes from the scores alone, so that it stores exactly as much as PCA does.

    Parameters
    ----------
    train, test : arrays or data frames with the same columns
    components : sequence of int, optional
        The counts to try. The default is twelve counts from 1 to 64, as far as `train` allows.
    groups : array of shape (len(train),), optional
        As in `QuadraticPCA.fit`.
    **settings
        For `QuadraticPCA`, such as `scale=True`.

    Returns
    -------
    curve : ErrorCurve
        For `error_against_components`.
    """
    most = max(min(len(train) // 2, train.shape[1] - 1), 1)
    if components is None:
        components = [q for q in _COUNTS if q <= most]
    counts = np.unique(components).tolist()
    if not counts:
        raise ValueError("`components` is empty. Give at least one count, or leave it out.")
    models = [
        QuadraticPCA(q, **settings).fit(train, groups=groups)
        for q in track(counts, "components", len(counts))
    ]
    training, held_out = (
        np.column_stack(
            [_row_errors(model._fitted().manifold, model._used_rows(X)) for model in models]
        )
        for X in (train, test)
    )
    return ErrorCurve(models, np.array(counts), *training, *held_out)


def validate_curve(curve: ErrorCurve, test: Any) -> CrossValidation:
    """R² and Q² of the models that `error_curve` has fitted, with `test` as the only fold."""
    measurements = {}
    training = np.column_stack([curve.pca_training, curve.quadratic_training])
    for model, errors in zip(curve.models, training, strict=True):
        manifold = model._fitted().manifold
        X = manifold.preprocessing(model._used_rows(test).read())
        measurements[model.n_components_] = _Measurement(errors, _hidden_cell_errors(manifold, X))
    return _summary(measurements)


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
    numbers = rows.sample_numbers(_MOST_ROWS, seed)
    data = Preprocessing.checked(snv, savgol, rows.d)(rows.take(numbers))
    labels = None if labels is None else labels[numbers]
    sample = Rows(data, allow_nan=True)
    held_out = folds.choose_held_out(sample, None, labels, seed=seed)
    # These fits set no limits, so an eighth of their rows is enough to choose their ridge.
    least_held_out = int(np.clip(sample.n // 8, 100, folds.LEAST_HELD_OUT))
    settings = Settings(least_held_out=least_held_out, seed=seed)

    def fit(q: int, without: Array) -> Manifold:
        train = Rows(np.delete(data, without, axis=0), allow_nan=True)
        its_labels = None if labels is None else np.delete(labels, without)
        return fit_manifold(train, Standardisation(scale), q, its_labels, settings)

    def measure(q: int) -> _Measurement:
        hidden = [_hidden_cell_errors(fit(q, without=fold), data[fold]) for fold in held_out]
        return _Measurement(_row_errors(fit(q, without=numbers[:0]), sample), np.hstack(hidden))

    largest_fold = max(map(len, held_out), default=sample.n)
    most = min(sample.n - largest_fold - 1, sample.d - 1)
    counts = _checked_counts(_EVERY_COUNT if components is None else components, most)
    measurements = {q: measure(q) for q in track(counts, "components", len(counts))}
    if components is None:
        _search_further(measurements, measure, most)
    return _summary(measurements)


def _group_labels(groups: ArrayLike | None, time_blocks: int | None, n: int) -> Array | None:
    if time_blocks is not None:
        check_count("time_blocks", time_blocks)
        if groups is not None:
            raise ValueError("Both `groups` and `time_blocks` were given. Give one of them.")
        groups = folds.time_blocks(n, time_blocks)
    return folds.check_groups(groups, n)


def _checked_counts(components: Any, most: int) -> list[int]:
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
    measurements: dict[int, _Measurement], measure: Callable[[int], _Measurement], most: int
) -> None:
    """Add larger counts while they help. Then bisect the gap below each decoder's best count."""
    for q in np.minimum(_COUNTS, most).tolist():
        largest = max(measurements)
        if q > largest and max(_best_counts(measurements)) > _NEAR_THE_END * largest:
            measurements[q] = measure(q)
    for decoder in range(2):
        while (best := _best_counts(measurements)[decoder]) > 1:
            below = max(q for q in measurements if q < best)
            if best - below <= max(best // _EVERY_COUNT, 1):  # as fine as the step from 11 to 12
                break
            middle = (below + best) // 2
            measurements[middle] = measure(middle)


def _summary(measurements: dict[int, _Measurement]) -> CrossValidation:
    counts = sorted(measurements)
    r2 = 1 - np.column_stack([measurements[q].training for q in counts])
    q2 = 1 - np.column_stack([_as_shares(measurements[q].hidden) for q in counts])
    best_linear, best_quadratic = _best_counts(measurements)
    return CrossValidation(
        np.array(counts), r2[0], r2[1], q2[0], q2[1], best_linear, best_quadratic
    )


def _best_counts(measurements: dict[int, _Measurement]) -> list[int]:
    """For PCA and for the quadratic, the smallest count that no other clearly beats."""
    counts = sorted(measurements)
    return [
        counts[first_near_best(errors, slack=_NEGLIGIBLE * errors.mean(axis=1).min())]
        for errors in np.stack([measurements[q].hidden[1:] for q in counts], axis=1)
    ]


def _as_shares(errors: Array) -> Array:
    """From (3, n) errors, the totals of PCA and of the quadratic as shares of the variance."""
    totals = errors.sum(axis=1)
    return totals[1:] / (totals[0] or 1)


def _row_errors(manifold: Manifold, rows: Rows) -> Array:
    """The errors of PCA and of `inverse_transform` on whole rows, as shares of the variance."""
    errors = manifold.errors(rows.random_subset(_MEASURED_ROWS))
    return _as_shares(np.array([errors.mean, errors.pca, errors.scores_only]))


def _hidden_cell_errors(manifold: Manifold, X: Array) -> Array:
    """(3, n): the squared errors in predicting hidden cells from the rest of their row.

    The quadratic's are those of `impute`, which fills from the plane unless the fit found the
    manifold better. X is preprocessed already. If it is small, each of its cells is hidden in turn.
    If it is large, only some of its rows are tested, once.
    """
    X = X[:: max(min(X.size // _TESTED_VALUES + 1, len(X) // _LEAST_TESTED_ROWS), 1)]
    standardise = manifold.subspace.standardise
    errors = np.zeros((3, len(X)))
    for fold in range(CELL_FOLDS if X.size < _TESTED_VALUES / 4 else 1):
        hidden = hidden_cells(X.shape, CELL_FOLDS, fold)
        incomplete = np.where(hidden, np.nan, X)
        linear = quadratic = standardise(manifold.fill(incomplete, curved=False))
        if manifold.curve_fills_gaps:
            quadratic = standardise(manifold.fill(incomplete, curved=True))
        for total, predicted in zip(errors, (0, linear, quadratic), strict=True):
            total += np.nansum(hidden * (standardise(X) - predicted) ** 2, axis=1)
    return errors
