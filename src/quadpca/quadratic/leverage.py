"""The guard for a decoder that is nearly exact on its training paths, and wild beside them.

On smooth paths the features are nearly collinear, and held-out rows, which lie on the same paths,
choose almost no ridge. r(t) is a weighted sum of the training residuals, and a row's *leverage* is
the sum of the squares of those weights. It is at most 1 for a training row, and can be a million
on a nearby path, where T² and the self-check see nothing unusual.
"""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from quadpca._data.rows import Rows
from quadpca._data.types import FLOAT64, Array
from quadpca._format.schema import Key
from quadpca._linalg.calibration import Calibration
from quadpca._linalg.lift import Lift
from quadpca._linalg.ramp import ramp
from quadpca._linalg.ridge import Pairs, build_system
from quadpca._linalg.spectrum import Precision
from quadpca._linalg.subspace import Subspace, squared_norms
from quadpca.quadratic.decoder import Decoder

# On Burgers' equation, new runs came to harm only with a ridge and a held-out error far below
# these. Other decoders are spared the work.
_WEAK_RIDGE = 1e-4  # for each training row
_NEARLY_EXACT = 0.25  # of PCA's error
_COLLINEAR = 10  # times the limit: the leverage of Gaussian scores, which keep to no path

_PROBES = 8  # give the leverage to a factor of two or so, and it varies by powers of ten
_ROWS_PER_FEATURE = 20
# A row's error was up to 40 times its leverage times the held-out error. So where that product is
# this share of PCA's error at the limit, the gain has reached 0 before the row is worse than PCA's.
_TOLERATED = 0.005
_LEAST_LIMIT = 2.0  # above a training row's leverage, with room for the probes' noise
_FADE_WIDTH = 4.0


@dataclass(frozen=True)
class Leverage:
    """A gain from the leverage, which is about ‖Φ(z)·probes‖².

    The probes are the decoder's own ridge, fitted to random signs in place of residuals.
    """

    probes: Annotated[Array, Key("probes")]  # (m, k)
    ramp: Annotated[Array, Key("ramp")]  # the leverage where the gain leaves 1 and reaches 0

    def __call__(self, Z: Array, lift: Lift) -> Array:
        return ramp(squared_norms(lift(Z).T @ self.probes), self.ramp[1], self.ramp[0])


def fit_leverage(
    rows: Rows, subspace: Subspace, decoder: Decoder, calibration: Calibration, seed: int
) -> Leverage | None:
    """None for a decoder that does not need it."""
    pca_error, error = calibration.mean_errors()
    if decoder.alpha >= _WEAK_RIDGE * rows.total_weight or error >= _NEARLY_EXACT * pca_error:
        return None
    sample = rows.drawn(_ROWS_PER_FEATURE * decoder.lift.size, seed)
    Z = subspace.all_scores(sample) * subspace.whitening
    probes = _fit_probes(Z, decoder.lift, decoder.alpha * sample.n / rows.total_weight, seed)

    error = max(error, np.finfo(FLOAT64).eps ** 2 * pca_error)
    limit = max(_TOLERATED * pca_error / error, _LEAST_LIMIT)
    if np.sum(probes**2) < _COLLINEAR * limit:  # Gaussian scores have orthonormal features
        return None
    return Leverage(probes, np.array([limit, _FADE_WIDTH * limit]))


def _fit_probes(Z: Array, lift: Lift, alpha: float, seed: int) -> Array:
    n, q = Z.shape
    signs = np.random.default_rng(seed).choice([-1, 1], (n, _PROBES)) / np.sqrt(_PROBES)
    pairs = Pairs(Rows(np.hstack([Z, signs])), lambda X: (X[:, :q], X[:, q:]), q, _PROBES)
    for precision in Precision.ladder(FLOAT64):
        system = build_system(lift, pairs, precision)
        if alpha >= system.weakest_alpha:
            break
    return system.weights_at(alpha)
