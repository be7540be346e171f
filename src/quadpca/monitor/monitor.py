"""Is this row like those that the model was fitted on?"""

from dataclasses import replace
from numbers import Integral, Real
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import OutlierMixin

from quadpca._data.checks import check_choice, check_n_components, count_components
from quadpca._data.inputs import like
from quadpca._data.rows import Rows
from quadpca._data.types import Array
from quadpca._estimator import Model
from quadpca._format.schema import Record, from_record
from quadpca._linalg.folds import check_groups
from quadpca._linalg.spectrum import Standard, decompose
from quadpca.gaussian.distribution import Gaussian
from quadpca.gaussian.probabilistic import ProbabilisticPCA
from quadpca.monitor import limits as formulas
from quadpca.monitor.series import Lagged, runs_to_hold_out, smooth
from quadpca.monitor.statistics import contributions, statistics
from quadpca.quadratic.fitting import fit_manifold
from quadpca.quadratic.manifold import Manifold
from quadpca.quadratic.preprocessing import Preprocessing
from quadpca.quadratic.training import Settings

_HELD_OUT = 4000


class Monitor(OutlierMixin, Model):
    """An alarm on Hotelling's T² and the squared prediction error (SPE).

    T² says that a row's scores are unusual, and SPE that the row does not fit the model. NaN is a
    missing value, scored through probabilistic PCA.

    Parameters
    ----------
    n_components : int, float, "all" or None
        q, or the share of the variance to keep. None keeps 90%, with at most 64 components,
        and leaves an axis for SPE.
        With "all", T² is the Mahalanobis distance and there is no SPE.
    scale, snv, savgol
        As in `QuadraticPCA`.
    false_alarm_rate : float
        The share of familiar rows that raise an alarm, on either statistic.
    limits : "held-out", "box" or "jackson-mudholkar"
        "held-out" measures both statistics on rows that the fit has not seen. The others are the
        textbook limits of SPE, with the F limit for T², at half the rate each.
    residual : "auto", "linear" or "quadratic"
        What SPE is measured from. "auto" uses the quadratic if it helps on held-out rows, except
        with textbook limits, which assume PCA.
    lags : int
        Judge each row together with this many rows before it.
    smoothing : float
        From 0 to below 1: the weight of the past in a moving average of each statistic. Small,
        lasting faults show better, and sudden ones later.

    Attributes
    ----------
    t2_limit_, spe_limit_ : float
    residual_ : "linear" or "quadratic"
    mean_, scale_, components_, n_components_, calibration_
        As in `QuadraticPCA`, over the lagged columns.
    """

    _KIND = "Monitor"
    offset_ = -1.0

    def __init__(
        self,
        n_components: float | Literal["all"] | None = None,
        *,
        scale: bool = False,
        false_alarm_rate: float = 0.01,
        limits: Literal["held-out", "box", "jackson-mudholkar"] = "held-out",
        residual: Literal["auto", "linear", "quadratic"] = "auto",
        lags: int = 0,
        smoothing: float = 0.0,
        snv: bool = False,
        savgol: tuple[int, int, int] | None = None,
    ) -> None:
        self.n_components = n_components
        self.scale = scale
        self.false_alarm_rate = false_alarm_rate
        self.limits = limits
        self.residual = residual
        self.lags = lags
        self.smoothing = smoothing
        self.snv = snv
        self.savgol = savgol

    @classmethod
    def from_model(cls, model: Any, false_alarm_rate: float = 0.01) -> Self:
        """Watch over any fitted or loaded model, or an index, with the limits from its own fit."""
        model = getattr(model, "codec", model)
        if isinstance(model, Monitor):
            monitor = cls._from_state(model._state())
            monitor.false_alarm_rate = false_alarm_rate
        else:
            if isinstance(model, ProbabilisticPCA):
                manifold = Manifold(model._density.subspace, model.calibration_)
            else:
                manifold = model._as_manifold()
            subspace = manifold.subspace
            monitor = cls(
                subspace.q, scale=subspace.scale is not None, false_alarm_rate=false_alarm_rate
            )
            monitor.n_samples_, monitor.n_features_in_ = model.n_samples_, model.n_features_in_
            if getattr(model, "feature_names_in_", None) is not None:
                monitor.feature_names_in_ = np.array(model.feature_names_in_, object)
            monitor._manifold, monitor._textbook = manifold, None
        monitor._check_settings()
        monitor._adopt(monitor._manifold, monitor._textbook)
        return monitor

    def fit(self, X: ArrayLike, y: object = None, groups: ArrayLike | None = None) -> Self:
        """Fit on familiar rows, in their order in time if they have one.

        Where neighbouring rows are alike, runs of them are held out together, unless `groups`
        says otherwise.
        """
        self._check_settings()
        raw = self._training_rows(X)
        if raw.n < self.lags + 2:
            raise ValueError(f"X has {raw.n} rows, and lags={self.lags} needs {self.lags + 2}.")
        preprocessing, labels = (
            Preprocessing.checked(self.snv, self.savgol, raw.d),
            check_groups(groups, raw.n),
        )
        rows = self._lagged(raw, preprocessing, self.lags)
        if self.n_components != "all":
            check_n_components(self.n_components, rows)
        ordered = bool(self.lags or self.smoothing)
        labels = runs_to_hold_out(rows, ordered) if labels is None else labels[self.lags :]
        textbook = self.limits != "held-out"
        linear = self.residual == "linear" or textbook
        settings = Settings(np.inf if linear else None, held_out=0 if textbook else _HELD_OUT)
        manifold = fit_manifold(
            rows, Standard(self.scale), self._count, labels, settings, Preprocessing()
        )
        if self.residual == "quadratic" and manifold.decoder is None:
            settings = replace(settings, alpha=float(manifold.subspace.q**2 / 2))
            manifold = fit_manifold(
                rows, Standard(self.scale), self._count, labels, settings, Preprocessing()
            )
        basis = self._textbook_basis(manifold, rows) if textbook else None
        self._adopt(replace(manifold, preprocessing=preprocessing), basis)
        return self

    def t2(self, X: ArrayLike) -> Array:
        """Hotelling's T² of each row."""
        return self.statistics(X)[0]

    def spe(self, X: ArrayLike) -> Array:
        """Each row's squared distance from its reconstruction, in scaled units if `scale`."""
        return self.statistics(X)[1]

    def statistics(self, X: ArrayLike) -> tuple[Array, Array]:
        """T² and SPE in one pass."""
        rows, manifold = self._seen(self._rows(X))
        blocks = rows.map(lambda block: statistics(manifold, block), manifold.block_rows)
        t2, spe = np.hstack(list(blocks))
        return smooth(t2, self.smoothing, self._usual[0]), smooth(
            spe, self.smoothing, self._usual[1]
        )

    def log_likelihood(self, X: ArrayLike) -> Array:
        """Of each row's observed cells, under probabilistic PCA on the same axes."""
        rows, manifold = self._seen(self._rows(X))
        subspace, gaussian = manifold.subspace, Gaussian.around(manifold.subspace)
        stretch = np.zeros(subspace.d) if subspace.scale is None else np.log(subspace.scale)

        def of(block: Array) -> Array:
            posterior = gaussian.posterior(subspace.standardise(block))
            return posterior.log_likelihoods - ~np.isnan(block) @ stretch

        return np.concatenate(list(rows.map(of, gaussian.block_rows)))

    def contributions(
        self, X: ArrayLike, statistic: Literal["alarm", "t2", "spe"] = "alarm"
    ) -> Array:
        """Each column's part in each row's statistic, (n, d). A row's parts add up to it.

        "alarm" takes, for each row, the statistic that is higher against its limit. A column's
        lags are added together, and smoothing is left out.
        """
        check_choice("statistic", statistic, ("alarm", "t2", "spe"))
        return like(X, self._contributions(self._rows(X), statistic))

    def score_samples(self, X: ArrayLike) -> Array:
        """Minus the larger of the two statistics over its limit. Below −1 is an alarm."""
        t2, spe = self.statistics(X)
        return -np.maximum(t2 / self.t2_limit_, spe / self.spe_limit_)

    def decision_function(self, X: ArrayLike) -> Array:
        """Negative for an alarm."""
        return self.score_samples(X) - self.offset_

    def predict(self, X: ArrayLike) -> Array:
        """+1 for a familiar row, −1 for an alarm."""
        return np.where(self.decision_function(X) >= 0, 1, -1)

    def _contributions(self, raw: Rows, statistic: str) -> Array:
        rows, manifold = self._seen(raw)

        def of(block: Array) -> Array:
            t2, spe = contributions(manifold, block)
            by_t2 = t2.sum(axis=1) / self.t2_limit_ > spe.sum(axis=1) / self.spe_limit_
            parts = np.where(by_t2[:, None] if statistic == "alarm" else statistic == "t2", t2, spe)
            return parts.reshape(len(block), self.lags + 1, -1).sum(axis=1)

        return np.vstack(list(rows.map(of, manifold.block_rows)))

    def _seen(self, rows: Rows) -> tuple[Rows, Manifold]:
        """Preprocessed and lagged rows, and the manifold that takes them as they are."""
        lagged = self._lagged(rows, self._manifold.preprocessing, 0)
        return lagged, replace(self._manifold, preprocessing=Preprocessing())

    def _lagged(self, rows: Rows, preprocessing: Preprocessing, first: int) -> Rows:
        rows = rows.through(preprocessing) if preprocessing else rows
        return Rows(Lagged(rows, self.lags, first), allow_nan=True) if self.lags else rows

    def _count(self, variances: Array) -> int:
        if self.n_components == "all":
            return min(len(variances), max(self.n_samples_ - self.lags - 1, 1))
        q = count_components(self.n_components, variances)
        return q if self.n_components else max(min(q, len(variances) - 1), 1)

    def _textbook_basis(self, manifold: Manifold, rows: Rows) -> Array:
        """What the chosen formula needs: the training rows' SPE, or the discarded eigenvalues."""
        if self.limits == "box":
            spe = np.concatenate([spe for _, spe in rows.map(lambda X: statistics(manifold, X))])
            return np.array([spe.mean(), spe.var(ddof=1)])
        spectrum = decompose(rows.through(manifold.ready), Standard(self.scale), self._count)
        return spectrum.variances[manifold.subspace.q :]

    def _check_settings(self) -> None:
        check_choice("scale", self.scale, (False, True))
        check_choice("limits", self.limits, ("held-out", "box", "jackson-mudholkar"))
        check_choice("residual", self.residual, ("auto", "linear", "quadratic"))
        rate = self.false_alarm_rate
        if not (isinstance(rate, Real) and 0 < rate <= 0.5):
            raise ValueError(f"false_alarm_rate={rate!r} is not valid. Give a share up to 0.5.")
        if not (isinstance(self.lags, Integral) and self.lags >= 0):
            raise ValueError(f"lags={self.lags!r} is not valid. Give a whole number from 0.")
        if not (isinstance(self.smoothing, Real) and 0 <= self.smoothing < 1):
            raise ValueError(f"smoothing={self.smoothing!r} is not valid. Give 0 to below 1.")
        if self.limits != "held-out" and (self.smoothing or self.residual == "quadratic"):
            raise ValueError(
                f"limits={self.limits!r} holds only for linear, unsmoothed statistics. "
                'Use limits="held-out".'
            )

    def _adopt(self, manifold: Manifold, textbook: Array | None) -> None:
        subspace, held_out, rate = manifold.subspace, manifold.calibration, self.false_alarm_rate
        # SPE at the level of rounding is no alarm, and leaves the whole rate to T².
        size = subspace.total_variance + np.sum(
            subspace.standardise(np.zeros((1, subspace.d))) ** 2
        )
        rounding = float(size * (30 * np.finfo(subspace.components.dtype).eps) ** 2) + 1e-300
        if textbook is not None:
            rate /= 1 + (subspace.q < subspace.d)
            formula = (
                formulas.box_limit if self.limits == "box" else formulas.jackson_mudholkar_limit
            )
            limits = [
                formulas.f_limit(self.n_samples_ - self.lags, subspace.q, rate),
                formula(textbook, rate),
            ]
            self._usual = [0.0, 0.0]
        else:
            series = (
                [held_out.t2, held_out.decoded_spe] if len(held_out.t2) > 1 else [np.zeros(2)] * 2
            )
            self._usual = [float(np.median(values)) for values in series]
            series = list(map(smooth, series, [self.smoothing] * 2, self._usual))
            limits = [
                *formulas.held_out_limits(series[: 1 + (series[1].max() > rounding)], rate),
                0,
            ]
        self.t2_limit_ = max(limits[0], 1e-300)
        self.spe_limit_ = max(limits[1], rounding) if subspace.q < subspace.d else np.inf
        self._manifold, self._textbook, self.calibration_ = manifold, textbook, held_out
        self.mean_, self.scale_ = subspace.mean, subspace.scale
        self.components_, self.n_components_ = subspace.components, subspace.q
        self.residual_ = "linear" if manifold.decoder is None else "quadratic"

    def _fitted_state(self) -> Record:
        return {"surface": self._manifold, "limit_basis": self._textbook}

    def _restore(self, state: Record) -> None:
        self._adopt(from_record(Manifold, state["surface"]), state["limit_basis"])
