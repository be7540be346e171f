"""A rough product of a query with 32 codes at once, straight from their bits.

Without its trellis parity, a level is nearly a weighted sum of its symbol's bits, and so a row's
product with a query is nearly a weighted sum of the code's bits. Each four bits index a table of
sixteen bytes, and one SIMD shuffle looks up 32 rows. The index stores codes in blocks of 32 rows,
a byte position at a time, for that purpose.
"""

from typing import Any

import numpy as np

from quadpca._data.types import FLOAT32, Array
from quadpca._simd.compiling import inline, kernel
from quadpca._simd.vectors import (
    LANES,
    as_words,
    halves,
    load,
    load_bytes,
    look_up,
    put,
    shift_in_zeros,
    splat,
    store,
    to_bytes,
    to_float,
)
from quadpca.codec.levels import FULL_SCALE, LEVELS, RANGES
from quadpca.codec.scheme import Scheme

BLOCK = 2 * LANES
_TOP = 63  # of a table: four entries add up within a byte
_MOST_DIGITS = 3
_SIGNS = np.array([[(i >> bit & 1) - 0.5 for i in range(16)] for bit in range(4)], FLOAT32)


def to_blocks(codes: Array) -> Array:
    """(n, bytes) to (blocks, bytes, 32), in whole words, with rows in the order 0, 16, 1, 17…"""
    padded = np.pad(codes, ((0, -len(codes) % BLOCK), (0, codes.shape[1] % 2)))
    if codes.shape[1] % 2:  # the odd byte is the top of its word
        padded[:, -2:] = padded[:, :-3:-1].copy()
    by_half = padded.reshape(-1, 2, LANES, padded.shape[1]).transpose(0, 3, 2, 1)
    return np.ascontiguousarray(by_half).reshape(-1, padded.shape[1], BLOCK)


