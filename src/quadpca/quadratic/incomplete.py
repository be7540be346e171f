"""Fit on rows with gaps, and judge how gaps are best filled."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from quadpca._data.checks import count_components
from quadpca._data.rows import Rows
from quadpca._data.types import Array
from quadpca._linalg.decomposition import Count, counted, decompose
from quadpca._linalg.hiding import hidden_cells
from quadpca._linalg.spectrum import Standardisation
from quadpca._linalg.subspace import squared_norms
from quadpca.gaussian.fitting import fit_gaussian, observed_means
from quadpca.quadratic.manifold import Manifold

CELL_FOLDS = 5  # a test of fills hides a fifth of each row
_REFILLS = 3
_EM_ITERATIONS = 500
_MOST_SLOPES = 2**20  # of one row: past this, testing the curve would take longer than the fit
# The test of the curve fills this many rows, and more of them while they are narrow.
_LEAST_TESTED_ROWS = 16
_TESTED_VALUES = 2**13
_TESTED_STEPS = 2


def fit_with_gaps(
    fit: Callable[[Rows], Manifold],
    rows: Rows,
    standard: Standardisation,
    count: Count,
    groups: Array | None,
    seed: int,
) -> Manifold:
    """Apply `fit`, which takes complete rows, to ever better fills."""
    manifold = fit(rows.through(_first_filler(rows, standard, count, groups, seed)))
    # Filled cells lie on the plane, which flattens the curve. Refilling from the curve mends that.
    for _ in range(_REFILLS):
        if manifold.curve_fills_gaps:
            manifold = fit(rows.through(partial(manifold.fill, curved=True)))
    return _with_gaps_counted(manifold, rows)


def curve_fills_better(manifold: Manifold, rows: Rows, numbers: Array) -> bool:
    """Whether the curve predicts hidden cells of some of these rows better than the plane does."""
    subspace = manifold.subspace
    if subspace.q * rows.d > _MOST_SLOPES:
        return False
    count = _LEAST_TESTED_ROWS + _TESTED_VALUES // (rows.d + 8 * subspace.q)
    X = rows.take(np.unique(numbers)[:count])
    gappy = np.where(hidden_cells(X.shape, CELL_FOLDS), np.nan, X)

    def error(curved: bool) -> float:
        filled = manifold.fill(gappy, curved, _TESTED_STEPS)
        return float(squared_norms(subspace.standardise(filled) - subspace.standardise(X)).sum())

    return error(curved=True) < error(curved=False)


def _first_filler(
    rows: Rows, standard: Standardisation, count: Count, groups: Array | None, seed: int
) -> Callable[[Array], Array]:
    """Imputation by probabilistic PCA, fitted by EM."""
    means = observed_means(rows)
    start = decompose(rows.through(lambda X: np.where(np.isnan(X), means, X)), standard, count)
    unit = 1.0 if start.scale is None else start.scale
    scaled = replace(rows.through(lambda X: (X - means) / unit), allow_nan=True)
    q = counted(count, start.variances)
    if q >= min(rows.n, rows.d):  # with every component, the fills would explain themselves
        q = max(min(count_components(None, start.variances), rows.d - 1), 1)
    with warnings.catch_warnings():  # EM's own warning names settings that this model lacks
        warnings.simplefilter("ignore", ConvergenceWarning)
        density = fit_gaussian(scaled, q, groups, max_iter=_EM_ITERATIONS, tol=1e-3, seed=seed)
    if len(density.log_likelihoods) == _EM_ITERATIONS:
        warnings.warn(
            f"The fills of the gaps had not settled after {_EM_ITERATIONS} iterations. "
            "Lower `n_components`, or drop the emptiest rows and columns.",
            ConvergenceWarning,
            stacklevel=2,
        )
    gaussian = density.gaussian

    def fill(X: Array) -> Array:
        C = (X - means) / unit
        guess = gaussian.impute(C) * unit + means
        return np.where(np.isnan(X), guess, X).astype(X.dtype)

    return fill


def _with_gaps_counted(manifold: Manifold, rows: Rows) -> Manifold:
    """Filled cells have no residual, so the held-out errors are short by their share."""
    missing = sum(rows.map(lambda X: np.isnan(X).sum())) / rows.n
    free = rows.d - manifold.subspace.q
    stretch = free / max(free - missing, 1) if free else 1
    held_out = manifold.calibration
    stretched = replace(
        held_out, spe=held_out.spe * stretch, decoded_spe=held_out.decoded_spe * stretch
    )
    subspace = replace(manifold.subspace, discarded_variance=manifold.subspace.discarded * stretch)
    return replace(manifold, subspace=subspace, calibration=stretched)
