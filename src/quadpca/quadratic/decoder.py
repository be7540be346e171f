"""r(t): the fitted quadratic, and any landmarks."""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

import numpy as np

from quadpca._data.rows import block_rows
from quadpca._data.types import Array
from quadpca._format.schema import Key
from quadpca._linalg.landmarks import Landmarks, WithLandmarks
from quadpca._linalg.lift import Lift, Products, Quadratic, Squares


@dataclass(frozen=True)
class Decoder:
    """r = Φ(z) W V, where z is the whitened scores."""

    whitening: Annotated[Array, Key("whitening")]  # (q,)
    # those of `Squares`; None for the dense lift, `Products`
    directions: Annotated[Array | None, Key("directions")]
    weights: Annotated[Array, Key("weights")]  # W: (m, width)
    # V: (width, d), kept apart from W only where that is smaller
    axes: Annotated[Array | None, Key("axes")]
    alpha: Annotated[float, Key("alpha")]
    landmarks: Annotated[Landmarks | None, Key("landmarks")] = None

    @cached_property
    def quadratic(self) -> Quadratic:
        if self.directions is None:
            return Products(len(self.whitening))
        return Squares(self.directions)

    @cached_property
    def lift(self) -> Lift:
        if self.landmarks is None:
            return self.quadratic
        return WithLandmarks(self.quadratic, self.landmarks)

    @property
    def block_rows(self) -> int:
        """Enough rows to pay for streaming the weights through the cache."""
        return block_rows(sum(self.weights.shape), least=500)

    def __call__(self, T: Array) -> Array:
        R = self.lift(T * self.whitening).T @ self.weights
        return R if self.axes is None else R @ self.axes

    def slopes(self, T: Array) -> Array:
        """∂r/∂t at each row, (rows, q, d)."""
        slopes = self.lift.slopes(T * self.whitening, self.weights) * self.whitening[:, None]
        return slopes if self.axes is None else np.tensordot(slopes, self.axes, 1)
