"""Passes over the rows of a sparse matrix in CSR form. SciPy's take several times as long."""

import numpy as np

from quadpca._data.types import Array
from quadpca._simd.compiling import kernel
from quadpca._simd.vectors import Vector, loader, store

LANES = 8  # float64 values, which fill a cache line
load = loader(lambda dtype: Vector(dtype, LANES))


@kernel
def add_normal_products(
    starts: Array,
    columns: Array,
    values: Array,
    shifts: Array,
    weights: Array,
    V: Array,
    out: Array,
) -> None:
    """out += BᵀWBV, where B is the matrix with `shifts` as a further column, and W is diagonal.

    V and `out` have a row for each column of B, and LANES columns.
    """
    last = (len(V) - 1) * LANES
    of_shifts = load(out, last)
    for row in range(len(starts) - 1):
        image = load(V, last) * shifts[row]
        other = image * 0.0  # two sums take turns, so that neither waits for its last addition
        for k in range(np.uintp(starts[row]), np.uintp(starts[row + 1])):
            image, other = other, image + load(V, np.intp(columns[k]) * LANES) * values[k]
        image = (image + other) * weights[row]
        for k in range(np.uintp(starts[row]), np.uintp(starts[row + 1])):
            at = np.intp(columns[k]) * LANES
            store(out, at, load(out, at) + image * values[k])
        of_shifts = of_shifts + image * shifts[row]
    store(out, last, of_shifts)


@kernel
def column_sums(starts: Array, columns: Array, values: Array, weights: Array, d: int) -> Array:
    """The weighted sums of each column's cells and of their squares, (2, d).

    A cell may be stored in several parts, which are added up before it is squared.
    """
    sums, cells = np.zeros((2, d)), np.zeros(d)
    for row in range(len(starts) - 1):
        for k in range(np.uintp(starts[row]), np.uintp(starts[row + 1])):
            cells[np.uintp(columns[k])] += values[k]
        for k in range(np.uintp(starts[row]), np.uintp(starts[row + 1])):
            column = np.uintp(columns[k])
            sums[0, column] += weights[row] * cells[column]
            sums[1, column] += weights[row] * cells[column] ** 2
            cells[column] = 0
    return sums
