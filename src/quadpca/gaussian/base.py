"""The methods that `ProbabilisticPCA` and `MixturePCA` share."""

from collections.abc import Callable
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from quadpca._data.checks import check_count, check_n_components
from quadpca._data.inputs import like
from quadpca._data.memory import require_memory
from quadpca._data.rows import Rows
from quadpca._data.types import Array
from quadpca._estimator import Model
from quadpca._linalg.columns import ALL_COLUMNS, Columns
from quadpca.gaussian.distribution import Gaussian
from quadpca.gaussian.mixture import Mixture


class GaussianModel(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Model):
    """An estimator whose fit is a mixture of one or more probabilistic PCAs."""

    n_components: float | None
    max_iter: int
    tol: float
    _mixture: Mixture
    _columns: Columns = ALL_COLUMNS

    def posterior_covariance(self, X: ArrayLike) -> Array:
        """How unsure each row's scores are: the covariance of z, which gaps enlarge.

        Parameters
        ----------
        X : array or data frame of shape (n, d)

        Returns
        -------
        covariances : array of shape (n, q, q)
        """
        return self._under_likeliest(X, lambda gaussian, rows: gaussian.posterior(rows).covariances)

    def score_samples(self, X: ArrayLike) -> Array:
        """The log-likelihood of each row's observed cells.

        Parameters
        ----------
        X : array or data frame of shape (n, d)

        Returns
        -------
        log_likelihoods : array of shape (n,)
        """
        rows = self._used_rows(X)
        return self._mixture.over(rows, Mixture.log_likelihoods)

    def score(self, X: ArrayLike, y: object = None) -> float:
        """The mean of `score_samples`.

        Parameters
        ----------
        X : array or data frame of shape (n, d)
        y : ignored

        Returns
        -------
        log_likelihood : float
        """
        return float(self.score_samples(X).mean())

    def impute(self, X: ArrayLike, return_std: bool = False) -> Array | tuple[Array, Array]:
        """Replace each gap with its mean given the rest of the row.

        Parameters
        ----------
        X : array or data frame of shape (n, d)
        return_std : bool
            Whether to say how sure each fill is.

        Returns
        -------
        filled : array or data frame, as X is
            Observed cells are unchanged.
        deviations : array or data frame, as X is
            Only with `return_std`: each fill's standard deviation, and 0 for an observed cell.
        """
        given = self._rows(X)
        mixture, columns = self._mixture, self._columns
        rows = columns.rows(given)
        filled = np.empty((rows.n, rows.d), rows.dtype)
        if not return_std:
            rows.fill((filled,), lambda block, _: (mixture.impute(block),), mixture.block_rows)
            return like(X, columns.merge(filled, given))
        deviations = np.empty_like(filled)
        rows.fill(
            (filled, deviations),
            lambda block, _: mixture.impute_with_deviations(block),
            mixture.block_rows,
        )
        return like(X, columns.merge(filled, given)), like(X, columns.widen(deviations, np.nan))

    def sample(self, n_samples: int = 1, random_state: Any = None) -> Array:
        """Draw new rows from the model.

        Parameters
        ----------
        n_samples : int
        random_state : int, NumPy generator or None

        Returns
        -------
        X : array of shape (n_samples, d)
        """
        self._require_fit()
        check_count("n_samples", n_samples)
        rows = self._mixture.sample(n_samples, np.random.default_rng(random_state))
        return self._columns.restore(rows)

    def _checked(
        self, X: ArrayLike, groups: ArrayLike | None, sample_weight: ArrayLike | None = None
    ) -> tuple[Rows, Array | None]:
        """Check the settings and X. Return the rows without their empty columns, and the groups."""
        check_count("max_iter", self.max_iter)
        if not (isinstance(self.tol, Real) and self.tol >= 0):
            raise ValueError(f"`tol={self.tol!r}` is not valid. Give a number from 0.")
        rows, labels = self._weighted(self._training_rows(X), groups, sample_weight)
        self._columns = Columns.of(rows)
        rows = self._columns.rows(rows)
        check_n_components(self.n_components, rows)
        return rows, labels

    def _used_rows(self, X: ArrayLike) -> Rows:
        """X, checked, and without the columns that were empty in the fit."""
        return self._columns.rows(self._rows(X))

    def _rebuilt(self, scores: ArrayLike, Z: Array, labels: Array) -> Array:
        """The rows μ + W(WᵀW)⁻¹M z, each under the Gaussian that `labels` names.

        Z holds the values of `scores`. If the user gave those as a frame, so is the result.
        """

        def rebuild(gaussian: Gaussian, Z: Array) -> Array:
            ratios = gaussian.signal_to_noise
            stretch = (ratios + 1) / np.where(ratios > 0, ratios, np.inf)
            return (Z * stretch) @ gaussian.W.T + gaussian.mean

        rows = self._columns.restore(self._mixture.by_label(rebuild, Z, labels))
        return like(scores, rows.astype(Z.dtype), self._names or ())

    def _square_matrices(self, matrix: Callable[[Gaussian], Array]) -> Array:
        """`matrix(gaussian)` for each Gaussian, with zeros in the columns that were left out."""
        self._require_fit()
        d, count = self.n_features_in_, len(self._mixture)
        need = 8 * (2 * count + 1) * d**2  # the matrices, their stack, and one temporary
        require_memory(need, f"A {d:,} × {d:,} matrix", "Use weights_ and noise_variance_.")
        return self._columns.widen_square(np.array(list(map(matrix, self._mixture.gaussians))))

    def _under_likeliest(self, X: ArrayLike, answer: Callable[[Gaussian, Array], Array]) -> Array:
        """`answer(gaussian, rows)` for each row under its likeliest Gaussian, in X's float type."""

        def for_block(mixture: Mixture, block: Array) -> Array:
            answers = mixture.by_label(answer, block, mixture.labels(block))
            return answers.astype(block.dtype, copy=False)

        rows = self._used_rows(X)
        return self._mixture.over(rows, for_block)
