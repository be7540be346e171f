"""PCA's encoder with a guarded quadratic decoder."""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from quadpca._data.checks import check_choice, check_count
from quadpca._data.containers import unwrapped
from quadpca._data.devices import full_precision
from quadpca._data.extras import require
from quadpca._data.inputs import like
from quadpca._data.memory import require_memory
from quadpca._data.rows import Rows
from quadpca._data.types import Array
from quadpca._estimator import Model
from quadpca._format.schema import Record, from_record, to_record
from quadpca._interface import ModelDescription
from quadpca._linalg.subspace import squared_norms
from quadpca.gaussian.distribution import Gaussian
from quadpca.quadratic import parameters
from quadpca.quadratic.autoencoder import Autoencoder
from quadpca.quadratic.fitting import fit_manifold
from quadpca.quadratic.manifold import Manifold
from quadpca.quadratic.polynomial import Polynomial
from quadpca.quadratic.preprocessing import Preprocessing
from quadpca.quadratic.updating import update

if TYPE_CHECKING:
    from quadpca.quadratic.torch_module import QuadraticModule


class _OnceFitted:
    """A method that an unfitted model lacks, so that tools which look for it call `fit`."""

    def __init__(self, method: Callable[..., Any]) -> None:
        self._method = method

    def __get__(self, model: Model | None, owner: type | None = None) -> Callable[..., Any]:
        if model is not None and not model.__sklearn_is_fitted__():
            raise AttributeError(
                "partial_fit keeps the axes of a fitted model, so it cannot start one. `fit` reads "
                "its input in blocks: give it a memory map, read_vectors(files) or a Dask array."
            )
        return self._method.__get__(model, owner)


