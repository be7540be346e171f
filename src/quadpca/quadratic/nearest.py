"""The point of the curve that is nearest to some or all of a row's cells."""

import numpy as np

from quadpca._data.rows import block_rows
from quadpca._data.types import FLOAT64, Array
from quadpca._linalg.subspace import Subspace, squared_norms
from quadpca.quadratic.decoder import Decoder

_DAMPING = 1e-12  # of the normal matrix's trace, so that a flat direction still solves


def descent_rows(subspace: Subspace) -> int:
    """Rows to a block, when each has a Jacobian."""
    return block_rows(subspace.q * subspace.d // 4 + 1, least=4)


def descend(
    P: Array, decoder: Decoder, T: Array, C: Array, seen: Array | bool, prior: Array, steps: int
) -> tuple[Array, Array]:
    """Gauss–Newton from T on ‖c − Pt − r(t)‖² over the `seen` cells, plus Σ prior·t².

    Returns the scores and their points, in standardised units. A row takes a step only if that
    lowers its cost, and otherwise shortens the next.
    """
    mask = np.broadcast_to(seen, C.shape)
    pace = np.ones((len(T), 1))

    def evaluate(T: Array) -> tuple[Array, Array]:
        points = T @ P + decoder(T.astype(P.dtype))
        return points, squared_norms((C - points) * mask) + T**2 @ prior

    T = T.copy()
    with np.errstate(over="ignore", invalid="ignore"):  # a wild row's steps are all refused
        points, costs = evaluate(T)
        for _ in range(steps):
            J = decoder.slopes(T.astype(P.dtype))
            J += P
            J *= mask[:, None]
            normal = (J @ J.mT).astype(FLOAT64) + np.diag(prior)
            pull = np.matvec(J, (C - points).astype(J.dtype)) - T * prior
            normal[~np.isfinite(normal).all(axis=(1, 2))] = 0
            normal += _DAMPING * (1 + np.linalg.trace(normal))[:, None, None] * np.eye(len(P))
            tried = T + pace * np.linalg.solve(normal, pull[..., None])[..., 0]
            new_points, new_costs = evaluate(tried)
            better = new_costs < costs
            T[better] = tried[better]
            points[better] = new_points[better]
            costs[better] = new_costs[better]
            pace = np.where(better[:, None], np.minimum(2 * pace, 1), pace / 4)
    return T, points
