"""T² and SPE of a block of rows, whole or column by column."""

import numpy as np

from quadpca._data.rows import has_gaps
from quadpca._data.types import Array
from quadpca._linalg.subspace import squared_norms
from quadpca.quadratic.manifold import Manifold


def statistics(manifold: Manifold, X: Array) -> Array:
    """T² and SPE, (2, rows)."""
    T, misses = _scores_and_misses(manifold, X)
    values = np.array([manifold.subspace.t2(T), squared_norms(misses)])
    values[np.isnan(values)] = np.inf  # the quadratic overflowed
    return values


def contributions(manifold: Manifold, X: Array) -> tuple[Array, Array]:
    """For T², xⱼ·(PΛ⁻¹t)ⱼ, which can be negative; for SPE, each cell's squared miss."""
    subspace = manifold.subspace
    T, misses = _scores_and_misses(manifold, X)
    pull = (T * subspace.whitening**2) @ subspace.components
    return subspace.standardise(manifold.ready(X)) * pull, np.square(misses, dtype=float)


def _scores_and_misses(manifold: Manifold, X: Array) -> tuple[Array, Array]:
    subspace = manifold.subspace
    T, misses = subspace.split(manifold.ready(X))
    if (predicted := manifold.residuals(T)) is not None:
        misses -= predicted
    if has_gaps(X):
        # Only observed cells can miss. Scaling by the degrees of freedom keeps one limit for all.
        seen = ~np.isnan(X)
        free = np.maximum(seen.sum(axis=1, keepdims=True) - subspace.q, 1)
        misses = misses * seen * np.sqrt(max(subspace.d - subspace.q, 1) / free)
    return T, misses
