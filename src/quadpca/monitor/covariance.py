"""The covariance of a plant's sensors, widened by what its history cannot know.

    C = S + diag(floor) + diag(wander) + bbᵀ

S is the history's own covariance. The floor keeps any relation between sensors from being exact.
The last two terms leave room for drift, in the sensors that drifted during the history.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Self

import numpy as np

from quadpca._data.rows import has_gaps, spans
from quadpca._data.types import FLOAT32, FLOAT64, Array
from quadpca._format.schema import Key
from quadpca._linalg.eigen import cholesky_qr
from quadpca._linalg.subspace import squared_norms
from quadpca.gaussian.distribution import Gaussian
from quadpca.monitor.summaries import LEAST_TOLERANCE, ROUNDING, centred, means, resolutions

RUNS = 6  # that a history is cut into; real plants do alike with 5 to 8
NOISE_FLOOR = 0.03  # of a column's deviation
_LEAST_FLOOR = 1e-4  # with less, rows with gaps would lose most of float64's digits
_MOST_AXES = 128  # a row with gaps costs their cube. What they leave of S goes on the diagonal.
_ROWS_PER_AXIS = 4  # with fewer, the small variances come out far below the true ones
_EM_STEPS = 8
_FARTHEST = 1e100  # noise deviations; an error code may be further out, and its square overflow


@dataclass(frozen=True)
class Allowance:
    """What is added to S: diag(variances) + bbᵀ."""

    variances: Array  # (d,)
    trend: Array  # (d,) b

    @classmethod
    def of(cls, X: Array, noise_floor: float = NOISE_FLOOR, drift: float = 0.0) -> Self:
        """For rows in time order. `drift` multiplies the room for drift, as a deviation."""
        C = centred(X)
        variances = means(C**2)
        floor = max(noise_floor, _LEAST_FLOOR) ** 2 * variances + resolutions(X) ** 2 / 12
        floor = np.where(variances > 0, floor, (ROUNDING * means(X)) ** 2 + LEAST_TOLERANCE**2)

        # A steady sensor's runs differ a little by chance. Weighting by the share of the variance
        # that lies between runs gives it next to no room, and a wandering sensor all of it.
        levels = run_means(C)
        wander = levels.var(axis=0, ddof=1)
        share = np.minimum(levels.var(axis=0) / np.where(variances > 0, variances, 1), 1)
        first_to_last = np.polyfit(np.linspace(0, 1, len(levels)), levels, 1)[0]
        return cls(floor + drift**2 * share * wander, drift * np.sqrt(share) * first_to_last)


def run_means(X: Array) -> Array:
    """Each column's mean in each run of rows, (runs, d)."""
    return np.array([means(run) for run in np.array_split(X, min(RUNS, len(X)))])


