"""A query's rough products with stored rows, straight from their bits, two blocks at a time.

Every four bits of a row's trellis symbols (a nibble) index a table of sixteen bytes, and every
codebook entry indexes a table of 1,024. A byte is sometimes too coarse for a table's values, as
for a query far from the mean of tight clusters. Further tables then hold further digits of those
values, and each digit costs one more pass.
"""

from typing import Any, NamedTuple, TypeAlias

import numpy as np

from quadpca._data.types import FLOAT32
from quadpca._simd.compiling import helper, inline
from quadpca._simd.lookups import (
    LONG_TABLE,
    as_bytes,
    as_words,
    load_pair,
    look_up_bytes,
    look_up_long,
)
from quadpca._simd.pointers import Pointer, ahead, prefetch
from quadpca._simd.vectors import (
    LANES,
    absolute,
    greatest,
    load,
    maximum,
    shift_in_zeros,
    splat,
    store,
    to_bytes,
    to_float,
    total,
)
from quadpca.index.scan.blocks import BLOCK
from quadpca.index.scan.layout import MOST_DIGITS, CodecTables, Workspace

_BASE = 64  # of the digits: four of them add up within a byte
_TOP = 4 * (_BASE - 1)  # the largest such sum
_MOST_PLANES = 2 * 2**16 // 2**8  # two planes add a byte to a 16-bit sum
# For each bit of a nibble, whether it counts as −1/2 or +1/2 in each of the sixteen values.
_SIGNS = np.array([[(i >> bit & 1) - 0.5 for i in range(16)] for bit in range(4)], FLOAT32)

BlockPair: TypeAlias = tuple[Pointer, Pointer]


class TableScale(NamedTuple):
    """How to read a set of tables: a product is offset + unit · the sum of the bytes looked up."""

    digits: int
    unit: np.float32
    offset: np.float32
    variance: np.float32  # that rounding the tables adds to a product


class Query(NamedTuple):
    """What the scan knows of one query."""

    v: Pointer  # its coordinates on the codec's axes
    offset: np.float32  # added to its product with every row
    span: np.float32  # its squared distance from a row of rank 0; under dot, its `dot_span`
    ceiling: np.float32  # the rank of a row that equals it; under dot, of a long row along it
    rounding: np.float32  # the deviation that rounding adds to every rank, over ε
    widening: np.float32  # see `dot_intervals.widened`
    products: Pointer  # with the centroids and the codebook entries
    forms: Pointer  # see `rescoring`
    nibbles: TableScale
    entries: TableScale


@helper
def nibble_tables(codec: CodecTables, work: Workspace, v: Pointer, tolerance: float) -> TableScale:
    """Fill a query's nibble tables. Rounding may add a variance of `tolerance` to a product."""
    by_bit, n_nibbles = work.bit_products, 2 * (codec.planes - codec.first_plane)
    axes = ahead(codec.bit_axes, 8 * codec.first_plane)
    weights = ahead(codec.bit_weights, 8 * codec.first_plane)

    # The scan adds up the four nibbles of two planes within a byte. The widest four set the unit.
    widest = np.float32(1e-30)
    for first in range(0, 4 * n_nibbles, LANES):
        for i in range(first, first + LANES):
            by_bit[i] = v[axes[i]] * weights[i]
        widest = max(total(absolute(load(by_bit, first))), widest)
    unit = widest / np.float32(_TOP)
    digits, finest, variance = _precision(unit, n_nibbles, tolerance)

    offset = np.float32(0)
    for nibble in range(n_nibbles):
        values, least = splat(np.float32(0)), np.float32(0)
        for bit in range(4):
            values = values + load(_SIGNS, bit * LANES) * by_bit[4 * nibble + bit]
            least -= abs(by_bit[4 * nibble + bit]) * np.float32(0.5)
        values = (values - least) * (1 / unit) + finest / 2
        _store_digits(values, digits, ahead(work.nibble_tables, nibble * LANES), n_nibbles * LANES)
        offset += least
    return TableScale(digits, unit, offset, variance)


@helper
def entry_tables(
    codec: CodecTables, work: Workspace, products: Pointer, tolerance: float
) -> TableScale:
    """Fill a query's codebook tables from its products with the codec's vectors."""
    size, largest = 1 << codec.entry_bits, splat(np.float32(1e-30))
    by_entry = ahead(products, codec.first_entry)
    for at in range(0, codec.n_codebooks * size, LANES):
        largest = maximum(absolute(load(by_entry, at)), largest)
    unit = greatest(largest) / np.float32(_TOP / 2)
    digits, finest, variance = _precision(unit, codec.n_codebooks, tolerance)
    for book in range(codec.n_codebooks):
        for at in range(0, size, LANES):
            values = load(by_entry, book * size + at) * (1 / unit) + (_TOP + finest) / 2
            table = ahead(work.entry_tables, book * LONG_TABLE + at)
            _store_digits(values, digits, table, codec.n_codebooks * LONG_TABLE)
    return TableScale(digits, unit, np.float32(-unit * codec.n_codebooks * _TOP / 2), variance)


@inline
def _precision(unit: float, count: int, tolerance: float) -> tuple[int, float, np.float32]:
    """Choose how many digits a sum of `count` table values needs.

    Returns that number, the worth of the last digit in units, and the variance of the rounding.
    """
    digits, finest, variance = 1, 1.0, np.float64(unit) * unit * count / 12
    while digits < MOST_DIGITS and variance > tolerance:
        digits, finest, variance = digits + 1, finest / _BASE, variance / _BASE**2
    return digits, finest, np.float32(variance)


