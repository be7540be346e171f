"""The distribution of probabilistic PCA, and inference in it. Nothing here is d × d."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Any, Self

import numpy as np

from quadpca._data.rows import block_rows, has_gaps
from quadpca._data.types import FLOAT64, Array
from quadpca._format.schema import Key
from quadpca._linalg.subspace import Subspace, orient, squared_norms
from quadpca._linalg.symmetric import full_matrices, outer_products, solve, upper

_LEAST_RESIDUAL_SHARE = 1e-12  # a smaller value of 1 − leverage is only rounding error


@dataclass(frozen=True)
class MaskedBlock:
    """A block of rows and the mask of its gaps, which all the Gaussians of a mixture share."""

    values: Array  # 0 in a gap
    observed: Array | None  # 0 in a gap and 1 elsewhere; None if there is no gap

    @classmethod
    def of(cls, X: Array) -> Self:
        if not has_gaps(X):
            return cls(X, None)
        gaps = np.isnan(X)
        return cls(np.where(gaps, 0, X), (~gaps).astype(FLOAT64))

    def __getitem__(self, rows: Array | slice) -> Self:
        return type(self)(self.values[rows], None if self.observed is None else self.observed[rows])

    def minus(self, expected: Array) -> Array:
        """x − expected in float64, and 0 in a gap."""
        difference = np.subtract(self.values, expected, dtype=FLOAT64)
        if self.observed is not None:
            difference *= self.observed
        return difference


@dataclass(frozen=True)
class Posterior:
    """The distribution of the scores z for each row of a block, given the row's observed cells."""

    means: Array  # (n, q)
    triangles: Array  # each row's covariance; a block without gaps has one for all its rows
    log_likelihoods: Array  # (n,) of the observed cells

    @property
    def covariances(self) -> Array:
        n, q = self.means.shape
        return np.broadcast_to(full_matrices(self.triangles), (n, q, q))


