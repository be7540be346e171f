"""The 256 gains that a stored byte can stand for."""

import numpy as np

from quadpca._data.types import Array

# A gain fits in a byte. The steps are geometric because r grows as ‖t‖² and e only as ‖t‖, so a
# row 300 times too large wants a gain near 1/300. Levels include 0 and 1, and reach 8.
_STEPS_PER_OCTAVE = 16
_LEVEL_OF_ONE = 207
GAINS = np.append(0, np.exp2((np.arange(1, 256) - _LEVEL_OF_ONE) / _STEPS_PER_OCTAVE))
MIDPOINTS = (GAINS[1:] + GAINS[:-1]) / 2


def gain_levels(gains: Array) -> Array:
    """The index of the nearest of `GAINS`, as uint8."""
    return np.searchsorted(MIDPOINTS, gains).astype(np.uint8)
