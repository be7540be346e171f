"""Exact scores from uncompressed vectors: the reranker, and the yardstick of recall."""

import math
from typing import Any

import numpy as np
from numba import types
from numba.extending import overload

from quadpca._data.types import FLOAT64, Array
from quadpca._linalg.neighbours import top_k
from quadpca._linalg.subspace import unit_rows
from quadpca._simd.compiling import summing_kernel
from quadpca._simd.pointers import ahead, prefetch
from quadpca._simd.vectors import from_half
from quadpca.index.scan.selection import offer, sort_heap

_AHEAD_BYTES = 8192  # of later candidates are on their way while one is scored
_PLAIN_TYPES = {np.dtype(code) for code in ("f4", "f8", "u1", "i1")}


def rerank(
    Q: Array, matrix: Array, rows: Array, ends: Array, metric: str, k: int
) -> tuple[Array, Array]:
    """The exact scores of the best k of each query's candidates, and their places in `rows`.

    The queries' candidate `rows` lie end to end, at least k of each, and stop at the `ends`.
    A `matrix` that is wider than Q has int8 rows that end in m and e, for a scale of m·2ᵉ.
    """
    if matrix.dtype == np.float16:
        matrix = matrix.view(np.uint16)
    elif matrix.dtype not in _PLAIN_TYPES:
        matrix, rows = matrix[rows].astype(FLOAT64), np.arange(len(rows))
    matrix = matrix.view()
    matrix.flags.writeable = False  # mapped or not, one compiled kernel serves
    scores, places = np.empty((len(Q), k)), np.empty((len(Q), k), np.int64)
    Q, rows = Q.astype(FLOAT64, order="C"), rows.astype(np.int64, copy=False)
    if not _rerank(Q, matrix, rows, ends, metric == "l2", metric == "cosine", scores, places):
        raise ValueError(
            "A score is not finite. Look for NaN, infinity or values past 1e150 in the "
            "originals and the queries."
        )
    return scores, places


def exact_neighbours(base: Array, queries: Array, metric: str, k: int) -> Array:
    """The rows of `base` nearest to each query, nearest first."""
    # In float32, a few wild rows or distant groups would drown the differences between neighbours.
    base, queries = base.astype(FLOAT64), queries.astype(FLOAT64)
    bias: Array | float = 0.0
    if metric == "cosine":
        base, queries = unit_rows(base)[0], unit_rows(queries)[0]
    if metric != "dot":  # from the middle, where a large offset takes no digits
        middle = np.median(base[:: len(base) // 100 + 1], axis=0)  # a wild row would move the mean
        zero = (metric == "cosine") & ~base.any(axis=1)  # as far as a row at right angles
        base -= middle
        queries -= middle
        bias = (np.vecdot(base, base) + zero) / 2
    return top_k(queries, lambda Q: Q @ base.T - bias, len(base), k)


def _value(stored: Any) -> float:
    """One value of the originals, where a uint16 holds the bits of a float16."""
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
    """Fill `scores` and `places`, (queries, k). Gives whether every score was finite."""
    d, width, k, total = Q.shape[1], matrix.shape[1], scores.shape[1], len(candidates)
    rows, lead, check = ahead(candidates, 0), _AHEAD_BYTES // (d * matrix.itemsize) + 1, 0.0
    start, matrix_start = 0, ahead(matrix, 0)
    for query in range(len(Q)):
        q, own = ahead(Q, query * d), 0.0
        best, order = ahead(scores, query * k), ahead(places, query * k)
        for j in range(d):
            own += q[j] * q[j]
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
            if normalise and squares > 0 and own > 0:
                product /= math.sqrt(squares) * math.sqrt(own)
            offer(best, order, k, at - start, product, at)
            check += product * 0
        sort_heap(best, order, k)
        if by_distance:
            for j in range(k):
                best[j] = abs(best[j])
        start = ends[query]
    return check == 0
