"""The quantiser's levels at each rate, and how many bits each axis deserves.

An axis's *rate* R is its number of bits. It has 2^(R+1) levels, and the trellis's state allows
every other one of them. A level is an integer, given by a cubic in the level's number. So levels
are the same on every machine, and a kernel can compute sixteen at once without a table.
"""

import numpy as np

from quadpca._data.types import Array

MOST_BITS = 10  # for one axis
FULL_SCALE = 4096  # the level that the cubic gives at the end of its range

# These are indexed by rate, and were found by minimising the trellis's error on a unit Gaussian.
# RANGES is the end of the range, in standard deviations. CURVES is the cubic term's share of a
# level there, in 1/32768. ERRORS is the mean squared error that results.
RANGES = np.array([0, 1.83, 2.40, 2.78, 3.16, 3.50, 3.87, 4.20, 4.56, 4.80, 5.00])
CURVES = np.array([0, 9660, 14390, 16650, 18970, 19670, 21300, 21950, 22620, 22620, 19660])
ERRORS = np.array(
    [1, 0.287, 0.0815, 0.0225, 6.2e-3, 1.7e-3, 4.5e-4, 1.2e-4, 3.1e-5, 8.3e-6, 2.2e-6]
)


def _levels(rate: int) -> Array:
    """The levels in ascending order, by the 16-bit arithmetic that `trellis.unpack` uses."""
    u = ((2 * np.arange(2 << rate) + 1) << (14 - rate)) - 2**15
    curve = int(CURVES[rate])
    return u * ((((u * u) >> 16) * curve >> 16) + (2**15 - curve) // 4) >> 16


# The levels of all rates in one array, in which those of rate R start at index 2^(R+1).
LEVELS = np.concatenate([[0, 0], *map(_levels, range(MOST_BITS + 1))]).astype(np.float32)


def allot_bits(costs: Array, bits: int, n_coded: int = 0) -> Array:
    """Each axis's rate, by reverse water-filling: every bit goes where it saves the most error.

    `costs` is the error that each axis would leave with no bits at all. The first `n_coded` axes
    get a bit whatever their cost.
    """
    savings = costs[:, None] * -np.diff(ERRORS)
    savings[:n_coded, 0] = np.inf
    best = np.argsort(-savings.ravel(), kind="stable")[:bits]
    return np.bincount(best // MOST_BITS, minlength=len(costs)).astype(np.uint8)
