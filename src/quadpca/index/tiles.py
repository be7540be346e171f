"""Products of queries with sixteen fixed rows at once, in 16-bit integers.

A tile holds those rows' values for two axes at a time, interleaved: (axis / 2, lane, 2). Values are
at most `FULL_SCALE` in size.
"""

from typing import Any

import numpy as np

from quadpca._core.types import Array
from quadpca.codec.levels import FULL_SCALE
from quadpca.codec.simd import (
    LANES,
    greatest,
    inline,
    kernel,
    load,
    maximum,
    pair_products,
    splat,
    store,
    to_float,
    total,
)

_LARGEST_SUM = 0.98 * 2**31 / FULL_SCALE  # of a query's weights, for products to fit in int32
_GROUP = 32  # queries that stay in cache while each tile has its turn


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
    n, width, size = len(V), len(tiles) * LANES, integers.shape[1] * LANES
    products = np.empty((n, width), np.float32)
    for group in range(0, n, _GROUP):
        for tile in range(len(tiles)):
            for first in range(group, min(group + _GROUP, n), 4):
                last = min(first + 4, n) - 1
                if first == last:
                    sums = _one_product(tiles, tile * size, integers, first)
                else:
                    four = first, first + 1, min(first + 2, last), last
                    sums = _four_products(tiles, tile * size, integers, four)
                for query in range(first, last + 1):
                    values = to_float(sums[query - first]) * units[query]
                    store(products, query * width + tile * LANES, values)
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
def _four_products(tiles: Array, at: int, integers: Array, queries: Any) -> Any:
    width = integers.shape[1]
    a = b = c = d = splat(np.int32(0))
    for j in range(0, width, 2):
        a = a + pair_products(tiles, at + j * LANES, integers, queries[0] * width + j)
        b = b + pair_products(tiles, at + j * LANES, integers, queries[1] * width + j)
        c = c + pair_products(tiles, at + j * LANES, integers, queries[2] * width + j)
        d = d + pair_products(tiles, at + j * LANES, integers, queries[3] * width + j)
    return a, b, c, d


@inline
def _one_product(tiles: Array, at: int, integers: Array, query: int) -> Any:
    """In the same form as `_four_products`."""
    width, a = integers.shape[1], splat(np.int32(0))
    for j in range(0, width, 2):
        a = a + pair_products(tiles, at + j * LANES, integers, query * width + j)
    return a, a, a, a
