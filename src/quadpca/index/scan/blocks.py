"""Store codes in blocks of 32 rows, and say what each bit of a code is worth.

A block is a run of *planes*. Plane j holds byte j of each of its 32 codes, so that one vector
instruction works on that byte of every row.

If its trellis parity is ignored, a level is nearly a weighted sum of its symbol's bits. So a row's
product with a query is nearly a weighted sum of the code's bits. That is the *rough estimate*.
"""

from functools import cache

import numpy as np

from quadpca._data.types import FLOAT32, Array
from quadpca._simd.vectors import LANES
from quadpca.codec.levels import FULL_SCALE, LEVELS, RANGES
from quadpca.codec.scheme import Scheme

BLOCK = 2 * LANES


def plane_count(n_bytes: int) -> int:
    """Return the planes of a code, which is padded to whole 16-bit words."""
    return n_bytes + n_bytes % 2


def to_blocks(codes: Array) -> Array:
    """Turn (n, bytes) into (blocks, planes, 32). A plane has its rows in the order 0, 16, 1, 17…"""
    padded = np.pad(codes, ((0, -len(codes) % BLOCK), (0, codes.shape[1] % 2)))
    if codes.shape[1] % 2:  # the odd byte is the top of its word
        padded[:, -2:] = padded[:, :-3:-1].copy()
    by_half = padded.reshape(-1, 2, LANES, padded.shape[1]).transpose(0, 3, 2, 1)
    return np.ascontiguousarray(by_half).reshape(-1, padded.shape[1], BLOCK)


def from_blocks(blocks: Array, rows: Array, n_bytes: int) -> Array:
    """Return the codes of some rows, as `to_blocks` was given them."""
    codes = blocks[rows // BLOCK, : plane_count(n_bytes), rows % LANES * 2 + rows // LANES % 2]
    return np.delete(codes, -2, axis=1) if n_bytes % 2 else codes


class BitWeights:
    """What each stored bit adds to the boosted residual, counting a bit as ±1/2."""

    def __init__(self, scheme: Scheme) -> None:
        by_bit, mean_misses, worst_misses = zip(*map(_fit_bits, scheme.rates.tolist()), strict=True)
        steps = scheme.steps * scheme.tuning.boost
        self._rates = scheme.rates.astype(np.intp)
        axes = np.repeat(np.arange(scheme.coded), self._rates)
        # From a bit's place in the code's words, top first, to its place among the stored bytes.
        self._places = (scheme.first_bit + np.arange(len(axes))) ^ 15
        size = 8 * plane_count(scheme.n_bytes)
        self.axes = np.zeros(size, np.int32)
        self.axes[self._places] = axes
        self.weights = np.zeros(size, FLOAT32)
        self.weights[self._places] = np.concatenate(by_bit) * steps[axes]
        # The squares of what those sums miss the levels by, on each coded axis.
        self.squared_misses, self.worst_misses = steps**2 * mean_misses, steps**2 * worst_misses

    def residuals(self, codes: Array) -> Array:
        """Return the rough estimates of these codes' residuals, at scale 1, on the coded axes."""
        if codes.shape[1] % 2:
            codes = np.insert(codes, -1, 0, axis=1)
        bits = np.unpackbits(codes, axis=1, bitorder="little")[:, self._places]
        parts = (bits - np.float32(0.5)) * self.weights[self._places]
        return np.add.reduceat(parts, np.cumsum(self._rates) - self._rates, axis=1)


@cache
def _fit_bits(rate: int) -> tuple[Array, float, float]:
    """Fit a symbol's level from its bits, for Gaussian values.

    Returns the bits' weights, and the mean and the largest squared miss.
    """
    levels = LEVELS[2 << rate : 4 << rate].astype(float)
    odds = np.exp(-((levels * RANGES[rate] / FULL_SCALE) ** 2) / 2) * np.abs(np.gradient(levels))
    bits = (np.arange(2 << rate)[:, None] >> np.arange(rate, 0, -1) & 1) - 0.5
    weights = np.linalg.solve(bits.T * odds @ bits, bits.T * odds @ levels)
    misses = (bits @ weights - levels) ** 2
    return weights, float(np.average(misses, weights=odds)), float(misses.max())
