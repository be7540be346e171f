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
_NIBBLE_TOP = _BASE - 1  # four entries add up within a byte
_ENTRY_TOP = 255
_PLANE_TABLES = 4 * LANES  # bytes: a table for each nibble, twice over for its 32 rows
_MOST_PLANES = 256  # that a 16-bit sum can take
_SIGNS = np.array([[(i >> bit & 1) - 0.5 for i in range(16)] for bit in range(4)], FLOAT32)


class Scaling(NamedTuple):
    """A product is offset + unit · Σ table entries."""

    digits: int
    nibble_unit: np.float32
    nibble_offset: np.float32
    entry_unit: np.float32
    entry_offset: np.float32


class Query(NamedTuple):
    v: Pointer  # on the codec's axes
    offset: np.float32
    products: Pointer
    forms: Pointer
    scaling: Scaling


@helper
def make_tables(codec: FlatScheme, work: Workspace, v: Pointer, products: Pointer) -> Scaling:
    """From a query, and its products with the codec's vectors."""
    parts, planes = work.bit_parts, (codec.planes - codec.first_plane + 3) & -4
    widest = np.float32(1e-30)
    for nibble in range(2 * planes):
        width = np.float32(0)
        for i in range(4 * nibble, 4 * nibble + 4):
            bit = 8 * codec.first_plane + i
            parts[i] = v[codec.bit_axes[bit]] * codec.bit_weights[bit]
            width += abs(parts[i])
        widest = width if width > widest else widest
    unit = widest / np.float32(_NIBBLE_TOP - 1)

    digits, finest = 1, 1.0
    while digits < MOST_DIGITS and (unit * finest) ** 2 * planes / 6 > codec.tolerance:
        digits += 1
        finest /= _BASE

    for nibble in range(2 * planes):
        entries = splat(np.float32(_NIBBLE_TOP / 2 + finest / 2))
        for bit in range(4):
            entries = entries + load(_SIGNS, bit * LANES) * (parts[4 * nibble + bit] / unit)
        # Two planes are read together: both their low nibbles' tables, then both high ones'.
        at = (nibble >> 2) * 2 * _PLANE_TABLES + (nibble & 1) * _PLANE_TABLES + (nibble & 2) * LANES
        for half in range(2):
            table = ahead(work.nibble_tables, at + half * LANES)
            _store_digits(entries, digits, table, planes * _PLANE_TABLES)

    size, largest = 1 << codec.entry_bits, splat(np.float32(1e-30))
    by_entry = ahead(products, codec.first_entry)
    for at in range(0, codec.n_codebooks * size, LANES):
        largest = maximum(maximum(load(by_entry, at), load(by_entry, at) * -1), largest)
    entry_unit = greatest(largest) / np.float32(_ENTRY_TOP / 2 - 1)
    for book in range(codec.n_codebooks):
        for at in range(0, size, LANES):
            entries = (
                load(by_entry, book * size + at) * (1 / entry_unit) + (_ENTRY_TOP + finest) / 2
            )
            table = ahead(work.entry_tables, book * LONG_TABLE + at)
            _store_digits(entries, digits, table, codec.n_codebooks * LONG_TABLE)

    offset = np.float32(-unit * planes * _NIBBLE_TOP)
    entry_offset = np.float32(-entry_unit * codec.n_codebooks * _ENTRY_TOP / 2)
    return Scaling(digits, unit, offset, entry_unit, entry_offset)


@inline
def _store_digits(entries: Any, digits: int, table: Pointer, stride: int) -> None:
    for digit in range(digits):
        whole = to_bytes(entries)
        store(table, digit * stride, whole)
        entries = (entries - to_float(whole)) * _BASE


@inline
def block_sums(
    codec: FlatScheme, work: Workspace, scaling: Scaling, block: Pointer, later: Pointer
) -> None:
    """Write to `work.sums` the products with 32 rows' residuals, then with their codebook vectors.

    Meanwhile a `later` block is fetched, a line at a time: a burst would stall this one's loads.
    """
    out = work.sums
    for plane in range(codec.first_plane >> 1):
        prefetch(later, 2 * plane * BLOCK)
    prefetch(later, codec.planes * BLOCK)
    planes = (codec.planes - codec.first_plane + 3) & -4
    residuals_0 = residuals_1 = splat(scaling.nibble_offset)
    shared_0 = shared_1 = splat(scaling.entry_offset)
    unit, entry_unit = scaling.nibble_unit, scaling.entry_unit
    for digit in range(scaling.digits):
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

        sums = load_as_words(block, 0) & 0
        for book in range(codec.n_codebooks):
            bit = codec.header_bits + book * codec.entry_bits
            table = ahead(work.entry_tables, (digit * codec.n_codebooks + book) * LONG_TABLE)
            sums = sums + look_up_long(table, _field(block, bit, codec.entry_bits))
        sums_0, sums_1 = evens_and_odds(sums)
        shared_0 = shared_0 + to_float(sums_0) * entry_unit
        shared_1 = shared_1 + to_float(sums_1) * entry_unit
        unit *= np.float32(1 / _BASE)
        entry_unit *= np.float32(1 / _BASE)

    modes_0, modes_1 = evens_and_odds(shift_in_zeros(load_as_words(block, BLOCK), 8 - MODE_BITS))
    store(out, 0, residuals_0 * look_up_floats(load(codec.mode_scales, 0), modes_0))
    store(out, LANES, residuals_1 * look_up_floats(load(codec.mode_scales, 0), modes_1))
    store(out, BLOCK, shared_0)
    store(out, BLOCK + LANES, shared_1)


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
