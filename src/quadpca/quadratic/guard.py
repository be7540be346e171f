"""How far to trust r(t): a row's own gain where the row is at hand, and a fade where it is not."""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

import numpy as np

from quadpca._data.devices import namespace, to_host
from quadpca._data.types import FLOAT64, Array
from quadpca._format.gains import GAINS, gain_levels
from quadpca._format.schema import Key
from quadpca._linalg.lift import Lift, Products
from quadpca._linalg.subspace import squared_norms
from quadpca.quadratic.leverage import Leverage

PAST_THE_RANGE = 1.01  # of the training rows' T²: where the fade has reached 0 at the latest
_RISE = np.array([0.0, 1.0])
_RISE_AND_FALL = np.array([0.0, 1.0, 1.0, 0.0])


def own_gains(E: Array, R: Array, scale: Array | None) -> Array:
    """For each row, the level that brings g·r closest to e.

    With g* = ⟨e, r⟩ / ‖r‖², any g in [0, 2g*] has ‖e − g·r‖ ≤ ‖e‖, and the level nearest to g*
    lies there because 0 is a level. Scaled columns give a second g*, in the user's units, and the
    level stays under twice that too.
    """
    levels = gain_levels(_best_gains(E, R))
    if scale is not None:
        weights = scale / scale.max()
        with np.errstate(invalid="ignore"):
            most = 2 * _best_gains(E * weights, R * weights)
        levels = np.minimum(levels, np.searchsorted(GAINS, most, side="right") - 1)
    return GAINS[levels]


def _best_gains(E: Array, R: Array) -> Array:
    with np.errstate(all="ignore"):
        along, length = (to_host(namespace(R).vecdot(A, R)) for A in (E, R))
        gains = along.astype(FLOAT64) / length
    return np.where(np.isfinite(gains) & (gains > 0), gains, 0)


def agreement(Z: Array, lift: Products, weights: Array) -> Array:
    """The cosine between each row of whitened scores and its prediction."""
    predicted = lift(Z[:, : lift.q]).T @ weights
    lengths = np.sqrt(np.vecdot(Z, Z)) * np.sqrt(np.vecdot(predicted, predicted))
    return np.vecdot(Z, predicted) / np.maximum(lengths, 1e-30)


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
        return np.interp(agreement(Z, self._lift, self.weights), self.ramp, _RISE)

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

    def __call__(self, Z: Array, lift: Lift) -> Array:
        """`lift` is the decoder's."""
        gains = np.interp(squared_norms(Z), self.knots, _RISE_AND_FALL)
        if not gains.all():  # the products of a row that is already turned away might overflow
            Z = np.where(gains[:, None], Z, 0)
        if self.self_check is not None:
            gains *= self.self_check(Z)
        if self.leverage is not None:
            gains *= self.leverage(Z, lift)
        return gains

    @property
    def covered(self) -> tuple[float, float]:
        """The range of T² that would give these outer knots, as a training range."""
        return self.knots[0] * PAST_THE_RANGE, self.knots[-1] / PAST_THE_RANGE
