"""Choose a row's path by beam search: a centroid and an entry of each codebook.

The cost of a path is half the weighted squared distance from the row y to the sum of its vectors.
Apart from a constant, that is

    Σ (‖c‖²/2 − y·c)  over its vectors c,  plus  Σ c·c′  over their pairs.

One matrix product gives the first terms, and the second come from a table. The search starts from
a few near centroids and takes the codebooks in order, keeping the best few paths at each step.
"""

from typing import NamedTuple

import numpy as np

from quadpca._data.parallel import imap
from quadpca._data.rows import block_rows, spans
from quadpca._data.types import FLOAT32, Array
from quadpca._simd.compiling import inline, kernel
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
from quadpca.codec.nearest import keep_least, squared_distances

STARTS = 4  # near centroids from which a path may start


class Breadth(NamedTuple):
    """How hard a search looks."""

    width: int  # the paths that are kept at each step
    finalists: int = 1  # the paths that are returned for each row: at most sixteen


class Beam:
    """The tables for one set of centroids (K, r), codebooks (M, 2^b, r) and axis weights (r,)."""

    def __init__(
        self, centroids: Array, codebooks: Array, weights: Array, rough: bool = False
    ) -> None:
        count, size, n_axes = codebooks.shape
        vectors = codebooks.reshape(-1, n_axes)
        self._centroids = centroids
        # A path is also charged the row's plain distance from its centroid. An index finds rows by
        # their centroids, and without that charge it would have to probe a third more lists.
        self._start_weights = weights + weights.mean()
        self._half_norms = (vectors**2 @ weights).reshape(count, size) / 2
        # Rows and entries each take the root of the weights. That evens out the sizes of their
        # values, which lose less when they are rounded to bytes.
        self._roots = np.sqrt(weights)
        self._entries = ByteProducts(vectors * self._roots, rough)

        # The table has a part for each codebook. That has a row for each vector that can come
        # earlier in a path, which holds its products with the codebook's entries.
        earlier = np.vstack([centroids, vectors])
        heights = len(centroids) + size * np.arange(count)
        first_rows = np.append(0, np.cumsum(heights))
        products = np.empty((heights.sum(), size), np.int16)
        units = np.empty(heights.sum(), FLOAT32)
        weighted = codebooks * weights

        def fill(part: tuple[int, slice]) -> None:
            m, span = part
            rows = slice(first_rows[m] + span.start, first_rows[m] + span.stop)
            _to_int16(earlier[span] @ weighted[m].T, products[rows], units[rows])

        step = block_rows(size)
        list(imap(fill, [(m, span) for m in range(count) for span in spans(heights[m], step)]))
        self._table = products, units, first_rows

    def search(
        self, Y: Array, starts: Array, breadth: Breadth, repeats: tuple[Array, Array] | None = None
    ) -> Array:
        """The best paths, (finalists, n, 1 + M). Each begins at one of its row's `starts`.

        `repeats` holds each row's earlier path, and a charge for repeating each step of it.
        """
        start_costs = squared_distances(Y, self._centroids, starts, self._start_weights) / 2
        # The products are those of the offset from the first start, which is smaller than the row
        # and so loses less to rounding. The table supplies the products of that start.
        products = self._entries.of((Y - self._centroids[starts[:, 0]]) * self._roots)
        if repeats is not None:
            paths, charges = repeats
            start_costs += (starts == paths[:, :1]) * charges[:, :1]
            count, size = self._half_norms.shape
            columns = paths[:, 1:] + size * np.arange(count)
            products[np.arange(len(Y))[:, None], columns] -= charges[:, 1:]
        return _search(products, self._half_norms, starts, start_costs, self._table, *breadth)


def path_sums(centroids: Array, codebooks: Array, paths: Array) -> Array:
    """The sum of each path's vectors."""
    sums = centroids[paths[:, 0]]
    add_entries(codebooks, paths[:, 1:], sums)
    return sums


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
def _to_int16(products: Array, out: Array, units: Array) -> None:
    """Round each row to 16 bits, with its own unit. The search's speed is that of reading them."""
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
    half_norms: Array,
    starts: Array,
    start_costs: Array,
    table: tuple[Array, Array, Array],
    width: int,
    finalists: int,
) -> Array:
    """The loop of `Beam.search`."""
    n = len(products)
    count, size = half_norms.shape
    pair_products, units, first_rows = table
    n_centroids = first_rows[1]
    best_paths = np.empty((finalists, n, 1 + count), np.intp)
    room = max(width, finalists, starts.shape[1])
    paths, longer = np.zeros((room, 1 + count), np.intp), np.zeros((room, 1 + count), np.intp)
    costs, new_costs = np.empty(room, np.float32), np.empty(room, np.float32)
    steps = np.zeros(room, np.intp)  # a path's number times `size`, plus the entry that extends it
    rows = np.empty(count, np.intp)  # of the table, for the steps of one path
    entry_costs = np.empty(size, np.float32)  # ‖c‖²/2 − y·c, for the present codebook
    lane_costs, lane_entries = np.empty(LANES, np.float32), np.empty(LANES, np.int32)
    extension = pointers((entry_costs, pair_products, units, rows))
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
                store(entry_costs, at, load(half_norms, m * size + at) - with_offset - with_origin)
            kept = min(width, alive * LANES) if m < count - 1 else finalists
            new_costs[:] = np.inf
            for path in range(alive):
                rows[0] = first_rows[m] + paths[path, 0]
                for j in range(m):
                    rows[1 + j] = first_rows[m] + n_centroids + j * size + paths[path, 1 + j]
                # The next path's last row is the one least likely to be in the cache.
                coming = rows[m] + paths[min(path + 1, alive - 1), m] - paths[path, m]
                best, entries = _extend(extension, size, 1 + m, coming)
                best = best + costs[path]
                store(lane_costs, 0, best)
                store(lane_entries, 0, entries)
                promising = less(best, splat(new_costs[kept - 1]))
                while promising:
                    lane = lowest_bit(promising)
                    step = path * size + lane_entries[lane] + lane
                    keep_least(ahead(new_costs, 0), ahead(steps, 0), kept, lane_costs[lane], step)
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
                best_paths[path, i, j] = paths[path, j]
    return best_paths


@inline
def _extend(arrays: tuple[Pointer, ...], size: int, depth: int, coming: int) -> tuple[Array, Array]:
    """Try every entry as the next step of one path, and prefetch the table's `coming` row.

    Each lane sees every sixteenth entry. Returns each lane's least cost, and the number of the
    first entry in the group of sixteen where it found that.
    """
    entry_costs, products, units, rows = arrays
    best, groups = splat(np.float32(np.inf)), splat(np.int32(0))
    for group in range(0, size, LANES):
        prefetch(products, coming * size + group)
        cost = load(entry_costs, group)
        for j in range(depth):
            cost = cost + to_float(load(products, rows[j] * size + group)) * units[rows[j]]
        groups = where_less(cost, best, splat(np.int32(group)), groups)
        best = minimum(cost, best)
    return best, groups