class QuadraticPCA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Model):
    """PCA that predicts its own residual from the scores.

        t = Pᵀ(x − μ)              x̂ = μ + P t + g·r(t)

    r is a quadratic in t, ridge-fitted to the residual e = x − μ − P t. The gain g says how far
    to trust it. `encode` gives each row the gain that suits it, so that `decode` is never worse
    than PCA. `inverse_transform` has only t, and fades g to 0 where t is unlike the training
    scores.

    It takes the parameters of scikit-learn's `PCA`, and has its attributes and methods. NaN is a
    missing value, which every method fills as `impute` does. A column that is all NaN is left out,
    and is rebuilt as NaN.

    Parameters
    ----------
    n_components : int, float, "auto", "mle" or None
        q, or the share of the variance to keep. "auto" keeps 90%, with at most 64 components.
        "mle" is Minka's estimate of the rank. None keeps every component, which leaves nothing to
        predict; with a greedy basis it means "auto".
    whiten : bool
        Give and take scores that are divided by their standard deviations.
    scale : bool
        Divide each column by its standard deviation first.
    alpha : float or "auto"
        The ridge strength. "auto" chooses it on held-out rows, and drops the quadratic where
        they show no clear gain. `np.inf` gives plain PCA.
    n_landmarks : int or "auto"
        Add to the quadratic a bump around each of so many landmarks among the scores, which follows
        curves that a quadratic cannot. "auto" takes 256, 1,024 or 4,096 while held-out rows gain.
    hold_out : "auto", "rows" or "runs"
        What is held out when `fit` gets no groups. "auto" takes runs of consecutive rows if
        neighbours are near copies, as in a time series, and otherwise single rows. "rows" suits a
        model that will only meet rows that lie between its training rows.
    basis : "leading" or "greedy"
        The encoder's axes: the q of largest variance, or those of the first `pool` that leave the
        least error after the quadratic. "PCA" then means the linear reconstruction on those axes.
    pool : int or None
        None is 10·q, up to 200.
    decoder : "auto", "dense" or "factored"
        Every product of two scores, or a few learned squares. "auto" is dense up to about 140
        components, fewer for very wide data.
    n_squares : int or None
        The size of the factored decoder. None chooses up to 2,048 by the number of rows.
    snv : bool
        First give each row mean 0 and deviation 1 (the standard normal variate).
    savgol : (window, order, derivative) or None
        Then pass each row through a Savitzky–Golay filter. Neither step can be undone, so
        reconstructions are of the preprocessed rows.
    reference : (d,) or None
        The state to measure from, in place of the mean.
    column_weights : (d,) or None
        Weights of the columns' squared errors: a diagonal mass matrix. A column of weight 0 is
        left out, and is rebuilt at its mean or its `reference` value.
    max_rows : int, "auto" or None
        The most rows that the decoder is fitted on; the axes always use all. "auto" draws 200 to
        a feature and at least 200,000, or all rows if `alpha` is given.
    device : str or None
        A torch device such as "cuda" for the heavy products. It is not saved with the model.
    random_state : int, generator or None
        Seeds the choice of held-out and sampled rows. The axes do not depend on it, unless they
        are greedy or X has gaps.
    copy, svd_solver, tol, iterated_power, n_oversamples, power_iteration_normalizer
        Accepted for scikit-learn's sake, and without effect: X is never overwritten, and the axes
        are always found to rounding.

    Attributes
    ----------
    mean_, components_, n_components_, singular_values_, noise_variance_, n_samples_
        As in scikit-learn's `PCA`. Like all fitted attributes, they are read-only.
    explained_variance_, explained_variance_ratio_
        Likewise.
    scale_ : (d,) or None
        What each column is divided by. Variances and held-out errors are in those units.
    residual_variance_ : float
        The density's σ²: the variance that the decoder leaves on each of the d − q discarded axes.
        Where none is discarded, it is a floor of 1e-13 times the largest variance.
    decoder_ : "dense", "factored" or "linear"
        The decoder in use. "linear" means that the model is PCA.
    n_landmarks_ : int
        The landmarks in use, which are no more than the distinct rows.
    alpha_ : float
        The ridge strength in use; infinite for the linear decoder.
    held_out_error_, held_out_pca_error_ : float
        The mean squared distance from a held-out row to its reconstruction at g = 1, and at
        g = 0. NaN if no row could be held out.
    held_out_runs_ : bool
        Whether the fit took the rows for a series, and held out runs of them.
    calibration_ : Calibration
        T² and squared errors of the held-out rows.
    curve_fills_gaps_ : bool
        Whether the curve predicted hidden cells better than the plane, and so is used to impute.
    model_bytes_ : int
        The size of the fitted arrays.

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> from quadpca import QuadraticPCA
    >>> X = load_digits().data
    >>> model = QuadraticPCA(12).fit(X)
    >>> model.decoder_, round(model.held_out_error_ / model.held_out_pca_error_, 1)
    ('dense', 0.6)
    >>> T, g = model.encode(X)
    >>> T.shape, model.decode(T, g).shape
    ((1797, 12), (1797, 64))
    """

    _KIND = "QuadraticPCA"
    _TAKES_SPARSE = True

    def __init__(
        self,
        n_components: float | Literal["auto", "mle"] | None = None,
        *,
        whiten: bool = False,
        scale: bool = False,
        alpha: float | Literal["auto"] = "auto",
        n_landmarks: int | Literal["auto"] = 0,
        hold_out: Literal["auto", "rows", "runs"] = "auto",
        basis: Literal["leading", "greedy"] = "leading",
        pool: int | None = None,
        decoder: Literal["auto", "dense", "factored"] = "auto",
        n_squares: int | None = None,
        snv: bool = False,
        savgol: tuple[int, int, int] | None = None,
        reference: ArrayLike | None = None,
        column_weights: ArrayLike | None = None,
        max_rows: int | Literal["auto"] | None = "auto",
        device: str | None = None,
        random_state: int | None = 0,
        copy: bool = True,
        svd_solver: str = "auto",
        tol: float = 0.0,
        iterated_power: int | str = "auto",
        n_oversamples: int = 10,
        power_iteration_normalizer: str = "auto",
    ) -> None:
        self.n_components = n_components
        self.whiten = whiten
        self.scale = scale
        self.alpha = alpha
        self.n_landmarks = n_landmarks
        self.hold_out = hold_out
        self.basis = basis
        self.decoder = decoder
        self.n_squares = n_squares
        self.snv = snv
        self.savgol = savgol
        self.pool = pool
        self.reference = reference
        self.column_weights = column_weights
        self.max_rows = max_rows
        self.device = device
        self.random_state = random_state
        self.copy = copy
        self.svd_solver = svd_solver
        self.tol = tol
        self.iterated_power = iterated_power
        self.n_oversamples = n_oversamples
        self.power_iteration_normalizer = power_iteration_normalizer

    def fit(
        self,
        X: ArrayLike,
        y: object = None,
        groups: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
    ) -> Self:
        """Fit in a few passes over X.

        Parameters
        ----------
        X : (n, d)
            An array, sparse matrix, memory map, data frame, tensor, Dask array or the result of
            `read_vectors`.
        y : ignored
        groups : (n,) or None
            Rows that share a label (replicates, say) are held out together or not at all.
            Without groups, so are exact duplicates.
        sample_weight : (n,) or None
            How much each row counts. Whole numbers count as so many copies of the row.
            Other weights are scaled to a mean of 1.

        Returns
        -------
        self
        """
        given = vars(self)
        settings = parameters.settings(given)
        check_choice("whiten", self.whiten, (False, True))
        rows, labels = self._weighted(self._training_rows(X), groups, sample_weight)
        columns, standard = parameters.columns_and_standard(given, rows)
        rows = columns.rows(rows)
        count = parameters.count(given, rows)
        preprocessing = Preprocessing.checked(self.snv, self.savgol, rows.d)
        with full_precision(settings.device):
            manifold = fit_manifold(rows, standard, count, labels, settings, preprocessing)
        self._adopt(Autoencoder(manifold, rows.total_weight, columns, bool(self.whiten)))
        return self

    @_OnceFitted
    def partial_fit(self, X: ArrayLike, y: object = None) -> Self:
        """Improve a fitted or loaded model with new rows. An unfitted model lacks this method.

        The axes stay exactly as they are, and so do all scores. The decoder comes close to the
        one that all the rows would give on those axes. Gains must be computed again.

        Parameters
        ----------
        X : (n, d)
            The new rows only.
        y : ignored

        Returns
        -------
        self
        """
        model = self._model
        rows = model.columns.rows(self._rows(X))
        manifold = update(model.manifold, rows, self.n_samples_, parameters.settings(vars(self)))
        self._adopt(replace(model, manifold=manifold))
        self.n_samples_ += rows.n
        self._fingerprint = None
        return self

    def transform(self, X: ArrayLike) -> Array:
        """PCA's scores.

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
        """Rows from scores alone, with the quadratic only where the scores look familiar.

        It equals PCA where T² is outside the training range, where the scores do not bend among
        themselves as the training scores do, or where they have left the paths that a nearly
        exact decoder was fitted on. A row that passes these tests can still come back worse than
        from PCA. Where the rows are at hand, prefer `encode` and `decode`.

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
        """What the guard of `inverse_transform` decides: that is `decode(T, gains(T))`.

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
        """The scores, and the gain that suits each row.

        Parameters
        ----------
        X : (n, d)
        refine : int
            Gauss–Newton steps that move the scores towards the nearest point of the curve. They
            are then no longer PCA's, and no row's error is larger.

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
        """μ + P t + g·r(t). With the gains from `encode`, no row is worse than from PCA.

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
        """`decode(*encode(X))`, in half the time.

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
        """X with its gaps filled.

        The fill is probabilistic PCA's. It is moved onto the curve if that predicted hidden cells
        better in the fit (`curve_fills_gaps_`) and also fits this row's other cells better.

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
        """X as the model sees it, after any SNV and Savitzky–Golay steps.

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
        """The basis and the quadratic operator of `decode(T, 1)`, in the data's own units.

        A model with landmarks has none.

        Returns
        -------
        Polynomial
        """
        return Polynomial.of(self._fitted())

    def jacobian(self, T: ArrayLike) -> Array:
        """The derivative of `decode(T, 1)` at each row of T.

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
        """The mean squared distance from a row to its `reconstruct`ion, over its observed cells.

        It is in the columns' own units. Columns that the model leaves out do not count.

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
        """Each row's log-likelihood, under N(t; 0, Λ) · N(e − g(t)·r(t); 0, σ²I).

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
        """The mean of `score_samples`.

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
        """As in scikit-learn: the covariance of the linear model, with `noise_variance_`.

        Returns
        -------
        covariance : (d, d)
        """
        return self._fitted().columns.widen_square(self._covariance())

    def get_precision(self) -> Array:
        """The inverse of `get_covariance`.

        Returns
        -------
        precision : (d, d)
        """
        return self._fitted().columns.widen_square(np.linalg.inv(self._covariance()))

    def to_torch(self) -> "QuadraticModule":
        """A copy of the model as a `torch.nn.Module`, which passes gradients to its input.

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

    def _adopt(self, model: Autoencoder) -> None:
        self._model = model
        manifold, columns = model.manifold, model.columns
        subspace, variances = manifold.subspace, manifold.subspace.variances
        n_discarded = min(int(model.n_rows + 0.5), subspace.d) - subspace.q
        pca_error, error = manifold.calibration.mean_errors()
        self._publish(
            mean_=columns.restore(subspace.mean),
            scale_=None if subspace.scale is None else columns.widen(subspace.scale, 1),
            components_=columns.widen(subspace.components),
            n_components_=subspace.q,
            explained_variance_=variances,
            explained_variance_ratio_=variances / (subspace.total_variance or 1),
            singular_values_=np.sqrt(variances * (model.n_rows - 1)),
            noise_variance_=subspace.discarded / n_discarded if n_discarded > 0 else 0.0,
            residual_variance_=model.density.noise,
            decoder_=manifold.kind,
            n_landmarks_=manifold.n_landmarks,
            held_out_runs_=manifold.holds_out_runs,
            curve_fills_gaps_=manifold.curve_fills_gaps,
            alpha_=np.inf if manifold.decoder is None else manifold.decoder.alpha,
            calibration_=manifold.calibration,
            held_out_pca_error_=pca_error,
            held_out_error_=error,
        )

    def _fitted(self) -> Autoencoder:
        self._require_fit()
        return self._model

    def _describe(self) -> ModelDescription:
        model = self._fitted()
        return self._description([model.manifold], model.columns)

    def _as_manifold(self) -> Manifold:
        return self._fitted().manifold

    def _fitted_state(self) -> Record:
        return to_record(self._model)

    def _restore(self, state: Record) -> None:
        self._adopt(from_record(Autoencoder, state))
