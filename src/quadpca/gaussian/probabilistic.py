"""Probabilistic PCA (Tipping and Bishop, 1999)."""

from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from quadpca._data.checks import check_choice, check_seed
from quadpca._data.rows import has_gaps
from quadpca._data.types import Array
from quadpca._format.schema import Record, from_record, to_record
from quadpca._interface import ModelDescription, Plane
from quadpca._linalg.columns import Columns
from quadpca.gaussian.base import GaussianModel
from quadpca.gaussian.distribution import Gaussian
from quadpca.gaussian.em import Stopping
from quadpca.gaussian.fitting import GaussianFit, fit_gaussian
from quadpca.gaussian.mixture import Mixture


class ProbabilisticPCA(GaussianModel):
    """PCA with a density, so that it can score rows, fill gaps and say how sure a fill is.

    The model is x = Wz + μ + ε, with q scores z ~ N(0, I) and noise ε ~ N(0, σ²I), fitted by
    maximum likelihood. NaN is a missing value, in every method. Complete data has a closed form;
    gaps take the EM algorithm. A column that is all NaN is left out, and is rebuilt as NaN.

    Parameters
    ----------
    n_components : int, float or None
        q, or the share of the variance to keep. None takes the smallest q whose held-out
        likelihood is within one standard error of the best. With gaps or diagonal noise, the
        measure is instead how well each cell of a held-out row is filled from the others, and σ² is
        kept as large as those cells show it to be.
    noise : "isotropic" or "diagonal"
        One σ² for all columns, or one for each. The latter is factor analysis, which does not
        depend on the columns' units. It is always fitted by EM.
    max_iter : int
        The most EM iterations.
    tol : float
        EM stops when an iteration adds less than this to a row's mean log-likelihood.
    random_state : int, NumPy generator or None
        Decides which rows are sampled and held out.

    Attributes
    ----------
    mean_, components_, n_components_
        As in PCA: `components_` (q, d) is orthonormal. With diagonal noise, these axes and
        `explained_variance_` are those of the columns divided by their noise's deviations.
    weights_ : array of shape (d, q)
        W. Its columns are along `components_`.
    noise_variance_ : float, or array of shape (d,) with diagonal noise
        σ². So that densities stay finite, it is at least 1e-13 of the largest variance, or with
        diagonal noise 1e-10 of its column's.
    explained_variance_ : array of shape (q,)
        The model's variance along each component (divisor n).
    log_likelihoods_, n_iter_
        The mean log-likelihood at each EM iteration, and their count (1 for the closed form).
    calibration_, model_bytes_
        As in `QuadraticPCA`.

    Examples
    --------
    Hide the petal length of one iris, which is 4.7 cm, and have it filled:

    >>> import numpy as np
    >>> from sklearn.datasets import load_iris
    >>> from quadpca import ProbabilisticPCA
    >>> X = load_iris().data
    >>> X[50, 2] = np.nan
    >>> filled, deviations = ProbabilisticPCA(2).fit(X).impute(X, return_std=True)
    >>> print(f"{filled[50, 2]:.1f} ± {deviations[50, 2]:.1f}")
    4.9 ± 0.5
    """

    _KIND = "ProbabilisticPCA"
    _TAKES_SPARSE = True

    def __init__(
        self,
        n_components: float | None = None,
        *,
        noise: Literal["isotropic", "diagonal"] = "isotropic",
        max_iter: int = 1000,
        tol: float = 1e-5,
        random_state: Any = 0,
    ) -> None:
        self.n_components = n_components
        self.noise = noise
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state

    def fit(
        self,
        X: ArrayLike,
        y: object = None,
        groups: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : array, sparse matrix or data frame of shape (n, d)
        y : ignored
        groups : array of shape (n,), optional
            Rows that share a label, such as repeats of one sample, are held out together.
        sample_weight : array of shape (n,), optional
            How much each row counts in the likelihood.

        Returns
        -------
        self
        """
        seed = check_seed(self.random_state)
        check_choice("noise", self.noise, ("isotropic", "diagonal"))
        rows, labels = self._checked(X, groups, sample_weight)
        stopping, is_diagonal = Stopping(self.max_iter, self.tol), self.noise == "diagonal"
        self._adopt(fit_gaussian(rows, self.n_components, labels, stopping, seed, is_diagonal))
        return self

    def transform(self, X: ArrayLike) -> Array:
        """The scores: the mean of z given each row.

        For a complete row, they are PCA's whitened scores, shrunk a little towards 0.

        Parameters
        ----------
        X : array or data frame of shape (n, d)

        Returns
        -------
        scores : array of shape (n, q)
        """
        rows = self._used_rows(X)
        gaussian, subspace = self._fit.gaussian, self._fit.subspace
        shrinkage = self._shrinkage.astype(rows.dtype)
        if (T := subspace.scores_at_once(rows)) is not None:
            return T * shrinkage

        def scores(block: Array, _: slice) -> tuple[Array]:
            if has_gaps(block):
                return (gaussian.posterior(block).means,)
            return (subspace.scores(block) * shrinkage,)

        Z = np.empty((rows.n, gaussian.q), rows.dtype)
        rows.fill((Z,), scores, gaussian.block_rows)
        return Z

    def inverse_transform(self, X: ArrayLike) -> Array:
        """Rows from their scores. A complete row comes back as its PCA projection.

        Parameters
        ----------
        X : array or data frame of shape (n, q)
            Scores, as `transform` gives them.

        Returns
        -------
        rows : array or data frame of shape (n, d)
        """
        Z = self._score_rows(X).read()
        return self._rebuilt(X, Z, np.zeros(len(Z), int))

    def get_covariance(self) -> Array:
        """The model's covariance, WWᵀ + σ²I.

        Returns
        -------
        covariance : array of shape (d, d)
        """
        return self._square_matrices(Gaussian.covariance)[0]

    def get_precision(self) -> Array:
        """The inverse of the model's covariance.

        Returns
        -------
        precision : array of shape (d, d)
        """
        return self._square_matrices(Gaussian.precision)[0]

    def _describe(self) -> ModelDescription:
        self._require_fit()
        plane = Plane(self._fit.subspace, self._fit.calibration)
        return self._description([plane], self._columns)

    def _adopt(self, fit: GaussianFit) -> None:
        gaussian = fit.gaussian
        self._fit = fit
        self._mixture = Mixture.of(gaussian)
        subspace, columns = fit.subspace, self._columns
        noise = 1.0 if gaussian.is_diagonal else gaussian.noise_variance  # in the subspace's units
        variances = (gaussian.signal_to_noise + 1) * noise
        # The scores of a complete row are PCA's, multiplied by this.
        self._shrinkage = np.sqrt(gaussian.signal_to_noise * noise) / variances
        self._publish(
            mean_=columns.restore(gaussian.mean),
            weights_=columns.widen(gaussian.W.T).T,
            noise_variance_=columns.widen(gaussian.noise_variance, np.nan)
            if gaussian.is_diagonal
            else noise,
            components_=columns.widen(subspace.components),
            n_components_=gaussian.q,
            explained_variance_=variances,
            log_likelihoods_=fit.log_likelihoods,
            n_iter_=max(len(fit.log_likelihoods), 1),
            calibration_=fit.calibration,
        )

    def _fitted_state(self) -> Record:
        return to_record(self._fit) | {"columns": self._columns}

    def _restore(self, state: Record) -> None:
        self._columns = from_record(Columns, state.get("columns", {}))
        self._adopt(from_record(GaussianFit, state))
