"""Fit scores to some or all of a row's cells, on the plane or on the curve."""

from typing import TYPE_CHECKING

import numpy as np

from quadpca._data.rows import Rows, block_rows, spans
from quadpca._data.types import FLOAT64, Array
from quadpca._linalg.subspace import squared_norms
from quadpca.gaussian.distribution import Gaussian

if TYPE_CHECKING:
    from quadpca.quadratic.manifold import Manifold

_FILL_STEPS = 6
_MOST_SLOPES = 2**20  # of one row: past this, testing the curve would take longer than the fit


def fill_gaps(manifold: "Manifold", X: Array, curved: bool, steps: int = _FILL_STEPS) -> Array:
    """X with each gap at its posterior mean, or, if `curved`, on the best-fitting point of the
    curve for each row that the curve suits."""
    subspace, filled = manifold.subspace, X.copy()
    gaussian, gappy = Gaussian.around(subspace), np.flatnonzero(np.isnan(X).any(axis=1))
    for span in spans(len(gappy), block_rows(subspace.q * subspace.d // 4 + 1, least=4)):
        rows = gappy[span]
        C = subspace.standardise(X[rows].astype(FLOAT64))
        seen = ~np.isnan(C)
        guess = gaussian.posterior(C).means @ gaussian.W.T
        if curved:
            C, spread = np.nan_to_num(C), np.median(manifold.calibration.decoded_spe) / subspace.d
            prior = (
                max(spread, 1e-9 * gaussian.noise_variance) * subspace.whitening.astype(float) ** 2
            )
            T, points = descend(manifold, guess @ subspace.components.T, C, seen, prior, steps)
            closer = squared_norms((C - points) * seen) < squared_norms((C - guess) * seen)
            guess += (closer * manifold.faded(T))[:, None] * np.nan_to_num(points - guess)
        filled[rows] = np.where(seen, X[rows], subspace.restore(guess))
    return filled


def descend(
    manifold: "Manifold", T: Array, C: Array, seen: Array | bool, prior: Array, steps: int
) -> tuple[Array, Array]:
    """Gauss–Newton on ‖c − Pt − r(t)‖² over the `seen` cells, plus Σ prior·t².

    Returns the scores and their points, in standardised units. A row takes a step only if that
    lowers its cost, and otherwise shortens the next.
    """
    P, decoder = manifold.subspace.components, manifold.decoder
    assert decoder is not None
    mask, pace = np.broadcast_to(seen, C.shape), np.ones((len(T), 1))

    def evaluate(T: Array) -> tuple[Array, Array]:
        points = T @ P + decoder(T.astype(P.dtype))
        return points, squared_norms((C - points) * mask) + T**2 @ prior

    with np.errstate(over="ignore", invalid="ignore"):  # a wild row's steps are all refused
        T, (points, costs) = T.copy(), evaluate(T)
        for _ in range(steps):
            J = np.nan_to_num((P + decoder.slopes(T.astype(P.dtype))) * mask[:, None])
            normal = (J @ J.mT).astype(FLOAT64) + np.diag(prior)
            normal += 1e-12 * (1 + np.linalg.trace(normal))[:, None, None] * np.eye(len(P))
            pull = np.matvec(J, C - points) - T * prior
            tried = T + pace * np.linalg.solve(np.nan_to_num(normal), pull[..., None])[..., 0]
            new_points, new_costs = evaluate(tried)
            better = new_costs < costs
            T[better], points[better] = tried[better], new_points[better]
            costs[better] = new_costs[better]
            pace = np.where(better[:, None], np.minimum(2 * pace, 1), pace / 4)
    return T, points


def refined(
    manifold: "Manifold", X: Array, T: Array, gains: Array, steps: int
) -> tuple[Array, Array]:
    """Scores moved to the nearest point of the curve, at gain 1, for each row that gains by it."""
    subspace = manifold.subspace
    if manifold.decoder is None:
        return T, gains
    C, T = subspace.standardise(X.astype(FLOAT64)), T.astype(FLOAT64)
    before = subspace.standardise(manifold.decode(Rows(T), gains))
    moved, after = T.copy(), before.copy()
    for span in spans(len(X), block_rows(subspace.q * subspace.d // 4 + 1)):
        moved[span], after[span] = descend(
            manifold, T[span], C[span], True, np.zeros(subspace.q), steps
        )
    units = [1] if subspace.scale is None else [1, subspace.scale]
    closer = np.all(
        [squared_norms((C - after) * u) < squared_norms((C - before) * u) for u in units], axis=0
    )
    return np.where(closer[:, None], moved, T), np.where(closer, 1, gains)


def hidden_cells(shape: tuple[int, ...], pattern: int = 0) -> Array:
    """One of five diagonal patterns, which between them hide each cell once."""
    patterns = min(5, shape[1])
    return np.add.outer(np.arange(shape[0]), np.arange(shape[1])) % patterns == pattern


def curve_is_better(manifold: "Manifold", rows: Rows, numbers: Array) -> bool:
    """Whether the curve predicts hidden cells of some of these rows better than the plane does."""
    q, standardise = manifold.subspace.q, manifold.subspace.standardise
    if q * rows.d > _MOST_SLOPES:
        return False
    X = rows.take(numbers[: 2**13 // (rows.d + 8 * q) + 16])
    gappy = np.where(hidden_cells(X.shape), np.nan, X)
    plane, curve = (
        squared_norms(standardise(fill_gaps(manifold, gappy, curved, 2)) - standardise(X)).sum()
        for curved in (False, True)
    )
    return bool(curve < plane)
