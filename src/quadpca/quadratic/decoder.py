"""r(t): the fitted quadratic."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from quadpca._data.rows import block_rows
from quadpca._data.types import Array
from quadpca._linalg.lift import Lift, Products, Squares


@dataclass(frozen=True)
class Decoder:
    """r = Φ(z) W V, where z is the whitened scores."""

    whitening: Array  # (q,)
    directions: Array | None  # those of `Squares`; None for the dense lift, `Products`
    weights: Array  # W: (m, width)
    axes: Array | None  # V: (width, d), kept apart from W only where that is smaller
    alpha: float

    @cached_property
    def lift(self) -> Lift:
        if self.directions is None:
            return Products(len(self.whitening))
        return Squares(self.directions)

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