@dataclass(frozen=True)
class Gaussian:
    """x = Wz + μ + ε, with z ~ N(0, I) and ε ~ N(0, σ²I). All in float64; NaN is a gap.

    In factor analysis each column has its own σ², and `noise_variance` is an array.
    """

    mean: Annotated[Array, Key("mean")]
    W: Annotated[Array, Key("weights")]  # (d, q)
    noise_variance: Annotated[Any, Key("noise_variance")]

    @classmethod
    def most_likely(cls, subspace: Subspace, n: float) -> Self:
        """The maximum-likelihood Gaussian of the n rows whose principal axes are `subspace`."""
        return cls.along(subspace, n, most_likely_noise(subspace, n))

    @classmethod
    def along(cls, subspace: Subspace, n: float, noise: float) -> Self:
        """The same for a given σ²: W = U (Λ − σ²I)^½.

        `noise` is in the subspace's standardised units, and the result is in the columns' own.
        """
        lengths = np.sqrt(np.maximum(subspace.variances * (n - 1) / n - noise, 0))
        return cls(subspace.mean, subspace.components.T * lengths, noise).scaled(subspace.scale)

    @classmethod
    def around(cls, subspace: Subspace) -> Self:
        """The Gaussian of a subspace's standardised rows, where their number is not known."""
        variances, d, q = subspace.variances, subspace.d, subspace.q
        # With no axis left over, any σ² below the least variance gives the same distribution.
        noise = (
            (subspace.total_variance - variances.sum()) / (d - q) if q < d else variances[-1] / 2
        )
        # Subtracting from the total variance loses digits, so the floor is higher than usual.
        noise = max(noise, 1e4 * least_noise(variances[0]))
        W = subspace.components.T * np.sqrt(np.maximum(variances - noise, 0))
        return cls(np.zeros(d), W, float(noise))

    @property
    def d(self) -> int:
        return len(self.W)

    @property
    def q(self) -> int:
        return self.W.shape[1]

    @property
    def block_rows(self) -> int:
        """How many rows to work on at once. Each needs its cells and a q × q matrix."""
        return block_rows(self.d + self.q**2, least=64)

    @property
    def is_diagonal(self) -> bool:
        return np.ndim(self.noise_variance) == 1

    @property
    def total_variance(self) -> float:
        return float(np.vdot(self.W, self.W) + self._noises.sum())

    @cached_property
    def subspace(self) -> Subspace:
        """The principal axes, and the variance along each.

        With diagonal noise, they are those of the columns divided by their noise's deviations.
        """
        if self.is_diagonal:
            return replace(self._isotropic.subspace, scale=np.sqrt(self.noise_variance))
        axes, lengths, _ = np.linalg.svd(self.W, full_matrices=False)
        variances = lengths**2 + self.noise_variance
        whitening = variances**-0.5
        return Subspace(self.mean, None, orient(axes.T), variances, whitening, self.total_variance)

    @cached_property
    def signal_to_noise(self) -> Array:
        """(q,): the variance that each column of W adds, as a multiple of the noise's."""
        return np.vecdot(self.W.T, self._W_over_noise.T)

    def scaled(self, scale: Array | None) -> Self:
        """The distribution with each column's departures from the mean multiplied by `scale`."""
        if scale is None:
            return self
        scale = scale.astype(FLOAT64)
        return type(self)(self.mean, self.W * scale[:, None], self.noise_variance * scale**2)

    def leading(self, q: int) -> Self:
        """The Gaussian that keeps the first q principal axes, with W's columns along them.

        The variance of the other axes is added to σ².
        """
        if self.is_diagonal:
            return self._isotropic.leading(q).scaled(np.sqrt(self.noise_variance))
        excess = self.subspace.variances - self.noise_variance
        W = self.subspace.components[:q].T * np.sqrt(excess[:q])
        noise = self.noise_variance + excess[q:].sum() / max(self.d - q, 1)
        return type(self)(self.mean, W, float(noise))

    def posterior(self, X: Array | MaskedBlock) -> Posterior:
        """z | x ~ N(M⁻¹Wᵀ(x − μ), σ²M⁻¹), where M = WᵀW + σ²I over the observed columns."""
        cells = X if isinstance(X, MaskedBlock) else MaskedBlock.of(X)
        errors = cells.minus(self.mean)
        if cells.observed is None:
            normaliser = self._normalisers.sum()
            encoder, triangles, log_determinants = self._without_gaps
            means = errors @ encoder
            errors -= means @ self.W.T
        else:
            normaliser = cells.observed @ self._normalisers
            information = cells.observed @ self._information
            means, triangles, log_determinants = solve(information, errors @ self._W_over_noise)
            errors -= (means @ self.W.T) * cells.observed
        # This form of the Mahalanobis distance is a sum of squares, so nothing cancels as σ² → 0.
        distances = np.square(errors, out=errors) @ (1 / self._noises) + squared_norms(means)
        return Posterior(means, triangles, -0.5 * (normaliser + log_determinants + distances))

    def impute(self, X: Array) -> Array:
        return np.where(np.isnan(X), self.cell_means(self.posterior(X)), X)

    def cell_means(self, posterior: Posterior) -> Array:
        """Each gap's mean, given the rest of its row. Observed cells get their fitted values."""
        return posterior.means @ self.W.T + self.mean

    def cell_variances(self, posterior: Posterior) -> Array:
        """Each gap's variance: wᵀ Cov[z] w + σ², where w is its column's row of W."""
        first, second = upper(self.q)
        both_halves = posterior.triangles * np.where(first == second, 1, 2)
        return (np.maximum(both_halves @ self._information.T, 0) + 1) * self.noise_variance

    def leave_one_out(self, X: Array) -> tuple[Array, Array]:
        """For each cell, the error and the variance of its fill from the rest of its row.

        As in any regression, these are the cell's residual and σ², each divided by 1 − leverage.
        The error of a gap is NaN.
        """
        posterior = self.posterior(X)
        leverages = self.cell_variances(posterior) / self.noise_variance - 1
        shares = np.maximum(1 - leverages, _LEAST_RESIDUAL_SHARE)
        errors = (X - self.cell_means(posterior)) / shares
        return errors, np.broadcast_to(self.noise_variance / shares, X.shape)

    def draw_gaps(self, X: Array, rng: np.random.Generator) -> Array:
        """Fill the gaps with one draw from their distribution, so that rows keep their spread.

        Matheron's rule does this: draw a whole row, and correct it by its error on the observed
        cells.
        """
        drawn = self.sample(len(X), rng)
        correction = self.posterior(X - drawn + self.mean).means @ self.W.T
        return np.where(np.isnan(X), drawn + correction, X)

    def sample(self, n: int, rng: np.random.Generator) -> Array:
        signal = rng.standard_normal((n, self.q)) @ self.W.T + self.mean
        return signal + rng.standard_normal((n, self.d)) * np.sqrt(self.noise_variance)

    def covariance(self) -> Array:
        return self.W @ self.W.T + np.diag(self._noises)

    def precision(self) -> Array:
        return (np.eye(self.d) - self._without_gaps[0] @ self.W.T) / self._noises

    @cached_property
    def _noises(self) -> Array:
        """(d,): each column's σ²."""
        return np.full(self.d, self.noise_variance)

    @cached_property
    def _normalisers(self) -> Array:
        return np.log(2 * np.pi * self._noises)

    @cached_property
    def _isotropic(self) -> Self:
        """The distribution with each column in units of its own noise."""
        return type(self)(self.mean, self.W / np.sqrt(self._noises)[:, None], 1.0)

    @cached_property
    def _W_over_noise(self) -> Array:
        """W / σ². The mean of z is Cov[z] times this matrix's product with x − μ."""
        return self.W / self._noises[:, None]

    @cached_property
    def _information(self) -> Array:
        """What observing each column adds to z's precision: the triangle of wwᵀ / σ²."""
        return outer_products(self._isotropic.W)

    @cached_property
    def _without_gaps(self) -> tuple[Array, Array, Array]:
        """What complete rows share: the encoder WM⁻¹, the triangle of Cov[z], and ln |M / σ²|."""
        return solve((self.W.T @ self._W_over_noise)[upper(self.q)][None], self._W_over_noise)


def most_likely_noise(subspace: Subspace, n: float, mean_error: float | None = None) -> float:
    """σ², which spreads a row's mean squared error evenly over the d − q discarded axes.

    `mean_error` defaults to that of PCA on the n training rows.
    """
    shrinkage = (n - 1) / n  # maximum likelihood divides by n
    error = subspace.discarded * shrinkage if mean_error is None else mean_error
    floor = least_noise(subspace.variances.max() * shrinkage)
    return float(max(error / max(subspace.d - subspace.q, 1), floor))


def least_noise(largest_eigenvalue: float) -> float:
    """A floor for σ², well above rounding, which keeps the density finite on noiseless data."""
    return 1e-13 * float(largest_eigenvalue) or 1e-30  # constant rows have no scale to go by
