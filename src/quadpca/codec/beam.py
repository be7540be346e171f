"""Choose a row's path: a centroid and an entry of each codebook, whose sum is near the row.

Half the weighted squared distance from y to a sum of vectors is, but for a constant,

    Σ (‖c‖²/2 − y·c)  +  Σ c·c′   over the vectors c, and over their pairs.

One matrix product gives the first terms, and the second come from a table. The search starts from
a few near centroids, goes through the codebooks in order, and keeps a beam of the best paths.
"""

from typing import NamedTuple

import numpy as np

from quadpca._data.types import FLOAT32, Array
from quadpca._simd.compiling import inline, kernel, summing_kernel
from quadpca._simd.pointers import Pointer, ahead, pointers, prefetch
from quadpca._simd.vectors import (
    LANES,
    less,
    load,
    lowest_bit,
    minimum,
    splat,
    store,
    to_float,
    where_less,
)
from quadpca.codec.byte_products import ByteProducts

STARTS = 4  # near centroids from which a path may start
# A path is also charged this share of the row's plain distance from its centroid. An index finds
# rows by their centroids, and without the charge it would have to probe a third more lists.
_ROUTING = 1.0
# A row's squared distance from its centroid, over that from the mean, below which 8-bit products
# may be too coarse to tell the centroids around it apart.
_TIGHT = 0.15


class Breadth(NamedTuple):
    width: int  # paths in the beam
    finalists: int = 1  # paths that it gives for each row; at most sixteen


class Beam:
    """The tables for one set of centroids (K, r), codebooks (M, 2^b, r) and axis weights (r,)."""

    def __init__(self, centroids: Array, codebooks: Array, weights: Array) -> None:
        count, size, n_axes = codebooks.shape
        vectors = codebooks.reshape(-1, n_axes)
        self._centroids = centroids
        self._centroid_products = ByteProducts(centroids)
        self._centroid_halves = np.vecdot(centroids, centroids) / 2
        self._start_weights = weights + FLOAT32.type(_ROUTING * weights.mean())
        self._halves = (vectors**2 @ weights).reshape(count, size) / 2
        # Half of the weight goes to each side, which evens the axes out for rounding to bytes.
        self._roots = np.sqrt(weights)
        self._entries = ByteProducts(vectors * self._roots)

        # For each codebook, a row of products for each vector that can come before it in a path.
        earlier = np.vstack([centroids, vectors])
        heights = len(centroids) + size * np.arange(count)
        first_rows = np.append(0, np.cumsum(heights))
        products = np.empty((heights.sum(), size), np.int16)
        units = np.empty(heights.sum(), FLOAT32)
        for m, weighted in enumerate(codebooks * weights):
            rows = slice(*first_rows[m : m + 2])
            _to_int16(earlier[: heights[m]] @ weighted.T, products[rows], units[rows])
        self._table = products, units, first_rows

    def starts(self, Y: Array, count: int) -> Array:
        """A few near centroids for each row, of the first `count`."""
        halves = self._centroid_halves[:count]
        starts = _least(self._centroid_products.of(Y), halves, min(STARTS, count))
        offsets = Y - self._centroids[starts[:, 0]]
        tight = np.vecdot(offsets, offsets) < _TIGHT * np.vecdot(Y, Y)
        if tight.any():
            starts[tight] = nearest(Y[tight], self._centroids[:count], STARTS)
        return starts

    def search(
        self, Y: Array, starts: Array, breadth: Breadth, handicap: tuple[Array, Array] | None = None
    ) -> Array:
        """Paths (finalists, n, 1 + M), best first, each from one of its row's `starts` (n, s).

        A `handicap` is earlier paths, and what to add to the cost of repeating each of their steps.
        """
        start_costs = np.empty(starts.shape, FLOAT32)
        _half_distances(Y, self._centroids, starts, self._start_weights, start_costs)
        # An offset is smaller than its row, so loses less to rounding. The table has the rest.
        products = self._entries.of((Y - self._centroids[starts[:, 0]]) * self._roots)
        if handicap is not None:
            paths, costs = handicap
            start_costs += (starts == paths[:, :1]) * costs[:, :1]
            count, size = self._halves.shape
            columns = paths[:, 1:] + size * np.arange(count)
            products[np.arange(len(Y))[:, None], columns] -= costs[:, 1:]
        return _search(products, self._halves, starts, start_costs, self._table, *breadth)


def nearest(Y: Array, centroids: Array, count: int) -> Array:
    """Each row's `count` nearest centroids, nearest first."""
    halves = np.vecdot(centroids, centroids) / 2
    return _least(Y @ centroids.T, halves, min(count, len(centroids)))


def add_entries(codebooks: Array, entries: Array, out: Array, gains: Array | None = None) -> None:
    """Add to each row of `out` the sum of its entries' vectors, times its gain."""
    gains = np.ones(len(out), FLOAT32) if gains is None else gains
    _add_entries(codebooks, np.ascontiguousarray(entries), gains, out)


@kernel
def _add_entries(codebooks: Array, entries: Array, gains: Array, out: Array) -> None:
    for i in range(len(out)):
        row, gain = out[i], gains[i]
        for m in range(len(codebooks)):
            vector = codebooks[m, entries[i, m]]
            for j in range(len(row)):
                row[j] += gain * vector[j]


