"""A rough, quick PCA of a sample, by which a plant's history is sorted before the real fit."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from quadpca._data.rows import has_gaps
from quadpca._data.types import FLOAT64, Array
from quadpca._linalg.subspace import Subspace, squared_norms
from quadpca.gaussian.distribution import Gaussian

LEAST_ROWS = 30  # fewer say nothing of a tail or a valley
_MOST_AXES = 32  # filling a row's gaps costs their cube
_ROWS_PER_AXIS = 10  # with fewer, fitted rows lie much nearer the plane than others do
_STEPS = 5
_LEAST_VARIANCE = 1e-8  # of a standardised column: any less may be float32 rounding


def sample_size(d: int) -> int:
    """Enough rows to see a 3% share clearly, and fewer of wide ones, to bound the time."""
    return int(np.clip(2**20 // d, 500, 4000))


@dataclass(frozen=True)
class Sketch:
    """The leading axes of standardised rows, and the variance left on each of the others."""

    subspace: Subspace
    noise: float

    @classmethod
    def fit(cls, X: Array, seed: int, trim: float = 0.0) -> Self:
        """Each step sharpens the axes, refills gaps, and drops the farthest share `trim` of rows.

        The last is the concentration step of Rousseeuw and Van Driessen (1999).
        """
        n, d = X.shape
        filled = np.where(np.isnan(X), medians(X), X) if has_gaps(X) else X.astype(FLOAT64)
        spread = (filled - filled[0]).std(axis=0)  # exactly 0 for a constant
        scale = np.where(spread > 0, spread, np.abs(filled[0]) + 1)
        axes = np.random.default_rng(seed).standard_normal(
            (max(min(d, _MOST_AXES, n // _ROWS_PER_AXIS), 1), d)
        )
        kept = np.ones(n, bool)
        for _ in range(_STEPS):
            sketch = cls._sharpened(filled[kept], scale, axes)
            axes, filled = sketch.subspace.components, sketch._filled(X)
            if trim:
                distances = sketch.distances(filled)
                kept = distances <= np.quantile(distances, 1 - trim)
        return sketch

    def scores(self, X: Array) -> Array:
        """Whitened."""
        return self.subspace.scores(self._filled(X)) * self.subspace.whitening

    def distances(self, X: Array) -> Array:
        """Each row's Mahalanobis distance under probabilistic PCA."""
        T, E = self.subspace.split(self._filled(X))
        return np.sqrt(self.subspace.t2(T) + squared_norms(E) / self.noise)

    @classmethod
    def _sharpened(cls, X: Array, scale: Array, axes: Array) -> Self:
        """One step of subspace iteration from `axes`."""
        mean = X.mean(axis=0)
        C = (X - mean) / scale
        basis = np.linalg.qr(C.T @ (C @ axes.T))[0]
        T = C @ basis
        variances, rotation = np.linalg.eigh(T.T @ T / len(X))
        variances = np.maximum(variances[::-1], _LEAST_VARIANCE)
        axes = (basis @ rotation[:, ::-1]).T
        total = float(squared_norms(C).mean())
        noise = (total - variances.sum()) / max(X.shape[1] - len(axes), 1)
        subspace = Subspace(mean, scale, axes, variances, variances**-0.5, total)
        return cls(subspace, max(noise, _LEAST_VARIANCE))

    def _filled(self, X: Array) -> Array:
        if not has_gaps(X):
            return X
        gappy = np.isnan(X).any(axis=1)
        gaussian, C = Gaussian.around(self.subspace), self.subspace.standardise(X[gappy])
        filled = X.astype(FLOAT64)
        filled[gappy] = self.subspace.restore(gaussian.impute(C))
        return filled


def quantiles(ordered: Array, share: float) -> Array:
    """Of each column's observed values, from sorted columns. NaN for a column without any."""
    counts = np.sum(~np.isnan(ordered), axis=0)
    return ordered[(share * (counts - 1)).astype(int), np.arange(ordered.shape[1])]


def medians(X: Array) -> Array:
    """Of each column's observed values, in float64; 0 for a column without any."""
    return np.nan_to_num(quantiles(np.sort(X, axis=0), 0.5).astype(FLOAT64))