@dataclass(frozen=True)
class Covariance:
    """In units of `noise`, C = WWᵀ + I. That is probabilistic PCA, which handles gaps."""

    mean: Annotated[Array, Key("mean")]  # (d,)
    noise: Annotated[Array, Key("noise")]  # (d,) deviations
    W: Annotated[Array, Key("weights")]  # (d, k), with orthogonal columns, longest first

    @classmethod
    def fit(cls, X: Array, allowance: Allowance) -> Self:
        """With gaps, by a few steps of EM."""
        if not has_gaps(X):
            return cls._of_whole_rows(X, allowance)
        fitted = cls._of_whole_rows(np.where(np.isnan(X), means(X), X), allowance)
        for _ in range(_EM_STEPS):
            fitted = cls._of_whole_rows(fitted.filled(X), allowance)
        return fitted

    @classmethod
    def _of_whole_rows(cls, X: Array, allowance: Allowance) -> Self:
        (n, d), mean = X.shape, means(X)
        factor = np.empty((n + 1, d))  # its Gram matrix is (n − 1)(S + bbᵀ)
        np.subtract(X, mean, out=factor[:n])
        factor[n] = np.sqrt(max(n - 1, 1)) * allowance.trend
        variances = squared_norms(factor.T) / max(n - 1, 1)
        sizes = np.sqrt(variances + allowance.variances)
        factor /= np.sqrt(max(n - 1, 1)) * sizes
        loadings = _leading_loadings(factor, max(min(d, _MOST_AXES, n // _ROWS_PER_AXIS), 1))
        left_over = np.maximum(variances - squared_norms(loadings) * sizes**2, 0)
        noise = np.sqrt(left_over + allowance.variances)
        W = loadings * (sizes / noise)[:, None]
        return cls(mean, noise, W @ np.linalg.eigh(W.T @ W)[1][:, ::-1])

    @cached_property
    def variances(self) -> Array:
        """The diagonal of C, in units of `noise`."""
        return 1 + squared_norms(self.W)

    @cached_property
    def precisions(self) -> Array:
        """The diagonal of C⁻¹, likewise."""
        return 1 - self.W**2 @ (1 / self._lengths)

    def statistics(self, X: Array, out: Array | None = None) -> Array:
        """Each row's squared Mahalanobis distance, then each column's squared deviation, then
        each column's squared miss: (rows, 1 + 2d). A gap has neither, and gets 0.

        A miss is the error of predicting a column from the others: (C⁻¹x)ⱼ / √(C⁻¹)ⱼⱼ. For
        Gaussian rows, deviations and misses are standard normal.
        """
        n, d = X.shape
        out = empty_table(n, 1 + 2 * d) if out is None else out
        C, errors, both = out[:, 1 : 1 + d], out[:, 1 + d :], out[:, 1:]
        scores, precisions = self._posterior(self._standardised(X, C))
        np.subtract(C, np.matmul(scores, self.W.T, out=errors), out=errors)  # which is C⁻¹x
        if precisions.ndim > 1:  # there are gaps
            np.nan_to_num(both, copy=False)
        both *= both
        out[:, 0] = errors.sum(axis=1) + squared_norms(scores)
        C /= self.variances
        errors /= precisions
        return out

    def scores(self, X: Array) -> Array:
        """Nearly whitened coordinates on the columns of W."""
        return self._posterior(self._standardised(X))[0]

    def filled(self, X: Array) -> Array:
        """X with each gap at its mean, given the rest of its row."""
        if not has_gaps(X):
            return X
        return np.where(np.isnan(X), self.scores(X) @ self.W.T * self.noise + self.mean, X)

    @np.errstate(over="ignore")
    def _standardised(self, X: Array, out: Array | None = None) -> Array:
        C = np.subtract(X, self.mean, out=out)
        C /= self.noise
        return C.clip(-_FARTHEST, _FARTHEST, out=C)

    def _posterior(self, C: Array) -> tuple[Array, Array]:
        """Each row's scores, and the diagonal of C⁻¹ over the columns that the row has."""
        scores = np.matmul(C, self.W, out=empty_table(len(C), len(self._lengths)))
        scores /= self._lengths
        if not has_gaps(C):
            return scores, self.precisions
        precisions = np.tile(self.precisions, (len(C), 1))
        gappy = np.flatnonzero(np.isnan(C).any(axis=1))
        for span in spans(len(gappy), self._gaussian.block_rows):
            rows = gappy[span]
            posterior = self._gaussian.posterior(C[rows])
            scores[rows] = posterior.means
            precisions[rows] = 2 - self._gaussian.cell_variances(posterior)
        # A gap can only lower a precision, and never below that of the column alone.
        return scores, np.maximum(precisions, 1 / self.variances)

    @cached_property
    def _lengths(self) -> Array:
        """The diagonal of WᵀW + I, which has nothing else."""
        return 1 + squared_norms(self.W.T)

    @cached_property
    def _gaussian(self) -> Gaussian:
        return Gaussian(np.zeros(len(self.W), FLOAT64), self.W, 1.0)


def empty_table(n: int, width: int) -> Array:
    """Contiguous along its longer side, where NumPy's loops are several times as quick."""
    return np.empty((n, width), order="F" if n > width else "C")


def _leading_loadings(factor: Array, count: int) -> Array:
    """L, of `count` columns, such that LLᵀ is nearest to factorᵀ factor."""
    if factor.shape[1] > 4 * _MOST_AXES:  # then nearly so, by two steps of subspace iteration
        single = factor.astype(FLOAT32)
        loadings = np.random.default_rng(0).standard_normal((factor.shape[1], count), FLOAT32)
        for _ in range(2):
            loadings = single.T @ cholesky_qr((single @ loadings).T, 1e-13).T.astype(FLOAT32)
        return loadings.astype(FLOAT64)
    variances, axes = np.linalg.eigh(factor.T @ factor)
    return axes[:, -count:] * np.sqrt(np.maximum(variances[-count:], 0))
