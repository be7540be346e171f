"""Choose the number of components by the likelihood of held-out rows."""

import numpy as np

from quadpca._data.sources import dense
from quadpca._data.types import FLOAT64, Array
from quadpca._linalg.choosing import first_near_best
from quadpca._linalg.folds import Fold
from quadpca._linalg.subspace import squared_norms
from quadpca.gaussian.distribution import least_noise
from quadpca.gaussian.mixture import Mixture

_TRUNCATIONS = 48  # points on a log scale, which are enough to try every q up to a dozen


def likeliest_count(folds: list[Fold], d: int) -> int:
    """The smallest q at which one Gaussian makes the held-out rows about as likely as any q does.

    The rows must have no gaps.
    """
    # n centred rows span n − 1 axes, and the noise needs at least one of them.
    most = min((min(fold.spectrum.rows.n - 2, d - 1) for fold in folds), default=0)
    if most < 2:
        return 1
    return first_near_best(np.vstack([_losses(fold, most, d) for fold in folds]).T) + 1


def _losses(fold: Fold, most: int, d: int) -> Array:
    """−2 × each held-out row's log-likelihood, less a constant, at each q from 1 to `most`.

    The likelihood is a sum over the principal axes, so running sums give it for every q at once.
    """
    variances = fold.spectrum.variances
    floor = max(least_noise(variances[0]), fold.spectrum.noise_floor)
    n_discarded = d - np.arange(1, most + 1)
    noise = np.maximum(_sums_after(variances)[:most] / n_discarded, floor)
    kept = np.maximum(variances[:most], floor)
    T, E = fold.subspace(most).split(dense(fold.test.read()).astype(FLOAT64))
    residuals = _sums_after(np.column_stack([T**2, squared_norms(E)]))
    along_kept_axes = np.cumsum(T**2 / kept + np.log(kept), axis=1)
    return along_kept_axes + residuals / noise + n_discarded * np.log(noise)


def _sums_after(values: Array) -> Array:
    """For each entry of a row but the last, the sum of the entries after it.

    The sums run from the end, because subtracting from the total would lose the small ones.
    """
    return np.cumsum(values[..., :0:-1], axis=-1)[..., ::-1]


def likeliest_truncation(fits: list[Mixture], tests: list[Array]) -> tuple[int, Array]:
    """How many components of each fold's mixture to keep, and the `held_out_losses` at that q."""
    counts = np.unique(np.geomspace(1, fits[0].q, _TRUNCATIONS).round()).astype(int)
    losses = [held_out_losses([fit.leading(q) for fit in fits], tests) for q in counts]
    best = first_near_best(losses)
    return int(counts[best]), losses[best]


def held_out_losses(fits: list[Mixture], tests: list[Array]) -> Array:
    """Minus the log-likelihood of each fold's test rows under that fold's mixture, in one array."""
    return -np.concatenate(list(map(Mixture.log_likelihoods, fits, tests)))
