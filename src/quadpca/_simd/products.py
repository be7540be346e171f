"""A few queries' products with many fixed rows, such as a codec's axes, codebooks or predictor."""

from typing import NamedTuple

import numpy as np

from quadpca._data.types import FLOAT32, Array
from quadpca._simd.compiling import helper, inline
from quadpca._simd.pointers import Pointer, ahead, pointer_at
from quadpca._simd.tiles import ROW_SHIFT, TILES_AT_ONCE, byte_products, half_products
from quadpca._simd.vectors import (
    LANES,
    greatest,
    load,
    maximum,
    splat,
    store,
    to_bytes,
    to_float,
    total,
)

_TOP = 127  # of a signed byte


class Tiled:
    """Rows as `multiply` reads them: in bytes where that is precise enough, else in float16."""

    def __init__(self, rows: Array, in_bytes: bool) -> None:
        rows = np.pad(rows, ((0, -len(rows) % (TILES_AT_ONCE * LANES)), (0, 0)))
        self.width = len(rows)
        values: Array
        if in_bytes:
            whole, scales = round_rows(np.pad(rows, ((0, 0), (0, -rows.shape[1] % LANES))))
            values = (whole + ROW_SHIFT).astype(np.int16).astype(np.uint8).reshape(len(rows), -1, 4)
        else:
            scales = np.ones(len(rows), FLOAT32)
            values = rows.astype(np.float16)[..., None]
        tiles = values.reshape(-1, LANES, *values.shape[1:]).transpose(0, 2, 1, 3)
        self._tiles, self._scales = aligned(tiles), scales
        count, steps = tiles.shape[:2]
        self.fields = (
            self._tiles.ctypes.data,
            scales.ctypes.data,
            count,
            steps,
            steps,
            int(in_bytes),
        )

    def leading(self, columns: int) -> tuple[int, ...]:
        """The `fields` for products over this many columns or a few more, if it is in bytes."""
        tiles = Tiles(*self.fields)
        used = min(-(-columns // LANES) * LANES // 4, tiles.steps)
        return tuple(tiles._replace(used=used) if tiles.in_bytes else tiles)


class Tiles(NamedTuple):
    """The `fields` of a `Tiled`."""

    values: int  # an address
    scales: int  # an address
    number: int
    steps: int
    used: int  # of the steps
    in_bytes: int


def round_rows(rows: Array) -> tuple[Array, Array]:
    """Whole numbers that fit in a signed byte, and each row's unit."""
    units = np.abs(rows).max(axis=1) / _TOP + FLOAT32.type(1e-30)
    return np.rint(rows / units[:, None]), units


def aligned(array: Array) -> Array:
    """A contiguous copy that starts on a cache line, so that no vector load takes two."""
    room = np.empty(array.nbytes + 64, np.uint8)
    copy = room[-room.ctypes.data % 64 :][: array.nbytes].view(array.dtype).reshape(array.shape)
    copy[...] = array
    return copy


@helper
def multiply(
    tiles: Tiles, V: Pointer, n: int, stride: int, integers: Pointer, units: Pointer, out: Pointer
) -> None:
    """Fill `out` (n, width) from n queries, each `stride` floats on and followed by zeros."""
    values, width = pointer_at(tiles.values, np.uint8), tiles.number * LANES
    if not tiles.in_bytes:
        half_products(values, tiles.number, tiles.steps, tiles.used, V, n, stride, out)
        return
    for query in range(n):
        _round(
            ahead(V, query * stride),
            4 * tiles.used,
            ahead(integers, query * stride),
            ahead(units, 2 * query),
        )
    byte_products(values, tiles.number, tiles.steps, tiles.used, integers, n, stride >> 2, out)
    scales = pointer_at(tiles.scales, np.float32)
    for query in range(n):
        row, unit, excess = ahead(out, query * width), units[2 * query], units[2 * query + 1]
        for at in range(0, width, LANES):
            store(row, at, (load(row, at) - excess) * unit * load(scales, at))


@inline
def _round(v: Pointer, size: int, integers: Pointer, out: Pointer) -> None:
    """Round a query to signed bytes. Gives their unit, and what the rows' shift adds to a sum."""
    largest = sums = splat(np.float32(0))
    for at in range(0, size, LANES):
        largest = maximum(maximum(load(v, at), load(v, at) * -1), largest)
    unit = greatest(largest) / np.float32(_TOP) + np.float32(1e-30)
    for at in range(0, size, LANES):
        shifted = to_bytes(load(v, at) * (1 / unit) + 128.5)  # positive, so that this rounds
        store(integers, at, shifted ^ 128)
        sums = sums + (to_float(shifted) - 128)
    out[0] = unit
    out[1] = total(sums) * ROW_SHIFT
