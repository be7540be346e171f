"""Matrix products in 8-bit integers.

Where the processor has VNNI, they are four times as fast as in float32. Their error is a few
percent of a typical product.
"""

import numpy as np

from quadpca._data.types import FLOAT32, Array
from quadpca._simd.compiling import kernel
from quadpca._simd.pointers import ahead
from quadpca._simd.products import ROUNDED_PRECISIONS, Precision, Tiled, Tiles, multiply
from quadpca._simd.tiles import QUERIES_AT_ONCE
from quadpca._simd.vectors import LANES, load, store

# Small bytes lose more the more columns share their range. Up to here, they lose less than a tenth
# of a typical product.
_MOST_ROUGH_COLUMNS = 1024


class ByteProducts:
    """Products with the fixed `rows`. It holds addresses, so it must not be copied or pickled.

    A fit asks for `rough` ones, which are coarser on processors where that makes them quicker.
    """

    def __init__(self, rows: Array, rough: bool = False) -> None:
        may_be_small = rough and rows.shape[1] <= _MOST_ROUGH_COLUMNS
        self._tiled = Tiled(rows, ROUNDED_PRECISIONS[0] if may_be_small else Precision.BYTES)
        self._count = len(rows)

    def of(self, V: Array) -> Array:
        """V @ rows.T, followed by columns of padding."""
        padding = -V.shape[1] % LANES
        return self._multiply(np.pad(V, ((0, 0), (0, padding))) if padding else V)

    def of_monomials(self, Z: Array) -> Array:
        """The monomials of each row of Z, times rows.T."""
        return self._multiply(_monomials(np.ascontiguousarray(Z)))[:, : self._count]

    def _multiply(self, V: Array) -> Array:
        V = np.ascontiguousarray(V, FLOAT32)
        room = len(V) + QUERIES_AT_ONCE
        out = np.empty((room, self._tiled.width), FLOAT32)
        integers = np.empty((room, V.shape[1]), np.uint8)
        _multiply(tuple(self._tiled.tiles), V, integers, np.empty(2 * room, FLOAT32), out)
        return out[: len(V)]


@kernel
def _multiply(fields: tuple[int, ...], V: Array, integers: Array, units: Array, out: Array) -> None:
    n, stride = V.shape
    tiles = Tiles(*fields)
    multiply(tiles, ahead(V, 0), n, stride, ahead(integers, 0), ahead(units, 0), ahead(out, 0))


@kernel
def _monomials(Z: Array) -> Array:
    """For each row z, with y = (1, z): the yᵢyⱼ for i ≤ j, ordered by i and then j; then zeros.

    The last store for each i spills zeros past its end, which the next i overwrites.
    """
    p = Z.shape[1] + 1
    size = p * (p + 1) // 2
    stride = (size + 2 * LANES - 1) // LANES * LANES
    out = np.empty((len(Z), stride), np.float32)
    y = np.zeros(p + LANES, np.float32)
    y[0] = 1
    for row in range(len(Z)):
        for i in range(1, p):
            y[i] = Z[row, i - 1]
        at = row * stride
        for i in range(p):
            for j in range(i, p, LANES):
                store(out, at + j - i, load(y, j) * y[i])
            at += p - i
    return out
