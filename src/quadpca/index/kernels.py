"""The two stages of a search: scan the probed clusters, then rescore each query's short list."""

from typing import Any

import numpy as np

from quadpca._core.types import Array
from quadpca.codec.simd import (
    LANES,
    count_bits,
    inline,
    interleave,
    kernel,
    less,
    load,
    lowest_bit,
    maximum,
    minimum,
    pair_products,
    put,
    splat,
    store,
    to_float,
)
from quadpca.codec.trellis import gather, unpack

NONE = -1  # an empty place in a short list


@kernel
def choose_probes(
    products: Array, terms: Array, multiply: bool, starts: Array, count: int
) -> tuple[Array, Array]:
    """For each cluster, the queries that rank it among their best `count`, as (starts, queries).

    Empty clusters do not count. The last holds the rows outside the trained range, and every
    query probes it.
    """
    n, clusters = products.shape[0], products.shape[1] - 1
    penalties = np.where(starts[1:-1] > starts[:-2], np.float32(0), np.float32(-np.inf))
    ranks = np.full(-(-clusters // LANES) * LANES, -np.inf, np.float32)
    probes, ends = np.empty(n * (clusters + 1), np.int32), np.empty(n, np.intp)
    firsts, used = np.zeros(clusters + 3, np.intp), 0
    for query in range(n):
        row = products[query]
        for k in range(clusters):
            ranks[k] = (row[k] * terms[k] if multiply else row[k] + terms[k]) + penalties[k]
        threshold = splat(_threshold(ranks, count))
        for first in range(0, clusters, LANES):
            mask = less(threshold, load(ranks, first))
            while mask:
                put(probes, used, first + lowest_bit(mask))
                used, mask = used + 1, mask & (mask - 1)
        probes[used] = clusters
        ends[query] = used = used + 1
    for k in probes[:used]:
        firsts[k + 2] += 1
    firsts, queries, query = np.cumsum(firsts), np.empty(used, np.int32), 0
    for i in range(used):
        query += i == ends[query]
        queries[firsts[probes[i] + 1]] = query
        firsts[probes[i] + 1] += 1
    return firsts, queries


@inline
def _threshold(ranks: Array, count: int) -> np.float32:
    """A value with `count` ranks above it, or a few more. Counting vectorises; a heap would not."""
    low, high = splat(np.float32(np.inf)), splat(np.float32(-np.inf))
    ends = np.empty(2 * LANES, np.float32)
    for first in range(0, len(ranks), LANES):
        values = load(ranks, first)
        low = minimum(values + values * 0, low)  # −inf becomes NaN, which never wins
        high = maximum(values, high)
    store(ends, 0, low)
    store(ends, LANES, high)
    under, over, answer = ends[:LANES].min(), ends[LANES:].max(), np.float32(-np.inf)
    for _ in range(24):
        middle, above = np.float32(0.35) * under + np.float32(0.65) * over, 0
        for first in range(0, len(ranks), LANES):
            above += count_bits(less(splat(middle), load(ranks, first)))
        if above < count:
            over = middle
        else:
            under = answer = middle
            if above <= count + count // 16:
                break
    return answer


@kernel
def scan(
    segment: tuple[Array, Array, Array, Array],
    layout: tuple[Array, int, Array, Array, Array],
    multiply: bool,
    weights: Array,
    products: Array,
    probes: tuple[Array, Array],
    keep: int,
) -> Array:
    """The `keep` best rows for each query, by centroid and residual alone.

    Sixteen rows are unpacked once for all the queries that probe their cluster, and then
    multiplied with four queries at a time in 16-bit integers.
    """
    codes, starts, terms, dead = segment
    runs, header_shift, scales, _, _ = layout
    firsts, queries = probes
    integers, units = _to_integers(weights)
    width = integers.shape[1]
    words = np.zeros((codes.shape[1] // 2 + 2, LANES), np.int16)
    levels, pairs = np.zeros((width, LANES), np.int16), np.empty((width, LANES), np.int16)
    lanes = np.zeros((4, LANES), np.float32)  # scale, factor, bias, and room for the scores
    lanes[1] = 1
    best = np.full((len(weights), keep), -np.inf, np.float32)  # a heap to a query, worst first
    rows = np.full((len(weights), keep), NONE, np.intp)

    for cluster in range(len(starts) - 1):
        begin, end = firsts[cluster], firsts[cluster + 1]
        if begin == end:
            continue
        for first in range(starts[cluster], starts[cluster + 1], LANES):
            alive = 0
            for lane in range(min(LANES, starts[cluster + 1] - first)):
                row = np.uint64(first + lane)
                lanes[0, lane] = scales[gather(codes, first + lane, lane, words) >> header_shift]
                lanes[1 if multiply else 2, lane] = terms[row, 0]
                alive |= (len(dead) == 0 or not dead[row]) << lane
            unpack(words, runs, levels)
            for at in range(0, width * LANES, 2 * LANES):
                store(pairs, at, interleave(load(levels, at), load(levels, at + LANES)))

            i, zero = begin, splat(np.int32(0))
            while i < end:
                if i + 4 <= end:
                    a, b, c, d = zero, zero, zero, zero
                    qa, qb, qc, qd = queries[i], queries[i + 1], queries[i + 2], queries[i + 3]
                    for j in range(0, width, 2):
                        a = a + pair_products(pairs, j * LANES, integers, qa * width + j)
                        b = b + pair_products(pairs, j * LANES, integers, qb * width + j)
                        c = c + pair_products(pairs, j * LANES, integers, qc * width + j)
                        d = d + pair_products(pairs, j * LANES, integers, qd * width + j)
                    sums, done = (a, b, c, d), 4
                else:
                    a, qa = zero, queries[i]
                    for j in range(0, width, 2):
                        a = a + pair_products(pairs, j * LANES, integers, qa * width + j)
                    sums, done = (a, a, a, a), 1
                for which in range(done):
                    query = np.uint64(queries[i + which])
                    ranks = to_float(sums[which]) * load(lanes, 0) * units[query]
                    ranks = (ranks + products[query, cluster]) * load(lanes, LANES)
                    ranks = ranks + load(lanes, 2 * LANES)
                    mask = less(splat(best[query, 0]), ranks) & alive
                    store(lanes, 3 * LANES, ranks)
                    while mask:
                        lane = lowest_bit(mask)
                        _offer(best, rows, query, lanes[3, np.uint64(lane)], first + lane)
                        mask &= mask - 1
                i += done
    return rows


@inline
def _to_integers(weights: Array) -> tuple[Array, Array]:
    """int16 rows of even length whose products with any levels fit in int32, and their units."""
    n, width = weights.shape
    integers, units = np.zeros((n, width + width % 2), np.int16), np.empty(n, np.float32)
    for i in range(n):
        largest, total = np.float32(0), np.float32(0)
        for j in range(width):
            largest, total = max(largest, abs(weights[i, j])), total + abs(weights[i, j])
        units[i] = max(largest / 32_000, total / 500_000, 1e-37)
        inverse = np.float32(1) / units[i]
        for j in range(width):
            integers[i, j] = np.int32(np.rint(weights[i, j] * inverse))
    return integers, units


@inline
def _offer(best: Array, rows: Array, query: Any, rank: float, row: int) -> None:
    """Replace the worst of a query's heap, if `rank` beats it."""
    if rank > best[query, 0]:
        _sink(best, rows, query, best.shape[1], rank, row)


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


@kernel
def rescore(
    segment: tuple[Array, Array, Array, Array],
    layout: tuple[Array, int, Array, Array, Array],
    multiply: bool,
    weights: Array,
    products: Array,
    head: tuple[Array, Array],
    forms: Array,
    shortlists: Array,
    k: int,
) -> tuple[Array, Array]:
    """The ranks and rows of each query's best k, in order, in floats and with the prediction.

    A query's product with a prediction is a quadratic in the row's head, whose coefficients are
    that query's row of `forms`. So a candidate costs one pass over them, not a whole decode.
    """
    codes, _, terms, _ = segment
    runs, header_shift, scales, clusters, predicted = layout
    centroids, steps = head  # both whitened
    (n, keep), width, q = shortlists.shape, weights.shape[1], len(steps)
    words = np.zeros((codes.shape[1] // 2 + 2, LANES), np.int16)
    levels, Z = np.empty((width, LANES), np.int16), np.zeros((q + 1, LANES), np.float32)
    lanes, headers = np.zeros((3, LANES), np.float32), np.zeros(LANES, np.intp)
    best, rows = np.full((n, k), -np.inf, np.float32), np.full((n, k), NONE, np.intp)

    for query in range(n):
        for first in range(0, keep, LANES):
            count = min(LANES, keep - first)
            for lane in range(count):
                row = max(shortlists[query, first + lane], 0)
                headers[lane] = gather(codes, row, lane, words) >> header_shift
                lanes[0, lane] = scales[headers[lane]]
                centroid = centroids[clusters[headers[lane]]]
                for j in range(q):
                    put(Z, (j + 1) * LANES + lane, centroid[j])
            unpack(words, runs, levels)
            total = splat(np.float32(0))
            for j in range(width):
                total = total + to_float(load(levels, j * LANES)) * weights[query, j]
            store(lanes, LANES, total * load(lanes, 0))
            if q:
                for j in range(q):
                    residual = to_float(load(levels, j * LANES)) * load(lanes, 0) * steps[j]
                    store(Z, (j + 1) * LANES, load(Z, (j + 1) * LANES) + residual)
                Z[0] = 1
                store(lanes, 2 * LANES, _quadratic(forms[query], Z))
            for lane in range(count):
                row, header = shortlists[query, first + lane], headers[lane]
                if row != NONE:
                    rank = lanes[1, lane] + products[query, clusters[header]]
                    rank += lanes[2, lane] if predicted[header] else np.float32(0)
                    rank = rank * terms[row, 1] if multiply else rank + terms[row, 1]
                    _offer(best, rows, query, rank, row)
        for size in range(k - 1, 0, -1):  # heapsort
            rank, row = best[query, size], rows[query, size]
            best[query, size], rows[query, size] = best[query, 0], rows[query, 0]
            _sink(best, rows, query, size, rank, row)
    return best, rows


@inline
def _quadratic(form: Array, Y: Array) -> Any:
    """Σ form[ij]·yᵢyⱼ over i ≤ j, in the order of `Products`."""
    zero = splat(np.float32(0))
    total, at, p = zero, np.uint64(0), len(Y)
    for i in range(p):
        a, b, c, d, j = zero, zero, zero, zero, i
        while j + 4 <= p:
            a = a + load(Y, j * LANES) * form[at]
            b = b + load(Y, (j + 1) * LANES) * form[at + np.uint64(1)]
            c = c + load(Y, (j + 2) * LANES) * form[at + np.uint64(2)]
            d = d + load(Y, (j + 3) * LANES) * form[at + np.uint64(3)]
            j, at = j + 4, at + np.uint64(4)
        while j < p:
            a = a + load(Y, j * LANES) * form[at]
            j, at = j + 1, at + np.uint64(1)
        total = total + (a + b + (c + d)) * load(Y, i * LANES)
    return total
