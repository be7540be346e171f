"""Products of queries with sixteen fixed rows at once, in 16-bit integers.

A tile holds those rows' values for two axes at a time, interleaved: (axis / 2, lane, 2). Values are
at most `FULL_SCALE` in size.
"""

from typing import Any

import numpy as np

from quadpca._data.types import Array
from quadpca._simd.compiling import inline, kernel
from quadpca._simd.vectors import (
    LANES,
    greatest,
    load,
    maximum,
    pair_products,
    splat,
    store,
    to_float,
    total,
)
from quadpca.codec.levels import FULL_SCALE

_LARGEST_SUM = 0.98 * 2**31 / FULL_SCALE  # of a query's weights, for products to fit in int32
_GROUP = 48  # queries that stay in cache while each tile has its turn


def to_tiles(rows: Array) -> tuple[Array, Array]:
    """Tiles of float rows, and each axis's step."""
    steps = np.abs(rows).max(axis=0) / FULL_SCALE + np.float32(1e-30)
    padded = np.pad(np.rint(rows / steps), ((0, -len(rows) % LANES), (0, len(steps) % 2)))
    tiles = padded.reshape(len(padded) // LANES, LANES, -1, 2).transpose(0, 2, 1, 3)
    return np.ascontiguousarray(tiles, np.int16), steps


@kernel
def tile_products(tiles: Array, steps: Array, V: Array) -> Array:
    """The last columns of V times each tiled row, (queries, rows padded to sixteens)."""
    integers, units = _to_integers(V, steps)
    n, count = len(V), len(tiles)
    products = np.empty((n, count * LANES), np.float32)
    if n == 1:  # six tiles at a time, for want of six queries
        for first in range(0, count, 6):
            _six_products(tiles, _six(first, count), integers, _six(0, 1), units, products)
        return products
    for group in range(0, n, _GROUP):
        for tile in range(count):
            same = tile, tile, tile, tile, tile, tile
            for first in range(group, min(group + _GROUP, n), 6):
                _six_products(tiles, same, integers, _six(first, n), units, products)
    return products


@kernel
def _to_integers(V: Array, steps: Array) -> tuple[Array, Array]:
    """The last columns of V times `steps`, as int16 rows of even length, and each row's unit."""
    width = len(steps)
    integers, units = np.zeros((len(V), width + width % 2), np.int16), np.empty(len(V), np.float32)
    weights = np.zeros(width + -width % LANES, np.float32)
    for i in range(len(V)):
        row = V[i, V.shape[1] - width :]
        for j in range(width):
            weights[j] = row[j] * steps[j]
        sums = largest = splat(np.float32(0))
        for j in range(0, len(weights), LANES):
            sizes = maximum(load(weights, j), load(weights, j) * -1)
            sums, largest = sums + sizes, maximum(sizes, largest)
        units[i] = max(greatest(largest) / 32_000, total(sums) / _LARGEST_SUM, 1e-37)
        inverse = np.float32(1) / units[i]
        for j in range(width):
            integers[i, j] = np.int32(np.rint(weights[j] * inverse))
    return integers, units


@inline
def _six(first: int, stop: int) -> tuple[int, ...]:
    """Six numbers from `first` on, with the last before `stop` repeated to make them up."""
    a, b, c = first, min(first + 1, stop - 1), min(first + 2, stop - 1)
    return a, b, c, min(c + 1, stop - 1), min(c + 2, stop - 1), min(c + 3, stop - 1)


@inline
def _six_products(
    tiles: Array, which: Any, integers: Array, queries: Any, units: Array, out: Array
) -> None:
    """Of six pairs of a tile and a query. Six sums side by side just fit AVX2's registers."""
    a = b = c = d = e = f = splat(np.int32(0))
    for j in range(0, integers.shape[1], 2):
        a = a + _term(tiles, which[0], integers, queries[0], j)
        b = b + _term(tiles, which[1], integers, queries[1], j)
        c = c + _term(tiles, which[2], integers, queries[2], j)
        d = d + _term(tiles, which[3], integers, queries[3], j)
        e = e + _term(tiles, which[4], integers, queries[4], j)
        f = f + _term(tiles, which[5], integers, queries[5], j)
    for i, sums in enumerate((a, b, c, d, e, f)):
        store(out, queries[i] * out.shape[1] + which[i] * LANES, to_float(sums) * units[queries[i]])


@inline
def _term(tiles: Array, tile: int, integers: Array, query: int, j: int) -> Any:
    width = integers.shape[1]
    return pair_products(tiles, (tile * width + j) * LANES, integers, query * width + j)
