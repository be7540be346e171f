"""The simple ways to shrink vectors that databases offer, for `evaluate` to compare with."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from quadpca._data.rows import Rows
from quadpca._data.types import FLOAT64, Array
from quadpca._linalg.eigen import eigenpairs
from quadpca._linalg.sums import Scatter


@dataclass(frozen=True)
class Baseline:
    """One method at one size, applied to the rows."""

    method: str
    n_bytes: int
    model_bytes: int  # if its parameters are float32
    rebuilt: Array  # the rows, as the method gives them back


def baselines(X: Array, sizes: Iterable[int]) -> Iterator[Baseline]:
    """Yield PCA and truncation at each size, and then the methods that keep every column."""
    d = X.shape[1]
    scatter = Scatter.over(Rows(X), FLOAT64)
    mean = scatter.mean.astype(X.dtype)
    all_axes = eigenpairs(scatter.matrix)[1].astype(X.dtype)
    centred = X - mean

    for size in sizes:
        axes = all_axes[:size]
        rebuilt = _eight_bits(centred @ axes.T) @ axes + mean
        yield Baseline("PCA", size, 4 * (d + 2 * size + axes.size), rebuilt)

        rebuilt = np.tile(mean, (len(X), 1))
        rebuilt[:, :size] = _eight_bits(X[:, :size])
        yield Baseline("truncation", size, 4 * (d + 2 * size), rebuilt)

    step = np.abs(centred).mean(axis=0)  # the least-squares size for a value of known sign
    yield Baseline("binary", -(-d // 8), 8 * d, mean + np.copysign(step, centred))
    yield Baseline("8-bit scalar", d, 8 * d, _eight_bits(X))
    largest = np.finfo(np.float16).max
    halves = np.clip(X, -largest, largest).astype(np.float16)
    yield Baseline("float16", 2 * d, 0, halves.astype(X.dtype))


def _eight_bits(X: Array) -> Array:
    """Each value rounded to one of 256 levels that span its column."""
    low = X.min(axis=0)
    step = np.ptp(X, axis=0) / 255 + np.finfo(X.dtype).tiny
    return np.rint((X - low) / step) * step + low
