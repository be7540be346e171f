"""Choose the principal axes that leave the least error after the quadratic, one at a time.

The method is Schwerdtner and Peherstorfer's (arXiv 2403.06732), who solve a least-squares problem
for every candidate axis. But a candidate adds only k + 2 features to those of the k axes chosen so
far. So here those few are made orthogonal to the others, and the candidate is scored by how much of
the present residual they remove.
"""

import numpy as np

from quadpca._data.parallel import imap
from quadpca._data.progress import track
from quadpca._data.rows import Rows, block_rows, spans
from quadpca._data.types import FLOAT64, Array
from quadpca._linalg.decomposition import Count, counted, decompose
from quadpca._linalg.lift import Products
from quadpca._linalg.spectrum import Spectrum, Standardisation
from quadpca.quadratic.settings import Settings

_MOST_COMPONENTS = 48  # 1,225 features, which is as many as `_MOST_ROWS` can tell apart
_MOST_ROWS = 4000
# The default number of candidates
_POOL_PER_COMPONENT = 10
_MOST_POOL = 200
_RIDGE = 1e-18  # for each row: far below any signal, but it keeps collinear features apart


def greedy_axes(
    rows: Rows, standard: Standardisation, count: Count, settings: Settings
) -> tuple[Spectrum, int]:
    """Choose q axes from a pool of leading ones. Return the spectrum with those first, and q."""

    def pool_size(variances: Array) -> int:
        q = counted(count, variances)
        return max(settings.pool or min(_POOL_PER_COMPONENT * q, _MOST_POOL), q)

    spectrum = decompose(rows, standard, pool_size, settings.device)
    variances = spectrum.variances
    q = counted(count, variances)
    if q > _MOST_COMPONENTS:
        raise ValueError(
            f"`basis='greedy'` takes at most {_MOST_COMPONENTS} components, not {q}. "
            "Lower `n_components`, or use `basis='leading'`."
        )
    rank = int(np.sum(variances > spectrum.noise_floor))
    C = spectrum.sample_coordinates(_MOST_ROWS, settings.seed)[:, :rank].astype(FLOAT64)
    chosen = greedy_columns(C, min(q, rank), min(pool_size(variances), rank), variances[:rank])
    others = np.delete(np.arange(len(variances)), chosen)
    return spectrum.reordered(np.append(chosen, others).astype(np.intp)), q


def greedy_columns(C: Array, q: int, pool: int, variances: Array) -> list[int]:
    """Return q of the first `pool` columns of C, picked so that their quadratics predict C."""
    n, m = len(C), Products(q).size
    Z = (C[:, :pool] / np.sqrt(variances[:pool])).T
    # The ridge is written as m further rows, one for each feature. Fitting is then a projection.
    basis = np.zeros((0, n + m))
    residual = np.vstack([C, np.zeros((m, C.shape[1]))])
    chosen: list[int] = []

    def orthonormal(features: Array) -> Array:
        """Make each candidate's k features, (candidates, k, n), orthonormal beside `basis`."""
        count, k, _ = features.shape
        new = np.zeros((count, k, n + m))
        new[:, :, :n] = features
        ridge_rows = slice(n + len(basis), n + len(basis) + k)
        new[:, :, ridge_rows] = np.sqrt(_RIDGE * n) * np.eye(k)
        flat = new.reshape(count * k, -1)
        for _ in range(2):  # once is not enough where the features are nearly dependent
            flat -= (flat @ basis.T) @ basis
        return np.linalg.qr(new.mT)[0].mT

    def added_by(candidates: Array) -> Array:
        z = Z[candidates, None]
        return orthonormal(np.concatenate([z, z * Z[chosen], z * z - 1], axis=1))

    def removed_by(candidates: Array) -> Array:
        removed = added_by(candidates).reshape(-1, n + m) @ residual
        return np.square(removed).reshape(len(candidates), -1).sum(axis=1)

    new = orthonormal(np.ones((1, 1, n)))[0]
    for k in track(range(q), "greedy basis", q):
        basis = np.vstack([basis, new])
        residual -= new.T @ (new @ residual)
        candidates = np.delete(np.arange(pool), chosen)
        parts = spans(len(candidates), block_rows((k + 2) * (n + m)))
        gains = np.concatenate(list(imap(removed_by, [candidates[span] for span in parts])))
        best = candidates[[gains.argmax()]]
        new = added_by(best)[0]
        chosen.append(int(best[0]))
    return chosen
