"""The `Monitor` estimator, which says whether each row is like those that it was fitted on."""

from collections.abc import Callable, Iterator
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
from quadpca._interface import FittedModel, ModelDescription, describe
from quadpca._linalg.folds import check_groups
from quadpca.monitor.cleaning import Finding, summarise
from quadpca.monitor.conversion import detector_of_format_1, detector_of_model
from quadpca.monitor.covariance import NOISE_FLOOR
from quadpca.monitor.detector import Detector
from quadpca.monitor.fitting import fit_detector
from quadpca.monitor.settings import MonitorSettings, check_rate
from quadpca.monitor.stream import Stream
from quadpca.monitor.verdicts import STATISTICS, SeriesJudge, Verdicts


class Monitor(OutlierMixin, Model):
    """An alarm on readings that are unlike a plant's history, with the sensor to blame.

    Each sensor has a limit on its own deviation, and one on how far it is from what the other
    sensors predict. The fit takes a history as it comes: it sets bad rows aside, gives each
    operating mode a model of its own, and leaves room for the sensors that drift. NaN is a missing
    reading. The monitor also gives PCA's two statistics: Hotelling's T², and the squared prediction
    error (SPE).

    Parameters
    ----------
    n_components : int, float, "all" or None
        The number of components for T², SPE and the quadratic, or the share of the variance that
        they keep. None keeps 90%, with at most 64 components, and leaves an axis for SPE. With
        "all", T² is the squared Mahalanobis distance and there is no SPE.
    scale : bool or "auto"
        Whether to divide each column by its standard deviation before PCA. "auto" does, unless the
        columns are alike in size already or the rows are spectra. Without scaling, `scale_` is
        None.
    false_alarm_rate : float
        The share of familiar rows that raise an alarm. Rows like those that the fit sets aside
        raise more: see `expected_alarm_rate_`.
    limits : "per-sensor", "held-out", "box" or "jackson-mudholkar"
        With the last three, a row raises an alarm if its T² or its SPE is over its limit.
        "held-out" sets both limits from rows that the fit has not seen. "box" and
        "jackson-mudholkar" are the textbook limits of SPE, beside the F limit of T², and each limit
        takes half of the rate. Textbook limits fit one mode, and set no row aside.
    noise_floor : float
        For per-sensor limits: the noise that every sensor is taken to have at least, as a share of
        its standard deviation. Lower it to see smaller breaks in an exact relation.
    drift : float
        For per-sensor limits: how much room a sensor that wandered in the history gets, as a
        multiple of that wander. Raise it if the history is short beside the time to be watched.
    residual : "auto", "linear" or "quadratic"
        Whether rows are measured from PCA's plane or from the quadratic. "auto" uses the quadratic
        if it helps on held-out rows, except with textbook limits, which assume PCA.
    lags : int
        Judge each row together with this many rows before it.
    smoothing : float
        From 0 to below 1: the weight of the past in a moving average of each statistic. Small,
        lasting faults show better, and sudden ones later.
    consecutive : int
        Raise an alarm only once this many rows in a row are over a limit.
    detect_stuck : bool
        Set aside training rows in which a sensor is stuck. With per-sensor limits, also raise an
        alarm on a sensor that holds one value far longer than it ever did in the history. Turn it
        off for rows that are not in time order.
    n_modes : int or "auto"
        The number of operating modes. "auto" counts the groups of rows that lie clearly apart,
        which may be one. A number splits the rows by a mixture of probabilistic PCAs, whose modes
        may overlap.
    robust : bool
        Set aside training rows that are grossly wrong, have a stuck sensor, or too few readings.
    snv, savgol
        As in `QuadraticPCA`.
    random_state : int, NumPy generator or None
        Decides which rows are sampled and held out.

    Attributes
    ----------
    smallest_faults_ : array of shape (d,)
        How far each sensor alone must jump from the mean row to raise an alarm, in its own unit
        after any preprocessing. About half of the faults of that size are caught, and nearly all
        of twice that size. Infinite for a column that the fit left out.
    t2_limit_, spe_limit_ : float
        The limits of T² and SPE. With per-sensor limits they are only for reference. With several
        modes, each statistic is divided by the limit of its own mode, and these are 1.
    n_modes_ : int
    mode_shares_ : array of shape (n_modes_,)
        Each mode's share of the training rows, largest first.
    set_aside_ : integer array
        The positions in X of the training rows that the fit did not use.
    set_aside_reasons_ : list of str
        Why each of them was set aside, with the column at fault.
    expected_alarm_rate_ : float
        The share of alarms to expect if later rows are like the whole history. It is
        `false_alarm_rate`, plus the share of the history that raises an alarm because of the rows
        that were set aside.
    residual_ : "linear" or "quadratic"
    mean_, scale_, components_, n_components_, calibration_
        As in `QuadraticPCA`, over the lagged columns. These, `residual_` and `smallest_faults_`
        are those of mode 0.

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
        limits: Literal["per-sensor", "held-out", "box", "jackson-mudholkar"] = "per-sensor",
        noise_floor: float = NOISE_FLOOR,
        drift: float = 1.0,
        residual: Literal["auto", "linear", "quadratic"] = "auto",
        lags: int = 0,
        smoothing: float = 0.0,
        consecutive: int = 1,
        detect_stuck: bool = True,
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
        self.noise_floor = noise_floor
        self.drift = drift
        self.residual = residual
        self.lags = lags
        self.smoothing = smoothing
        self.consecutive = consecutive
        self.detect_stuck = detect_stuck
        self.n_modes = n_modes
        self.robust = robust
        self.snv = snv
        self.savgol = savgol
        self.random_state = random_state

    @classmethod
    def from_model(cls, model: FittedModel, false_alarm_rate: float | None = None) -> Self:
        """Watch over a fitted model, with limits from the held-out rows of its own fit.

        A monitor keeps its kind of limits. Any other model is watched by T² and SPE.

        Parameters
        ----------
        model : any fitted or loaded quadpca model, or an index
        false_alarm_rate : float, optional
            The default is a monitor's own rate, and 0.01 for other models.

        Returns
        -------
        monitor : Monitor
            It is fitted, and has the model's settings, so that a refit gives a monitor like it.
        """
        description = describe(model)
        if false_alarm_rate is not None:
            check_rate(false_alarm_rate)
        if isinstance(model, Monitor):
            parameters = model._fitted_parameters
            detector, findings = model._detector, model._findings
            if false_alarm_rate and false_alarm_rate != detector.false_alarm_rate:
                detector = detector.at_rate(false_alarm_rate)
        else:
            detector, parameters = detector_of_model(description, false_alarm_rate or 0.01)
            findings = []
        monitor = cls(**parameters)
        monitor.false_alarm_rate = detector.false_alarm_rate
        monitor._record_parameters()
        monitor.n_samples_, monitor.n_features_in_ = description.n_samples, description.n_features
        monitor._labels = description.column_labels
        if description.feature_names is not None:
            monitor.feature_names_in_ = np.array(description.feature_names, object)
        monitor._adopt(detector, findings)
        return monitor

    def fit(self, X: ArrayLike, y: object = None, groups: ArrayLike | None = None) -> Self:
        """Fit on familiar rows, in their order in time if they have one.

        Parameters
        ----------
        X : array or data frame of shape (n, d)
        y : ignored
        groups : array of shape (n,), optional
            Rows that share a label are held out together. Without labels, runs of consecutive rows
            are held out if neighbouring rows are alike.

        Returns
        -------
        self
        """
        rows = self._training_rows(X)
        settings = MonitorSettings(self, rows)
        self._adopt(*fit_detector(rows, check_groups(groups, rows.n), settings))
        return self

    def predict(self, X: ArrayLike) -> Array:
        """Judge each row. Like every method but `stream`, this remembers no rows from before X.

        Parameters
        ----------
        X : array or data frame of shape (n, d)

        Returns
        -------
        verdicts : integer array of shape (n,)
            +1 for a familiar row, −1 for an alarm.
        """
        return np.where(self.decision_function(X) >= 0, 1, -1)

    def excess(self, X: ArrayLike) -> Array:
        """The statistic that decides: how many times its limit a row is. Above 1 is an alarm.

        Parameters
        ----------
        X : array or data frame of shape (n, d)

        Returns
        -------
        excess : array of shape (n,)
            The largest of the row's statistics, each after smoothing and over its own limit. With
            `consecutive`, the least such value among that many latest rows. Infinite for a row with
            too few readings.
        """
        return self._each_row(X, lambda block: block.excess, alarms_only=True)

    def decision_function(self, X: ArrayLike) -> Array:
        """1 − `excess`, which is negative for an alarm."""
        return self.score_samples(X) - self.offset_

    def score_samples(self, X: ArrayLike) -> Array:
        """Minus `excess`. Below −1 is an alarm."""
        return -self.excess(X)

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
        t2, spe = self._each_row(X, lambda block: block.averages[:, :2].copy()).T
        return t2, spe

    def t2(self, X: ArrayLike) -> Array:
        """Hotelling's T² of each row: the squared length of its whitened scores."""
        return self.statistics(X)[0]

    def spe(self, X: ArrayLike) -> Array:
        """Each row's squared distance from its reconstruction, in scaled units if scaled."""
        return self.statistics(X)[1]

    def modes(self, X: ArrayLike) -> Array:
        """The operating mode that each row is judged in: the one that it suits best.

        Parameters
        ----------
        X : array or data frame of shape (n, d)

        Returns
        -------
        modes : integer array of shape (n,)
            From 0, the commonest in training. −1 for a row with too few readings.
        """
        return self._each_row(X, lambda block: block.modes, alarms_only=True)

    def contributions(
        self, X: ArrayLike, statistic: Literal["alarm", "t2", "spe"] = "alarm"
    ) -> Array:
        """Which columns are to blame: how far the statistic would fall if each were corrected.

        Parameters
        ----------
        X : array or data frame of shape (n, d)
        statistic : "alarm", "t2" or "spe"
            "alarm" shares out `excess`. If T² and SPE raise the alarms, it finds the blame from
            both, and shares out the one that is higher against its limit.

        Returns
        -------
        parts : array or data frame of shape (n, d)
            A row's parts add up to its statistic. For T² and SPE, that is the value before
            smoothing. A column's part covers all its lags.
        """
        check_choice("statistic", statistic, STATISTICS)
        return like(X, self._each_row(X, lambda block: block.contributions(statistic)))

    def log_likelihood(self, X: ArrayLike) -> Array:
        """The log-density of each row's observed cells, by probabilistic PCA in each mode."""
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
        return Stream(self._detector, self.n_features_in_, self._names)

    def _describe(self) -> ModelDescription:
        self._require_fit()
        manifolds = [mode.manifold for mode in self._detector.modes]
        return self._description(manifolds, self._detector.columns, self.mode_shares_)

    def _windows(self, X: ArrayLike) -> Rows:
        rows = self._rows(X)
        return self._detector.windows(rows)

    def _each_row(
        self, X: ArrayLike, pick: Callable[[Verdicts], Array], alarms_only: bool = False
    ) -> Array:
        """Judge X as a new series, and join what `pick` takes from each block's verdicts."""
        return np.concatenate(list(map(pick, self._verdicts(X, alarms_only))))

    def _verdicts(self, X: ArrayLike, alarms_only: bool = False) -> Iterator[Verdicts]:
        windows = self._windows(X)
        return SeriesJudge(self._detector).follow(windows, alarms_only)

    def _adopt(self, detector: Detector, findings: list[Finding]) -> None:
        self._detector, self._findings = detector, findings
        self.set_aside_, self.set_aside_reasons_ = summarise(findings, self._names)
        self.expected_alarm_rate_ = detector.expected_alarm_rate
        self.smallest_faults_ = detector.smallest_faults(0)
        self.t2_limit_, self.spe_limit_ = detector.limits.tolist()
        self.n_modes_ = len(detector.modes)
        self.mode_shares_ = np.array([mode.share for mode in detector.modes])
        manifold = detector.modes[0].manifold
        subspace = manifold.subspace
        self.mean_ = detector.columns.restore(subspace.mean.reshape(-1, detector.d)).ravel()
        self.scale_ = None if subspace.scale is None else detector.widen(subspace.scale, 1)
        self.components_ = detector.widen(subspace.components)
        self.n_components_ = subspace.q
        self.residual_ = "linear" if manifold.decoder is None else "quadratic"
        self.calibration_ = manifold.calibration

    def _fitted_state(self) -> Record:
        return {"detector": self._detector, "findings": self._findings}

    def _restore(self, state: Record) -> None:
        if "detector" in state:
            findings = [from_record(Finding, record) for record in state["findings"]]
            self._adopt(from_record(Detector, state["detector"]), findings)
        else:
            self._adopt(detector_of_format_1(state), [])
