"""A few queries' products with many fixed rows, such as a codec's axes, codebooks or predictor."""

import math
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from quadpca._data.types import FLOAT32, Array
from quadpca._simd.compiling import helper, inline
from quadpca._simd.pointers import Pointer, ahead, pointer_at
from quadpca._simd.tiles import (
    ROW_SHIFT,
    TILES_AT_ONCE,
    WRAPPING_IS_QUICKER,
    byte_products,
    half_products,
    wrapping_products,
)
from quadpca._simd.vectors import (
    LANES,
    absolute,
    greatest,
    load,
    maximum,
    nearest_whole,
    splat,
    store,
    to_bytes,
    total,
)


class Precision(IntEnum):
    """The type in which rows are stored and multiplied."""

    HALVES = 0  # float16 rows, and float32 queries
    BYTES = 1  # both rounded to signed bytes
    SMALL_BYTES = 2  # and to so few levels that every product fits in an int16


ROUNDED_PRECISIONS = (Precision.SMALL_BYTES,) * WRAPPING_IS_QUICKER + (Precision.BYTES,)
"""Those that this processor has a use for, quickest first."""


class Rounding(NamedTuple):
    """The limits on a vector once it is rounded to whole numbers."""

    largest: float  # of any value
    length: float


_BYTE = Rounding(127.0, math.inf)
# The product of these two lengths is below 2¹⁵, and so is every product of two such vectors.
_SMALL_ROW, _SMALL_QUERY = Rounding(127.0, 255.0), Rounding(64.0, 128.0)


class Tiles(NamedTuple):
    """What a kernel knows of a `Tiled`."""

    values: int  # an address
    scales: int  # the address of each row's unit
    number: int
    steps: int  # in a tile
    used: int  # of those steps
    precision: int


class Tiled:
    """Rows in the layout that `multiply` reads. `tiles` is valid while this object lives."""

    def __init__(self, rows: Array, precision: Precision) -> None:
        rows = np.pad(rows, ((0, -len(rows) % (TILES_AT_ONCE * LANES)), (0, 0)))
        values: Array
        if precision == Precision.HALVES:
            values, scales = rows.astype(np.float16)[..., None], np.ones(len(rows), FLOAT32)
        else:
            padded = np.pad(rows, ((0, 0), (0, -rows.shape[1] % LANES)))
            integers, scales = round_rows(padded, roundings(precision)[0])
            shifted = integers.astype(np.int16) + _row_shift(precision)
            values = shifted.astype(np.uint8).reshape(len(rows), -1, 4)
        values = aligned(values.reshape(-1, LANES, *values.shape[1:]).transpose(0, 2, 1, 3))
        number, steps, _, self._step_columns = values.shape
        self._arrays, self.width = (values, scales), len(rows)
        addresses = values.ctypes.data, scales.ctypes.data
        self.tiles = Tiles(*addresses, number, steps, steps, int(precision))

    def first_columns(self, count: int) -> Tiles:
        """Tiles for products over only this many columns, rounded up to a multiple of sixteen."""
        steps = math.ceil(count / LANES) * LANES // self._step_columns
        return self.tiles._replace(used=min(steps, self.tiles.steps))

    def first_rows(self, count: int) -> Tiles:
        """Tiles for products with only this many rows, rounded up to whole groups of tiles."""
        number = math.ceil(count / LANES / TILES_AT_ONCE) * TILES_AT_ONCE
        return self.tiles._replace(number=min(number, self.tiles.number))


@inline
def roundings(precision: int) -> tuple[Rounding, Rounding]:
    """Return the limits on rows and on queries."""
    return (_SMALL_ROW, _SMALL_QUERY) if precision == Precision.SMALL_BYTES else (_BYTE, _BYTE)


def round_rows(rows: Array, rounding: Rounding) -> tuple[Array, Array]:
    """Return the rows as whole numbers within these limits, and each row's unit."""
    largest, lengths = np.abs(rows).max(axis=1), np.linalg.norm(rows, axis=1)
    units = _unit(largest, lengths, rows.shape[1], rounding).astype(FLOAT32)
    return np.rint(rows / units[:, None]), units


def aligned(array: Array) -> Array:
    """Return a contiguous copy that starts on a cache line, so that no vector load spans two."""
    room = np.empty(array.nbytes + 64, np.uint8)
    copy = room[-room.ctypes.data % 64 :][: array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


@helper
def multiply(
    tiles: Tiles, V: Pointer, n: int, stride: int, integers: Pointer, units: Pointer, out: Pointer
) -> None:
    """Fill `out`, (n, 16 · tiles), with the products of n queries.

    The queries lie `stride` floats apart in V, each followed by zeros. `integers` and `units` are
    working space: a byte for each of those floats, and two floats for each query.
    """
    values, width = pointer_at(tiles.values, np.uint8), tiles.number * LANES
    if tiles.precision == Precision.HALVES:
        half_products(values, tiles.number, tiles.steps, tiles.used, V, n, stride, out)
        return
    for query in range(n):
        v, rounded = ahead(V, query * stride), ahead(integers, query * stride)
        unit, sum_ = _round_query(v, 4 * tiles.used, roundings(tiles.precision)[1], rounded)
        units[2 * query], units[2 * query + 1] = unit, sum_ * _row_shift(tiles.precision)

    wraps = WRAPPING_IS_QUICKER and tiles.precision == Precision.SMALL_BYTES
    steps = stride // 4
    if wraps:
        wrapping_products(values, tiles.number, tiles.steps, tiles.used, integers, n, steps, out)
    else:
        byte_products(values, tiles.number, tiles.steps, tiles.used, integers, n, steps, out)

    scales = pointer_at(tiles.scales, np.float32)
    for query in range(n):
        row, unit, excess = ahead(out, query * width), units[2 * query], units[2 * query + 1]
        for at in range(0, width, LANES):
            sums = load(row, at) - excess  # what shifting the rows added
            if wraps:
                sums = sums - nearest_whole(sums * 2.0**-16) * 2.0**16
            store(row, at, sums * unit * load(scales, at))


@inline
def _row_shift(precision: int) -> int:
    return 128 if precision == Precision.SMALL_BYTES else ROW_SHIFT


@inline
def _unit(largest: Any, length: Any, size: int, rounding: Rounding) -> Any:
    """The least unit that keeps a vector within the limits. Rounding adds up to ½ to each value."""
    room = rounding.length - math.sqrt(size) / 2
    return np.fmax(largest / rounding.largest, length / room) + 1e-30


@inline
def _round_query(v: Pointer, size: int, rounding: Rounding, out: Pointer) -> tuple[float, float]:
    """Write a query to `out` as signed bytes. Returns their unit and their sum."""
    largest = squares = sums = splat(np.float32(0))
    for at in range(0, size, LANES):
        largest = maximum(absolute(load(v, at)), largest)
        squares = squares + load(v, at) * load(v, at)
    unit = _unit(greatest(largest), math.sqrt(total(squares)), size, rounding)
    for at in range(0, size, LANES):
        integers = nearest_whole(load(v, at) * (1 / unit))
        store(out, at, to_bytes(integers))
        sums = sums + integers
    return unit, total(sums)
