"""`QuadraticPCA`: its parameters, its fit and its fitted attributes. `methods` has the rest."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike

from quadpca._data.checks import check_choice
from quadpca._data.devices import full_precision
from quadpca._estimator import Model
from quadpca._format.schema import Record, from_record, to_record
from quadpca._interface import ModelDescription
from quadpca.quadratic import parameters
from quadpca.quadratic.autoencoder import Autoencoder
from quadpca.quadratic.fitting import fit_manifold
from quadpca.quadratic.methods import FittedMethods
from quadpca.quadratic.preprocessing import Preprocessing
from quadpca.quadratic.updating import update


class _OnceFitted:
    """Hides a method until the model is fitted, so that tools which look for it call `fit`."""

    def __init__(self, method: Callable[..., Any]) -> None:
        self._method = method

    def __get__(self, model: Model | None, owner: type | None = None) -> Callable[..., Any]:
        if model is not None and not model.__sklearn_is_fitted__():
            raise AttributeError(
                "partial_fit keeps the axes of a fitted model, so it cannot start one. `fit` reads "
                "its input in blocks: give it a memory map, read_vectors(files) or a Dask array."
            )
        return self._method.__get__(model, owner)


class QuadraticPCA(FittedMethods):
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
        The number of landmarks among the scores. Each adds a smooth bump to the quadratic, so that
        the decoder can follow finer shapes. "auto" tries 256, 1,024 and 4,096, for as long as
        held-out rows gain.
    hold_out : "auto", "rows" or "runs"
        What is held out when `fit` gets no groups. "auto" takes runs of consecutive rows if
        neighbours are near copies, as in a time series, and otherwise single rows. "rows" suits a
        model that will only meet rows that lie between its training rows.
    basis : "leading" or "greedy"
        The encoder's axes: the q of largest variance, or those of the first `pool` that leave the
        least error after the quadratic. "PCA" then means the linear reconstruction on those axes.
    pool : int or None
        The number of leading axes that a greedy basis chooses from. None is 10·q, up to 200.
    decoder : "auto", "dense" or "factored"
        The quadratic's features: every product of two scores, or the squares of a few learned
        mixtures of them. "auto" is dense up to 139 components, or 87 for very wide data.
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
        The most rows that the decoder is fitted on; the axes always use all. "auto" draws 200 for
        each feature and at least 200,000, or uses all rows if `alpha` is given.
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
        The number of landmarks in use. It is at most the number of distinct rows.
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
        Whether the manifold predicted hidden cells better than PCA's plane, and so fills gaps.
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

    def _adopt(self, model: Autoencoder) -> None:
        """Make `model` the fit, and set the fitted attributes from it."""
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

    def _describe(self) -> ModelDescription:
        model = self._fitted()
        return self._description([model.manifold], model.columns)

    def _fitted_state(self) -> Record:
        return to_record(self._model)

    def _restore(self, state: Record) -> None:
        self._adopt(from_record(Autoencoder, state))
