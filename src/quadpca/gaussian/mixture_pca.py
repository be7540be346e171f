"""A mixture of probabilistic PCAs (Tipping and Bishop, Neural Computation, 1999)."""

import warnings
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.exceptions import ConvergenceWarning

from quadpca._data.checks import check_count, check_seed
from quadpca._data.types import Array
from quadpca._format.schema import Record, from_record, to_record
from quadpca._interface import ModelDescription, Plane
from quadpca._linalg.columns import Columns
from quadpca.gaussian.base import GaussianModel
from quadpca.gaussian.distribution import Gaussian
from quadpca.gaussian.em import Stopping
from quadpca.gaussian.mixture import Mixture
from quadpca.gaussian.mixture_fitting import MOST_MIXTURES, MixtureFit, fit_mixture


class MixturePCA(GaussianModel):
    """Several probabilistic PCAs, for rows that fall into groups with their own means and axes.

    Each row comes from one of K Gaussians, and the fit finds which without labels. NaN is a missing
    value, in every method. The Gaussians are numbered from the commonest.

    Parameters
    ----------
    n_components : int, float or None
        q, the components of each Gaussian. A share of the variance gives as many as PCA needs for
        that share. None chooses by held-out likelihood.
    n_mixtures : int or None
        K. None takes the smallest K, which may be 1, whose held-out likelihood is within one
        standard error of the best. A Gaussian left with fewer than q + 10 distinct rows is dropped;
        if K was given, a warning says so.
    max_mixtures : int
        The largest K that None may choose.
    max_iter : int
        The most EM iterations.
    tol : float
        EM stops when an iteration adds less than this to a row's mean log-likelihood.
    random_state : int, NumPy generator or None
        Decides the starts of EM, and which rows are sampled and held out.

    Attributes
    ----------
    n_mixtures_, n_components_ : int
        K and q.
    shares_ : array of shape (K,)
        The share of rows that each Gaussian accounts for.
    mean_, components_, weights_, noise_variance_, explained_variance_
        As in `ProbabilisticPCA`, with a first axis of length K.
    log_likelihoods_, n_iter_, model_bytes_
        As in `ProbabilisticPCA`.
    calibration_
        As in `QuadraticPCA`, for the rows of the commonest Gaussian.

    Examples
    --------
    Find the three species of iris without their labels:

    >>> from sklearn.datasets import load_iris
    >>> from sklearn.metrics import adjusted_rand_score
    >>> from quadpca import MixturePCA
    >>> X, species = load_iris(return_X_y=True)
    >>> model = MixturePCA(n_components=2, n_mixtures=3).fit(X)
    >>> adjusted_rand_score(species, model.predict(X)) > 0.85
    True
    """

    _KIND = "MixturePCA"

    def __init__(
        self,
        n_components: float | None = None,
        n_mixtures: int | None = None,
        *,
        max_mixtures: int = MOST_MIXTURES,
        max_iter: int = 1000,
        tol: float = 1e-3,
        random_state: Any = 0,
    ) -> None:
        self.n_components = n_components
        self.n_mixtures = n_mixtures
        self.max_mixtures = max_mixtures
        self.max_iter = max_iter
        self.tol = tol
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: object = None, groups: ArrayLike | None = None) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : array or data frame of shape (n, d)
        y : ignored
        groups : array of shape (n,), optional
            Rows that share a label are held out together. In a time series, give each run of rows
            a label, or slow drift will be taken for many Gaussians.

        Returns
        -------
        self
        """
        if self.n_mixtures is not None:
            check_count("n_mixtures", self.n_mixtures)
        check_count("max_mixtures", self.max_mixtures)
        seed = check_seed(self.random_state)
        rows, labels = self._checked(X, groups)
        stopping = Stopping(self.max_iter, self.tol)
        fit = fit_mixture(
            rows, self.n_mixtures, self.n_components, labels, stopping, seed, self.max_mixtures
        )
        self._adopt(fit)
        if self.n_mixtures_ < (self.n_mixtures or 1):
            warnings.warn(
                f"Only {self.n_mixtures_} of n_mixtures={self.n_mixtures} Gaussians found enough "
                "distinct rows, and the rest were dropped. Lower n_mixtures or n_components.",
                ConvergenceWarning,
                stacklevel=2,
            )
        return self

    def transform(self, X: ArrayLike) -> Array:
        """The scores: the mean of z given each row, under the Gaussian that `predict` gives it.

        Parameters
        ----------
        X : array or data frame of shape (n, d)

        Returns
        -------
        scores : array of shape (n, q)
        """
        return self._under_likeliest(X, lambda gaussian, rows: gaussian.posterior(rows).means)

    def predict(self, X: ArrayLike) -> Array:
        """The number of each row's likeliest Gaussian.

        Parameters
        ----------
        X : array or data frame of shape (n, d)

        Returns
        -------
        labels : integer array of shape (n,)
        """
        rows = self._used_rows(X)
        return self._mixture.over(rows, Mixture.labels)

    def predict_proba(self, X: ArrayLike) -> Array:
        """The probability that each row came from each Gaussian.

        Parameters
        ----------
        X : array or data frame of shape (n, d)

        Returns
        -------
        probabilities : array of shape (n, K)
        """
        rows = self._used_rows(X)
        return self._mixture.over(rows, Mixture.responsibilities)

    def inverse_transform(self, X: ArrayLike, labels: ArrayLike | None = None) -> Array:
        """Rows from their scores. A complete row comes back projected on its Gaussian's axes.

        Parameters
        ----------
        X : array or data frame of shape (n, q)
            Scores, as `transform` gives them.
        labels : integer array of shape (n,)
            The number of each row's Gaussian, as `predict` gives it. Needed unless K is 1.

        Returns
        -------
        rows : array or data frame of shape (n, d)
        """
        Z = self._score_rows(X).read()
        numbers = np.zeros(len(Z), int) if labels is None else np.asarray(labels)
        valid = numbers.shape == (len(Z),) and np.isin(numbers, range(self.n_mixtures_)).all()
        if not valid or (labels is None and self.n_mixtures_ > 1):
            raise ValueError(
                f"Each of the {len(Z)} rows of scores needs the number of its Gaussian, from 0 to "
                f"{self.n_mixtures_ - 1}. Give labels=model.predict(rows)."
            )
        return self._rebuilt(X, Z, numbers.astype(int))

    def get_covariance(self) -> Array:
        """Each Gaussian's covariance, WWᵀ + σ²I.

        Returns
        -------
        covariances : array of shape (K, d, d)
        """
        return self._square_matrices(Gaussian.covariance)

    def get_precision(self) -> Array:
        """The inverse of each Gaussian's covariance.

        Returns
        -------
        precisions : array of shape (K, d, d)
        """
        return self._square_matrices(Gaussian.precision)

    def _describe(self) -> ModelDescription:
        self._require_fit()
        subspaces = (gaussian.subspace for gaussian in self._mixture.gaussians)
        planes = list(map(Plane, subspaces, self._fit.calibrations))
        return self._description(planes, self._columns, self._mixture.shares)

    def _adopt(self, fit: MixtureFit) -> None:
        gaussians = fit.mixture.gaussians
        self._fit = fit
        self._mixture = fit.mixture
        columns = self._columns
        self._publish(
            n_mixtures_=len(gaussians),
            n_components_=fit.mixture.q,
            shares_=fit.mixture.shares,
            mean_=columns.restore(np.array([each.mean for each in gaussians])),
            weights_=columns.widen(np.array([each.W.T for each in gaussians])).mT,
            noise_variance_=np.array([each.noise_variance for each in gaussians]),
            components_=columns.widen(np.array([each.subspace.components for each in gaussians])),
            explained_variance_=np.array([each.subspace.variances for each in gaussians]),
            log_likelihoods_=fit.log_likelihoods,
            n_iter_=len(fit.log_likelihoods),
            calibration_=fit.calibrations[0],
        )

    def _fitted_state(self) -> Record:
        return to_record(self._fit) | {"columns": self._columns}

    def _restore(self, state: Record) -> None:
        self._columns = from_record(Columns, state.get("columns", {}))
        self._adopt(from_record(MixtureFit, state))
