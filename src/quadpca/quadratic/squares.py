"""Learn where the factored decoder's squares point."""

import numpy as np

from quadpca._data.progress import track
from quadpca._data.types import FLOAT32, Array
from quadpca._linalg.lift import Squares
from quadpca._linalg.outliers import is_inlier
from quadpca._linalg.ridge import Pairs
from quadpca._linalg.subspace import squared_norms

_SAMPLE_VALUES = 2**26  # 256 MB
# The descent only has to find directions, since the ridge then refits the weights.
_BATCH = 512
_EPOCHS = 8
_LEAST_STEPS, _MOST_STEPS = 150, 900
_DIRECTION_RATE, _WEIGHT_RATE = 0.5, 0.025


def learn_squares(pairs: Pairs, count: int, seed: int) -> Squares:
    """Unit directions A that make B·((Ay)² − 1) a good predictor of e, with y = (1, z).

    Random directions would catch only their share, count / m, of the dense decoder's gain, so A
    and B descend the squared error together on a sample. B is then thrown away: with A fixed, the
    ridge finds a better one in closed form, from all the rows.
    """
    Y, E = _sample(pairs, seed)
    rng = np.random.default_rng(seed)
    A = rng.standard_normal((count, Y.shape[1]), FLOAT32)
    _to_unit_rows(A)
    B = np.zeros((count, E.shape[1]), FLOAT32)
    sizes = np.zeros((2, count), FLOAT32)
    batch = min(_BATCH, len(Y))
    per_epoch = len(Y) // batch
    steps = int(np.clip(_EPOCHS * per_epoch, _LEAST_STEPS, _MOST_STEPS))
    for step in track(range(steps), "squares", steps):
        if step % per_epoch == 0:
            order = rng.permutation(len(Y))
        chosen = order[step % per_epoch * batch :][:batch]
        rate = min((step + 1) / 0.05, (steps - step) / 0.95) / steps  # a brief rise, a long fall
        gradients = _gradients(A, B, Y[chosen], E[chosen])
        for values, gradient, size, base in zip(
            (A, B), gradients, sizes, (_DIRECTION_RATE, _WEIGHT_RATE), strict=True
        ):
            # RMSProp with one running size to a square: every square moves at the same pace.
            size += (np.vecdot(gradient, gradient) - size) * max(0.05, 1 / (step + 1))
            gradient *= (base * rate / (np.sqrt(size) + 1e-20))[:, None]
            values -= gradient
        _to_unit_rows(A)
    return Squares(A)


def _gradients(A: Array, B: Array, Y: Array, E: Array) -> tuple[Array, Array]:
    """Up to a constant; that of A lies along the unit sphere."""
    H = Y @ A.T
    features = H * H
    features -= 1
    miss = features @ B - E
    back = miss @ B.T
    back *= H
    by_A = back.T @ Y
    by_A -= A * np.vecdot(by_A, A)[:, None]
    return by_A, features.T @ miss


def _sample(pairs: Pairs, seed: int) -> tuple[Array, Array]:
    """Inputs (1, z) and targets of unit mean square, without wild rows."""
    Z, E = pairs.sample(_SAMPLE_VALUES // max(pairs.rows.stored_width, pairs.width) + 1, seed)
    tame = is_inlier(squared_norms(Z))
    E = E[tame] / (float(np.sqrt(squared_norms(E).mean() / E.shape[1])) or 1)
    return np.insert(Z[tame], 0, 1, axis=1).astype(FLOAT32), E.astype(FLOAT32, copy=False)


def _to_unit_rows(A: Array) -> None:
    A /= np.sqrt(np.vecdot(A, A))[:, None]
