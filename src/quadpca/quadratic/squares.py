"""Learn the directions of the factored decoder's squares, by stochastic gradient descent."""

import numpy as np

from quadpca._data.progress import track
from quadpca._data.types import FLOAT32, Array
from quadpca._linalg.lift import Squares
from quadpca._linalg.outliers import is_inlier
from quadpca._linalg.ridge import Pairs
from quadpca._linalg.subspace import squared_norms

_SAMPLE_VALUES = 2**26  # the sample is held in memory, and this is 256 MB of float32
# The descent can be short and rough, because the ridge refits the weights afterwards.
_BATCH = 512
_EPOCHS = 8
_LEAST_STEPS, _MOST_STEPS = 150, 900
_DIRECTION_RATE, _WEIGHT_RATE = 0.5, 0.025


def learn_squares(pairs: Pairs, count: int, seed: int) -> Squares:
    """Return unit directions A for which some B·((Ay)² − 1) predicts e well, where y = (1, z).

    Random directions would catch only a share, count / m, of the dense decoder's gain. So A and B
    descend the squared error together, on a sample. B is then thrown away: with A fixed, the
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
        # The rate rises for the first 5% of the steps, and then falls to 0.
        rate = min((step + 1) / 0.05, (steps - step) / 0.95) / steps
        gradients = _gradients(A, B, Y[chosen], E[chosen])
        for values, gradient, size, base in zip(
            (A, B), gradients, sizes, (_DIRECTION_RATE, _WEIGHT_RATE), strict=True
        ):
            # This is RMSProp with one running mean for each square, so all move at the same pace.
            size += (np.vecdot(gradient, gradient) - size) * max(0.05, 1 / (step + 1))
            gradient *= (base * rate / (np.sqrt(size) + 1e-20))[:, None]
            values -= gradient
        _to_unit_rows(A)
    return Squares(A)


def _gradients(A: Array, B: Array, Y: Array, E: Array) -> tuple[Array, Array]:
    """Return the squared error's gradients for A and B, up to a factor. A's keeps its lengths."""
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
    """Return inputs (1, z), and targets scaled to a mean square of 1. Outliers are left out."""
    Z, E = pairs.sample(_SAMPLE_VALUES // max(pairs.rows.stored_width, pairs.width) + 1, seed)
    inliers = is_inlier(squared_norms(Z))
    E = E[inliers] / (float(np.sqrt(squared_norms(E).mean() / E.shape[1])) or 1)
    return np.insert(Z[inliers], 0, 1, axis=1).astype(FLOAT32), E.astype(FLOAT32, copy=False)


def _to_unit_rows(A: Array) -> None:
    A /= np.sqrt(np.vecdot(A, A))[:, None]
