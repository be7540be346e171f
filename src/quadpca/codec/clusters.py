"""k-means, for the centroids from which rows are coded. An index has a list for each cluster.

scikit-learn's `KMeans` would not do. It uses Lloyd's rule, and in many dimensions a mean leans so
far towards its own rows that few of them ever leave it. Hartigan's rule, used here, asks what a
move would do to the total error once both means have moved too.

Comparing every row with every centroid is the costly step, so it is done only a few times. Each
time gives every row a few candidate clusters, among which it then moves.
"""

import numpy as np
from scipy.sparse import csc_array

from quadpca._data.progress import track
from quadpca._data.rows import Rows, block_rows
from quadpca._data.types import FLOAT32, Array
from quadpca._linalg.subspace import unit_rows
from quadpca.codec.nearest import NearCentroids, squared_distances

_ROUGH_AXES = 96  # the leading axes settle most of the grouping, at a fraction of the cost
_ROUGH_ROUNDS = 3  # on those axes, before the one round on all of them
_CANDIDATES = 8  # clusters for each row, in a round
_MOVES = 3  # of every row, in a round
_ROWS_PER_SEED = 32  # enough to turn a random seed into a direction that many rows share


def cluster(Y: Array, count: int, rng: np.random.Generator) -> Array:
    """A few clusters near each row, best first. The first is the one that the row belongs to."""
    n = len(Y)
    leading = np.ascontiguousarray(Y[:, :_ROUGH_AXES])
    means = leading[rng.choice(n, count, replace=False)]
    for rounds_left in track(range(_ROUGH_ROUNDS)[::-1], "clusters", _ROUGH_ROUNDS):
        labels = _hartigan_round(leading, means)[:, 0]
        means, sizes = _group_means(leading, labels, count)
        if rounds_left:
            # A nearly empty cluster starts again at a random row, so mostly within a large cluster.
            is_idle = sizes < n / count / 8
            means[is_idle] = leading[rng.choice(n, is_idle.sum(), replace=False)]
    return _hartigan_round(Y, _group_means(Y, labels, count)[0])


def group_by_direction(Y: Array, weights: Array, count: int, rng: np.random.Generator) -> Array:
    """A quick first grouping of offsets, as each one's group. `weights` are those of the axes.

    Grouped by distance, nearly all offsets would join the few shortest seeds. Grouped by
    direction, they are spread about evenly.
    """
    roots = np.sqrt(weights)

    def assign(Y: Array, seeds: Array) -> Array:
        directions, lengths = unit_rows(seeds * roots)
        # An empty group has no direction, and its zero vector would be the nearest to most rows.
        usable = np.flatnonzero(lengths) if lengths.any() else np.zeros(1, np.intp)
        near = NearCentroids(directions[usable], rough=True)
        labels = Rows(Y).map(lambda block: near.of(block * roots, 1), block_rows(count))
        return usable[np.vstack(list(labels))[:, 0]]

    some = Y[:: len(Y) // (_ROWS_PER_SEED * count) + 1]
    labels = assign(some, Y[rng.choice(len(Y), count, replace=False)])
    return assign(Y, group_sums(some, labels, count)[0])


def group_sums(Y: Array, labels: Array, count: int) -> tuple[Array, Array]:
    """The sum of each group's rows, and their number."""
    n = len(Y)
    members = csc_array((np.ones(n, FLOAT32), labels, np.arange(n + 1)), (count, n))
    return members @ Y, np.bincount(labels, minlength=count).astype(FLOAT32)


def shrunk_means(sums: Array, sizes: Array, noise: Array) -> tuple[Array, Array]:
    """The groups' means, shrunk towards 0; and the weight that each gives to one of its rows.

    This is the empirical Bayes estimate, axis by axis. `noise` is the variance within groups, and
    the signal is the variance between groups that noise does not explain. The weight of a row in
    its own mean is its leverage.
    """
    between = np.sum(sums**2 / np.maximum(sizes, 1)[:, None], axis=0, dtype=float)
    signal = np.maximum((between - len(sums) * noise) / sizes.sum(), 1e-3 * noise) + 1e-30
    prior_rows = (noise / signal + 1e-6).astype(FLOAT32)
    typical = FLOAT32.type(np.average(prior_rows, weights=signal))
    return sums / (sizes[:, None] + prior_rows), 1 / np.maximum(sizes + typical, 1)


def _hartigan_round(Y: Array, means: Array) -> Array:
    """Each row's candidate clusters, best first, once the rows have moved among them."""
    near, size = NearCentroids(means, rough=True), block_rows(len(means), least=256)
    candidates = np.vstack(list(Rows(Y).map(lambda block: near.of(block, _CANDIDATES), size)))
    for _ in range(_MOVES):
        candidates = _ranked(Y, candidates, len(means))
    return candidates


def _ranked(Y: Array, candidates: Array, count: int) -> Array:
    """The candidates in order of what the row would add to the total error in each of them."""
    means, sizes = _group_means(Y, candidates[:, 0], count)
    joining, staying = sizes / (sizes + 1), sizes / np.maximum(sizes - 1, 1e-3)
    equal_weights = np.ones(Y.shape[1], FLOAT32)

    def rank(block: Array, span: slice) -> tuple[Array]:
        clusters = candidates[span]
        costs = squared_distances(block, means, clusters, equal_weights)
        costs[:, 0] *= staying[clusters[:, 0]]
        costs[:, 1:] *= joining[clusters[:, 1:]]
        return (np.take_along_axis(clusters, costs.argsort(axis=1, kind="stable"), 1),)

    ranked = np.empty_like(candidates)
    Rows(Y).fill((ranked,), rank)
    return ranked


def _group_means(Y: Array, labels: Array, count: int) -> tuple[Array, Array]:
    """The groups' means and sizes. An empty group counts as one row at the origin."""
    sums, sizes = group_sums(Y, labels, count)
    sizes = np.maximum(sizes, 1)
    return sums / sizes[:, None], sizes
