"""Find the centroids that are nearest to each row."""

import numpy as np

from quadpca._data.types import Array
from quadpca._simd.compiling import inline, kernel, summing_kernel
from quadpca._simd.pointers import Pointer, ahead
from quadpca._simd.vectors import LANES, less, load, lowest_bit, splat
from quadpca.codec.byte_products import ByteProducts

# If a row's squared distance from its centroid is below this share of its squared length, 8-bit
# products may be too coarse to tell the centroids around it apart.
_TIGHT = 0.15


def nearest(Y: Array, centroids: Array, count: int) -> Array:
    """The numbers of each row's `count` nearest centroids, nearest first."""
    half_norms = np.vecdot(centroids, centroids) / 2
    return least_costs(Y @ centroids.T, half_norms, min(count, len(centroids)))


class NearCentroids:
    """A quicker `nearest` for fixed centroids. It may misorder ones that are almost as near."""

    def __init__(self, centroids: Array, rough: bool = False) -> None:
        self._centroids = centroids
        self._products = ByteProducts(centroids, rough)
        self._half_norms = np.vecdot(centroids, centroids) / 2

    def of(self, Y: Array, count: int) -> Array:
        count = min(count, len(self._centroids))
        near = least_costs(self._products.of(Y), self._half_norms, count)
        offsets = Y - self._centroids[near[:, 0]]
        is_tight = np.vecdot(offsets, offsets) < _TIGHT * np.vecdot(Y, Y)
        if is_tight.any():
            near[is_tight] = nearest(Y[is_tight], self._centroids, count)
        return near


def squared_distances(Y: Array, centroids: Array, numbers: Array, weights: Array) -> Array:
    """From each row to the centroids in its row of `numbers`, with a weight for each axis."""
    return _squared_distances(Y, centroids, np.ascontiguousarray(numbers), weights)


@summing_kernel
def _squared_distances(Y: Array, centroids: Array, numbers: Array, weights: Array) -> Array:
    distances = np.empty(numbers.shape, np.float32)
    for i in range(len(Y)):
        row = Y[i]
        for k in range(numbers.shape[1]):
            centroid, total = centroids[numbers[i, k]], np.float32(0)
            for j in range(len(weights)):
                total += weights[j] * (row[j] - centroid[j]) * (row[j] - centroid[j])
            distances[i, k] = total
    return distances


@kernel
def least_costs(products: Array, half_norms: Array, count: int) -> Array:
    """For each row of `products`, the `count` columns where half_norms − products is least."""
    columns = np.zeros((len(products), count), np.intp)
    costs = np.empty(count, np.float32)
    whole = len(half_norms) // LANES * LANES
    for i in range(len(products)):
        costs[:] = np.inf
        row, best = ahead(products, i * products.shape[1]), ahead(columns, i * count)
        for at in range(0, whole, LANES):
            cheaper = less(load(half_norms, at) - load(row, at), splat(costs[count - 1]))
            while cheaper:
                k = at + lowest_bit(cheaper)
                keep_least(ahead(costs, 0), best, count, half_norms[k] - row[k], k)
                cheaper &= cheaper - 1
        for k in range(whole, len(half_norms)):
            keep_least(ahead(costs, 0), best, count, half_norms[k] - row[k], k)
    return columns


@inline
def keep_least(costs: Pointer, values: Pointer, count: int, cost: float, value: int) -> None:
    """Offer a value to a list of the `count` cheapest so far, which is in order of cost."""
    place = count - 1
    if cost < costs[place]:
        while place and cost < costs[place - 1]:
            costs[place], values[place] = costs[place - 1], values[place - 1]
            place -= 1
        costs[place], values[place] = cost, value
