"""A search of one segment: rank the clusters, scan the best of them, rescore the short lists."""

from typing import Any, NamedTuple

import numpy as np

from quadpca._data.types import Array
from quadpca._simd.compiling import inline, kernel
from quadpca._simd.vectors import LANES, less, load, lowest_bit, put, splat, store, to_float, total
from quadpca.codec.trellis import unpack
from quadpca.index.scan.nibbles import BLOCK, block_sums, gather_stored, make_tables
from quadpca.index.scan.selection import NONE, choose_probes, offer, sort_heap
from quadpca.index.scan.tiles import tile_products

_CHUNK = 16 * BLOCK  # rows that stay in cache while each query has its turn


class Layout(NamedTuple):
    """A scheme as the kernels read it. Rows of floats are padded to a multiple of sixteen."""

    multiply: bool  # whether a row's term is a factor, not a bias
    header_shift: int
    clusters: Array  # these two by header
    predicted: Array
    windows: Array  # these two are the plan of `unpack`
    constants: Array
    steps: Array  # of each coded axis, boosted
    centroids: Array
    centroid_terms: Array
    centroid_tiles: Array  # the centroids again, as int16 tiles,
    centroid_steps: Array  # in these units
    bit_axes: Array  # these three are of `BitWeights`
    bit_weights: Array
    tolerance: float
    whitening: Array  # these two of the predictor's head
    head_steps: Array


@kernel
def find(
    segment: tuple[Array, Array, Array, Array],
    fields: tuple[Any, ...],
    V: Array,
    offsets: Array,
    forms: Array,
    probes: int,
    keep: int,
    k: int,
) -> tuple[Array, Array]:
    """The ranks and rows of each query's best k, in order.

    `fields` are those of a `Layout`: Numba takes a plain tuple from Python far more quickly.
    """
    layout = Layout(*fields)
    products = tile_products(layout.centroid_tiles, layout.centroid_steps, V)
    for query in range(len(V)):
        for cluster in range(products.shape[1]):
            products[query, cluster] += offsets[query]
    visits = choose_probes(products, layout.centroid_terms, layout.multiply, segment[1], probes)
    shortlists = _scan(segment, layout, V, products, visits, keep)
    return _rescore(segment, layout, V, offsets, forms, shortlists, k)


