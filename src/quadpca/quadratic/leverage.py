"""The guard's test for a decoder that is nearly exact on its training paths, and wrong beside them.

On smooth paths, such as a simulation's runs, the features are nearly collinear. Held-out rows lie
on the same paths, so they choose almost no ridge. r(t) is a weighted sum of the training residuals,
and a row's *leverage* is the sum of the squares of those weights. It is at most 1 for a training
row. On a nearby path it can be a million, though T² and the self-check see nothing unusual.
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
from quadpca._linalg.spectrum import SolverPrecision
from quadpca._linalg.subspace import Subspace, squared_norms
from quadpca.quadratic.decoder import Decoder

# On Burgers' equation, new runs came to harm only where the held-out error was far below this share
# of PCA's. Other decoders are spared the test.
_NEARLY_EXACT = 0.25
# The test is also left out unless Gaussian scores, which keep to no path, would have this many
# times the leverage at which the gain starts to fall.
_COLLINEAR = 10

_PROBES = 8  # enough to give the leverage to a factor of two, where it varies by powers of ten
_ROWS_PER_FEATURE = 20
# The gain starts to fall where the leverage times the held-out error is this share of PCA's error.
# A row's error was up to 40 times that product, so the gain is 0 before it is worse than PCA's.
_TOLERATED = 0.005
_LEAST_LIMIT = 2.0  # a training row's leverage is at most 1, and the probes add some noise
_FADE_WIDTH = 4.0  # the gain goes from 1 to 0 over this factor in leverage


@dataclass(frozen=True)
class Leverage:
    """A gain from a row's leverage, estimated as ‖Φ(z)·probes‖².

    The probes are the weights of the decoder's ridge when it is fitted to random signs.
    """

    probes: Annotated[Array, Key("probes")]  # (m, k)
    ramp: Annotated[Array, Key("ramp")]  # the leverages at which the gain leaves 1 and reaches 0

    def __call__(self, features: Array) -> Array:
        return ramp(squared_norms(features.T @ self.probes), self.ramp[1], self.ramp[0])


def fit_leverage(
    rows: Rows, subspace: Subspace, decoder: Decoder, calibration: Calibration, seed: int
) -> Leverage | None:
    """Return the test, or None for a decoder that does not need it."""
    pca_error, error = calibration.mean_errors()
    if error >= _NEARLY_EXACT * pca_error:
        return None
    sample = rows.random_subset(_ROWS_PER_FEATURE * decoder.quadratic.size, seed)
    Z = subspace.all_scores(sample) * subspace.whitening
    probes = _fit_probes(Z, decoder.quadratic, decoder.alpha * sample.n / rows.total_weight, seed)

    error = max(error, np.finfo(FLOAT64).eps ** 2 * pca_error)
    limit = max(_TOLERATED * pca_error / error, _LEAST_LIMIT)
    gaussian_leverage = np.sum(probes**2)  # since Gaussian scores have orthonormal features
    if gaussian_leverage < _COLLINEAR * limit:
        return None
    return Leverage(probes, np.array([limit, _FADE_WIDTH * limit]))


def _fit_probes(Z: Array, lift: Lift, alpha: float, seed: int) -> Array:
    n, q = Z.shape
    signs = np.random.default_rng(seed).choice([-1, 1], (n, _PROBES)) / np.sqrt(_PROBES)
    pairs = Pairs(Rows(np.hstack([Z, signs])), lambda X: (X[:, :q], X[:, q:]), q, _PROBES)
    for precision in SolverPrecision.ladder(FLOAT64):
        system = build_system(lift, pairs, precision)
        if alpha >= system.weakest_alpha:
            break
    return system.weights_at(alpha)
