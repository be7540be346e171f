"""How far to trust r(t): a row's own gain where the row is at hand, and a fade where it is not."""

from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np

from quadpca._data.devices import namespace, to_host
from quadpca._data.types import FLOAT64, Array
from quadpca._format.gains import GAINS, gain_levels
from quadpca._format.schema import Key
from quadpca._linalg.calibration import Calibration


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


@dataclass(frozen=True)
class Fade:
    """A gain from T² alone: 1 among the training scores, falling to 0 on either side of them."""

    # T² where the gain leaves 0, reaches 1, leaves 1 and reaches 0
    knots: Annotated[Array, Key("knots")]

    def __call__(self, t2: Array) -> Array:
        return np.interp(t2, self.knots, (0, 1, 1, 0))

    @classmethod
    def fit(cls, calibration: Calibration, lowest: float, highest: float) -> Self:
        """Trust as narrow a range as held-out rows allow, inside the training range of T².

        Each side may give up held-out rows while that costs under 0.5% of the decoder's gain and
        of its remaining error. So stray training rows do not widen the range on noisy data, and a
        clean curve is trusted to its very ends.
        """
        order = np.argsort(calibration.t2)
        t2, gained = calibration.t2[order], (calibration.spe - calibration.decoded_spe)[order]
        allowance = 0.005 * min(gained.sum(), calibration.decoded_spe.sum())

        def edge(t2: Array, gained: Array, extreme: float) -> float:
            spent = np.cumsum(np.maximum(gained[: len(t2) // 200], 0))
            given_up = int(np.sum(spent <= allowance))
            return float(np.clip(t2[given_up - 1], lowest, highest)) if given_up else extreme

        low, high = edge(t2, gained, lowest), edge(t2[::-1], gained[::-1], highest)
        outer_low, outer_high = max(low / 1.25, lowest / 1.01), min(high * 1.25, highest * 1.01)
        return cls(np.array([outer_low, low, high, outer_high]))
