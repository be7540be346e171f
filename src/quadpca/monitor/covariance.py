"""The covariance of a plant's sensors, widened to allow for what its history cannot show.

    C = S + diag(floor) + diag(wander) + bbᵀ

S is the covariance of the history. The floor is a little noise on every sensor, so that rounding
cannot break an exact relation between sensors. The last two terms let a sensor that drifted during
the history go on drifting: `wander` in either direction, and the trend b together with the others.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Self

import numpy as np

from quadpca._data.rows import Rows, has_gaps, spans
from quadpca._data.types import FLOAT32, FLOAT64, Array
from quadpca._format.schema import Key
from quadpca._linalg.columns import column_means
from quadpca._linalg.eigen import cholesky_qr
from quadpca._linalg.subspace import squared_norms
from quadpca.gaussian.distribution import Gaussian
from quadpca.monitor.column_statistics import (
    LEAST_TOLERANCE,
    ROUNDING,
    SortedColumns,
    centred,
    mean_squares,
)

RUNS = 6  # a history is cut into this many runs of rows; real plants do as well with 5 to 8
NOISE_FLOOR = 0.03  # the default, as a share of each column's standard deviation
_LEAST_NOISE_FLOOR = 1e-4  # with less, the solve for a row with gaps loses most of its digits
# S is kept as its leading axes, and what they leave of it goes on the diagonal.
_MOST_AXES = 128  # the time to judge a row with gaps grows as the cube of this
_ROWS_PER_AXIS = 4  # with fewer rows, the smallest variances are badly underestimated
_MOST_EM_STEPS = 8
_FARTHEST = 1e100  # in noise deviations. An error code is clipped to this, so its square is finite.


@dataclass(frozen=True)
class Allowance:
    """The terms that are added to S: diag(variances) + bbᵀ."""

    variances: Array  # (d,) floor + wander
    trend: Array  # (d,) b

    @classmethod
    def of(cls, X: Array, noise_floor: float = NOISE_FLOOR, drift: float = 0.0) -> Self:
        """The allowance for rows in time order. The arguments are those of `Monitor`."""
        C = centred(X)
        variances = mean_squares(C)
        is_constant = variances == 0
        # Rounding to steps of size r adds a variance of r² / 12.
        floor = max(noise_floor, _LEAST_NOISE_FLOOR) ** 2 * variances
        floor += SortedColumns(X).resolutions() ** 2 / 12
        constants = np.nan_to_num(np.fmax.reduce(X[:, is_constant], dtype=FLOAT64))
        floor[is_constant] = (ROUNDING * constants) ** 2 + LEAST_TOLERANCE**2
        if not drift:
            return cls(floor, np.zeros(len(floor)))

        # A steady sensor's runs differ a little by chance. Weighting by the share of the variance
        # that lies between runs gives it next to no room, and a wandering sensor all of it.
        levels = run_means(C)
        between_runs = np.minimum(levels.var(axis=0) / np.where(is_constant, 1, variances), 1)
        wander = between_runs * levels.var(axis=0, ddof=1)
        first_to_last = np.polyfit(np.linspace(0, 1, len(levels)), levels, 1)[0]
        return cls(floor + drift**2 * wander, drift * np.sqrt(between_runs) * first_to_last)


def run_means(X: Array) -> Array:
    """(runs, d): each column's mean in each run of rows, or 0 where it has no reading."""
    runs = np.array_split(X, min(RUNS, len(X)))
    return np.nan_to_num([column_means(Rows(run, allow_nan=True)) for run in runs])


