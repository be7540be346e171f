"""Rough mixtures for filling gaps: a probabilistic PCA for each k-means cluster of the rows.

Each Gaussian sees only its own cluster, so K of them cost little more to fit than one. Any such
mixture fills worse than one that EM has converged. But the errors differ from one clustering to the
next, so the mean of a few such mixtures fills better.
"""

import numpy as np

from quadpca._data.rows import Rows
from quadpca._data.types import Array
from quadpca._linalg.decomposition import decompose
from quadpca._linalg.spectrum import CENTRED
from quadpca.gaussian.distribution import Gaussian
from quadpca.gaussian.em import Stopping, converge_one, starting_point
from quadpca.gaussian.mixture import Mixture
from quadpca.gaussian.starts import SPARE_ROWS, MixtureSample

_TWO_STEPS = Stopping(max_iter=3, tol=0)  # the first iteration only scores the start


def clustered_mixtures(sample: MixtureSample, size: int, q: int, count: int) -> list[Mixture]:
    """`count` mixtures of at most `size` Gaussians, from size × (q + SPARE_ROWS) rows or more."""
    return [_mixture(sample, labels, q) for labels in sample.clusterings(size, count)]


def _mixture(sample: MixtureSample, labels: Array, q: int) -> Mixture:
    """A mixture with a Gaussian for each cluster that is large enough to measure its noise."""
    sizes = np.bincount(labels)
    kept = np.flatnonzero(sizes >= q + SPARE_ROWS)
    gaussians = (_gaussian(sample.take(np.flatnonzero(labels == k)), q) for k in kept)
    return Mixture(sizes[kept] / sizes[kept].sum(), tuple(gaussians))


def _gaussian(cluster: MixtureSample, q: int) -> Gaussian:
    start = starting_point(decompose(Rows(cluster.filled), CENTRED, q), q)
    return converge_one(cluster.rows, start, _TWO_STEPS, cluster.noise_floor)[0]