def from_blocks(blocks: Array, rows: Array, n_bytes: int) -> Array:
    codes = blocks[rows // BLOCK, :, rows % LANES * 2 + rows // LANES % 2]
    return np.delete(codes, -2, axis=1) if n_bytes % 2 else codes


class BitWeights:
    """What each bit of a code adds to the boosted residual, counting a bit as ±1/2."""

    def __init__(self, scheme: Scheme) -> None:
        fits = {rate: _fit_bits(rate) for rate in set(scheme.rates.tolist())}
        steps = scheme.steps * scheme.tuning.boost
        self._rates = scheme.rates.astype(np.intp)
        axes = np.repeat(np.arange(scheme.coded), self._rates)
        # From a bit's place in the code's words, top first, to its place among the stored bytes.
        self._places = (scheme.header.bits + np.arange(len(axes))) ^ 15
        size = 8 * (scheme.n_bytes + scheme.n_bytes % 2)
        self.axes, self.weights = np.zeros(size, np.uint32), np.zeros(size, FLOAT32)
        self.axes[self._places] = axes
        by_bit = np.concatenate([fits[rate][0] for rate in scheme.rates.tolist()])
        self.weights[self._places] = by_bit * steps[axes]
        misses = steps**2 * [fits[rate][1] for rate in scheme.rates.tolist()]
        # Rounding in the tables may add a fraction of the noise that this form has anyway.
        self.tolerance = 0.4 * float(np.sqrt(misses.mean() * np.sum(scheme.spreads**2)))

    def residuals(self, codes: Array) -> Array:
        """At scale 1, on the coded axes."""
        if codes.shape[1] % 2:
            codes = np.insert(codes, -1, 0, axis=1)
        bits = np.unpackbits(codes, axis=1, bitorder="little")[:, self._places]
        parts = (bits - np.float32(0.5)) * self.weights[self._places]
        return np.add.reduceat(parts, np.cumsum(self._rates) - self._rates, axis=1)


def _fit_bits(rate: int) -> tuple[Array, float]:
    """Least-squares weights of a symbol's bits for Gaussian values, and the mean squared miss."""
    levels = LEVELS[2 << rate : 4 << rate].astype(float)
    odds = np.exp(-((levels * RANGES[rate] / FULL_SCALE) ** 2) / 2) * np.abs(np.gradient(levels))
    bits = (np.arange(2 << rate)[:, None] >> np.arange(rate, 0, -1) & 1) - 0.5
    weights = np.linalg.solve(bits.T * odds @ bits, bits.T * odds @ levels)
    return weights, float(np.average((bits @ weights - levels) ** 2, weights=odds))


@kernel
def make_tables(V: Array, axes: Array, weights: Array, tolerance: float) -> tuple[Array, Array]:
    """Each query's tables (digit, nibble, 16), and its (digits, unit, offset).

    The product is offset + unit·Σ entries. Where one 6-bit digit is too coarse, as for a query far
    from the mean of tight clusters, further digits refine it, each for one more pass.
    """
    n, nibbles = len(V), len(axes) // 4
    tables = np.empty((_MOST_DIGITS, n, nibbles, LANES), np.uint8)  # unused digits stay untouched
    scalings, parts = np.empty((n, 3), np.float32), np.empty(len(axes), np.float32)
    for query in range(n):
        for bit in range(len(axes)):
            parts[bit] = V[query, axes[bit]] * weights[bit]
        widest = np.float32(1e-30)
        for bit in range(0, len(axes), 4):
            a, b, c, d = parts[bit], parts[bit + 1], parts[bit + 2], parts[bit + 3]
            widest = max(widest, abs(a) + abs(b) + (abs(c) + abs(d)))
        unit, digits = widest / (_TOP - 1), 1
        while (
            digits < _MOST_DIGITS and unit**2 * nibbles / 12 > (tolerance * 64 ** (digits - 1)) ** 2
        ):
            digits += 1
        inverse, middle = np.float32(1 / unit), _TOP / 2 + 0.5 / 64 ** (digits - 1)
        for nibble in range(nibbles):
            entries = splat(np.float32(middle))
            for bit in range(4):
                entries = entries + load(_SIGNS, bit * LANES) * (parts[4 * nibble + bit] * inverse)
            for digit in range(digits):
                whole = to_bytes(entries)
                store(tables, ((digit * n + query) * nibbles + nibble) * LANES, whole)
                entries = (entries - to_float(whole)) * 64
        scalings[query, 0], scalings[query, 1] = digits, unit
        scalings[query, 2] = -unit * nibbles * _TOP / 2
    return tables, scalings


@inline
def block_sums(blocks: Array, block: int, tables: Array, at: int) -> tuple[Any, Any]:
    """The sums of table entries for a block's first sixteen rows and its last, as floats."""
    size = blocks.shape[1]
    firsts = lasts = splat(np.float32(0))
    for first in range(0, size, 256):  # as many bytes as a 16-bit sum can take
        both = high = splat(np.int16(0))
        for byte in range(first, min(first + 256, size), 2):
            a = halves(load_bytes(blocks, (block * size + byte) * BLOCK))
            b = halves(load_bytes(blocks, (block * size + byte + 1) * BLOCK))
            table = at + byte * 2 * LANES
            entries = look_up(tables, table, a[0]) + look_up(tables, table + LANES, a[1])
            entries = entries + look_up(tables, table + 2 * LANES, b[0])
            words = as_words(entries + look_up(tables, table + 3 * LANES, b[1]))
            # A word holds a byte of row i and one of row 16 + i. They are parted afterwards.
            both, high = both + words, high + shift_in_zeros(words, 8)
        firsts, lasts = firsts + to_float(both - (high << 8)), lasts + to_float(high)
    return firsts, lasts


@inline
def gather_stored(blocks: Array, row: int, lane: int, words: Array) -> int:
    """`trellis.gather`, from blocks."""
    size = blocks.shape[1]
    block, place = np.uint64(row // BLOCK), np.uint64(row % LANES * 2 + row // LANES % 2)
    for word in range(size >> 1):
        low, high = blocks[block, 2 * word, place], blocks[block, 2 * word + 1, place]
        put(words, word * LANES + lane, np.int64(high) << 8 | low)
    return words[0, lane] & 0xFFFF
