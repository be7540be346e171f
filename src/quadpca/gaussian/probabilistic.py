"""Probabilistic PCA (Tipping and Bishop, 1999)."""

from collections.abc import Callable
from numbers import Real
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from quadpca._data.checks import check_count, check_n_components
from quadpca._data.inputs import like
from quadpca._data.memory import require_memory
from quadpca._data.types import Array
from quadpca._estimator import Model
from quadpca._format.schema import Record, from_record, to_record
from quadpca._linalg.folds import check_groups
from quadpca.gaussian.distribution import Posterior
from quadpca.gaussian.fitting import Density, fit_density


class ProbabilisticPCA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Model):
    """The Gaussian x = Wz + μ + ε, with z ~ N(0, I) and ε ~ N(0, σ²I), by maximum likelihood.

    NaN is a missing value, in every method. Complete data has a closed form; gaps take EM.

    Parameters
    ----------
    n_components : int, float or None
        q, or the share of the variance to keep. None takes the smallest q whose held-out
        likelihood is within one standard error of the best.
    max_iter : int
        The most EM iterations.
    tol : float
        EM stops when an iteration adds less than this to a row's mean log-likelihood.

    Attributes
    ----------
    mean_, components_, n_components_
        As in PCA: `components_` (q, d) is orthonormal.
    weights_ : (d, q)
        W, with orthogonal columns.
    noise_variance_ : float
        σ². Never below 1e-13 of the largest variance, so that densities stay finite.
    explained_variance_ : (q,)
        The model's variance along each component (divisor n).
    log_likelihoods_, n_iter_
        The mean log-likelihood at each EM iteration, and their count (1 for the closed form).
    calibration_, model_bytes_
        As in `QuadraticPCA`.
    """

    _KIND = "ProbabilisticPCA"

    def __init__(
        self, n_components: float | None = None, *, max_iter: int = 1000, tol: float = 1e-5
    ) -> None:
        self.n_components = n_components
        self.max_iter = max_iter
        self.tol = tol

    def fit(self, X: ArrayLike, y: object = None, groups: ArrayLike | None = None) -> Self:
        """Rows that share a label in `groups` are held out together or not at all."""
        check_count("max_iter", self.max_iter)
        if not (isinstance(self.tol, Real) and self.tol >= 0):
            raise ValueError(f"tol={self.tol!r} is not valid. Give a number from 0.")
        rows = self._training_rows(X)
        check_n_components(self.n_components, rows)
        labels = check_groups(groups, rows.n)
        self._adopt(fit_density(rows, self.n_components, labels, self.max_iter, self.tol))
        return self

    def transform(self, X: ArrayLike) -> Array:
        """The posterior mean of z, (n, q)."""
        rows = self._rows(X)
        model, Z = self._density.gaussian, np.empty((rows.n, self.n_components_), rows.dtype)
        rows.fill((Z,), lambda block, _: (model.latent_means(block),), model.block_rows)
        return Z

    def posterior_covariance(self, X: ArrayLike) -> Array:
        """The posterior covariance of z, (n, q, q). It is σ²M⁻¹ for every complete row."""
        return self._infer(X, lambda _, posterior: posterior.covariances)

    def inverse_transform(self, X: ArrayLike) -> Array:
        """The least-squares reconstruction from posterior means, μ + W(WᵀW)⁻¹M z.

        It undoes the posterior's shrinkage, so a complete row comes back as its PCA projection.
        """
        means = self._score_rows(X).read()
        lengths = np.sum(self.weights_**2, axis=0)
        stretch = (lengths + self.noise_variance_) / np.where(lengths > 0, lengths, np.inf)
        rebuilt = (means * stretch) @ self.weights_.T + self.mean_
        return like(X, rebuilt.astype(means.dtype), self._names or ())

    def score_samples(self, X: ArrayLike) -> Array:
        """The log-likelihood of each row's observed cells."""
        return self._infer(X, lambda _, posterior: posterior.log_likelihoods, np.float64)

    def score(self, X: ArrayLike, y: object = None) -> float:
        """The mean log-likelihood of the rows."""
        return float(self.score_samples(X).mean())

    def impute(self, X: ArrayLike, return_std: bool = False) -> Array | tuple[Array, Array]:
        """X with each gap replaced by its mean given the rest of the row.

        With `return_std`, also each cell's standard deviation, which is 0 where it was observed.
        """
        self._require_fit()
        model = self._density.gaussian
        filled = like(X, self._infer(X, model.impute))
        return (filled, like(X, self._infer(X, model.deviations))) if return_std else filled

    def sample(self, n_samples: int = 1, random_state: Any = None) -> Array:
        """Draw rows. `random_state` is a seed or a NumPy generator."""
        self._require_fit()
        check_count("n_samples", n_samples)
        rng = np.random.default_rng(random_state)
        Z = rng.standard_normal((n_samples, self.n_components_))
        return self._density.gaussian.observe(Z, rng)

    def get_covariance(self) -> Array:
        """C = WWᵀ + σ²I, (d, d)."""
        self._require_square()
        return self.weights_ @ self.weights_.T + self.noise_variance_ * np.eye(len(self.mean_))

    def get_precision(self) -> Array:
        """C⁻¹ = (I − W M⁻¹ Wᵀ) / σ², (d, d)."""
        self._require_square()
        W, noise = self.weights_, self.noise_variance_
        return (np.eye(len(W)) - W / (np.sum(W**2, axis=0) + noise) @ W.T) / noise

    def _require_square(self) -> None:
        self._require_fit()
        d = self.n_features_in_
        require_memory(24 * d**2, f"A {d:,} × {d:,} matrix", "Use weights_ and noise_variance_.")

    def _infer(
        self,
        X: ArrayLike,
        answer: Callable[[Array, Posterior], Array],
        dtype: DTypeLike | None = None,
    ) -> Array:
        rows = self._rows(X)
        model = self._density.gaussian

        def infer(block: Array) -> Array:
            return answer(block, model.posterior(block)).astype(dtype or rows.dtype)

        return np.concatenate(list(rows.map(infer, model.block_rows)))

    def _adopt(self, density: Density) -> None:
        self._density = density
        model = density.gaussian
        self.mean_, self.weights_, self.noise_variance_ = model.mean, model.W, model.noise_variance
        self.components_, self.n_components_ = density.subspace.components, model.q
        self.explained_variance_ = np.sum(model.W**2, axis=0) + model.noise_variance
        self.log_likelihoods_ = density.log_likelihoods
        self.n_iter_ = max(len(density.log_likelihoods), 1)
        self.calibration_ = density.calibration

    def _fitted_state(self) -> Record:
        return to_record(self._density)

    def _restore(self, state: Record) -> None:
        self._adopt(from_record(Density, state))
