"""A query's rough products with the 32 rows of a block, straight from their bits.

Each four bits of the trellis's symbols index a table of sixteen bytes, and each codebook entry a
table of 1,024. Where one digit is too coarse for the entries, as for a query far from the mean of
tight clusters, further digits refine them, each for one more pass.
"""

from typing import Any, NamedTuple

import numpy as np

from quadpca._data.types import FLOAT32
from quadpca._simd.compiling import helper, inline
from quadpca._simd.lookups import (
    LONG_TABLE,
    as_words,
    evens_and_odds,
    fold,
    load_64_bytes,
    load_as_words,
    look_up_bytes,
    look_up_floats,
    look_up_long,
)
from quadpca._simd.pointers import Pointer, ahead, prefetch
from quadpca._simd.vectors import (
    LANES,
    greatest,
    load,
    maximum,
    shift_in_zeros,
    splat,
    store,
    to_bytes,
    to_float,
)
from quadpca.codec.header import MODE_BITS
from quadpca.index.scan.blocks import BLOCK
from quadpca.index.scan.layout import MOST_DIGITS, FlatScheme, Workspace

_BASE = 64  # of the digits
_TOP = 252  # of a byte, with room for four entries to be rounded up
_PLANE_TABLES = 4 * LANES  # bytes: a table for each nibble, twice over for its 32 rows
_MOST_PLANES = 256  # that a 16-bit sum can take
_SIGNS = np.array([[(i >> bit & 1) - 0.5 for i in range(16)] for bit in range(4)], FLOAT32)


class Scaling(NamedTuple):
    """A product is offset + unit · Σ table entries."""

    digits: int
    unit: np.float32
    offset: np.float32
    variance: np.float32  # that rounding the entries adds to it


class Query(NamedTuple):
    v: Pointer  # on the codec's axes
    offset: np.float32
    span: np.float32  # its squared distance from a row of rank 0
    products: Pointer
    forms: Pointer
    nibbles: Scaling
    entries: Scaling


@helper
def nibble_tables(codec: FlatScheme, work: Workspace, v: Pointer, tolerance: float) -> Scaling:
    """Make them from a query. Rounding may add a variance of `tolerance`."""
    parts, planes = work.bit_parts, (codec.planes - codec.first_plane + 3) & -4
    widths = ahead(parts, 8 * planes)
    for nibble in range(2 * planes):
        width = np.float32(0)
        for i in range(4 * nibble, 4 * nibble + 4):
            bit = 8 * codec.first_plane + i
            parts[i] = v[codec.bit_axes[bit]] * codec.bit_weights[bit]
            width += abs(parts[i])
        widths[nibble] = width

    # The scan adds four entries up within a byte: those of a plane, and of the next but one.
    widest, total = np.float32(1e-30), np.float32(0)
    for pair in range(planes >> 1):
        four = ahead(widths, 4 * (pair & -2) + 2 * (pair & 1))
        width = four[0] + four[1] + four[4] + four[5]
        widest, total = max(width, widest), total + width
    unit = widest / np.float32(_TOP)
    digits, finest, variance = _precision(unit, 2 * planes, tolerance)

    for nibble in range(2 * planes):
        entries = splat(widths[nibble] * np.float32(0.5))
        for bit in range(4):
            entries = entries + load(_SIGNS, bit * LANES) * parts[4 * nibble + bit]
        entries = entries * (1 / unit) + finest / 2
        # Two planes are read together: both their low nibbles' tables, then both high ones'.
        at = (nibble >> 2) * 2 * _PLANE_TABLES + (nibble & 1) * _PLANE_TABLES + (nibble & 2) * LANES
        for half in range(2):
            table = ahead(work.nibble_tables, at + half * LANES)
            _store_digits(entries, digits, table, planes * _PLANE_TABLES)
    return Scaling(digits, unit, total * np.float32(-0.5), variance)


@helper
def entry_tables(
    codec: FlatScheme, work: Workspace, products: Pointer, tolerance: float
) -> Scaling:
    """Make them from a query's products with the codec's vectors."""
    size, largest = 1 << codec.entry_bits, splat(np.float32(1e-30))
    by_entry = ahead(products, codec.first_entry)
    for at in range(0, codec.n_codebooks * size, LANES):
        largest = maximum(maximum(load(by_entry, at), load(by_entry, at) * -1), largest)
    unit = greatest(largest) / np.float32(_TOP / 2)
    digits, finest, variance = _precision(unit, codec.n_codebooks, tolerance)
    for book in range(codec.n_codebooks):
        for at in range(0, size, LANES):
            entries = load(by_entry, book * size + at) * (1 / unit) + (_TOP + finest) / 2
            table = ahead(work.entry_tables, book * LONG_TABLE + at)
            _store_digits(entries, digits, table, codec.n_codebooks * LONG_TABLE)
    return Scaling(digits, unit, np.float32(-unit * codec.n_codebooks * _TOP / 2), variance)


