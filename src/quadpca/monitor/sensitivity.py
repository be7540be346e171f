"""How well a fit watches each column, and how many components would watch them better.

A column's *sensitivity* is how far a move of one deviation in it takes a row towards the limits:
1 reaches them, and a fault that is half the size needs four times as much.
"""

import numpy as np

from quadpca._data.checks import MOST_CHOSEN
from quadpca._data.types import FLOAT64, Array
from quadpca.monitor.columns import spreads
from quadpca.monitor.limits import Textbook
from quadpca.monitor.mode import Mode

_CLEAR_GAIN = 2  # in the median column's sensitivity: less is not worth a second fit
_NEARLY_BEST = 2 / 3  # of the best sensitivity, which is faults about a fifth larger
_ROWS_PER_AXIS = 5  # with fewer, the small variances are too far below the true ones
_LEAST_VARIANCE = 1e-10  # of the largest: an axis with less is an exact relation


def sensitivities(mode: Mode, sizes: Array) -> Array:
    """Of each column that varies, given the columns' deviations."""
    subspace = mode.manifold.subspace
    P = subspace.components
    of_t2 = subspace.whitening**2 @ P**2 / mode.limits.t2
    of_spe = (1 - np.sum(P**2, axis=0)) / mode.limits.spe
    moves = sizes if subspace.scale is None else sizes / subspace.scale
    return (np.maximum(of_t2, of_spe) * moves**2)[sizes > 0]


def keener_count(mode: Mode, sample: Array, rate: float) -> int | None:
    """More components than the mode has, if for Gaussian rows they would be clearly better.

    A share of the variance can leave out a column that moves by itself, such as the weather or a
    switch. That column then makes up nearly all of SPE, and hides the faults of the others.
    """
    subspace = mode.manifold.subspace
    C = subspace.standardise(mode.manifold.ready(sample).astype(FLOAT64))
    sizes = spreads(sample)
    C = C[:, sizes > 0]
    most = min(MOST_CHOSEN, len(C) // _ROWS_PER_AXIS, C.shape[1] - 1)
    if most <= subspace.q:
        return None
    variances, axes = (each[..., ::-1] for each in np.linalg.eigh(np.cov(C.T)))
    rank = int(np.sum(variances > _LEAST_VARIANCE * variances[0]))
    counts = range(subspace.q + 1, min(most, rank - 1) + 1)
    weights = axes**2 * C.var(axis=0)[:, None]

    def expected(q: int) -> float:
        moments = np.array([variances[q:].sum(), 2 * np.sum(variances[q:] ** 2)])
        t2_limit, spe_limit = Textbook("box", len(C), moments).limits(q, len(variances), rate)
        of_t2 = weights[:, :q] @ (1 / variances[:q]) / t2_limit
        return float(np.median(np.maximum(of_t2, weights[:, q:].sum(axis=1) / spe_limit)))

    gains = np.array([expected(q) for q in counts]) / np.median(sensitivities(mode, sizes))
    if gains.max(initial=0) < _CLEAR_GAIN:
        return None
    return counts[int(np.argmax(gains >= max(_NEARLY_BEST * gains.max(), _CLEAR_GAIN)))]
