"""Find the point of the manifold that is nearest to a row, or to its observed cells."""

import numpy as np

from quadpca._data.rows import block_rows
from quadpca._data.types import FLOAT64, Array
from quadpca._linalg.subspace import Subspace, squared_norms
from quadpca.quadratic.decoder import Decoder

# This share of the normal matrix's trace is added to its diagonal, so that it is never singular.
_DAMPING = 1e-12


def descent_rows(subspace: Subspace) -> int:
    """Return how many rows to give `descend` at a time. Each takes a q × d Jacobian."""
    return block_rows(subspace.q * subspace.d // 4 + 1, least=4)


def descend(
    P: Array, decoder: Decoder, T: Array, C: Array, seen: Array | bool, prior: Array, steps: int
) -> tuple[Array, Array]:
    """Take Gauss–Newton steps from the scores T, and return the new scores and their points.

    A row c of C, in standardised units, costs ‖c − Pt − r(t)‖² over its `seen` cells, plus
    Σ prior·t². It takes a step only if that lowers its cost, and otherwise shortens its next step.
    """
    mask = np.broadcast_to(seen, C.shape)
    step_sizes = np.ones((len(T), 1))

    def evaluate(T: Array) -> tuple[Array, Array]:
        points = T @ P + decoder(T.astype(P.dtype))
        return points, squared_norms((C - points) * mask) + T**2 @ prior

    T = T.copy()
    with np.errstate(over="ignore", invalid="ignore"):  # a row that overflows takes no step
        points, costs = evaluate(T)
        for _ in range(steps):
            J = decoder.slopes(T.astype(P.dtype))
            J += P
            J *= mask[:, None]
            normal = (J @ J.mT).astype(FLOAT64) + np.diag(prior)
            downhill = np.matvec(J, (C - points).astype(J.dtype)) - T * prior
            normal[~np.isfinite(normal).all(axis=(1, 2))] = 0
            normal += _DAMPING * (1 + np.linalg.trace(normal))[:, None, None] * np.eye(len(P))
            tried = T + step_sizes * np.linalg.solve(normal, downhill[..., None])[..., 0]
            new_points, new_costs = evaluate(tried)
            better = new_costs < costs
            T[better] = tried[better]
            points[better] = new_points[better]
            costs[better] = new_costs[better]
            step_sizes = np.where(better[:, None], np.minimum(2 * step_sizes, 1), step_sizes / 4)
    return T, points