@kernel
def _scan(
    segment: tuple[Array, Array, Array, Array],
    layout: Layout,
    V: Array,
    products: Array,
    visits: tuple[Array, Array],
    keep: int,
) -> Array:
    """The `keep` best rows for each query, by the centroid and the rough form of the residual.

    It goes cluster by cluster, so that a cluster's codes are read from memory once for the batch.
    """
    blocks, starts, terms, dead = segment
    firsts, queries = visits
    tables, scalings = make_tables(V, layout.bit_axes, layout.bit_weights, layout.tolerance)
    n, table_size, padded = len(V), tables.shape[2] * LANES, terms.shape[1]
    best = np.full((n, keep), -np.inf, np.float32)  # a heap to a query, worst first
    rows = np.full((n, keep), NONE, np.intp)
    ranks = np.empty(BLOCK, np.float32)

    for cluster in range(len(starts) - 1):
        start, stop = starts[cluster], starts[cluster + 1]
        for chunk in range(start - start % BLOCK, stop if stop > start else 0, _CHUNK):
            for i in range(firsts[cluster], firsts[cluster + 1]):
                query = np.uint64(queries[i])
                digits, unit, offset = scalings[query, 0], scalings[query, 1], scalings[query, 2]
                centre = products[query, cluster]
                for first in range(chunk, min(chunk + _CHUNK, stop), BLOCK):
                    low, high = block_sums(blocks, first // BLOCK, tables, queries[i] * table_size)
                    for digit in range(1, int(digits)):
                        at = (digit * n + queries[i]) * table_size
                        finer, share = block_sums(blocks, first // BLOCK, tables, at), 64.0**-digit
                        low, high = low + finer[0] * share, high + finer[1] * share
                    mask = 0
                    for half in range(2):
                        at = first + half * LANES
                        rank = ((high if half else low) * unit + offset) * load(terms, at) + centre
                        term = load(terms, padded + at)
                        rank = rank * term if layout.multiply else rank + term
                        store(ranks, half * LANES, rank)
                        mask |= less(splat(best[query, 0]), rank) << half * LANES
                    mask &= (1 << min(stop - first, BLOCK)) - (1 << max(start - first, 0))
                    while mask:
                        lane = lowest_bit(mask)
                        if not (len(dead) and dead[first + lane]):
                            offer(best, rows, query, ranks[np.uint64(lane)], first + lane)
                        mask &= mask - 1
    return rows


@kernel
def _rescore(
    segment: tuple[Array, Array, Array, Array],
    layout: Layout,
    V: Array,
    offsets: Array,
    forms: Array,
    shortlists: Array,
    k: int,
) -> tuple[Array, Array]:
    """Rank the short lists in floats, and with the prediction.

    A query's product with a prediction is a quadratic in the row's head, whose coefficients are
    that query's row of `forms`. So a candidate costs one pass over them, not a whole decode.
    """
    blocks, _, terms, _ = segment
    centroids, steps, whitening = layout.centroids, layout.steps, layout.whitening
    (n, keep), q, padded = shortlists.shape, len(whitening), centroids.shape[1]
    words = np.zeros((blocks.shape[1] // 2 + 1, LANES), np.int16)
    levels, Y = np.empty((len(steps), LANES), np.int16), np.ones((q + 1, LANES), np.float32)
    lanes, headers = np.zeros((3, LANES), np.float32), np.zeros(LANES, np.intp)
    best, rows = np.full((n, k), -np.inf, np.float32), np.full((n, k), NONE, np.intp)
    v, zero = np.zeros(padded, np.float32), splat(np.float32(0))

    for query in range(n):
        for j in range(V.shape[1]):
            v[j] = V[query, j]
        for first in range(0, keep, LANES):
            count = min(LANES, keep - first)
            for lane in range(count):
                row = max(shortlists[query, first + lane], 0)
                headers[lane] = gather_stored(blocks, row, lane, words) >> layout.header_shift
                lanes[0, lane] = terms[0, row]
                cluster = np.uint64(layout.clusters[headers[lane]])
                for j in range(q):
                    put(Y, (j + 1) * LANES + lane, centroids[cluster, j])
            unpack(words, (layout.windows, layout.constants), levels)
            residual = zero
            for j in range(len(steps)):
                residual = residual + to_float(load(levels, j * LANES)) * (v[j] * steps[j])
            store(lanes, LANES, residual * load(lanes, 0))
            for j in range(q):
                offset = to_float(load(levels, j * LANES)) * load(lanes, 0) * layout.head_steps[j]
                store(Y, (j + 1) * LANES, (load(Y, (j + 1) * LANES) + offset) * whitening[j])
            if q:
                store(lanes, 2 * LANES, _quadratic(forms[query], Y))
            for lane in range(count):
                row, header = shortlists[query, first + lane], headers[lane]
                if row == NONE:
                    continue
                sums, at = zero, layout.clusters[header] * padded
                for j in range(0, padded, LANES):
                    sums = sums + load(v, j) * load(centroids, at + j)
                rank = total(sums) + lanes[1, lane] + offsets[query]
                rank += lanes[2, lane] if layout.predicted[header] else np.float32(0)
                rank = rank * terms[2, row] if layout.multiply else rank + terms[2, row]
                offer(best, rows, query, rank, row)
        sort_heap(best, rows, query)
    return best, rows


@inline
def _quadratic(form: Array, Y: Array) -> Any:
    """Σ form[ij]·yᵢyⱼ over i ≤ j, in the order of `Products`."""
    zero = splat(np.float32(0))
    whole, at, p = zero, 0, len(Y)
    for i in range(p):
        a, b, c, d, j = zero, zero, zero, zero, i
        while j + 4 <= p:
            a = a + load(Y, j * LANES) * form[np.uint64(at)]
            b = b + load(Y, (j + 1) * LANES) * form[np.uint64(at + 1)]
            c = c + load(Y, (j + 2) * LANES) * form[np.uint64(at + 2)]
            d = d + load(Y, (j + 3) * LANES) * form[np.uint64(at + 3)]
            j, at = j + 4, at + 4
        while j < p:
            a = a + load(Y, j * LANES) * form[np.uint64(at)]
            j, at = j + 1, at + 1
        whole = whole + (a + b + (c + d)) * load(Y, i * LANES)
    return whole
