"""Pick the best few: clusters by a threshold, rows by a heap."""

from typing import Any

import numpy as np

from quadpca._data.types import Array
from quadpca._simd.compiling import inline, kernel
from quadpca._simd.vectors import (
    LANES,
    count_bits,
    greatest,
    less,
    load,
    lowest_bit,
    maximum,
    put,
    splat,
)

NONE = -1  # an empty place in a heap


@kernel
def choose_probes(
    products: Array, terms: Array, multiply: bool, starts: Array, count: int
) -> tuple[Array, Array]:
    """For each cluster, the queries that rank it among their best `count`, as (starts, queries).

    Empty clusters do not count. The last holds the rows outside the trained range, and every
    query probes it.
    """
    n, clusters = len(products), len(starts) - 2
    penalties = np.empty(clusters, np.float32)
    for k in range(clusters):
        penalties[k] = 0 if starts[k + 1] > starts[k] else -np.inf
    ranks = np.full(clusters + -clusters % LANES, -np.inf, np.float32)
    probes, ends = np.empty(n * (clusters + 1), np.int32), np.empty(n, np.intp)
    firsts, used = np.zeros(clusters + 3, np.intp), 0
    for query in range(n):
        for k in range(clusters):
            rank = products[query, k] * terms[k] if multiply else products[query, k] + terms[k]
            ranks[k] = rank + penalties[k]
        threshold = splat(_threshold(ranks, count))
        for first in range(0, clusters, LANES):
            mask = less(threshold, load(ranks, first))
            while mask:
                put(probes, used, first + lowest_bit(mask))
                used, mask = used + 1, mask & (mask - 1)
        probes[used] = clusters
        ends[query] = used = used + 1

    # A counting sort turns the probes of each query into the queries of each cluster.
    for i in range(used):
        firsts[probes[i] + 2] += 1
    for k in range(clusters + 2):
        firsts[k + 1] += firsts[k]
    queries, query = np.empty(used, np.int32), 0
    for i in range(used):
        query += i == ends[query]
        queries[firsts[probes[i] + 1]] = query
        firsts[probes[i] + 1] += 1
    return firsts, queries


@inline
def _threshold(ranks: Array, count: int) -> np.float32:
    """A value with `count` ranks above it, or a few more. Counting vectorises; a heap would not."""
    answer = np.float32(-np.inf)
    highest = lowest = splat(answer)
    for first in range(0, len(ranks), LANES):
        values = load(ranks, first)
        highest = maximum(values, highest)
        lowest = maximum(values * 0 - values, lowest)  # −inf becomes NaN, which never wins
    under, over = -greatest(lowest), greatest(highest)
    for _ in range(24):
        middle, above = (under + over) * np.float32(0.5), 0
        for first in range(0, len(ranks), LANES):
            above += count_bits(less(splat(middle), load(ranks, first)))
        if above < count:
            over = middle
        else:
            under = answer = middle
            if above <= count + count // 16:
                break
    return answer


@inline
def offer(best: Array, rows: Array, query: Any, rank: float, row: int) -> None:
    """Replace the worst of a query's heap, if `rank` beats it."""
    if rank > best[query, 0]:
        _sink(best, rows, query, best.shape[1], rank, row)


@inline
def sort_heap(best: Array, rows: Array, query: int) -> None:
    """Put a query's heap in order, best first."""
    for last in range(best.shape[1] - 1, 0, -1):
        rank, row = best[query, last], rows[query, last]
        best[query, last], rows[query, last] = best[query, 0], rows[query, 0]
        _sink(best, rows, query, last, rank, row)


@inline
def _sink(best: Array, rows: Array, query: Any, length: int, rank: float, row: int) -> None:
    """Put a row at the root of a heap of `length` places, and let it sink to its own."""
    size, one = np.uint64(length), np.uint64(1)
    place, child = np.uint64(0), one
    while child < size:
        child += np.uint64(best[query, min(child + one, size - one)] < best[query, child])
        if best[query, child] >= rank:
            break
        best[query, place], rows[query, place] = best[query, child], rows[query, child]
        place, child = child, child + child + one
    best[query, place], rows[query, place] = rank, row