@inline
def _store_digits(values: Any, digits: int, table: Pointer, stride: int) -> None:
    store(table, 0, to_bytes(values))
    for digit in range(1, digits):
        values = (values - to_float(to_bytes(values))) * _BASE
        store(table, digit * stride, to_bytes(values))


@inline
def sum_pair(
    codec: CodecTables, work: Workspace, query: Query, blocks: BlockPair, upcoming: BlockPair
) -> None:
    """Write the query's rough products with the rows of two blocks to the workspace.

    `residual_sums` gets the products with the rows' residuals at scale 1, and `entry_sums` those
    with their codebook entries. Each has the first sixteen rows of both blocks, and then the rest.

    Meanwhile the `upcoming` blocks are fetched a cache line at a time, since a burst would stall.
    """
    for plane in range(0, codec.first_plane, 2):
        _fetch(upcoming, plane)
    _fetch(upcoming, codec.planes)
    _sum_entries(codec, work, query.entries, blocks)
    _sum_residuals(codec, work, query.nibbles, blocks, upcoming)


@inline
def _sum_residuals(
    codec: CodecTables, work: Workspace, scale: TableScale, blocks: BlockPair, upcoming: BlockPair
) -> None:
    tables, unit, zeros = work.nibble_tables, scale.unit, as_words(_plane(blocks, 0)) & 0
    fronts = backs = to_float(zeros) + scale.offset
    for _ in range(scale.digits):
        for first in range(codec.first_plane, codec.planes, _MOST_PLANES):
            sums = zeros, zeros
            for plane in range(first, min(first + _MOST_PLANES, codec.planes), 2):
                _fetch(upcoming, plane)
                values = _look_up_nibbles(tables, _plane(blocks, plane))
                more = _look_up_nibbles(ahead(tables, 2 * LANES), _plane(blocks, plane + 1))
                sums, tables = _add_bytes(sums, values + more), ahead(tables, 4 * LANES)
            fronts, backs = _add_sums(fronts, backs, sums, unit)
        unit *= np.float32(1 / _BASE)
    store(work.residual_sums, 0, fronts)
    store(work.residual_sums, BLOCK, backs)


@inline
def _sum_entries(codec: CodecTables, work: Workspace, scale: TableScale, blocks: BlockPair) -> None:
    table, unit, zeros = work.entry_tables, scale.unit, as_words(_plane(blocks, 0)) & 0
    fronts = backs = to_float(zeros) + scale.offset
    mask = (1 << codec.entry_bits) - 1
    for _ in range(scale.digits):
        sums, end = (zeros, zeros), codec.header_bits
        for _ in range(codec.n_codebooks):
            end += codec.entry_bits
            low, high = _bytes_before(blocks, end)
            sums = _add_bytes(sums, look_up_long(table, low & mask, high & mask >> 8))
            table = ahead(table, LONG_TABLE)
        fronts, backs = _add_sums(fronts, backs, sums, unit)
        unit *= np.float32(1 / _BASE)
    store(work.entry_sums, 0, fronts)
    store(work.entry_sums, BLOCK, backs)


@inline
def _plane(blocks: BlockPair, plane: int) -> Any:
    return load_pair(blocks[0], blocks[1], plane * BLOCK)


@inline
def _fetch(blocks: BlockPair, plane: int) -> None:
    """Prefetch a plane and the next, which share a cache line."""
    prefetch(blocks[0], plane * BLOCK)
    prefetch(blocks[1], plane * BLOCK)


@inline
def _look_up_nibbles(tables: Pointer, plane: Any) -> Any:
    low = look_up_bytes(load(tables, 0), plane & 15)
    return low + look_up_bytes(load(tables, LANES), shift_in_zeros(plane, 4))


@inline
def _add_bytes(sums: tuple[Any, Any], values: Any) -> tuple[Any, Any]:
    """Add a byte for each row to 16-bit sums, without widening the bytes.

    A word of `values` holds row i below row 16 + i. The first sum takes whole words, and may wrap
    round. The second takes the high bytes alone, so that `_add_sums` can tell the two rows apart.
    """
    return sums[0] + as_words(values), sums[1] + shift_in_zeros(as_words(values), 8)


@inline
def _add_sums(fronts: Any, backs: Any, sums: tuple[Any, Any], unit: float) -> tuple[Any, Any]:
    """Add the sums of `_add_bytes` to the floats of rows 0 to 15, and to those of rows 16 to 31."""
    words, high_bytes = sums
    return fronts + to_float(words - (high_bytes << 8)) * unit, backs + to_float(high_bytes) * unit


@inline
def _bytes_before(blocks: BlockPair, end: int) -> tuple[Any, Any]:
    """Return the low and the high byte of the sixteen bits that stop at bit `end` of each code."""
    last, spare = end - 1 >> 3, -end & 7
    # A code is a run of little-endian words, so its byte j is in plane j ^ 1.
    earliest = as_words(_plane(blocks, max(last - 2, 0) ^ 1))
    middle, latest = as_words(_plane(blocks, last - 1 ^ 1)), as_words(_plane(blocks, last ^ 1))
    return _straddle(middle, latest, spare), _straddle(earliest, middle, spare)


@inline
def _straddle(earlier: Any, later: Any, shift: int) -> Any:
    """Return (256 · earlier + later) >> shift for each byte, by shifting whole words."""
    from_later = 0x0101 * (0xFF >> shift)
    return as_bytes(shift_in_zeros(later, shift) & from_later | earlier << 8 - shift & ~from_later)
