"""How far to trust r(t): a row's own gain where the row is at hand, and a fade where it is not.

All of this runs on arrays and on torch tensors alike.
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

PAST_THE_RANGE = 1.01  # of the training rows' T²: where the fade has reached 0 at the latest
_TINY = 1e-30  # keeps the cosine of a zero vector, and its gradient, finite


def own_gains(E: Array, R: Array, scale: Array | None) -> Array:
    """For each row, the level that brings g·r closest to e.

    With g* = ⟨e, r⟩ / ‖r‖², any g in [0, 2g*] has ‖e − g·r‖ ≤ ‖e‖, and the level nearest to g*
    lies there because 0 is a level. Scaled columns give a second g*, in the user's units, and the
    level stays under twice that too.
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
    xp = namespace(R)
    with np.errstate(all="ignore"):
        gains = xp.vecdot(E, R) / xp.vecdot(R, R)
    return xp.where(xp.isfinite(gains) & (gains > 0), gains, 0.0)


def agreement(Z: Array, lift: Products, weights: Array) -> Array:
    """The cosine between each row of whitened scores and its prediction."""
    xp, predicted = namespace(Z), lift(Z[:, : lift.q]).T @ weights
    lengths = [xp.sqrt(xp.vecdot(A, A) + _TINY) for A in (Z, predicted)]
    return xp.vecdot(Z, predicted) / (lengths[0] * lengths[1])


@dataclass(frozen=True)
class SelfCheck:
    """A gain from whether the scores bend among themselves as the training scores do.

    Each score is predicted from products of the others. A row that defies those predictions would
    defy the decoder's too. Mirroring a row about the mean negates its agreement exactly.
    """

    inputs: Annotated[int, Key("inputs")]  # how many leading scores are multiplied
    weights: Annotated[Array, Key("weights")]  # (features of `Products(inputs)`, q)
    ramp: Annotated[Array, Key("ramp")]  # the agreement where the gain leaves 0 and reaches 1

    def __call__(self, Z: Array) -> Array:
        return ramp(agreement(Z, self._lift, self.weights), self.ramp[0], self.ramp[1])

    @cached_property
    def _lift(self) -> Products:
        return Products(self.inputs)


@dataclass(frozen=True)
class Fade:
    """A gain from the scores alone: 1 where they are like the training scores, and else 0."""

    # T² where the gain leaves 0, reaches 1, leaves 1 and reaches 0
    knots: Annotated[Array, Key("knots")]
    self_check: Annotated[SelfCheck | None, Key("self_check")] = None
    leverage: Annotated[Leverage | None, Key("leverage")] = None
    # The squared distance to the nearest landmark where the gain leaves 1 and reaches 0
    reach: Annotated[Array | None, Key("landmark_reach")] = None

    def __call__(self, Z: Array, decoder: Decoder) -> Array:
        t2, knots = squared_norms(Z), self.knots
        gains = ramp(t2, knots[0], knots[1]) * ramp(t2, knots[3], knots[2])
        Z = namespace(Z).where(gains[:, None] > 0, Z, 0.0)  # whose products might overflow
        if self.self_check is not None:
            gains = gains * self.self_check(Z)
        if self.leverage is not None:
            gains = gains * self.leverage(Z, decoder.lift)
        if self.reach is not None and decoder.landmarks is not None:
            gains = gains * ramp(decoder.landmarks.nearest(Z), self.reach[1], self.reach[0])
        return gains

    @property
    def covered(self) -> tuple[float, float]:
        """The range of T² that would give these outer knots, as a training range."""
        return self.knots[0] * PAST_THE_RANGE, self.knots[-1] / PAST_THE_RANGE
