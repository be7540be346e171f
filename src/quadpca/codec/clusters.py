"""k-means, for the centroids from which rows are coded. The clusters are also an index's lists."""

import numpy as np
from scipy.sparse import csr_array

from quadpca._data.progress import track
from quadpca._data.rows import Rows, block_rows
from quadpca._data.types import FLOAT32, Array
from quadpca._linalg.subspace import unit_rows

_ROUGH_AXES = 96  # the leading axes settle most of the grouping, at a fraction of the cost
_ROUGH_PASSES, _FINE_PASSES = 8, 3


def cluster(Y: Array, count: int, rng: np.random.Generator) -> Array:
    """Each row's cluster."""
    n = len(Y)
    leading = np.ascontiguousarray(Y[:, :_ROUGH_AXES])
    passes = [leading] * _ROUGH_PASSES + [Y] * _FINE_PASSES
    labels = _assign(passes[0], passes[0][rng.choice(n, count, replace=False)])
    for number, points in enumerate(track(passes[1:], "clusters", len(passes) - 1)):
        sums, sizes = group_sums(points, labels, count)
        means = sums / np.maximum(sizes, 1)[:, None]
        if number < len(passes) - 3:
            # A nearly empty cluster moves to a random row, so mostly into a large cluster.
            idle = sizes < n / count / 8
            means[idle] = points[rng.choice(n, idle.sum(), replace=False)]
            sizes[idle] = 1
        labels = _assign(points, means, (labels, np.maximum(sizes, 1)))
    return labels


def group_by_direction(Y: Array, weights: Array, count: int, rng: np.random.Generator) -> Array:
    """A quick first grouping of offsets, into groups of about even size. `weights` are the axes'.

    Started from distances, nearly all offsets would join the few shortest seeds.
    """

    roots = np.sqrt(weights)

    def assign(seeds: Array) -> Array:
        directions = (unit_rows(seeds * roots)[0] * roots).T
        found = Rows(Y).map(lambda block: (block @ directions).argmax(axis=1), block_rows(count))
        return np.concatenate(list(found))

    labels = assign(Y[rng.choice(len(Y), count, replace=False)])
    return assign(group_sums(Y, labels, count)[0])


def group_sums(Y: Array, labels: Array, count: int) -> tuple[Array, Array]:
    """The sum of each group's rows, and their number."""
    members = csr_array((np.ones(len(Y), FLOAT32), (labels, np.arange(len(Y)))), (count, len(Y)))
    return members @ Y, np.bincount(labels, minlength=count).astype(FLOAT32)


def shrunk_means(sums: Array, sizes: Array, noise: Array) -> tuple[Array, Array]:
    """The groups' means, and the weight that each gives to one of its rows (its leverage).

    Each axis is shrunk by as much as the rows' variance within groups, `noise`, calls for.
    """
    between = np.sum(sums**2 / np.maximum(sizes, 1)[:, None], axis=0, dtype=float)
    signal = np.maximum((between - len(sums) * noise) / sizes.sum(), 1e-3 * noise) + 1e-30
    prior_rows = (noise / signal + 1e-6).astype(FLOAT32)
    typical = FLOAT32.type(np.average(prior_rows, weights=signal))
    return sums / (sizes[:, None] + prior_rows), 1 / np.maximum(sizes + typical, 1)


def _assign(Y: Array, means: Array, before: tuple[Array, Array] | None = None) -> Array:
    """Each row's nearest mean; or, given the labels and sizes `before`, its best cluster.

    In many dimensions a mean leans so far towards its own rows that none would ever leave.
    Hartigan's rule asks what leaving one cluster and joining another does to the total error.
    """
    labels, sizes = before or (None, np.ones(len(means), FLOAT32))
    joining = sizes / (sizes + 1)
    leaving = sizes / np.maximum(sizes - 1, 1e-3)
    terms = np.column_stack([-2 * means, np.vecdot(means, means), np.ones(len(means), FLOAT32)])
    terms *= joining[:, None]

    def assign(block: Array, span: slice) -> tuple[Array]:
        ones = np.ones(len(block), FLOAT32)
        costs = np.column_stack([block, ones, np.vecdot(block, block)]) @ terms.T
        if labels is not None:
            own = labels[span]
            costs[np.arange(len(block)), own] *= leaving[own] / joining[own]
        return (costs.argmin(axis=1),)

    found = np.empty(len(Y), np.intp)
    Rows(Y).fill((found,), assign, block_rows(len(means), least=256))
    return found