@dataclass(frozen=True)
class Covariance:
    """C in the form of probabilistic PCA, which can judge rows with gaps.

    Once each column is divided by its `noise`, C = WWᵀ + I.
    """

    mean: Annotated[Array, Key("mean")]  # (d,)
    noise: Annotated[Array, Key("noise")]  # (d,) standard deviations
    W: Annotated[Array, Key("weights")]  # (d, k), with orthogonal columns, longest first

    @classmethod
    def fit(cls, X: Array, allowance: Allowance, n_axes: int | None = None) -> Self:
        """The covariance of X plus the allowance. Gaps are filled by a few steps of EM.

        By default it keeps as many axes of S as the rows can support.
        """
        n_axes = n_axes or max(min(X.shape[1], _MOST_AXES, len(X) // _ROWS_PER_AXIS), 1)
        if not has_gaps(X):
            return cls._of_complete_rows(X, allowance, n_axes)
        filled = np.where(np.isnan(X), np.nan_to_num(column_means(Rows(X, allow_nan=True))), X)
        fitted = cls._of_complete_rows(filled, allowance, n_axes)
        for _ in range(_MOST_EM_STEPS):
            before, filled = filled, fitted.filled(X)
            # All the fills together have moved by less than the noise of one reading.
            if squared_norms((filled - before) / fitted.noise).sum() < 1:
                break
            fitted = cls._of_complete_rows(filled, allowance, n_axes)
        return fitted

    @classmethod
    def _of_complete_rows(cls, X: Array, allowance: Allowance, n_axes: int) -> Self:
        n, d = X.shape
        mean, freedom = np.einsum("ij->j", X, dtype=FLOAT64) / n, max(n - 1, 1)
        factor = np.empty((n + 1, d))  # its Gram matrix is (n − 1)(S + bbᵀ)
        np.subtract(X, mean, out=factor[:n])
        factor[n] = np.sqrt(freedom) * allowance.trend
        variances = squared_norms(factor.T) / freedom

        # The axes are those of the correlations, so that they do not depend on units.
        deviations = np.sqrt(variances + allowance.variances)
        factor /= np.sqrt(freedom) * deviations
        loadings = _leading_loadings(factor, n_axes) * deviations[:, None]
        left_over = np.maximum(variances - squared_norms(loadings), 0)
        noise = np.sqrt(left_over + allowance.variances)
        W = loadings / noise[:, None]
        return cls(mean, noise, W @ np.linalg.eigh(W.T @ W)[1][:, ::-1])

    @cached_property
    def variances(self) -> Array:
        """The diagonal of C, in units of `noise`."""
        return 1 + squared_norms(self.W)

    @cached_property
    def precisions(self) -> Array:
        """The diagonal of C⁻¹, in units of `noise`."""
        return 1 - self.W**2 @ (1 / self._eigenvalues)

    def statistics(self, X: Array, out: Array | None = None) -> Array:
        """(n, 1 + 2d): each row's squared Mahalanobis distance, then each column's squared
        deviation, then each column's squared miss. A gap gets 0 for both.

        A *deviation* is xⱼ / √Cⱼⱼ. A *miss* is the error of predicting a column from the others,
        (C⁻¹x)ⱼ / √(C⁻¹)ⱼⱼ. For Gaussian rows, both are standard normal.
        """
        n, d = X.shape
        out = empty_table(n, 1 + 2 * d) if out is None else out
        deviations, misses, both = out[:, 1 : 1 + d], out[:, 1 + d :], out[:, 1:]
        scores, precisions = self._posterior(self._standardised(X, out=deviations))
        # C⁻¹x = x − Wz, where z holds the scores.
        np.subtract(deviations, np.matmul(scores, self.W.T, out=misses), out=misses)
        if precisions.ndim > 1:  # there are gaps
            np.nan_to_num(both, copy=False)
        both *= both
        out[:, 0] = misses.sum(axis=1) + squared_norms(scores)
        deviations /= self.variances
        misses /= precisions
        return out

    def scores(self, X: Array) -> Array:
        """Each row's coordinates on the columns of W. Their variances are nearly 1."""
        return self._posterior(self._standardised(X))[0]

    def filled(self, X: Array) -> Array:
        """X with each gap at its mean, given the rest of its row."""
        if not has_gaps(X):
            return X
        incomplete = np.isnan(X).any(axis=1)
        rows, filled = X[incomplete], X.astype(FLOAT64)
        predicted = self.scores(rows) @ self.W.T * self.noise + self.mean
        filled[incomplete] = np.where(np.isnan(rows), predicted, rows)
        return filled

    @np.errstate(over="ignore")
    def _standardised(self, X: Array, out: Array | None = None) -> Array:
        Z = np.subtract(X, self.mean, out=out)
        Z /= self.noise
        return Z.clip(-_FARTHEST, _FARTHEST, out=Z)

    def _posterior(self, Z: Array) -> tuple[Array, Array]:
        """The scores of standardised rows, and the diagonal of C⁻¹.

        If there are gaps, each row gets its own diagonal, from the columns that it has.
        """
        scores = np.matmul(Z, self.W, out=empty_table(len(Z), len(self._eigenvalues)))
        scores /= self._eigenvalues
        if not has_gaps(Z):
            return scores, self.precisions
        precisions = np.tile(self.precisions, (len(Z), 1))
        incomplete = np.flatnonzero(np.isnan(Z).any(axis=1))
        for span in spans(len(incomplete), self._gaussian.block_rows):
            rows = incomplete[span]
            posterior = self._gaussian.posterior(Z[rows])
            scores[rows] = posterior.means
            precisions[rows] = 2 - self._gaussian.cell_variances(posterior)
        # But for rounding, no precision is below the one that the column would have alone.
        return scores, np.maximum(precisions, 1 / self.variances)

    @cached_property
    def _eigenvalues(self) -> Array:
        """The eigenvalues of C along the columns of W, which are the diagonal of WᵀW + I."""
        return 1 + squared_norms(self.W.T)

    @cached_property
    def _gaussian(self) -> Gaussian:
        return Gaussian(np.zeros(len(self.W), FLOAT64), self.W, 1.0)


def empty_table(n: int, width: int) -> Array:
    """An empty array that is contiguous along its longer side, which NumPy loops over quickest."""
    return np.empty((n, width), order="F" if n > width else "C")


def _leading_loadings(factor: Array, count: int) -> Array:
    """The matrix L, of `count` columns, for which LLᵀ is nearest to factorᵀ factor."""
    if factor.shape[1] > 4 * _MOST_AXES:
        # Most eigenvectors would be thrown away, so two steps of subspace iteration are quicker.
        single = factor.astype(FLOAT32)
        loadings = np.random.default_rng(0).standard_normal((factor.shape[1], count), FLOAT32)
        for _ in range(2):
            loadings = single.T @ cholesky_qr((single @ loadings).T, 1e-13).T.astype(FLOAT32)
        return loadings.astype(FLOAT64)
    variances, axes = np.linalg.eigh(factor.T @ factor)
    return axes[:, -count:] * np.sqrt(np.maximum(variances[-count:], 0))
