"""The decoder r(t), which predicts the residual from the scores."""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

import numpy as np

from quadpca._data.devices import namespace
from quadpca._data.rows import block_rows
from quadpca._data.types import Array
from quadpca._format.schema import Key
from quadpca._linalg.landmarks import Landmarks, matern
from quadpca._linalg.lift import Products, Quadratic, Squares


@dataclass(frozen=True)
class Decoder:
    """r = Φ(z) W V. z is the whitened scores, and Φ has quadratic and landmark features."""

    whitening: Annotated[Array, Key("whitening")]  # (q,)
    # The directions of the factored lift, `Squares`, or None for the dense lift, `Products`
    directions: Annotated[Array | None, Key("directions")]
    weights: Annotated[Array, Key("weights")]  # W: (m, width)
    # V: (width, d). It is None where W V takes less room than W and V, and `weights` holds that.
    axes: Annotated[Array | None, Key("axes")]
    alpha: Annotated[float, Key("alpha")]
    landmarks: Annotated[Landmarks | None, Key("landmarks")] = None

    @cached_property
    def quadratic(self) -> Quadratic:
        if self.directions is None:
            return Products(len(self.whitening))
        return Squares(self.directions)

    @property
    def block_rows(self) -> int:
        """The rows to decode at a time: enough to pay for reading all the weights."""
        return block_rows(sum(self.weights.shape), least=500)

    def __call__(self, T: Array) -> Array:
        return self.from_features(self.features(T * self.whitening))

    def features(self, Z: Array) -> Array:
        """Return Φᵀ."""
        return self.quadratic(Z) if self.landmarks is None else self.features_and_distances(Z)[0]

    def from_features(self, features: Array) -> Array:
        """Return r for each row, given Φᵀ."""
        R = features.T @ self.weights
        return R if self.axes is None else R @ self.axes

    def features_and_distances(self, Z: Array) -> tuple[Array, Array]:
        """Return Φᵀ, and the squared distance from each row to its nearest landmark."""
        assert self.landmarks is not None
        xp, distances = namespace(Z), self.landmarks.squared_distances(Z)
        return xp.concat([self.quadratic(Z), matern(distances)]), xp.min(distances, axis=0)

    def slopes(self, T: Array) -> Array:
        """Return ∂r/∂t at each row: (rows, q, d)."""
        Z, m = T * self.whitening, self.quadratic.size
        slopes = self.quadratic.slopes(Z, self.weights[:m])
        if self.landmarks is not None:
            slopes = slopes + self.landmarks.slopes(Z, self.weights[m:])
        slopes = slopes * self.whitening[:, None]
        return slopes if self.axes is None else np.tensordot(slopes, self.axes, 1)
