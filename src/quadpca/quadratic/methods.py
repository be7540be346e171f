"""What a fitted `QuadraticPCA` can do. `estimator` has its parameters and its fit."""

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from quadpca._data.checks import check_count
from quadpca._data.containers import unwrapped
from quadpca._data.extras import require
from quadpca._data.inputs import like
from quadpca._data.memory import require_memory
from quadpca._data.rows import Rows
from quadpca._data.types import Array
from quadpca._estimator import Model
from quadpca._linalg.subspace import squared_norms
from quadpca.gaussian.distribution import Gaussian
from quadpca.quadratic.autoencoder import Autoencoder
from quadpca.quadratic.polynomial import Polynomial

if TYPE_CHECKING:
    from quadpca.quadratic.torch_module import QuadraticModule


class FittedMethods(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Model):
    """Each method checks the user's input, and passes it to the fitted `Autoencoder`."""

    _model: Autoencoder
    device: str | None
    noise_variance_: float

    def transform(self, X: ArrayLike) -> Array:
        """Return PCA's scores.

        Parameters
        ----------
        X : (n, d)

        Returns
        -------
        T : (n, q)
            An array, or the kind of frame that `set_output` chose.
        """
        rows = self._rows(X)
        return self._model.scores(rows, self.device)

    def inverse_transform(self, X: ArrayLike) -> Array:
        """Rebuild rows from their scores alone, using the decoder only where those look familiar.

        The result is PCA's where T² is outside the training range, where the scores do not relate
        to each other as the training scores do, or where they are far from every landmark or from
        the paths that a nearly exact decoder was fitted on. A row that passes these tests can still
        come back worse than from PCA. If you have the rows, prefer `encode` and `decode`.

        Parameters
        ----------
        X : (n, q)
            Scores.

        Returns
        -------
        rows : (n, d)
        """
        scores = self._score_rows(X)
        return like(X, self._model.decode(scores, None, self.device), self._names or ())

    def gains(self, T: ArrayLike) -> Array:
        """Return the gains that `inverse_transform` uses. It equals `decode(T, gains(T))`.

        Parameters
        ----------
        T : (n, q)

        Returns
        -------
        g : (n,)
            From 0, where the row is rebuilt by PCA, to 1.
        """
        scores = self._score_rows(T)
        return self._model.gains(scores)

    def encode(self, X: ArrayLike, refine: int = 0) -> tuple[Array, Array]:
        """Return the scores, and the gain that suits each row.

        Parameters
        ----------
        X : (n, d)
        refine : int
            Gauss–Newton steps that move the scores towards the nearest point of the manifold. The
            scores are then no longer PCA's. No row's error grows.

        Returns
        -------
        T : (n, q)
        g : (n,)
            Each is one of 256 values, so it fits in a byte.
        """
        if refine != 0:
            check_count("refine", refine)
        rows = self._rows(X)
        T, gains = self._model.encode(rows, self.device, refine)
        return like(X, T, self.get_feature_names_out), gains

    def decode(self, T: ArrayLike, g: ArrayLike) -> Array:
        """Return μ + P t + g·r(t). With the gains from `encode`, no row is worse than from PCA.

        Parameters
        ----------
        T : (n, q)
        g : (n,) or float
            One number serves every row: 1 is the unguarded polynomial, and 0 is PCA.

        Returns
        -------
        rows : (n, d)
        """
        scores = self._score_rows(T)
        gains = np.asarray(unwrapped(g, "g"), float)
        if gains.shape not in ((), (scores.n,)) or not np.isfinite(gains).all():
            raise ValueError(
                f"g must be one finite number, or one for each of the {scores.n} rows of T, "
                f"but has shape {gains.shape} and {np.sum(~np.isfinite(gains))} values that are "
                "not finite. Give the gains that encode returned with T."
            )
        rebuilt = self._model.decode(scores, np.broadcast_to(gains, scores.n), self.device)
        return like(T, rebuilt, self._names or ())

    def reconstruct(self, X: ArrayLike) -> Array:
        """Return `decode(*encode(X))`, in half the time.

        Parameters
        ----------
        X : (n, d)

        Returns
        -------
        rows : (n, d)
        """
        rows = self._rows(X)
        return like(X, self._model.reconstruct(rows, self.device))

    def impute(self, X: ArrayLike) -> Array:
        """Return X with its gaps filled.

        The fill is probabilistic PCA's. It is moved onto the manifold if that predicted hidden
        cells better in the fit (`curve_fills_gaps_`) and also fits this row's other cells better.

        Parameters
        ----------
        X : (n, d)

        Returns
        -------
        rows : (n, d)
        """
        if self._fitted().manifold.preprocessing:
            raise ValueError(
                "This model describes rows after `snv` or `savgol`, so it cannot fill raw ones. "
                "Impute with a model that has neither."
            )
        return self.preprocess(X)

    def preprocess(self, X: ArrayLike) -> Array:
        """Return X as the model sees it: after any SNV and Savitzky–Golay steps, and with no gaps.

        Parameters
        ----------
        X : (n, d)

        Returns
        -------
        rows : (n, d)
        """
        rows = self._rows(X)
        return like(X, self._model.prepare(rows))

    def polynomial(self) -> Polynomial:
        """Return the basis and the quadratic operator of `decode(T, 1)`, in the data's own units.

        A model with landmarks has none.

        Returns
        -------
        Polynomial
        """
        return Polynomial.of(self._fitted())

    def jacobian(self, T: ArrayLike) -> Array:
        """Return the derivative of `decode(T, 1)` at each row of T.

        Parameters
        ----------
        T : (n, q)

        Returns
        -------
        J : (n, d, q)
        """
        scores = self._score_rows(T)
        return self._model.jacobian(scores)

    def reconstruction_error(self, X: ArrayLike) -> float:
        """Return the mean squared distance from a row to what `reconstruct` gives.

        It is in the columns' own units. Gaps, and columns that the model leaves out, do not count.

        Parameters
        ----------
        X : (n, d)

        Returns
        -------
        float
        """
        rows, manifold = self._used_rows(X), self._model.manifold

        def error(block: Array) -> float:
            rebuilt = manifold.reconstruct(Rows(block, allow_nan=True))
            miss = manifold.preprocessing(block) - rebuilt
            return float(squared_norms(np.nan_to_num(miss)).sum())

        return sum(rows.map(error, manifold.block_rows)) / rows.n

    def score_samples(self, X: ArrayLike) -> Array:
        """Return each row's log-likelihood, under N(t; 0, Λ) · N(e − g(t)·r(t); 0, σ²I).

        g(t) is `gains`, and σ² is `residual_variance_`. With a linear decoder this is
        `ProbabilisticPCA`'s. A row with gaps gets the likelihood of its observed cells. With a
        quadratic decoder that is an approximation, which holds g·r at its value for the filled row.

        Parameters
        ----------
        X : (n, d)

        Returns
        -------
        log_likelihoods : (n,)
        """
        rows = self._used_rows(X)
        return self._model.density.log_likelihoods(rows)

    def score(self, X: ArrayLike, y: object = None) -> float:
        """Return the mean of `score_samples`.

        Parameters
        ----------
        X : (n, d)
        y : ignored

        Returns
        -------
        float
        """
        return float(self.score_samples(X).mean())

    def sample(self, n_samples: int = 1, random_state: Any = None) -> Array:
        """Draw new rows from the density of `score_samples`.

        Parameters
        ----------
        n_samples : int
        random_state : int, NumPy generator or None

        Returns
        -------
        rows : (n_samples, d)
        """
        model = self._fitted()
        check_count("n_samples", n_samples)
        rows = model.density.sample(n_samples, np.random.default_rng(random_state))
        return model.columns.restore(rows)

    def get_covariance(self) -> Array:
        """Return the covariance of the linear model with `noise_variance_`, as scikit-learn does.

        Returns
        -------
        covariance : (d, d)
        """
        return self._fitted().columns.widen_square(self._covariance())

    def get_precision(self) -> Array:
        """Return the inverse of `get_covariance`.

        Returns
        -------
        precision : (d, d)
        """
        return self._fitted().columns.widen_square(np.linalg.inv(self._covariance()))

    def to_torch(self) -> "QuadraticModule":
        """Return a copy of the model as a `torch.nn.Module`, which passes gradients to its input.

        Returns
        -------
        QuadraticModule
        """
        for module in ("torch", "array_api_compat"):
            require(module, "gpu")
        from quadpca.quadratic.torch_module import QuadraticModule

        return QuadraticModule(self._fitted())

    def _covariance(self) -> Array:
        subspace, noise = self._model.manifold.subspace, self.noise_variance_
        d = subspace.d
        require_memory(24 * d**2, f"A {d:,} × {d:,} matrix", "Use components_ and the variances.")
        W = subspace.components.T * np.sqrt(np.maximum(subspace.variances - noise, 0))
        return Gaussian(subspace.mean, W, noise).scaled(subspace.scale).covariance()

    def _used_rows(self, X: ArrayLike) -> Rows:
        return self._fitted().columns.rows(self._rows(X))

    def _fitted(self) -> Autoencoder:
        self._require_fit()
        return self._model
