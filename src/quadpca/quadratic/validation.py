"""Choose the number of components by cross-validation."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from quadpca._data.checks import check_count
from quadpca._data.inputs import as_rows
from quadpca._data.progress import track
from quadpca._data.rows import Rows
from quadpca._data.types import Array
from quadpca._linalg import folds
from quadpca._linalg.spectrum import CENTRED, Standard, decompose
from quadpca.quadratic.fitting import fit_manifold
from quadpca.quadratic.gaps import fill_gaps, hidden_cells
from quadpca.quadratic.manifold import Manifold
from quadpca.quadratic.preprocessing import NO_PREPROCESSING, Preprocessing
from quadpca.quadratic.training import Settings

_MOST_ROWS = 20_000
_TESTED_VALUES = 2**16  # in each fold


@dataclass(frozen=True)
class CrossValidation:
    """One entry for each of `components`. Both kinds of figure are shares of variance explained.

    R² is for the training rows. Q² is for hidden cells of held-out rows, predicted from the rest
    of their row, so unlike a row's own reconstruction it stops rising when components stop helping.
    """

    components: Array
    r2_linear: Array
    r2_quadratic: Array
    q2_linear: Array
    q2_quadratic: Array
    best_linear: int  # the fewest components whose Q² is within a standard error of the best
    best_quadratic: int

    def table(self) -> dict[str, Array]:
        """The curves as columns, for `pandas.DataFrame` or the like."""
        return {name: value for name, value in vars(self).items() if isinstance(value, np.ndarray)}


def cross_validate(
    X: ArrayLike,
    components: int | Sequence[int] = 12,
    *,
    groups: ArrayLike | None = None,
    time_blocks: int | None = None,
    scale: bool = False,
    snv: bool = False,
    savgol: tuple[int, int, int] | None = None,
) -> CrossValidation:
    """R² and Q² of PCA and of the quadratic decoder, over up to five folds.

    `components` is the counts to try, or the largest. Rows that share a label in `groups` are held
    out together; so are the rows in each of `time_blocks` runs. The rest is as in `QuadraticPCA`.
    """
    rows = replace(as_rows(X), allow_nan=True)
    if time_blocks is not None:
        check_count("time_blocks", time_blocks)
        if groups is not None:
            raise ValueError("Both groups and time_blocks were given. Give one of them.")
        groups = folds.time_blocks(rows.n, time_blocks)
    labels, chosen = (
        folds.check_groups(groups, rows.n),
        np.arange(0, rows.n, rows.n // _MOST_ROWS + 1),
    )
    data = Preprocessing.checked(snv, savgol, rows.d)(rows.take(chosen))
    labels = None if labels is None else labels[chosen]

    def fit(which: Array | slice, q: int) -> Manifold:
        among = None if labels is None else np.unique(labels[which], return_inverse=True)[1]
        return fit_manifold(
            Rows(data[which], True),
            Standard(scale),
            lambda _: q,
            among,
            Settings(),
            NO_PREPROCESSING,
        )

    rough = Rows(np.nan_to_num(data))
    held_out = folds.choose_held_out(
        rough, decompose(rough, CENTRED, lambda _: 1).subspace(1), labels
    )
    most = min(len(data) - max(map(len, held_out), default=len(data)) - 1, rows.d - 1)
    counts = _counts(components, most)
    r2, misses = [], []
    for q in track(counts.tolist(), "components", len(counts)):
        r2.append(_explained(fit(slice(None), q), data))
        parts = [
            _cell_misses(fit(np.delete(np.arange(len(data)), f), q), data[f]) for f in held_out
        ]
        misses.append(np.hstack(parts))
    total, linear, quadratic = np.transpose(misses, (1, 0, 2))  # each (counts, rows)
    q2 = [
        1 - errors.sum(axis=1) / np.maximum(total.sum(axis=1), 1e-300)
        for errors in (linear, quadratic)
    ]
    best = [int(counts[_first_near_best(errors)]) for errors in (linear, quadratic)]
    return CrossValidation(counts, *np.transpose(r2), *q2, *best)


def _counts(components: Any, most: int) -> Array:
    for q in np.atleast_1d(components).tolist():
        check_count("components", q)
    counts = (
        np.unique(components) if np.ndim(components) else np.arange(1, min(components, most) + 1)
    )
    if not len(counts) or counts[-1] > most:
        raise ValueError(
            f"components={components!r} is too many: X's folds allow at most {max(most, 0)}. "
            "Lower it, or give more rows."
        )
    return counts


def _explained(manifold: Manifold, X: Array) -> Array:
    def sums(block: Array) -> Array:
        T, E = manifold.subspace.split(manifold.ready(block))
        R, seen = manifold.residuals(T), ~np.isnan(block)
        parts = manifold.subspace.standardise(block), E, E if R is None else E - R
        return np.array([np.sum(np.square(part[seen], dtype=float)) for part in parts])

    total, *left = Rows(X, True).sum(sums, manifold.block_rows)
    return 1 - np.array(left) / max(total, 1e-300)


def _cell_misses(manifold: Manifold, X: Array) -> Array:
    """Each row's squared error over its hidden cells: by the mean, the plane and the curve."""
    X = X[:: X.size // _TESTED_VALUES + 1] if len(X) > 50 else X
    standardise, misses = manifold.subspace.standardise, np.zeros((3, len(X)))
    for pattern in range(5 if X.size < _TESTED_VALUES / 4 else 1):
        hidden = hidden_cells(X.shape, pattern)
        fill = partial(fill_gaps, manifold, np.where(hidden, np.nan, X))
        plane = standardise(fill(curved=False))
        curve = plane if manifold.decoder is None else standardise(fill(curved=True))
        misses += [
            np.nansum(hidden * (standardise(X) - guess) ** 2, axis=1) for guess in (0, plane, curve)
        ]
    return misses


def _first_near_best(errors: Array) -> int:
    means = errors.mean(axis=1)
    best = errors[means.argmin()]
    return int(np.argmax(means <= best.mean() + best.std() / np.sqrt(len(best))))
