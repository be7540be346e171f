"""One operating mode at work: the statistics of a block of rows."""

from dataclasses import dataclass, replace
from typing import Annotated, Self

import numpy as np

from quadpca._data.rows import has_gaps
from quadpca._data.types import FLOAT64, Array
from quadpca._format.schema import Key
from quadpca._linalg.subspace import squared_norms
from quadpca.gaussian.distribution import Gaussian
from quadpca.monitor.covariance import empty_table
from quadpca.monitor.invariants import Invariants
from quadpca.monitor.limits import Limits
from quadpca.monitor.sensors import SensorLimits
from quadpca.quadratic.manifold import Manifold

_TINY = 1e-200
_FILL_ERROR = 1e-12  # of the variance: the SPE that filling gaps may leave on noiseless rows


@dataclass(frozen=True)
class Mode:
    """Methods take rows that are preprocessed and lagged already, and may have gaps."""

    manifold: Annotated[Manifold, Key("surface")]
    limits: Annotated[Limits, Key("limits")]
    share: Annotated[float, Key("share")] = 1.0  # of the training rows
    # The quadratic counts in full up to this T², and not at all from twice that. None: always.
    trusted_t2: Annotated[float | None, Key("trusted_t2")] = None
    # Their squared breaches are added to T², as those of axes with next to no variance.
    invariants: Annotated[Invariants | None, Key("invariants")] = None
    # Format 1 took q degrees of freedom from a row's observed cells, however few they were.
    gaps_spend_all_axes: Annotated[bool, Key("gaps_spend_all_axes")] = False
    # If there are any, they decide on an alarm, and `limits` are only for reference.
    sensors: Annotated[SensorLimits | None, Key("sensors")] = None

    @classmethod
    def guarded(cls, manifold: Manifold, limits: Limits, share: float = 1.0) -> Self:
        """The quadratic fades only where T² is over its limit, so the fade costs no false alarm."""
        trusted = None
        if manifold.decoder is not None:
            trusted = max(2 * float(np.quantile(manifold.calibration.t2, 0.99)), limits.t2)
        return cls(manifold, limits, share, trusted, Invariants.of_axes(manifold.subspace))

    def at_rate(self, rate: float, smoothing: float) -> Self:
        """With limits for another false-alarm rate."""
        limits = Limits.at_rate(self.manifold, rate, smoothing, self.limits.textbook)
        return replace(self, limits=limits, sensors=self.sensors and self.sensors.at_rate(rate))

    def values(self, X: Array, brief: bool = False) -> Array:
        """Each row's T² and SPE, then any sensors' statistics over their limits.

        If `brief`, T² and SPE may be left at 0 where they do not decide, which saves their time.
        """
        sensors = self.sensors
        values = empty_table(len(X), 2 + (len(sensors.limits) if sensors else 0))
        if brief and sensors and sensors.curved is None:
            values[:, :2], bends = 0, None
        else:
            _, values[:, 0], misses, bends = self._split(X)
            values[:, 1] = squared_norms(misses)
            if self.invariants is not None:
                values[:, 0] += squared_norms(self.invariants.breaches(X))
        if sensors:
            ratios = sensors.covariance.statistics(
                self._less(X, bends, sensors.curved), values[:, 2:]
            )
            ratios /= sensors.limits
        return values

    def corrected_excess(self, X: Array, values: Array) -> Array:
        """Each row's distance over its limit, once the sensor with the largest miss is corrected.

        That is the distance less the miss, whatever the sensor reads. Both may be so large that
        their difference is only rounding, so the sensor is first put at its mean.
        """
        assert self.sensors is not None
        limits, d = self.sensors.limits, X.shape[1]
        worst = np.argmax(values[:, -d:] * limits[-d:], axis=1)[:, None] == np.arange(d)
        values = self.values(np.where(worst, self.sensors.covariance.mean, X), brief=True)
        return values[:, 2] - (values[:, -d:] * limits[-d:])[worst] / limits[0]

    def straightened(self, X: Array, columns: Array) -> Array:
        """X less what the guarded quadratic predicts of `columns`, which lays a curve flat."""
        return self._less(X, self._split(X)[3], columns)

    def smallest_faults(self) -> Array:
        """How far each column alone must move, from the mean row, to reach a deciding limit."""
        if self.sensors is not None:
            return self.sensors.smallest_faults()
        subspace = self.manifold.subspace
        unit = 1 if subspace.scale is None else subspace.scale.astype(FLOAT64)
        loadings = subspace.components.astype(FLOAT64) ** 2
        of_t2 = subspace.whitening.astype(FLOAT64) ** 2 @ loadings / unit**2
        if self.invariants is not None:
            of_t2 += squared_norms(self.invariants.weights.T)
        of_spe = (1 - loadings.sum(axis=0)) / unit**2
        return np.maximum(of_t2 / self.limits.t2, of_spe / self.limits.spe).clip(_TINY) ** -0.5

    def blame(self, X: Array, weights: Array, lags: int) -> Array:
        """How far `weights` · (T², SPE) would fall if one sensor, at all its lags, were corrected.

        These are the reconstruction-based contributions of Alcalá and Qin (2009). For a statistic
        cᵀMc, the fall is gⱼᵀ Mⱼⱼ⁻¹ gⱼ with g = Mc. A large fault in one sensor makes that sensor's
        the largest, which is not so for the terms of the statistic itself.
        """
        subspace = self.manifold.subspace
        of_t2, of_spe = weights
        T, t2, misses, _ = self._split(X)
        P = subspace.components.astype(FLOAT64)
        precisions = of_t2 * subspace.whitening.astype(FLOAT64) ** 2
        pull = np.where(np.isnan(X), 0, (T * precisions) @ P + of_spe * misses)

        # M = of_spe·I + P diag(precisions − of_spe) Pᵀ. Below, the first axis is the sensor.
        loadings = P.reshape(len(P), lags + 1, -1).T
        blocks = of_spe * np.eye(lags + 1) + (loadings * (precisions - of_spe)) @ loadings.mT
        pull = pull.reshape(len(X), lags + 1, -1).T
        falls = np.sum(pull * (np.linalg.pinv(blocks, hermitian=True) @ pull), axis=1).T
        falls = np.maximum(falls, _TINY)  # so that some suspect has a part
        if of_t2 and self.invariants is not None:
            # A wild reading can put a row in the wrong mode, whose setpoints it then breaks.
            broken = of_t2 * squared_norms(self.invariants.breaches(X))
            wild = of_t2 * t2 + of_spe * squared_norms(misses) > broken
            falls *= self.invariants.suspects(X, lags) | wild[:, None]
        return falls

    def log_likelihoods(self, X: Array) -> Array:
        """Of the observed cells in their own units, under probabilistic PCA on the same axes."""
        subspace = self.manifold.subspace
        gaussian = Gaussian.around(subspace)
        standardised = gaussian.posterior(subspace.standardise(X)).log_likelihoods
        if subspace.scale is None:
            return standardised
        return standardised - ~np.isnan(X) @ np.log(subspace.scale)

    def _split(self, X: Array) -> tuple[Array, Array, Array, Array | None]:
        """The scores, their T², what the guarded quadratic misses, and what it predicts."""
        subspace = self.manifold.subspace
        gappy = has_gaps(X)
        T, misses = subspace.split(self.manifold.prepare(X) if gappy else X)
        t2 = subspace.t2(T)
        if (bends := self.manifold.predicted_residuals(T)) is not None:
            bends = self._guarded(bends, t2)
            misses -= bends
        if gappy:
            misses = misses * self._gap_factors(~np.isnan(X))
            unsure = squared_norms(misses) < _FILL_ERROR * subspace.total_variance
            misses[unsure & np.isnan(X).any(axis=1)] = 0
        return T, t2, misses, bends

    def _less(self, X: Array, bends: Array | None, columns: Array | None) -> Array:
        if bends is None or columns is None:
            return X
        scale = self.manifold.subspace.scale
        return X - bends * (columns if scale is None else columns * scale)

    def _gap_factors(self, seen: Array) -> Array:
        """Only observed cells can miss. Scaled by the degrees of freedom, all share one limit."""
        subspace = self.manifold.subspace
        spent = (
            subspace.q if self.gaps_spend_all_axes else seen @ squared_norms(subspace.components.T)
        )
        free = np.maximum(seen.sum(axis=1) - spent, 1)
        return seen * np.sqrt(max(subspace.d - subspace.q, 1) / free)[:, None]

    def _guarded(self, predicted: Array, t2: Array) -> Array:
        """Far out, r(t) grows as ‖t‖², and its miss would land on sensors that are fine.

        Nearer in, it must count in full: a row on the plane but off the curve is a fault.
        """
        if self.trusted_t2 is None or t2.max() <= self.trusted_t2:
            return predicted
        gains = np.clip(2 - t2 / self.trusted_t2, 0, 1).astype(predicted.dtype)[:, None]
        return np.where(gains > 0, predicted, 0) * gains
