"""The 256 gains that a stored byte can stand for."""

import numpy as np

from quadpca._data.types import Array

# A gain multiplies the decoder's prediction r of a row's residual e. The steps are geometric,
# because r grows as the square of the scores and e only in proportion to them: a row 300 times too
# large needs a gain near 1/300. The levels include 0 and 1, and reach 8.
_STEPS_PER_OCTAVE = 16
_LEVEL_OF_ONE = 207
GAINS = np.append(0, np.exp2((np.arange(1, 256) - _LEVEL_OF_ONE) / _STEPS_PER_OCTAVE))
MIDPOINTS = (GAINS[1:] + GAINS[:-1]) / 2


def gain_levels(gains: Array) -> Array:
    """For each gain, the index of the nearest entry of `GAINS`, as uint8."""
    return np.searchsorted(MIDPOINTS, gains).astype(np.uint8)
