"""EM whose M step is the closed form, for a mixture on complete rows that have few columns.

Each Gaussian becomes the probabilistic PCA of the rows, weighted by its responsibilities. That
takes their d × d covariance, but needs fewer and simpler steps than a regression on the scores.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from quadpca._data.rows import Rows, block_rows, has_gaps
from quadpca._data.types import FLOAT64, Array
from quadpca.gaussian.distribution import Gaussian, least_noise
from quadpca.gaussian.mixture import NEGLIGIBLE_SHARE, Mixture, normalised

_FEW_COLUMNS = 32  # up to this many, Python's overhead costs more than a d × d matrix does


def has_exact_steps(rows: Rows, mixture: Mixture) -> bool:
    """Whether `exact_steps` applies, and is the cheaper way.

    A row costs it about d² operations, and costs the regression about 4dq.
    """
    is_narrow = mixture.q < rows.d <= max(4 * mixture.q, _FEW_COLUMNS)
    return is_narrow and not mixture.gaussians[0].is_diagonal and not sum(rows.map(has_gaps))


def exact_steps(
    rows: Rows, mixture: Mixture, noise_floor: float | Array
) -> Iterator[tuple[Mixture, float]]:
    """Yield ever more likely mixtures, each with its mean log-likelihood, from this one on."""
    stack = _Stack.of(mixture)
    size = block_rows(8 * rows.d, least=256)  # so that a few copies of a block stay in cache
    sum_bytes = 8 * len(mixture) * (rows.d + 1) ** 2
    while True:
        sums = rows.weighted_sum(partial(_Moments.of, stack), size, None, sum_bytes)
        yield mixture, sums.log_likelihood / rows.total_weight
        stack = stack.maximised(sums.moments, mixture.q, noise_floor)
        mixture = stack.mixture(mixture.q)


@dataclass(frozen=True)
class _Stack:
    """A mixture's K Gaussians in arrays, each with all d of its principal axes."""

    shares: Array  # (K,)
    means: Array  # (K, d)
    variances: Array  # (K, d), falling; those after the first q are σ²
    axes: Array  # (K, d, d), an axis to a column

    @classmethod
    def of(cls, mixture: Mixture) -> Self:
        gaussians = mixture.gaussians
        axes, lengths, _ = np.linalg.svd(np.array([each.W for each in gaussians]))
        variances = np.array([np.full(each.d, each.noise_variance) for each in gaussians])
        variances[:, : mixture.q] += lengths**2
        return cls(mixture.shares, np.array([each.mean for each in gaussians]), variances, axes)

    def mixture(self, q: int) -> Mixture:
        noises = self.variances[:, -1]
        W = self.axes[..., :q] * np.sqrt(self.variances[:, :q] - noises[:, None])[:, None]
        return Mixture(self.shares, tuple(map(Gaussian, self.means, W, noises.tolist())))

    def log_densities(self, X: Array) -> Array:
        """(K, n): the logarithm of each Gaussian's share times its density at each row."""
        whiteners = self.axes / np.sqrt(self.variances)[:, None]
        distances = np.empty((len(self.shares), len(X)))
        for mean, whitener, out in zip(self.means, whiteners, distances, strict=True):
            whitened = (X - mean) @ whitener
            np.einsum("ij,ij->i", whitened, whitened, out=out)
        normalisers = np.log(2 * np.pi * self.variances).sum(axis=1) - 2 * np.log(self.shares)
        return -0.5 * (distances + normalisers[:, None])

    def maximised(self, moments: Array, q: int, noise_floor: float | Array) -> Self:
        """The M step: each Gaussian's maximum-likelihood fit to its weighted rows."""
        counts = np.maximum(moments[:, 0, 0], NEGLIGIBLE_SHARE)
        shifts = moments[:, 0, 1:] / counts[:, None]
        covariances = moments[:, 1:, 1:] / counts[:, None, None]
        covariances -= shifts[:, :, None] * shifts[:, None]
        variances, axes = (part[..., ::-1] for part in np.linalg.eigh(covariances))
        floors = np.maximum([least_noise(max(top, 0)) for top in variances[:, 0]], noise_floor)
        noises = np.maximum(variances[:, q:].mean(axis=1), floors)[:, None]
        variances[:, q:] = noises
        return type(self)(
            counts / counts.sum(), self.means + shifts, np.maximum(variances, noises), axes
        )


@dataclass(frozen=True)
class _Moments:
    """The sums of an E step over some rows. Those of separate blocks can be added."""

    moments: Array  # (K, 1 + d, 1 + d): Σ yyᵀ with y = (1, x − μ), weighted by responsibilities
    log_likelihood: float

    @classmethod
    def of(cls, stack: _Stack, X: Array, weights: Array | None) -> Self:
        weights = np.ones(len(X)) if weights is None else weights
        responsibilities, log_likelihoods = normalised(stack.log_densities(X))
        padded = np.column_stack([np.ones(len(X), FLOAT64), X])
        centres = np.column_stack([np.zeros(len(stack.means)), stack.means])
        moments = []
        for centre, shares in zip(centres, responsibilities * weights, strict=True):
            (counted,) = (shares > NEGLIGIBLE_SHARE).nonzero()
            Y = padded.take(counted, axis=0)
            Y -= centre
            Y *= np.sqrt(shares[counted])[:, None]
            moments.append(Y.T @ Y)
        return cls(np.array(moments), float(log_likelihoods @ weights))

    def __add__(self, other: Self) -> Self:
        return type(self)(self.moments + other.moments, self.log_likelihood + other.log_likelihood)