@inline
def _precision(unit: float, count: int, tolerance: float) -> tuple[int, float, np.float32]:
    """The digits that a sum of `count` entries needs, the last one's worth, and the variance."""
    digits, finest, variance = 1, 1.0, np.float64(unit) * unit * count / 12
    while digits < MOST_DIGITS and variance > tolerance:
        digits, finest, variance = digits + 1, finest / _BASE, variance / _BASE**2
    return digits, finest, np.float32(variance)


@inline
def _store_digits(entries: Any, digits: int, table: Pointer, stride: int) -> None:
    for digit in range(digits):
        whole = to_bytes(entries)
        store(table, digit * stride, whole)
        entries = (entries - to_float(whole)) * _BASE


@inline
def block_sums(
    codec: FlatScheme, work: Workspace, query: Query, block: Pointer, later: Pointer
) -> None:
    """Write to `work.sums`, for 32 rows each: the products with their residuals, the products with
    their codebook vectors, and their modes' scales.

    Meanwhile a `later` block is fetched, a line at a time: a burst would stall this one's loads.
    """
    out = work.sums
    for plane in range(codec.first_plane >> 1):
        prefetch(later, 2 * plane * BLOCK)
    prefetch(later, codec.planes * BLOCK)
    planes = (codec.planes - codec.first_plane + 3) & -4
    residuals_0 = residuals_1 = splat(query.nibbles.offset)
    unit = query.nibbles.unit
    for digit in range(query.nibbles.digits):
        for first in range(0, planes, _MOST_PLANES):
            codes = ahead(block, (codec.first_plane + first) * BLOCK)
            tables = ahead(work.nibble_tables, (digit * planes + first) * _PLANE_TABLES)
            count = planes - first if planes - first < _MOST_PLANES else _MOST_PLANES
            both = high = load_as_words(codes, 0) & 0
            coming = ahead(later, (codec.first_plane + first) * BLOCK)
            for plane in range(0, count, 4):
                prefetch(coming, plane * BLOCK)
                prefetch(coming, (plane + 2) * BLOCK)
                found = _two_planes(codes, tables, plane) + _two_planes(codes, tables, plane + 2)
                # A word holds a byte of row i and one of row 16 + i. They are parted afterwards.
                both = both + as_words(found)
                high = high + shift_in_zeros(as_words(found), 8)
            residuals_0 = residuals_0 + to_float(fold(both - (high << 8))) * unit
            residuals_1 = residuals_1 + to_float(fold(high)) * unit
        unit *= np.float32(1 / _BASE)

    shared_0 = shared_1 = splat(query.entries.offset)
    unit = query.entries.unit
    for digit in range(query.entries.digits):
        sums = load_as_words(block, 0) & 0
        for book in range(codec.n_codebooks):
            bit = codec.header_bits + book * codec.entry_bits
            table = ahead(work.entry_tables, (digit * codec.n_codebooks + book) * LONG_TABLE)
            sums = sums + look_up_long(table, _field(block, bit, codec.entry_bits))
        sums_0, sums_1 = evens_and_odds(sums)
        shared_0 = shared_0 + to_float(sums_0) * unit
        shared_1 = shared_1 + to_float(sums_1) * unit
        unit *= np.float32(1 / _BASE)

    modes_0, modes_1 = evens_and_odds(shift_in_zeros(load_as_words(block, BLOCK), 8 - MODE_BITS))
    scales_0 = look_up_floats(load(codec.mode_scales, 0), modes_0)
    scales_1 = look_up_floats(load(codec.mode_scales, 0), modes_1)
    store(out, 0, residuals_0 * scales_0)
    store(out, LANES, residuals_1 * scales_1)
    store(out, BLOCK, shared_0)
    store(out, BLOCK + LANES, shared_1)
    store(out, 2 * BLOCK, scales_0)
    store(out, 2 * BLOCK + LANES, scales_1)


@inline
def _two_planes(codes: Pointer, tables: Pointer, plane: int) -> Any:
    both, at = load_64_bytes(codes, plane * BLOCK), plane * _PLANE_TABLES
    low = look_up_bytes(load_64_bytes(tables, at), both & 15)
    return low + look_up_bytes(load_64_bytes(tables, at + _PLANE_TABLES), shift_in_zeros(both, 4))


@inline
def _field(block: Pointer, bit: int, width: int) -> Any:
    """`width` bits of each of the 32 codes. Within a word, the later plane is the earlier byte."""
    byte, used = bit >> 3, bit & 7
    window = load_as_words(block, (byte ^ 1) * BLOCK) << 8 | load_as_words(
        block, (byte + 1 ^ 1) * BLOCK
    )
    rest = shift_in_zeros(load_as_words(block, (byte + 2 ^ 1) * BLOCK), 8 - used)
    return shift_in_zeros(window << used | rest, 16 - width)
