"""Read and write fields of bits in a code.

A code is a string of little-endian 16-bit words, read from the top bit down. An odd last byte is
the top half of a word.
"""

import numpy as np

from quadpca._data.types import Array
from quadpca._simd.compiling import inline, kernel


@kernel
def write_fields(codes: Array, first_bit: int, width: int, fields: Array) -> None:
    """Write each row of `fields` to its code, `width` bits apiece, over bits that are zero."""
    for row in range(len(fields)):
        for i in range(fields.shape[1]):
            write_field(codes, row, first_bit + i * width, width, fields[row, i])


@kernel
def read_fields(codes: Array, first_bit: int, width: int, count: int) -> Array:
    """`count` fields of `width` bits from each code."""
    fields = np.empty((len(codes), count), np.intp)
    for row in range(len(codes)):
        for i in range(count):
            bit = first_bit + i * width
            window = 0
            for byte in range(bit >> 3, (bit >> 3) + 3):
                window = window << 8 | codes[row, _place(codes, byte)]
            fields[row, i] = window >> (24 - (bit & 7) - width) & ((1 << width) - 1)
    return fields


@inline
def write_field(codes: Array, row: int, bit: int, width: int, value: int) -> None:
    """Write one field. It has at most 16 bits, so it lies within a window of three bytes."""
    window = np.int64(value) << (24 - (bit & 7) - width)
    for byte in range(bit >> 3, ((bit + width - 1) >> 3) + 1):
        codes[row, _place(codes, byte)] |= (window >> 16) & 255
        window <<= 8


@inline
def _place(codes: Array, byte: int) -> int:
    """The index at which a byte is stored, given its place in the order of reading."""
    return min(byte ^ 1, int(codes.shape[1]) - 1)
