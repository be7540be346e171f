"""The two ways to choose the gain g, which says how far to trust the decoder r(t).

`own_gains` needs the row itself, and is never worse than PCA. `Guard` has only the scores, and
trusts r(t) where they look like the training scores. Both run on arrays and on torch tensors.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

import numpy as np

from quadpca._data.devices import beside, float_of, namespace
from quadpca._data.types import Array
from quadpca._format.gains import GAINS, MIDPOINTS
from quadpca._format.schema import Key
from quadpca._linalg.lift import Products
from quadpca._linalg.ramp import ramp
from quadpca._linalg.subspace import squared_norms
from quadpca.quadratic.decoder import Decoder
from quadpca.quadratic.leverage import Leverage

PAST_THE_RANGE = 1.01  # the gain is 0 wherever T² is this factor outside the training range
_TINY = 1e-30  # keeps the cosine of a zero vector, and its gradient, finite


def own_gains(E: Array, R: Array, scale: Array | None) -> Array:
    """Return for each row the gain, of the 256 levels, that brings g·r closest to its residual e.

    With g* = ⟨e, r⟩ / ‖r‖², any g in [0, 2g*] has ‖e − g·r‖ ≤ ‖e‖, and the level nearest to g*
    lies there because 0 is a level. Scaled columns give a second g*, in the user's units, and the
    level is kept under twice that too.
    """
    xp, best = namespace(R), _best_gains(E, R)
    gains, midpoints = (beside(table, R, float_of(best)) for table in (GAINS, MIDPOINTS))
    levels = xp.searchsorted(midpoints, best)
    if scale is not None:
        weights = scale / xp.max(scale)
        with np.errstate(invalid="ignore"):
            most = 2 * _best_gains(E * weights, R * weights)
        levels = xp.minimum(levels, xp.searchsorted(gains, most, side="right") - 1)
    return gains[levels]


def _best_gains(E: Array, R: Array) -> Array:
    """Return g* for each row, or 0 where that is negative or not finite."""
    xp = namespace(R)
    with np.errstate(all="ignore"):
        gains = xp.vecdot(E, R) / xp.vecdot(R, R)
    return xp.where(xp.isfinite(gains) & (gains > 0), gains, 0.0)


def agreement(Z: Array, lift: Products, weights: Array) -> Array:
    """Return the cosine between each row of whitened scores and its prediction, Φ(z)·weights."""
    xp, predicted = namespace(Z), lift(Z[:, : lift.q]).T @ weights
    lengths = [xp.sqrt(xp.vecdot(A, A) + _TINY) for A in (Z, predicted)]
    return xp.vecdot(Z, predicted) / (lengths[0] * lengths[1])


@dataclass(frozen=True)
class SelfCheck:
    """A gain from whether the scores relate to each other as the training scores do.

    Each score is predicted from products of the others. Where those predictions fail, the decoder's
    are likely to fail too. They are the same for z and −z, so mirroring a row about the mean
    negates its `agreement` exactly.
    """

    inputs: Annotated[int, Key("inputs")]  # how many leading scores are multiplied
    weights: Annotated[Array, Key("weights")]  # (features of `Products(inputs)`, q)
    ramp: Annotated[Array, Key("ramp")]  # the agreements at which the gain leaves 0 and reaches 1

    def __call__(self, Z: Array) -> Array:
        return ramp(agreement(Z, self._lift, self.weights), self.ramp[0], self.ramp[1])

    @cached_property
    def _lift(self) -> Products:
        return Products(self.inputs)


@dataclass(frozen=True)
class Guard:
    """A gain from the scores alone: 1 where they are like the training scores, fading to 0.

    It is the product of the gains from up to four tests.
    """

    # The four values of T² at which the gain leaves 0, reaches 1, leaves 1 and reaches 0
    knots: Annotated[Array, Key("knots")]
    self_check: Annotated[SelfCheck | None, Key("self_check")] = None
    leverage: Annotated[Leverage | None, Key("leverage")] = None
    # The two squared distances to the nearest landmark at which the gain leaves 1 and reaches 0
    reach: Annotated[Array | None, Key("landmark_reach")] = None

    def __call__(self, Z: Array, decoder: Decoder) -> tuple[Array, Array | None]:
        """Return each row's gain, and the decoder's features if a test has computed them."""
        t2, knots = squared_norms(Z), self.knots
        gains = ramp(t2, knots[0], knots[1]) * ramp(t2, knots[3], knots[2])
        Z = namespace(Z).where(gains[:, None] > 0, Z, 0.0)  # a far row's products might overflow
        features = None
        if self.self_check is not None:
            gains = gains * self.self_check(Z)
        if self.reach is not None:
            features, distances = decoder.features_and_distances(Z)
            gains = gains * ramp(distances, self.reach[1], self.reach[0])
        if self.leverage is not None:
            features = decoder.features(Z)
            gains = gains * self.leverage(features)
        return gains, features

    @property
    def training_range(self) -> tuple[float, float]:
        """The least and the greatest training T² that the outer knots imply."""
        return self.knots[0] * PAST_THE_RANGE, self.knots[-1] / PAST_THE_RANGE
