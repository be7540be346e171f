"""Split rows that are in memory into a part to fit on and a part to measure on."""

import numpy as np

from quadpca._data.types import Array


def split_in_two(
    X: Array, share: float, forced: Array | None = None, groups: Array | None = None
) -> Array:
    """Which rows are held out: about `share` of them, and those `forced`.

    A group goes one way or the other whole. Without groups, so do a row's duplicates.
    """
    rng = np.random.default_rng(0)
    if groups is None:
        groups = np.einsum("ij,j->i", np.nan_to_num(X), rng.standard_normal(X.shape[1]))
    _, labels, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    priority = rng.random(len(sizes))
    if forced is not None:
        priority[labels[forced]] = -1
    order = np.argsort(priority)
    chosen = order[np.cumsum(sizes[order]) - sizes[order] < share * len(X)][: len(sizes) - 1]
    return np.isin(labels, chosen) | (priority[labels] < 0)
