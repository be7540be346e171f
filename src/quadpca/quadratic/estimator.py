"""PCA's encoder with a guarded quadratic decoder."""

from functools import partial
from numbers import Real
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from quadpca._data.checks import (
    check_choice,
    check_count,
    check_n_components,
    check_seed,
    check_vector,
    count_components,
    is_count,
)
from quadpca._data.devices import full_precision, resolve_device
from quadpca._data.inputs import like
from quadpca._data.rows import Rows
from quadpca._data.types import Array
from quadpca._estimator import Model
from quadpca._format.schema import Record, from_record
from quadpca._linalg.folds import check_groups
from quadpca._linalg.spectrum import Count, Standard
from quadpca._linalg.subspace import squared_norms
from quadpca.quadratic.fitting import fit_manifold
from quadpca.quadratic.manifold import Manifold
from quadpca.quadratic.polynomial import Polynomial
from quadpca.quadratic.preprocessing import Preprocessing
from quadpca.quadratic.settings import Settings
from quadpca.quadratic.updating import update


class QuadraticPCA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Model):
    """PCA that predicts its own residual from the scores.

        t = Pᵀ(x − μ)              x̂ = μ + P t + g·r(t)

    r is a quadratic in t, ridge-fitted to the residual e = x − μ − P t. The gain g says how far
    to trust it. `encode` gives each row the gain that suits it, so that `decode` is never worse
    than PCA. `inverse_transform` has only t, and fades g to 0 where t is unlike the training
    scores.

    NaN is a missing value, which every method fills as `impute` does.

    Parameters
    ----------
    n_components : int, float or None
        q, or the share of the variance to keep. None keeps 90%, with at most 64 components.
    scale : bool
        Divide each column by its standard deviation first.
    alpha : float or "auto"
        The ridge strength. "auto" chooses it on held-out rows, and drops the quadratic where
        they show no clear gain.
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
        Positive weights of the columns' squared errors: a diagonal mass matrix.
    max_rows : int, "auto" or None
        The most rows that the decoder is fitted on; the axes always use all. "auto" draws 200 to
        a feature and at least 200,000, or all rows if `alpha` is given.
    device : str or None
        A torch device such as "cuda" for the heavy products. It is not saved with the model.
    random_state : int, generator or None
        Seeds the choice of held-out and sampled rows. The axes do not depend on it, unless they
        are greedy or X has gaps.

    Attributes
    ----------
    mean_, scale_, components_, explained_variance_, explained_variance_ratio_, n_components_
        As in PCA. `scale_` is None without scaling.
    decoder_ : "dense", "factored" or "linear"
        The decoder in use. "linear" means that the model is PCA.
    alpha_ : float
        The ridge strength in use; infinite for the linear decoder.
    held_out_error_, held_out_pca_error_ : float
        The mean squared distance from a held-out row to its reconstruction at g = 1, and at
        g = 0, in scaled units if `scale`. NaN if no row could be held out.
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

    def __init__(
        self,
        n_components: float | None = None,
        *,
        scale: bool = False,
        alpha: float | Literal["auto"] = "auto",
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
    ) -> None:
        self.n_components = n_components
        self.scale = scale
        self.alpha = alpha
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

    def fit(self, X: ArrayLike, y: object = None, groups: ArrayLike | None = None) -> Self:
        """Fit in a few passes over X.

        Parameters
        ----------
        X : (n, d)
            An array, memory map, data frame, tensor, Dask array or the result of `read_vectors`.
        y : ignored
        groups : (n,) or None
            Rows that share a label (replicates, say) are held out together or not at all.
            Without groups, so are exact duplicates.

        Returns
        -------
        self
        """
        settings = self._settings()
        rows = self._training_rows(X)
        check_n_components(self.n_components, rows)
        labels = check_groups(groups, rows.n)
        standard = self._standard(rows.d)
        preprocessing = Preprocessing.checked(self.snv, self.savgol, rows.d)
        with full_precision(settings.device):
            manifold = fit_manifold(rows, standard, self._count(), labels, settings, preprocessing)
        self._adopt(manifold)
        return self

    def partial_fit(self, X: ArrayLike, y: object = None) -> Self:
        """Improve a fitted or loaded model with new rows. The first call is `fit`.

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
        if not self.__sklearn_is_fitted__():
            return self.fit(X)
        rows = self._rows(X)
        self._adopt(update(self._manifold, rows, self.n_samples_, self._settings()))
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
        return self._manifold.scores(rows, self.device)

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
        return like(X, self._manifold.decode(scores, None, self.device), self._names or ())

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
        T, gains = self._manifold.encode(rows, self.device, refine)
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
        gains = np.asarray(g, float)
        if gains.shape not in ((), (scores.n,)) or not np.isfinite(gains).all():
            raise ValueError(
                f"g must be one finite number, or one for each of the {scores.n} rows of T, "
                f"but has shape {gains.shape} and {np.sum(~np.isfinite(gains))} values that are "
                "not finite. Give the gains that encode returned with T."
            )
        rebuilt = self._manifold.decode(scores, np.broadcast_to(gains, scores.n), self.device)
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
        return like(X, self._manifold.reconstruct(rows, self.device))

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
        if self._as_manifold().preprocessing:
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
        out = np.empty((rows.n, rows.d), rows.dtype)
        rows.fill((out,), lambda block, _: (self._manifold.ready(block),))
        return like(X, out)

    def polynomial(self) -> Polynomial:
        """The basis and the quadratic operator of `decode(T, 1)`, in the data's own units.

        Returns
        -------
        Polynomial
        """
        return Polynomial.of(self._as_manifold())

    def jacobian(self, T: ArrayLike) -> Array:
        """The derivative of `decode(T, 1)` at each row of T.

        Parameters
        ----------
        T : (n, q)

        Returns
        -------
        J : (n, d, q)
        """
        scores = self._score_rows(T).read()
        decoder, P = self._manifold.decoder, self.components_
        slopes = np.tile(P, (len(scores), 1, 1)) if decoder is None else P + decoder.slopes(scores)
        return (slopes if self.scale_ is None else slopes * self.scale_).mT

    def score(self, X: ArrayLike, y: object = None) -> float:
        """Minus the mean squared distance from a row to its `reconstruct`ion.

        Parameters
        ----------
        X : (n, d)
        y : ignored

        Returns
        -------
        float
        """
        rows = self._rows(X)
        manifold = self._manifold

        def error(block: Array) -> float:
            rebuilt = manifold.reconstruct(Rows(block, allow_nan=True))
            miss = manifold.preprocessing(block) - rebuilt
            return float(squared_norms(np.nan_to_num(miss)).sum())

        return -sum(rows.map(error, manifold.block_rows)) / rows.n

    def _count(self) -> Count:
        given: Any = self.n_components
        return int(given) if is_count(given) else partial(count_components, given)

    def _settings(self) -> Settings:
        check_choice("scale", self.scale, (False, True))
        check_choice("basis", self.basis, ("leading", "greedy"))
        check_choice("decoder", self.decoder, ("auto", "dense", "factored"))
        if self.alpha != "auto" and not (isinstance(self.alpha, Real) and self.alpha >= 0):
            raise ValueError(
                f"`alpha={self.alpha!r}` is not valid. "
                "Give a number from 0, or leave it out to have it chosen."
            )
        if self.n_squares is not None:
            check_count("n_squares", self.n_squares)
        if self.pool is not None:
            check_count("pool", self.pool)
        if self.max_rows not in ("auto", None):
            check_count("max_rows", self.max_rows)
        return Settings(
            alpha=None if self.alpha == "auto" else float(self.alpha),
            decoder=self.decoder,
            n_squares=self.n_squares,
            max_rows=self.max_rows,
            greedy=self.basis == "greedy",
            pool=self.pool,
            device=resolve_device(self.device),
            seed=check_seed(self.random_state),
        )

    def _standard(self, d: int) -> Standard:
        reference = check_vector("reference", self.reference, d, positive=False)
        weights = check_vector("column_weights", self.column_weights, d, positive=True)
        if weights is not None and self.scale:
            raise ValueError(
                "`scale=True` and `column_weights` both set the scale. Give one of them."
            )
        return Standard(self.scale, None if weights is None else weights**-0.5, reference)

    def _adopt(self, manifold: Manifold) -> None:
        self._manifold = manifold
        subspace, decoder = manifold.subspace, manifold.decoder
        self.mean_ = subspace.mean
        self.scale_ = subspace.scale
        self.components_ = subspace.components
        self.n_components_ = subspace.q
        self.explained_variance_ = subspace.variances
        self.explained_variance_ratio_ = subspace.variances / (subspace.total_variance or 1)
        self.decoder_ = manifold.kind
        self.curve_fills_gaps_ = manifold.curve_fills_gaps
        self.alpha_ = np.inf if decoder is None else decoder.alpha
        self.calibration_ = manifold.calibration
        self.held_out_pca_error_, self.held_out_error_ = manifold.calibration.mean_errors()

    def _as_manifold(self) -> Manifold:
        self._require_fit()
        return self._manifold

    def _fitted_state(self) -> Record:
        return {"surface": self._manifold}

    def _restore(self, state: Record) -> None:
        self._adopt(from_record(Manifold, state["surface"]))
