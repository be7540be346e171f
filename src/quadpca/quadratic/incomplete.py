"""Fit a manifold on rows with gaps, and decide whether it or the plane fills gaps better."""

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
from quadpca.gaussian.em import UNTIL_SETTLED
from quadpca.gaussian.fitting import filled_with, fit_by_em, observed_means
from quadpca.quadratic.manifold import Manifold

CELL_FOLDS = 5  # a test of fills hides a fifth of each row
_REFILLS = 3  # each costs a whole fit

# Every fit tests the manifold's fills, so these keep the test short beside the fit.
_MOST_SLOPES = 2**20  # entries in one row's Jacobian; with more, the plane is used untested
_LEAST_TESTED_ROWS = 16
_TESTED_VALUES = 2**13  # narrow rows are cheap, so more are tested, up to this much work
_TESTED_STEPS = 2  # of the descent to each row's nearest point on the manifold


def fit_with_gaps(
    fit: Callable[[Rows], Manifold],
    rows: Rows,
    standard: Standardisation,
    count: Count,
    groups: Array | None,
    seed: int,
) -> Manifold:
    """The manifold of rows with gaps, from a function `fit` that takes only complete rows."""
    manifold = fit(rows.through(_first_filler(rows, standard, count, groups, seed)))
    # The first fills lie on the plane, and so flatten the manifold. Filling the gaps from the
    # manifold and fitting again restores its bend.
    for _ in range(_REFILLS):
        if manifold.curve_fills_gaps:
            manifold = fit(rows.through(partial(manifold.fill, curved=True)))
    return _with_gaps_counted(manifold, rows)


def curve_fills_better(manifold: Manifold, rows: Rows, numbers: Array) -> bool:
    """Whether the manifold fills hidden cells better than the plane, in the rows at `numbers`."""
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
    """A function that fills a block's gaps by probabilistic PCA, fitted to these rows."""
    means = observed_means(rows)
    start = decompose(filled_with(means, rows), standard, count)
    unit = 1.0 if start.scale is None else start.scale
    scaled = replace(rows.through(lambda X: (X - means) / unit), allow_nan=True)
    q = counted(count, start.variances)
    if q >= min(rows.n, rows.d):  # a model with every component would accept any fills
        q = max(min(count_components(None, start.variances), rows.d - 1), 1)
    gaussian, log_likelihoods = fit_by_em(scaled, q, groups, UNTIL_SETTLED, seed)
    if len(log_likelihoods) == UNTIL_SETTLED.max_iter:
        warnings.warn(
            f"The fills of the gaps had not settled after {UNTIL_SETTLED.max_iter} iterations. "
            "Lower `n_components`, or drop the emptiest rows and columns.",
            ConvergenceWarning,
            stacklevel=2,
        )

    def fill(X: Array) -> Array:
        C = (X - means) / unit
        guess = gaussian.impute(C) * unit + means
        return np.where(np.isnan(X), guess, X).astype(X.dtype)

    return fill


def _with_gaps_counted(manifold: Manifold, rows: Rows) -> Manifold:
    """The manifold, with its errors raised to those that complete rows would have.

    A filled cell has no residual, so each gap takes one of the d − q degrees of freedom from its
    row's error.
    """
    gaps_per_row = sum(rows.map(lambda X: np.isnan(X).sum())) / rows.n
    freedom = rows.d - manifold.subspace.q
    stretch = freedom / max(freedom - gaps_per_row, 1) if freedom else 1
    held_out = manifold.calibration
    stretched = replace(
        held_out, spe=held_out.spe * stretch, decoded_spe=held_out.decoded_spe * stretch
    )
    subspace = replace(manifold.subspace, discarded_variance=manifold.subspace.discarded * stretch)
    return replace(manifold, subspace=subspace, calibration=stretched)
