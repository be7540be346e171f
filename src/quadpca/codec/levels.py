"""The quantiser's levels at each rate, and how many bits each axis deserves.

An axis with R bits has 2^(R+1) levels, of which the trellis state allows every other one. Levels
are integers from a cubic in the level's number, so that they are the same on every machine and a
kernel can compute sixteen at once without a table.
"""

import numpy as np

from quadpca._data.types import Array

MOST_BITS = 10
FULL_SCALE = 4096  # the level that the cubic gives at the end of its range

# By rate, from minimising the trellis's error on a unit Gaussian: the end of the range in standard
# deviations, the cubic term's share (in 1/32768), and the error that results.
RANGES = np.array([0, 1.83, 2.40, 2.78, 3.16, 3.50, 3.87, 4.20, 4.56, 4.80, 5.00])
CURVES = np.array([0, 9660, 14390, 16650, 18970, 19670, 21300, 21950, 22620, 22620, 19660])
ERRORS = np.array(
    [1, 0.287, 0.0815, 0.0225, 6.2e-3, 1.7e-3, 4.5e-4, 1.2e-4, 3.1e-5, 8.3e-6, 2.2e-6]
)


def _levels(rate: int) -> Array:
    u = ((2 * np.arange(2 << rate) + 1) << (14 - rate)) - 2**15
    curve = int(CURVES[rate])
    return u * ((((u * u) >> 16) * curve >> 16) + (2**15 - curve) // 4) >> 16


# Rate R's levels start at 2^(R+1).
LEVELS = np.concatenate([[0, 0], *map(_levels, range(MOST_BITS + 1))]).astype(np.float32)


def allot_bits(costs: Array, bits: int) -> Array:
    """Reverse water-filling in whole bits: each goes where it saves the most error.

    `costs` is the error that each axis would leave with no bits at all.
    """
    savings = costs[:, None] * -np.diff(ERRORS)
    best = np.argsort(-savings.ravel(), kind="stable")[:bits]
    return np.bincount(best // MOST_BITS, minlength=len(costs)).astype(np.uint8)
