"""Stacks of small symmetric matrices. Each is stored as a triangle: a row of its upper entries."""

from functools import cache
from math import isqrt

import numpy as np

from quadpca._data.types import Array


@cache
def upper(size: int) -> tuple[Array, Array]:
    """The row numbers and the column numbers of a triangle's entries."""
    first, second = np.triu_indices(size)
    return first, second


def outer_products(vectors: Array) -> Array:
    """The triangle of vvᵀ for each row v."""
    first, second = upper(vectors.shape[1])
    return np.take(vectors, first, axis=1) * np.take(vectors, second, axis=1)


def full_matrices(triangles: Array) -> Array:
    """The symmetric matrix that each triangle stands for."""
    return np.take(triangles, places(isqrt(2 * triangles.shape[-1])), axis=-1)


def solve(triangles: Array, vectors: Array) -> tuple[Array, Array, Array]:
    """A⁻¹b, the triangle of A⁻¹ and ln |A|, where A = I + S and S is positive semi-definite.

    `vectors` has a b in each row. `triangles` has an S for each of them, or one for all. Both
    arguments may be overwritten.
    """
    if len(triangles) > 1:
        from quadpca._simd.sweep import solve_and_invert  # rows without gaps never load Numba

        triangles, vectors = np.ascontiguousarray(triangles), np.ascontiguousarray(vectors)
        return vectors, triangles, solve_and_invert(triangles, vectors)
    size = vectors.shape[1]
    A = full_matrices(triangles[0]) + np.eye(size)
    inverse = np.linalg.inv(A)
    return vectors @ inverse, inverse[upper(size)][None], np.linalg.slogdet(A[None]).logabsdet


@cache
def places(size: int) -> Array:
    """Where each entry of a matrix stands in its triangle."""
    places = np.zeros((size, size), np.intp)
    places[upper(size)] = np.arange(size * (size + 1) // 2)
    return np.maximum(places, places.T)
