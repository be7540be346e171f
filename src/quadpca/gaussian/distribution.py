"""The distribution of probabilistic PCA, and inference in it. Nothing here is d × d."""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Self

import numpy as np

from quadpca._data.rows import block_rows, has_gaps
from quadpca._data.types import FLOAT64, Array
from quadpca._format.schema import Key
from quadpca._linalg.spectrum import Spectrum
from quadpca._linalg.subspace import Subspace, squared_norms


@dataclass(frozen=True)
class Posterior:
    """z given the observed cells of each row of a block."""

    means: Array  # (n, q)
    covariances: Array  # (n, q, q)
    log_likelihoods: Array  # (n,) of the observed cells


@dataclass(frozen=True)
class Gaussian:
    """x = Wz + μ + ε, with z ~ N(0, I) and ε ~ N(0, σ²I). All in float64; NaN is a gap."""

    mean: Annotated[Array, Key("mean")]
    W: Annotated[Array, Key("weights")]  # (d, q)
    noise_variance: Annotated[float, Key("noise_variance")]

    @classmethod
    def most_likely(cls, spectrum: Spectrum, subspace: Subspace) -> Self:
        """W = U (Λ − σ²I)^½, with σ² the mean of all d − q discarded eigenvalues."""
        n, d, q = spectrum.rows.n, subspace.d, subspace.q
        eigenvalues = spectrum.variances * (n - 1) / n
        noise = max(eigenvalues[q:].sum() / max(d - q, 1), least_noise(eigenvalues[0]))
        lengths = np.sqrt(np.maximum(eigenvalues[:q] - noise, 0))
        return cls(spectrum.mean, subspace.components.T * lengths, float(noise))

    @classmethod
    def around(cls, subspace: Subspace) -> Self:
        """The same from a fitted subspace alone, for its standardised rows."""
        variances, d, q = subspace.variances, subspace.d, subspace.q
        # With no axis left over, any σ² below the least variance gives the same distribution.
        noise = (
            (subspace.total_variance - variances.sum()) / (d - q) if q < d else variances[-1] / 2
        )
        noise = max(noise, 1e4 * least_noise(variances[0]))
        W = subspace.components.T * np.sqrt(np.maximum(variances - noise, 0))
        return cls(np.zeros(d), W, float(noise))

    @property
    def q(self) -> int:
        return self.W.shape[1]

    @property
    def block_rows(self) -> int:
        return block_rows(len(self.W) + self.q**2, least=64)

    def posterior(self, X: Array) -> Posterior:
        """z | x ~ N(M⁻¹Wᵀ(x − μ), σ²M⁻¹), where M = WᵀW + σ²I over the observed columns."""
        centred = np.subtract(X, self.mean, dtype=FLOAT64)
        gaps = np.isnan(centred)
        if gaps.any():
            np.putmask(centred, gaps, 0)
            observed = (~gaps).astype(FLOAT64)
            count = observed.sum(axis=1)
            covariances, log_det = self._invert(unpack(observed @ self._outer_products, self.q))
            means = np.matvec(covariances, centred @ self.W) / self.noise_variance
            centred -= (means @ self.W.T) * observed
        else:
            count = len(self.W)
            covariance, log_det = self._complete
            covariances = np.broadcast_to(covariance, (len(X), self.q, self.q))
            means = centred @ self._encoder
            centred -= means @ self.W.T
        # This form of the Mahalanobis distance is a sum of squares, so nothing cancels as σ² → 0.
        distances = squared_norms(centred) / self.noise_variance + squared_norms(means)
        normaliser = count * np.log(2 * np.pi * self.noise_variance) + log_det
        return Posterior(means, covariances, -0.5 * (normaliser + distances))

    def latent_means(self, X: Array) -> Array:
        """`posterior(X).means`, in one product of the block's own type if it has no gap."""
        if has_gaps(X) or np.abs(self.mean).max() > 100 * np.sqrt(self.noise_variance):
            return self.posterior(X).means
        return (X - self.mean.astype(X.dtype)) @ self._encoder.astype(X.dtype)

    def impute(self, X: Array, posterior: Posterior) -> Array:
        return np.where(np.isnan(X), posterior.means @ self.W.T + self.mean, X)

    def deviations(self, X: Array, posterior: Posterior) -> Array:
        """The standard deviation of each gap given the rest of its row; 0 where observed."""
        first, second = np.triu_indices(self.q)
        packed = posterior.covariances[:, first, second] * np.where(first == second, 1, 2)
        variances = np.maximum(packed @ self._outer_products.T, 0) + self.noise_variance
        return np.where(np.isnan(X), np.sqrt(variances), 0)

    def draw_gaps(self, X: Array, rng: np.random.Generator) -> Array:
        """Fill the gaps with one draw from their distribution, so that rows keep their spread."""
        posterior = self.posterior(X)
        values, vectors = np.linalg.eigh(posterior.covariances)
        spread = np.sqrt(np.maximum(values, 0)) * rng.standard_normal(values.shape)
        drawn = self.observe(posterior.means + np.matvec(vectors, spread), rng)
        return np.where(np.isnan(X), drawn, X)

    def observe(self, Z: Array, rng: np.random.Generator) -> Array:
        """A draw of x for each z."""
        noise = rng.standard_normal((len(Z), len(self.W))) * np.sqrt(self.noise_variance)
        return Z @ self.W.T + self.mean + noise

    @cached_property
    def _outer_products(self) -> Array:
        """The upper triangle of wwᵀ, for each row w of W."""
        first, second = np.triu_indices(self.q)
        return self.W[:, first] * self.W[:, second]

    @cached_property
    def _encoder(self) -> Array:
        return self.W @ self._complete[0] / self.noise_variance

    @cached_property
    def _complete(self) -> tuple[Array, Array]:
        return self._invert(self.W.T @ self.W)

    def _invert(self, products: Array) -> tuple[Array, Array]:
        """From WᵀW, the posterior covariance and the log-determinant of its inverse."""
        precision = products / self.noise_variance + np.eye(self.q)
        diagonal = np.diagonal(np.linalg.cholesky(precision), axis1=-2, axis2=-1)
        return np.linalg.inv(precision), 2 * np.log(diagonal).sum(axis=-1)


def least_noise(largest_eigenvalue: float) -> float:
    """A floor for σ², which keeps the density finite on noiseless data."""
    return 1e-13 * float(largest_eigenvalue) or 1e-30


def unpack(triangles: Array, size: int) -> Array:
    """Symmetric matrices from rows that hold their upper triangles."""
    places = np.zeros((size, size), np.intp)
    places[np.triu_indices(size)] = np.arange(triangles.shape[1])
    return np.take(triangles, np.maximum(places, places.T), axis=1)
