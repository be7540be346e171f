"""Rough mixtures for filling gaps: a probabilistic PCA for each k-means cluster of the rows.

Each Gaussian sees only its own cluster, so K of them cost little more to fit than one. Any such
mixture fills worse than one that EM has converged, but their errors differ from one clustering to
the next, and the mean of a few is better.
"""

import numpy as np

from quadpca._data.rows import Rows
from quadpca._data.types import Array
from quadpca._linalg.decomposition import decompose
from quadpca._linalg.spectrum import CENTRED
from quadpca.gaussian.distribution import Gaussian
from quadpca.gaussian.em import Stopping, converge, starting_point
from quadpca.gaussian.mixture import Mixture
from quadpca.gaussian.starts import SPARE_ROWS, Sample, k_means

_TWO_STEPS = Stopping(max_iter=3, tol=0)  # the first iteration only scores the start
_SPARE_AXES = 8  # whitened clusterings use K axes, and this many more


def clustered_mixtures(sample: Sample, size: int, q: int, count: int) -> list[Mixture]:
    """`count` mixtures of at most `size` Gaussians. Needs size × (q + SPARE_ROWS) rows.

    The clusterings alternate between the rows' own units and whitened ones.
    """
    leading = sample.sketch[:, : size + _SPARE_AXES]
    spaces = sample.sketch, leading / np.sqrt(leading.var(axis=0) + sample.noise_floor)
    rng = np.random.RandomState(sample.seed)
    clusterings = (k_means(spaces[i % 2], sample.distinct, size, rng) for i in range(count))
    return [_mixture(sample, labels, q) for labels in clusterings]


def _mixture(sample: Sample, labels: Array, q: int) -> Mixture:
    """Clusters that are too small to show their noise get no Gaussian."""
    sizes = np.bincount(labels)
    kept = np.flatnonzero(sizes >= q + SPARE_ROWS)
    gaussians = (_gaussian(sample.take(np.flatnonzero(labels == k)), q) for k in kept)
    return Mixture(sizes[kept] / sizes[kept].sum(), tuple(gaussians))


def _gaussian(cluster: Sample, q: int) -> Gaussian:
    start = Mixture.of(starting_point(decompose(Rows(cluster.filled), CENTRED, q), q))
    return converge(cluster.rows, start, _TWO_STEPS, cluster.noise_floor)[0].gaussians[0]
