"""From raw rows, which may need preprocessing or have gaps, to a manifold."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from quadpca._data.rows import GapError, Rows
from quadpca._data.types import Array
from quadpca._linalg.spectrum import Standard, decompose
from quadpca.gaussian.fitting import column_means, fit_density
from quadpca.quadratic.gaps import fill_gaps
from quadpca.quadratic.greedy import choose_axes, default_pool
from quadpca.quadratic.manifold import Manifold
from quadpca.quadratic.preprocessing import Preprocessing
from quadpca.quadratic.training import Settings, fit_quadratic

_REFILLS = 3


def fit_manifold(
    rows: Rows,
    standard: Standard,
    count: Callable[[Array], int],
    groups: Array | None,
    settings: Settings,
    preprocessing: Preprocessing,
) -> Manifold:
    """`count` gives q from the variances."""

    def candidates(variances: Array) -> int:
        q = count(variances)
        return q if settings.pool is None else max(settings.pool or default_pool(q), q)

    def fit(complete: Rows) -> Manifold:
        spectrum = decompose(complete, standard, candidates, settings.device)
        q = count(spectrum.variances)
        if settings.pool is not None:
            spectrum = spectrum.reordered(choose_axes(spectrum, q, candidates(spectrum.variances)))
        return fit_quadratic(spectrum, q, groups, settings)

    if preprocessing:
        return replace(fit(rows.through(preprocessing)), preprocessing=preprocessing)
    try:
        return fit(replace(rows, allow_nan=False))  # so that complete data pays for no search
    except GapError:
        manifold = fit(rows.through(_first_filler(rows, standard, count, groups)))
    # Filled cells lie on the plane, which flattens the curve. Refilling from the curve mends that.
    for _ in range(_REFILLS):
        if manifold.curve_fills_gaps:
            manifold = fit(rows.through(partial(fill_gaps, manifold, curved=True)))
    return _with_gaps_counted(manifold, rows)


def _first_filler(
    rows: Rows, standard: Standard, count: Callable[[Array], int], groups: Array | None
) -> Callable[[Array], Array]:
    """Imputation by probabilistic PCA, fitted by EM."""
    means, _ = column_means(rows)
    start = decompose(rows.through(lambda X: np.where(np.isnan(X), means, X)), standard, count)
    unit = 1.0 if start.scale is None else start.scale
    scaled = replace(rows.through(lambda X: (X - means) / unit), allow_nan=True)
    q = max(min(count(start.variances), rows.d - 1), 1)
    gaussian = fit_density(scaled, q, groups, max_iter=500, tol=1e-3).gaussian

    def fill(X: Array) -> Array:
        C = (X - means) / unit
        return np.where(np.isnan(X), gaussian.impute(C, gaussian.posterior(C)) * unit + means, X)

    return lambda X: fill(X).astype(X.dtype)


def _with_gaps_counted(manifold: Manifold, rows: Rows) -> Manifold:
    """Filled cells have no residual, so the held-out errors are short by their share."""
    missing = sum(rows.map(lambda X: np.isnan(X).sum())) / rows.n
    free = rows.d - manifold.subspace.q
    stretch, held_out = free / max(free - missing, 1) if free else 1, manifold.calibration
    stretched = replace(
        held_out, spe=held_out.spe * stretch, decoded_spe=held_out.decoded_spe * stretch
    )
    return replace(manifold, calibration=stretched)
