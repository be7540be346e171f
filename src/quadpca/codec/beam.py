"""Choose a centroid and an entry of each codebook, so that their sum is near a row.

Half the weighted squared distance from y to a sum of vectors is, but for a constant,

    Σ (‖c‖²/2 − y·c)  +  Σ c·c′   over the vectors c, and over their pairs.

One matrix product gives the first terms, and the second come from a table. The search goes through
the codebooks in order, and keeps the best few paths so far: the beam.
"""

import numpy as np

from quadpca._data.types import FLOAT32, Array
from quadpca._simd.blending import where_less
from quadpca._simd.compiling import inline, kernel
from quadpca._simd.vectors import LANES, less, load, lowest_bit, minimum, splat, store, to_float

WIDTH = 16


class Beam:
    """The tables for one set of centroids (K, r), codebooks (M, 2^b, r) and axis weights (r,)."""

    def __init__(self, centroids: Array, codebooks: Array, weights: Array) -> None:
        count, size, width = codebooks.shape
        vectors = codebooks.reshape(-1, width)
        self._weighted = vectors * weights.astype(FLOAT32)
        self._halves = np.vecdot(vectors, self._weighted) / 2
        self._shape = count, size

        # For each codebook, a row of products for each vector that can come before it in a path.
        earlier = np.vstack([centroids, vectors])
        heights = len(centroids) + size * np.arange(count)
        self._first_rows = np.append(0, np.cumsum(heights))
        self._products = np.empty((heights.sum(), size), np.int16)
        self._units = np.empty(heights.sum(), FLOAT32)
        for m, weighted in enumerate(self._weighted.reshape(codebooks.shape)):
            rows = slice(*self._first_rows[m : m + 2])
            _to_int16(earlier[: heights[m]] @ weighted.T, self._products[rows], self._units[rows])

    def costs(self, Y: Array) -> Array:
        """‖c‖²/2 − y·c for each row and entry, (n, M, 2^b)."""
        products = Y @ self._weighted.T
        return np.subtract(self._halves, products, out=products).reshape(len(Y), *self._shape)

    def search(
        self, costs: Array, clusters: Array, cluster_costs: Array, width: int = WIDTH
    ) -> tuple[Array, Array]:
        """Each row's cluster, of those (n, s) that it may start from, and its entries (n, M)."""
        tables = self._products, self._units, self._first_rows
        paths = _search(costs, clusters, cluster_costs.astype(FLOAT32), tables, width)
        return paths[:, 0], np.ascontiguousarray(paths[:, 1:])


@kernel
def add_entries(codebooks: Array, entries: Array, gains: Array, out: Array) -> None:
    """Add to each row of `out` its gain times the sum of its entries' vectors."""
    for i in range(len(entries)):
        row, gain = out[i], gains[i]
        for m in range(len(codebooks)):
            vector = codebooks[m, entries[i, m]]
            for j in range(len(row)):
                row[j] += gain * vector[j]


@kernel
def _to_int16(products: Array, out: Array, units: Array) -> None:
    """The search waits on memory, so the table is kept at half the size."""
    for i in range(len(products)):
        units[i] = max(np.abs(products[i]).max(), 1e-30) / 32767
        inverse = np.float32(1) / units[i]
        for j in range(products.shape[1]):
            out[i, j] = np.rint(products[i, j] * inverse)


@kernel
def _search(
    costs: Array, clusters: Array, cluster_costs: Array, tables: tuple[Array, ...], width: int
) -> Array:
    products, units, first_rows = tables
    n, count, size = costs.shape
    n_centroids = first_rows[1]
    found = np.empty((n, 1 + count), np.intp)
    room = max(width, clusters.shape[1])
    paths, longer = np.zeros((room, 1 + count), np.intp), np.zeros((room, 1 + count), np.intp)
    totals, new_totals = np.empty(room, np.float32), np.empty(room, np.float32)
    steps = np.empty(room, np.intp)  # a path's number times `size`, plus the entry that extends it
    rows = np.empty(count, np.intp)
    lane_totals, lane_entries = np.empty(LANES, np.float32), np.empty(LANES, np.int32)
    for i in range(n):
        alive = clusters.shape[1]
        for path in range(alive):
            paths[path, 0] = clusters[i, path]
            totals[path] = cluster_costs[i, path]
        for m in range(count):
            kept = min(width if m < count - 1 else 1, alive * LANES)
            new_totals[:] = np.inf
            steps[:] = 0
            for path in range(alive):
                rows[0] = first_rows[m] + paths[path, 0]
                for j in range(m):
                    rows[1 + j] = first_rows[m] + n_centroids + j * size + paths[path, 1 + j]
                best, entries = _extend(costs, (i * count + m) * size, products, units, rows, m + 1)
                best = best + totals[path]
                store(lane_totals, 0, best)
                store(lane_entries, 0, entries)
                promising = less(best, splat(new_totals[kept - 1]))
                while promising:
                    lane = lowest_bit(promising)
                    step = path * size + lane_entries[lane] + lane
                    insert_sorted(new_totals, steps, kept, lane_totals[lane], step)
                    promising &= promising - 1
            for path in range(kept):
                parent, entry = divmod(steps[path], size)
                for j in range(1 + m):
                    longer[path, j] = paths[parent, j]
                longer[path, 1 + m] = entry
            paths, longer = longer, paths
            totals, new_totals = new_totals, totals
            alive = kept
        found[i] = paths[0]
    return found


@inline
def _extend(
    costs: Array, at: int, products: Array, units: Array, rows: Array, depth: int
) -> tuple[Array, Array]:
    """Try every entry after one path. Each lane sees every sixteenth, and gives its least cost and
    where that entry's group of sixteen starts."""
    size = products.shape[1]
    best, starts = splat(np.float32(np.inf)), splat(np.int32(0))
    for start in range(0, size, LANES):
        cost = load(costs, at + start)
        for j in range(depth):
            row = np.uint64(rows[j])
            cost = cost + to_float(load(products, rows[j] * size + start)) * units[row]
        starts = where_less(cost, best, splat(np.int32(start)), starts)
        best = minimum(cost, best)
    return best, starts


@inline
def insert_sorted(keys: Array, values: Array, count: int, key: float, value: int) -> None:
    """Keep the `count` least keys in ascending order, each with its value."""
    place = count - 1
    if key < keys[place]:
        while place and key < keys[place - 1]:
            keys[place], values[place] = keys[place - 1], values[place - 1]
            place -= 1
        keys[place], values[place] = key, value
