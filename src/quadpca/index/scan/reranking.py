"""Score each query's own candidates exactly, from their uncompressed vectors."""

import math
from typing import Any

import numpy as np
from numba import types
from numba.extending import overload

from quadpca._data.types import FLOAT64, Array
from quadpca._simd.compiling import summing_kernel
from quadpca._simd.pointers import ahead, prefetch
from quadpca._simd.vectors import from_half
from quadpca.index.scan.selection import offer, sort_heap

_LEAD_BYTES = 8192  # of later candidates are on their way from memory while one is scored
_PLAIN_TYPES = {np.dtype(code) for code in ("f4", "f8", "u1", "i1")}


def rerank(
    Q: Array, matrix: Array, rows: Array, ends: Array, metric: str, k: int
) -> tuple[Array, Array]:
    """Return the exact scores of each query's best k candidates, and their places in `rows`.

    A candidate is a row number of `matrix`. Those of all the queries lie end to end in `rows`, at
    least k for each, and `ends` says where each query's stop. If `matrix` is wider than Q, its rows
    are int8 and end in two more values, m and e, which scale the row by m·2ᵉ.
    """
    if matrix.dtype == np.float16:
        matrix = matrix.view(np.uint16)
    elif matrix.dtype not in _PLAIN_TYPES:
        matrix, rows = matrix[rows].astype(FLOAT64), np.arange(len(rows))
    matrix = matrix.view()
    matrix.flags.writeable = False  # so that one compiled kernel serves arrays and mapped files
    scores, places = np.empty((len(Q), k)), np.empty((len(Q), k), np.int64)
    Q, rows = Q.astype(FLOAT64, order="C"), rows.astype(np.int64, copy=False)
    if not _rerank(Q, matrix, rows, ends, metric == "l2", metric == "cosine", scores, places):
        raise ValueError(
            "A score is not finite. Look for NaN, infinity or values past 1e150 in the "
            "originals and the queries."
        )
    return scores, places


def rerank_table(Q: Array, matrix: Array, rows: Array, metric: str, k: int) -> tuple[Array, Array]:
    """Like `rerank`, for a table with a row of candidates for each query. Places are columns."""
    width, matrix = rows.shape[1], np.ascontiguousarray(matrix)
    scores, places = rerank(Q, matrix, rows.ravel(), np.arange(1, len(Q) + 1) * width, metric, k)
    return scores, places % width


def _value(stored: Any) -> float:
    """Return one value of the originals as a float64. A uint16 holds the bits of a float16."""
    raise NotImplementedError("Only kernels call this.")


@overload(_value, jit_options={"forceinline": True})
def _value_in_kernels(stored):  # type: ignore[no-untyped-def]  # Numba wants identical signatures
    if stored == types.uint16:
        return lambda stored: np.float64(from_half(stored))
    return lambda stored: np.float64(stored)


@summing_kernel
def _rerank(
    Q: Array,
    matrix: Array,
    candidates: Array,
    ends: Array,
    by_distance: bool,
    normalise: bool,
    scores: Array,
    places: Array,
) -> bool:
    """Fill `scores` and `places`, (queries, k). Returns whether every score was finite."""
    d, width, k, total = Q.shape[1], matrix.shape[1], scores.shape[1], len(candidates)
    rows, lead, check = ahead(candidates, 0), _LEAD_BYTES // (d * matrix.itemsize) + 1, 0.0
    start, matrix_start = 0, ahead(matrix, 0)
    for query in range(len(Q)):
        q, query_squares = ahead(Q, query * d), 0.0
        best, order = ahead(scores, query * k), ahead(places, query * k)
        for j in range(d):
            query_squares += q[j] * q[j]
        # Finding a row's page takes longer than reading it. In a burst, those searches overlap.
        for at in range(ends[query], ends[min(query + 1, len(Q) - 1)]):
            prefetch(matrix_start, rows[at] * width)
        for at in range(start, ends[query]):
            if at + lead < total:
                for j in range(0, width, 64 // matrix.itemsize):
                    prefetch(ahead(matrix, rows[at + lead] * width), j)
            x, product, squares = ahead(matrix, rows[at] * width), 0.0, 0.0
            scale = math.ldexp(_value(x[d]), int(_value(x[d + 1]))) if width > d else 1.0
            if by_distance:
                for j in range(d):
                    gap = scale * _value(x[j]) - q[j]
                    product -= gap * gap
            else:
                for j in range(d):
                    product += _value(x[j]) * q[j]
                    squares += _value(x[j]) * _value(x[j])
                product, squares = scale * product, scale * scale * squares
            if normalise and squares > 0 and query_squares > 0:
                product /= math.sqrt(squares) * math.sqrt(query_squares)
            offer(best, order, k, at - start, product, at)
            check += product * 0  # NaN, unless the score is finite
        sort_heap(best, order, k)
        if by_distance:
            for j in range(k):
                best[j] = abs(best[j])
        start = ends[query]
    return check == 0
