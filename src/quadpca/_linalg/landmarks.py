"""Kernel features: each peaks at one landmark among the whitened scores, and dies away from it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

import numpy as np

from quadpca._data.devices import namespace
from quadpca._data.rows import block_rows, spans
from quadpca._data.types import FLOAT64, Array, DType
from quadpca._format.schema import Key
from quadpca._linalg.lift import Lift, Quadratic, matching

_PANELS = 4  # multiplying by a triangular matrix in so many parts skips most of its zeros


@dataclass(frozen=True)
class Landmarks:
    """The features kⱼ(z) = (1 + s)·exp(−s), where s = ‖zA − cⱼ‖.

    This is Matérn's kernel of order 3/2, the roughest that has a derivative at the landmark.
    """

    metric: Annotated[Array, Key("metric")]  # A: (q, q)
    centres: Annotated[Array, Key("centres")]  # c: (k, q)

    @property
    def count(self) -> int:
        return self.centres.shape[0]

    def squared_distances(self, Z: Array) -> Array:
        """Return s² from each landmark to each row: (k, rows). Rounding may make it negative."""
        return _squared_distances(matching(self.centres, Z), Z @ matching(self.metric, Z))

    def slopes(self, Z: Array, weights: Array) -> Array:
        """Return the derivative of k(z) W at each row: (rows, q, width).

        With y = zA, ∂kⱼ/∂y is −exp(−s)·(y − cⱼ).
        """
        decays = np.exp(-np.sqrt(np.maximum(self.squared_distances(Z), 0))).T
        pulls = self.metric @ self.centres.T - (Z @ self.metric @ self.metric.T)[:, :, None]
        pulls *= decays[:, None]
        return np.tensordot(pulls, weights, 1)


@dataclass(frozen=True)
class WithLandmarks(Lift):
    """A quadratic's features and then the landmarks', mixed so that one ridge suits them all.

    The quadratic's features then have a total square of about 1, and so do the landmarks'. The
    mixing serves only the fit, and a decoder stores the weights that `unmixed` gives.
    """

    quadratic: Quadratic
    landmarks: Landmarks
    dtype: DType

    # A fold with a landmark at each of its rows can do well with no ridge, where the final fit,
    # which has more rows than landmarks, does not.
    least_ridge = 1e-8

    @property
    def size(self) -> int:
        return self.quadratic.size + self.landmarks.count

    @property
    def usual_alpha(self) -> float:
        return 1.0

    def __call__(self, Z: Array) -> Array:
        raw = matern(self.landmarks.squared_distances(Z))
        panels = spans(len(raw), -(-len(raw) // _PANELS))
        whitened = [
            matching(self._whitener[span, : span.stop], Z) @ raw[: span.stop] for span in panels
        ]
        return namespace(Z).concat([self.quadratic(Z) * self.quadratic.size**-0.5, *whitened])

    def unmixed(self, weights: Array) -> Array:
        """Return the weights that predict the same from the features before they are mixed."""
        m = self.quadratic.size
        return np.vstack([weights[:m] * m**-0.5, self._whitener.T @ weights[m:]])

    @cached_property
    def _whitener(self) -> Array:
        """L⁻¹, where LLᵀ = K is the kernel among the landmarks.

        The raw features are nearly dependent. L⁻¹k is well conditioned, and a plain ridge on it
        penalises wᵀKw, the kernel's own norm. K's diagonal is raised a little, so that the weights
        stay small enough to cancel in `dtype`.
        """
        from scipy.linalg import cholesky, lapack

        centres, count = self.landmarks.centres.astype(FLOAT64), self.landmarks.count
        K = np.empty((count, count))
        for span in spans(count, block_rows(count)):  # so that K is the one large array
            K[span] = matern(_squared_distances(centres[span], centres))
        K.flat[:: count + 1] += count * np.finfo(self.dtype).eps
        lower = cholesky(K.T, lower=True, overwrite_a=True, check_finite=False)
        return lapack.dtrtri(lower, lower=True, overwrite_c=True)[0].astype(self.dtype, copy=False)


def _squared_distances(A: Array, B: Array) -> Array:
    """Return the squared distance from each row of A to each row of B, by one product."""
    xp = namespace(A)
    a, b = (xp.sum(M * M, axis=1, keepdims=True) for M in (A, B))
    return (
        xp.concat([A, a, xp.ones_like(a)], axis=1)
        @ xp.concat([-2 * B, xp.ones_like(b), b], axis=1).T
    )


def matern(squared_distances: Array) -> Array:
    """Return (1 + s)·exp(−s) for each s²."""
    xp = namespace(squared_distances)
    s = xp.sqrt(xp.clip(squared_distances, 1e-30, None))  # the root of 0 would have no gradient
    return (1 + s) * xp.exp(-s)
