"""The centroids from which rows are coded. They are also the partitions of an index."""

from functools import partial

import numpy as np

from quadpca._data.progress import track
from quadpca._data.rows import Rows, block_rows
from quadpca._data.types import FLOAT32, Array

_ROUGH_AXES = 96  # early iterations look at these alone
_ITERATIONS, _FINE_ITERATIONS = 12, 4


def nearest(Y: Array, centroids: Array) -> Array:
    closeness = Y @ centroids.T
    closeness -= np.vecdot(centroids, centroids) / 2
    return closeness.argmax(axis=1)


def fit_clusters(Y: Array, count: int) -> tuple[Array, Array, Array]:
    """The centroids, each row's cluster, and each row's centroid as it would be without that row.

    A centroid leans towards its own training rows. Leaving the row out gives residuals like those
    of new rows, which is what the predictor must learn from.
    """
    from scipy.sparse import csr_array

    rng, n = np.random.default_rng(0), len(Y)
    centroids = Y[rng.choice(n, count, replace=False)]
    for left in track(range(_ITERATIONS, 0, -1), "clusters", _ITERATIONS):
        axes = slice(None if left <= _FINE_ITERATIONS else _ROUGH_AXES)
        assign = partial(nearest, centroids=np.ascontiguousarray(centroids[:, axes]))
        labels = np.concatenate(list(Rows(Y[:, axes]).map(assign, block_rows(count))))
        sizes = np.bincount(labels, minlength=count).astype(FLOAT32)[:, None]
        sums = csr_array((np.ones(n, FLOAT32), (labels, np.arange(n))), (count, n)) @ Y
        centroids = sums / np.maximum(sizes, 1)
        if left > 2:  # a nearly empty cluster moves to a random row, so mostly into a large one
            idle = sizes[:, 0] < n / count / 8
            centroids[idle] = Y[rng.choice(n, idle.sum(), replace=False)]

    # Shrink each axis of a centroid by how much of that axis's variance is noise within clusters.
    between = (sizes * centroids**2).sum(axis=0, dtype=float)
    within = np.maximum(np.einsum("ij,ij->j", Y, Y, dtype=float) - between, 0) / max(n - count, 1)
    signal = np.maximum((between - count * within) / n, 1e-3 * within) + 1e-30
    prior_rows = (within / signal + 1e-6).astype(FLOAT32)
    left_out = sums[labels]
    left_out -= Y
    left_out /= sizes[labels] - 1 + prior_rows
    left_out[sizes[labels, 0] == 1] = 0
    return sums / (sizes + prior_rows), labels, left_out
