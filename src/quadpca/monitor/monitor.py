"""Is this row like those that the model was fitted on?"""

from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import OutlierMixin

from quadpca._data.checks import check_choice
from quadpca._data.inputs import like
from quadpca._data.rows import Rows
from quadpca._data.types import Array
from quadpca._estimator import Model
from quadpca._format.schema import Record, from_record
from quadpca._linalg.folds import check_groups
from quadpca.monitor.borrowing import detector_of_format_1, detector_over
from quadpca.monitor.detector import STATISTICS, Detector
from quadpca.monitor.fitting import fit_detector
from quadpca.monitor.recipe import Recipe, check_rate
from quadpca.monitor.stream import Stream

_NO_ROWS = np.empty(0, np.intp)


class Monitor(OutlierMixin, Model):
    """An alarm on Hotelling's T² and the squared prediction error (SPE).

    T² says that a row's scores are unusual, and SPE that the row does not fit the model. The fit
    takes a plant's history as it comes: it sets gross rows aside, and gives each operating mode a
    model of its own. NaN is a missing reading.

    Parameters
    ----------
    n_components : int, float, "all" or None
        q, or the share of the variance to keep. None keeps 90%, or more if that clearly shows
        smaller faults, with at most 64 components, and leaves an axis for SPE. With "all", T² is
        the Mahalanobis distance and there is no SPE.
    scale : bool or "auto"
        Divide each column by its standard deviation first. "auto" does, unless the columns are
        alike in size already or the rows are spectra. `scale_` is None if they were not.
    false_alarm_rate : float
        The share of familiar rows that raise an alarm, on either statistic.
    limits : "held-out", "box" or "jackson-mudholkar"
        "held-out" measures both statistics on rows that the fit has not seen. The others are the
        textbook limits of SPE, with the F limit for T², at half the rate each. They keep one mode
        and every row.
    residual : "auto", "linear" or "quadratic"
        What SPE is measured from. "auto" uses the quadratic if it helps on held-out rows, except
        with textbook limits, which assume PCA.
    lags : int
        Judge each row together with this many rows before it.
    smoothing : float
        From 0 to below 1: the weight of the past in a moving average of each statistic. Small,
        lasting faults show better, and sudden ones later.
    n_modes : int or "auto"
        "auto" finds the groups of rows that lie clearly apart, and there may be one. A number
        parts the rows by a mixture of probabilistic PCAs, whose modes may overlap.
    robust : bool
        Set aside training rows that are grossly wrong, have a stuck sensor, or too few readings.
    snv, savgol
        As in `QuadraticPCA`.
    random_state : int, NumPy generator or None
        Decides which rows are sampled and held out.

    Attributes
    ----------
    t2_limit_, spe_limit_ : float
        With several modes, each statistic is divided by its own mode's limit, and these are 1.
    n_modes_ : int
    mode_shares_ : array of shape (n_modes_,)
        Each mode's share of the training rows, largest first.
    set_aside_ : integer array
        The positions in X of the training rows that the fit did not use.
    residual_ : "linear" or "quadratic"
    mean_, scale_, components_, n_components_, calibration_
        As in `QuadraticPCA`, over the lagged columns. These and `residual_` are those of mode 0.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from quadpca import Monitor
    >>> wines = load_wine(as_frame=True).data
    >>> monitor = Monitor().fit(wines)
    >>> mistyped = wines[:1].assign(hue=10.4)
    >>> monitor.predict(mistyped)
    array([-1])
    >>> monitor.contributions(mistyped).idxmax(axis=1).item()
    'hue'
    """

    _KIND = "Monitor"
    offset_ = -1.0

    def __init__(
        self,
        n_components: float | Literal["all"] | None = None,
        *,
        scale: bool | Literal["auto"] = "auto",
        false_alarm_rate: float = 0.01,
        limits: Literal["held-out", "box", "jackson-mudholkar"] = "held-out",
        residual: Literal["auto", "linear", "quadratic"] = "auto",
        lags: int = 0,
        smoothing: float = 0.0,
        n_modes: int | Literal["auto"] = "auto",
        robust: bool = True,
        snv: bool = False,
        savgol: tuple[int, int, int] | None = None,
        random_state: Any = 0,
    ) -> None:
        self.n_components = n_components
        self.scale = scale
        self.false_alarm_rate = false_alarm_rate
        self.limits = limits
        self.residual = residual
        self.lags = lags
        self.smoothing = smoothing
        self.n_modes = n_modes
        self.robust = robust
        self.snv = snv
        self.savgol = savgol
        self.random_state = random_state

    @classmethod
    def from_model(cls, model: Any, false_alarm_rate: float | None = None) -> Self:
        """Watch over a fitted model, with limits from the held-out rows of its own fit.

        Parameters
        ----------
        model : any fitted or loaded quadpca model, or an index
        false_alarm_rate : float, optional
            The default is a monitor's own rate, and 0.01 for other models.

        Returns
        -------
        monitor : Monitor
            Fitted. Its settings are the model's, so that a refit gives the same kind of monitor.
        """
        model = getattr(model, "codec", model)
        if isinstance(model, Model):
            model._require_fit()
        if false_alarm_rate is None:
            is_monitor = isinstance(model, Monitor)
            false_alarm_rate = model._detector.false_alarm_rate if is_monitor else 0.01
        check_rate(false_alarm_rate)
        if isinstance(model, Monitor):
            settings = dict(model._fitted_parameters)
            detector, set_aside = model._detector, model.set_aside_
            if false_alarm_rate != detector.false_alarm_rate:
                detector = detector.at_rate(false_alarm_rate)
        else:
            detector, settings = detector_over(model, false_alarm_rate)
            set_aside = _NO_ROWS
        settings["false_alarm_rate"] = false_alarm_rate
        monitor = cls(**settings)
        monitor._record_parameters()
        monitor.n_samples_ = model.n_samples_
        monitor.n_features_in_ = model.n_features_in_
        monitor._labels = getattr(model, "_labels", None)
        if getattr(model, "feature_names_in_", None) is not None:
            monitor.feature_names_in_ = np.array(model.feature_names_in_, object)
        monitor._adopt(detector, set_aside)
        return monitor

    def fit(self, X: ArrayLike, y: object = None, groups: ArrayLike | None = None) -> Self:
        """Fit on familiar rows, in their order in time if they have one.

        Parameters
        ----------
        X : array or data frame of shape (n, d)
        y : ignored
        groups : array of shape (n,), optional
            Rows that share a label are held out together. Without it, runs of rows are, where
            neighbouring rows are alike.

        Returns
        -------
        self
        """
        rows = self._training_rows(X)
        recipe = Recipe.checked(self, rows)
        self._adopt(*fit_detector(rows, check_groups(groups, rows.n), recipe))
        return self

    def predict(self, X: ArrayLike) -> Array:
        """Judge each row. As in every method, X is a series that starts afresh.

        Parameters
        ----------
        X : array or data frame of shape (n, d)

        Returns
        -------
        verdicts : integer array of shape (n,)
            +1 for a familiar row, −1 for an alarm.
        """
        return np.where(self.decision_function(X) >= 0, 1, -1)

    def decision_function(self, X: ArrayLike) -> Array:
        """`score_samples` plus 1, which is negative for an alarm."""
        return self.score_samples(X) - self.offset_

    def score_samples(self, X: ArrayLike) -> Array:
        """Minus the larger of each row's two statistics over its limit. Below −1 is an alarm."""
        _, values = self._judge(X)
        return -self._detector.excess(values)

    def statistics(self, X: ArrayLike) -> tuple[Array, Array]:
        """T² and SPE in one pass.

        Parameters
        ----------
        X : array or data frame of shape (n, d)

        Returns
        -------
        t2, spe : arrays of shape (n,)
            NaN for a row with too few readings to judge, which is an alarm.
        """
        _, (t2, spe) = self._judge(X)
        return t2, spe

    def t2(self, X: ArrayLike) -> Array:
        """Hotelling's T² of each row: the squared length of its whitened scores."""
        return self.statistics(X)[0]

    def spe(self, X: ArrayLike) -> Array:
        """Each row's squared distance from its reconstruction, in scaled units if scaled."""
        return self.statistics(X)[1]

    def modes(self, X: ArrayLike) -> Array:
        """The operating mode that each row is judged in: the one whose limits it exceeds least.

        Parameters
        ----------
        X : array or data frame of shape (n, d)

        Returns
        -------
        modes : integer array of shape (n,)
            From 0, the commonest in training. −1 for a row with too few readings.
        """
        return self._judge(X)[0]

    def contributions(
        self, X: ArrayLike, statistic: Literal["alarm", "t2", "spe"] = "alarm"
    ) -> Array:
        """Which columns are to blame: how far the statistic would fall if each were corrected.

        Parameters
        ----------
        X : array or data frame of shape (n, d)
        statistic : "alarm", "t2" or "spe"
            "alarm" weighs both, and shares out the one that is higher against its limit.

        Returns
        -------
        parts : array or data frame of shape (n, d)
            Rescaled so that a row's parts add up to its statistic, before smoothing. A column's
            part covers all its lags.
        """
        check_choice("statistic", statistic, STATISTICS)
        windows = self._windows(X)
        return like(X, self._detector.explain_blocks(windows, statistic))

    def log_likelihood(self, X: ArrayLike) -> Array:
        """Of each row's observed cells, under probabilistic PCA on each mode's axes."""
        windows = self._windows(X)
        return self._detector.log_likelihoods(windows)

    def stream(self) -> Stream:
        """Start judging a series a row or a batch at a time, with its lags and smoothing.

        Returns
        -------
        stream : Stream

        Examples
        --------
        >>> from sklearn.datasets import load_iris
        >>> from quadpca import Monitor
        >>> flowers = load_iris().data
        >>> stream = Monitor(2).fit(flowers).stream()
        >>> stream.update(flowers[0]).alarm
        False
        >>> status = stream.update([5.1, 35.0, 1.4, 0.2])
        >>> status.alarm, int(status.contributions().argmax())
        (True, 1)
        """
        self._require_fit()
        return Stream(self._detector, self._names)

    def _windows(self, X: ArrayLike) -> Rows:
        rows = self._rows(X)
        return self._detector.windows(rows)

    def _judge(self, X: ArrayLike) -> tuple[Array, Array]:
        """Each row's mode, and its T² and SPE after smoothing."""
        windows = self._windows(X)
        modes, values = self._detector.judge_blocks(windows)
        return modes, self._detector.smoothed(values)

    def _adopt(self, detector: Detector, set_aside: Array) -> None:
        self._detector = detector
        self.set_aside_ = set_aside
        self.t2_limit_, self.spe_limit_ = detector.limits.tolist()
        self.n_modes_ = len(detector.modes)
        self.mode_shares_ = np.array([mode.share for mode in detector.modes])
        manifold = detector.modes[0].manifold
        self.mean_ = manifold.subspace.mean
        self.scale_ = manifold.subspace.scale
        self.components_ = manifold.subspace.components
        self.n_components_ = manifold.subspace.q
        self.residual_ = "linear" if manifold.decoder is None else "quadratic"
        self.calibration_ = manifold.calibration

    def _fitted_state(self) -> Record:
        return {"detector": self._detector, "set_aside": self.set_aside_}

    def _restore(self, state: Record) -> None:
        if "detector" in state:
            self._adopt(from_record(Detector, state["detector"]), state["set_aside"])
        else:
            self._adopt(detector_of_format_1(state), _NO_ROWS)
