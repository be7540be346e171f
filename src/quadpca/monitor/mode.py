"""One operating mode at work: T² and SPE of a block of rows, and the columns to blame."""

from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np

from quadpca._data.rows import has_gaps
from quadpca._data.types import FLOAT64, Array
from quadpca._format.schema import Key
from quadpca._linalg.subspace import squared_norms
from quadpca.gaussian.distribution import Gaussian
from quadpca.monitor.columns import dead_axes
from quadpca.monitor.limits import Limits
from quadpca.quadratic.manifold import Manifold


@dataclass(frozen=True)
class Mode:
    """Methods take rows that are preprocessed and lagged already, and may have gaps."""

    manifold: Annotated[Manifold, Key("surface")]
    limits: Annotated[Limits, Key("limits")]
    share: Annotated[float, Key("share")] = 1.0  # of the training rows
    # The quadratic counts in full up to this T², and not at all from twice that. None: always.
    trusted_t2: Annotated[float | None, Key("trusted_t2")] = None
    # (k, d) weights of sums of x − μ that were always 0. Their squares are added to T².
    invariants: Annotated[Array | None, Key("invariants")] = None

    @classmethod
    def guarded(cls, manifold: Manifold, limits: Limits, share: float = 1.0) -> Self:
        """The quadratic fades only where T² is over its limit, so the fade costs no false alarm."""
        trusted = None
        if manifold.decoder is not None:
            trusted = max(2 * float(np.quantile(manifold.calibration.t2, 0.99)), limits.t2)
        return cls(manifold, limits, share, trusted, dead_axes(manifold.subspace))

    def statistics(self, X: Array) -> Array:
        """T² and SPE, (2, rows)."""
        _, t2, misses = self._split(X)
        if self.invariants is not None:
            t2 += squared_norms(self._breaches(X))
        values = np.array([t2, squared_norms(misses)])
        values[np.isnan(values)] = np.inf  # something overflowed
        return values

    def blame(self, X: Array, weights: Array, lags: int) -> Array:
        """How far `weights` · (T², SPE) would fall if one sensor, at all its lags, were corrected.

        These are the reconstruction-based contributions of Alcalá and Qin (2009). For a statistic
        cᵀMc, the fall is gⱼᵀ Mⱼⱼ⁻¹ gⱼ with g = Mc. A large fault in one sensor makes that sensor's
        the largest, which is not so for the terms of the statistic itself.
        """
        subspace, (of_t2, of_spe) = self.manifold.subspace, weights
        T, _, misses = self._split(X)
        P = subspace.components.astype(FLOAT64)
        # M = of_spe·I + Aᵀ diag(stiffness) A, where A is the axes and below them any invariants.
        precisions = of_t2 * subspace.whitening.astype(FLOAT64) ** 2
        pull = (T * precisions) @ P + of_spe * misses
        A, stiffness = P, precisions - of_spe
        if self.invariants is not None:
            standardised = self.invariants * (1 if subspace.scale is None else subspace.scale)
            pull += of_t2 * self._breaches(X) @ standardised
            A = np.vstack([P, standardised])
            stiffness = np.append(stiffness, np.full(len(standardised), of_t2))
        pull[np.isnan(X)] = 0

        by_sensor = A.reshape(len(A), lags + 1, -1).T
        blocks = of_spe * np.eye(lags + 1) + (by_sensor * stiffness) @ by_sensor.mT
        pull = pull.reshape(len(X), lags + 1, -1).T
        falls = np.sum(pull * (np.linalg.pinv(blocks, hermitian=True) @ pull), axis=1)
        return np.maximum(falls.T, 0)

    def log_likelihoods(self, X: Array) -> Array:
        """Of the observed cells in their own units, under probabilistic PCA on the same axes."""
        subspace = self.manifold.subspace
        gaussian = Gaussian.around(subspace)
        standardised = gaussian.posterior(subspace.standardise(X)).log_likelihoods
        if subspace.scale is None:
            return standardised
        return standardised - ~np.isnan(X) @ np.log(subspace.scale)

    def _split(self, X: Array) -> tuple[Array, Array, Array]:
        """The scores, their T², and what the guarded quadratic leaves of the residuals."""
        subspace = self.manifold.subspace
        T, misses = subspace.split(self.manifold.ready(X))
        t2 = subspace.t2(T)
        if (predicted := self.manifold.residuals(T)) is not None:
            misses -= self._guarded(predicted, t2)
        if has_gaps(X):
            # Only observed cells can miss. Scaled by the degrees of freedom, all share a limit.
            seen = ~np.isnan(X)
            free = np.maximum(seen.sum(axis=1, keepdims=True) - subspace.q, 1)
            misses = misses * seen * np.sqrt(max(subspace.d - subspace.q, 1) / free)
        return T, t2, misses

    def _guarded(self, predicted: Array, t2: Array) -> Array:
        """Far out, r(t) grows as ‖t‖², and its miss would land on sensors that are fine.

        Nearer in, it must count in full: a row on the plane but off the curve is a fault.
        """
        if self.trusted_t2 is None or t2.max() <= self.trusted_t2:
            return predicted
        gains = np.clip(2 - t2 / self.trusted_t2, 0, 1).astype(predicted.dtype)[:, None]
        return np.where(gains > 0, predicted, 0) * gains

    def _breaches(self, X: Array) -> Array:
        """Each invariant's sum, or 0 where one of its columns has a gap."""
        assert self.invariants is not None
        centred = X - self.manifold.subspace.mean
        if not has_gaps(X):
            return centred @ self.invariants.T
        suspended = np.isnan(X) @ np.abs(self.invariants.T) > 0
        return np.where(suspended, 0, np.nan_to_num(centred) @ self.invariants.T)