@kernel
def _least(products: Array, halves: Array, count: int) -> Array:
    found = np.zeros((len(products), count), np.intp)
    costs = np.empty(count, np.float32)
    for i in range(len(products)):
        costs[:] = np.inf
        row, places = ahead(products, i * products.shape[1]), ahead(found, i * count)
        for at in range(0, len(halves), LANES):
            end = min(at + LANES, len(halves))
            if end < at + LANES or less(load(halves, at) - load(row, at), splat(costs[count - 1])):
                for k in range(at, end):
                    _insert(ahead(costs, 0), places, count, halves[k] - row[k], k)
    return found


@summing_kernel
def _half_distances(Y: Array, centroids: Array, starts: Array, weights: Array, out: Array) -> None:
    for i in range(len(Y)):
        for s in range(starts.shape[1]):
            centroid, total = centroids[starts[i, s]], np.float32(0)
            for j in range(len(weights)):
                total += weights[j] * (Y[i, j] - centroid[j]) * (Y[i, j] - centroid[j])
            out[i, s] = total / 2


@kernel
def _to_int16(products: Array, out: Array, units: Array) -> None:
    """The search waits on memory, so the table is kept at half the size."""
    for i in range(len(products)):
        largest = np.float32(1e-30)
        for j in range(products.shape[1]):
            largest = max(largest, abs(products[i, j]))
        units[i] = largest / 32767
        inverse = np.float32(1) / units[i]
        for j in range(products.shape[1]):
            out[i, j] = np.rint(products[i, j] * inverse)


@kernel
def _search(
    products: Array,
    halves: Array,
    starts: Array,
    start_costs: Array,
    table: tuple[Array, Array, Array],
    width: int,
    finalists: int,
) -> Array:
    n = len(products)
    count, size = halves.shape
    pair_products, units, first_rows = table
    n_centroids = first_rows[1]
    found = np.empty((finalists, n, 1 + count), np.intp)
    room = max(width, finalists, starts.shape[1])
    paths, longer = np.zeros((room, 1 + count), np.intp), np.zeros((room, 1 + count), np.intp)
    costs, new_costs = np.empty(room, np.float32), np.empty(room, np.float32)
    steps = np.zeros(room, np.intp)  # a path's number times `size`, plus the entry that extends it
    rows = np.empty(count, np.intp)  # of the table, for the steps of one path
    own_costs = np.empty(size, np.float32)
    lane_costs, lane_entries = np.empty(LANES, np.float32), np.empty(LANES, np.int32)
    extension = pointers((own_costs, pair_products, units, rows))
    for i in range(n):
        alive = starts.shape[1]
        for path in range(alive):
            paths[path, 0] = starts[i, path]
            costs[path] = start_costs[i, path]
        for m in range(count):
            origin = first_rows[m] + starts[i, 0]
            for at in range(0, size, LANES):
                with_origin = to_float(load(pair_products, origin * size + at)) * units[origin]
                with_offset = load(products[i], m * size + at)
                store(own_costs, at, load(halves, m * size + at) - with_offset - with_origin)
            kept = min(width, alive * LANES) if m < count - 1 else finalists
            new_costs[:] = np.inf
            for path in range(alive):
                rows[0] = first_rows[m] + paths[path, 0]
                for j in range(m):
                    rows[1 + j] = first_rows[m] + n_centroids + j * size + paths[path, 1 + j]
                coming = rows[m] + paths[min(path + 1, alive - 1), m] - paths[path, m]
                best, entries = _extend(extension, size, 1 + m, coming)
                best = best + costs[path]
                store(lane_costs, 0, best)
                store(lane_entries, 0, entries)
                promising = less(best, splat(new_costs[kept - 1]))
                while promising:
                    lane = lowest_bit(promising)
                    step = path * size + lane_entries[lane] + lane
                    _insert(ahead(new_costs, 0), ahead(steps, 0), kept, lane_costs[lane], step)
                    promising &= promising - 1
            for path in range(kept):
                parent, entry = divmod(steps[path], size)
                for j in range(1 + m):
                    longer[path, j] = paths[parent, j]
                longer[path, 1 + m] = entry
            paths, longer = longer, paths
            costs, new_costs = new_costs, costs
            alive = kept
        for path in range(finalists):
            for j in range(1 + count):
                found[path, i, j] = paths[path, j]
    return found


@inline
def _extend(arrays: tuple[Pointer, ...], size: int, depth: int, coming: int) -> tuple[Array, Array]:
    """Try every entry after one path. Each lane sees every sixteenth, and gives its least cost and
    where that entry's group of sixteen starts. The `coming` row of the table is prefetched."""
    own_costs, products, units, rows = arrays
    best, groups = splat(np.float32(np.inf)), splat(np.int32(0))
    for group in range(0, size, LANES):
        prefetch(products, coming * size + group)
        cost = load(own_costs, group)
        for j in range(depth):
            cost = cost + to_float(load(products, rows[j] * size + group)) * units[rows[j]]
        groups = where_less(cost, best, splat(np.int32(group)), groups)
        best = minimum(cost, best)
    return best, groups


@inline
def _insert(costs: Pointer, values: Pointer, count: int, cost: float, value: int) -> None:
    """Keep the `count` least costs in ascending order, each with its value."""
    place = count - 1
    if cost < costs[place]:
        while place and cost < costs[place - 1]:
            costs[place], values[place] = costs[place - 1], values[place - 1]
            place -= 1
        costs[place], values[place] = cost, value
