"""One operating mode of a fitted monitor: the statistics of a block of rows, and their blame."""

from dataclasses import dataclass, replace
from typing import Annotated, NamedTuple, Self

import numpy as np

from quadpca._data.rows import has_gaps
from quadpca._data.types import FLOAT64, Array
from quadpca._format.schema import Key
from quadpca._linalg.subspace import squared_norms
from quadpca.gaussian.distribution import Gaussian
from quadpca.monitor.covariance import empty_table
from quadpca.monitor.invariants import Invariants
from quadpca.monitor.limits import ControlLimits
from quadpca.monitor.sensors import SensorLimits
from quadpca.quadratic.manifold import Manifold

_LEAST_BLAME = 1e-200  # above 0, so that a row's blame can always be shared among its suspects
_FILL_ERROR = 1e-12  # filling the gaps of a noiseless row leaves up to this share of the variance


class _Projection(NamedTuple):
    """A block of rows, set against the manifold. Residuals are in standardised units."""

    scores: Array
    t2: Array
    residuals: Array  # from the manifold to the rows. SPE is their squared length.
    predicted: Array | None  # from the plane to the manifold: the guarded r(t), if there is one


@dataclass(frozen=True)
class Mode:
    """The model and limits of one mode. Its methods take windows, which may have gaps."""

    manifold: Annotated[Manifold, Key("surface")]
    limits: Annotated[ControlLimits, Key("limits")]
    share: Annotated[float, Key("share")] = 1.0  # of the training rows
    # The quadratic counts in full up to this T², and not at all from twice that. None: always.
    trusted_t2: Annotated[float | None, Key("trusted_t2")] = None
    # Their squared breaches are added to T², as if they were axes with next to no variance.
    invariants: Annotated[Invariants | None, Key("invariants")] = None
    # Format 1 took q degrees of freedom from a row's observed cells, however few they were.
    gaps_spend_all_axes: Annotated[bool, Key("gaps_spend_all_axes")] = False
    # If these are present, they decide on an alarm, and `limits` are only for reference.
    sensors: Annotated[SensorLimits | None, Key("sensors")] = None

    @classmethod
    def guarded(cls, manifold: Manifold, limits: ControlLimits, share: float = 1.0) -> Self:
        """A mode whose quadratic fades out far beyond the training rows.

        It fades only where T² is over its limit already, so the fading raises no false alarm.
        """
        trusted = None
        if manifold.decoder is not None:
            trusted = max(2 * float(np.quantile(manifold.calibration.t2, 0.99)), limits.t2)
        return cls(manifold, limits, share, trusted, Invariants.of_axes(manifold.subspace))

    def at_rate(self, rate: float, smoothing: float) -> Self:
        """This mode with limits for another false-alarm rate."""
        limits = ControlLimits.at_rate(self.manifold, rate, smoothing, self.limits.formula)
        return replace(self, limits=limits, sensors=self.sensors and self.sensors.at_rate(rate))

    def statistics(self, X: Array, alarms_only: bool = False) -> Array:
        """Each row's T² and SPE. With `sensors`, these are followed by `Covariance.statistics`,
        each divided by its limit.

        With `alarms_only`, T² and SPE are left at 0 if the alarm does not need them.
        """
        sensors = self.sensors
        table = empty_table(len(X), 2 + (len(sensors.limits) if sensors else 0))
        if alarms_only and sensors and sensors.curved is None:
            table[:, :2], predicted = 0, None
        else:
            _, table[:, 0], residuals, predicted = self._project(X)
            table[:, 1] = squared_norms(residuals)
            if self.invariants is not None:
                table[:, 0] += squared_norms(self.invariants.breaches(X))
        if sensors:
            straight = self._subtract(predicted, X, sensors.curved)
            sensors.covariance.statistics(straight, out=table[:, 2:])
            table[:, 2:] /= sensors.limits
        return table

    def corrected_excess(self, X: Array, statistics: Array) -> Array:
        """Each row's distance over its limit, if the sensor with the largest miss were corrected.

        That is the squared distance minus the squared miss, whatever the sensor reads. Both can be
        so large that their difference is only rounding, so the sensor is first put at its mean.
        """
        assert self.sensors is not None
        limits, d = self.sensors.limits, X.shape[1]
        is_worst = np.argmax(statistics[:, -d:] * limits[-d:], axis=1)[:, None] == np.arange(d)
        at_mean = np.where(is_worst, self.sensors.covariance.mean, X)
        statistics = self.statistics(at_mean, alarms_only=True)
        return statistics[:, 2] - (statistics[:, -d:] * limits[-d:])[is_worst] / limits[0]

    def straightened(self, X: Array, columns: Array) -> Array:
        """X minus the quadratic's prediction in the masked `columns`, so that it lies flat."""
        return self._subtract(self._project(X).predicted, X, columns)

    @np.errstate(divide="ignore", over="ignore")
    def smallest_faults(self) -> Array:
        """How far each column alone must move, from the mean row, to raise an alarm."""
        if self.sensors is not None:
            return self.sensors.smallest_faults()
        subspace = self.manifold.subspace
        unit = 1 if subspace.scale is None else subspace.scale.astype(FLOAT64)
        loadings = subspace.components.astype(FLOAT64) ** 2
        # The T² and the SPE of a move by 1 in each column.
        t2 = subspace.whitening.astype(FLOAT64) ** 2 @ loadings / unit**2
        if self.invariants is not None:
            t2 += squared_norms(self.invariants.weights.T)
        spe = np.maximum(1 - loadings.sum(axis=0), 0) / unit**2
        return np.minimum(self.limits.t2**0.5 / t2**0.5, self.limits.spe**0.5 / spe**0.5)

    def blame(self, X: Array, weights: Array, lags: int) -> Array:
        """(n, sensors): how far `weights` · (T², SPE) would fall if one sensor were corrected.

        These are the reconstruction-based contributions of Alcalá and Qin (2009). For a statistic
        cᵀMc, the fall is gⱼᵀ Mⱼⱼ⁻¹ gⱼ, where g = Mc and j picks the sensor at all its lags. A large
        fault in one sensor gives that sensor the largest fall. It need not give it the largest term
        of the statistic.
        """
        subspace = self.manifold.subspace
        t2_weight, spe_weight = weights
        T, t2, residuals, _ = self._project(X)
        P = subspace.components.astype(FLOAT64)
        precisions = t2_weight * subspace.whitening.astype(FLOAT64) ** 2
        g = np.where(np.isnan(X), 0, (T * precisions) @ P + spe_weight * residuals)

        # M = spe_weight·I + P diag(precisions − spe_weight) Pᵀ. Below, axis 0 is the sensor.
        loadings = P.reshape(len(P), lags + 1, -1).T
        M = spe_weight * np.eye(lags + 1) + (loadings * (precisions - spe_weight)) @ loadings.mT
        g = g.reshape(len(X), lags + 1, -1).T
        falls = np.sum(g * (np.linalg.pinv(M, hermitian=True) @ g), axis=1).T
        falls = np.maximum(falls, _LEAST_BLAME)
        if t2_weight and self.invariants is not None:
            # A broken invariant narrows the suspects, unless the rest of the statistic is larger.
            # Then a wild reading may have put the row in the wrong mode, whose setpoints it breaks.
            breach = t2_weight * squared_norms(self.invariants.breaches(X))
            is_wild = t2_weight * t2 + spe_weight * squared_norms(residuals) > breach
            falls *= self.invariants.suspects(X, lags) | is_wild[:, None]
        return falls

    def log_likelihoods(self, X: Array) -> Array:
        """The log-density of each row's observed cells, by probabilistic PCA on the same axes."""
        subspace = self.manifold.subspace
        gaussian = Gaussian.around(subspace)
        standardised = gaussian.posterior(subspace.standardise(X)).log_likelihoods
        if subspace.scale is None:
            return standardised
        return standardised - ~np.isnan(X) @ np.log(subspace.scale)

    def _project(self, X: Array) -> _Projection:
        subspace = self.manifold.subspace
        is_incomplete = has_gaps(X)
        T, residuals = subspace.split(self.manifold.prepare(X) if is_incomplete else X)
        t2 = subspace.t2(T)
        if (predicted := self.manifold.predicted_residuals(T)) is not None:
            predicted = self._faded(predicted, t2)
            residuals -= predicted
        if is_incomplete:
            residuals = residuals * self._gap_factors(~np.isnan(X))
            is_negligible = squared_norms(residuals) < _FILL_ERROR * subspace.total_variance
            residuals[is_negligible & np.isnan(X).any(axis=1)] = 0
        return _Projection(T, t2, residuals, predicted)

    def _subtract(self, predicted: Array | None, X: Array, columns: Array | None) -> Array:
        """X minus `predicted`, which is in standardised units, in the masked `columns`."""
        if predicted is None or columns is None:
            return X
        scale = self.manifold.subspace.scale
        return X - predicted * (columns if scale is None else columns * scale)

    def _gap_factors(self, seen: Array) -> Array:
        """Factors for the residuals, which give a row with gaps the SPE of a complete row.

        A gap gets 0. The other cells make up for the degrees of freedom that the row has lost.
        """
        subspace = self.manifold.subspace
        leverages = squared_norms(subspace.components.T)
        spent = subspace.q if self.gaps_spend_all_axes else seen @ leverages
        free = np.maximum(seen.sum(axis=1) - spent, 1)
        return seen * np.sqrt(max(subspace.d - subspace.q, 1) / free)[:, None]

    def _faded(self, predicted: Array, t2: Array) -> Array:
        """r(t), faded out beyond `trusted_t2`.

        Far out, r(t) grows as ‖t‖², and its error would be blamed on sensors that are fine. Nearer
        in it must count in full, because a row on the plane but off the manifold is a fault.
        """
        if self.trusted_t2 is None or t2.max() <= self.trusted_t2:
            return predicted
        gains = np.clip(2 - t2 / self.trusted_t2, 0, 1).astype(predicted.dtype)[:, None]
        return np.where(gains > 0, predicted, 0) * gains
