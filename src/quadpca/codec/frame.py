"""The coordinates in which rows are coded, and the metric in those coordinates."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from quadpca._core.types import FLOAT32, FLOAT64, Array

METRICS = ("cosine", "dot", "l2")
FARTHEST = 1e9  # from the mean, in units of the training rows' spread


@dataclass(frozen=True)
class Frame:
    """y = V (x − mean) / unit, with x first scaled to unit length under cosine."""

    metric: str
    mean: Array  # (d,) float64
    unit: float  # the training rows' root mean square distance from their mean
    stored_axes: Array  # V: (r, d) float16

    @cached_property
    def axes(self) -> Array:
        return self.stored_axes.astype(FLOAT32)

    def centre(self, X: Array) -> Array:
        """(x − mean) / unit in float32, at no loss to a large offset."""
        X = unit_rows(X)[0] if self.metric == "cosine" else X
        centred = X - self.mean
        centred /= self.unit
        if not max(centred.max(), -centred.min()) <= FARTHEST:
            raise ValueError(
                f"A row lies {np.abs(centred).max():.1e} times as far from the mean as the training "
                f"rows did, and the limit is {FARTHEST:.0e}. Fit the codec on rows in these units."
            )
        return centred.astype(FLOAT32)

    def project(self, X: Array) -> Array:
        return self.centre(X) @ self.axes.T

    def restore(self, Y: Array) -> Array:
        return (Y @ self.axes).astype(FLOAT64) * self.unit + self.mean

    def queries(self, Q: Array) -> tuple[Array, Array, Array]:
        """Q as `(V, offsets, extras)`, such that (V·y + offset)·factor + bias ranks rows y.

        `row_terms` gives the factor or the bias, and `scores` turns that rank into the metric.
        """
        if self.metric == "l2":
            centred = self.centre(Q)
            V = centred @ self.axes.T
            return V, np.zeros(len(Q), FLOAT32), np.vecdot(centred, centred)
        Q, lengths = unit_rows(Q)
        V = Q.astype(FLOAT32, copy=False) @ self.axes.T
        if self.metric == "dot":  # the mean's part is the same for every row
            return V, np.zeros(len(Q), FLOAT32), np.column_stack([lengths, Q @ self.mean])
        return V, (Q @ self.mean / self.unit).astype(FLOAT32), lengths

    def row_terms(self, Y: Array) -> Array:
        """Under cosine, a factor: 1 / ‖x‖. Otherwise a bias: −‖y‖²/2 under L2, 0 under dot."""
        squares = np.vecdot(Y, Y)
        if self.metric != "cosine":
            return squares * (-0.5 if self.metric == "l2" else 0)
        origin = self.mean / self.unit
        squares = squares + 2 * (Y @ (self.axes @ origin).astype(FLOAT32)) + origin @ origin
        return (np.maximum(squares, 1e-12) ** -0.5).astype(FLOAT32)

    def with_terms(self, products: Array, terms: Array) -> Array:
        return products * terms if self.metric == "cosine" else products + terms

    def scores(self, ranks: Array, extras: Array) -> Array:
        """Cosines, dot products or squared distances."""
        if self.metric == "cosine":
            return np.minimum(np.maximum(ranks, -1), 1)
        ranks = ranks.astype(FLOAT64)
        if self.metric == "dot":
            return (ranks * self.unit + extras[:, 1:]) * extras[:, :1]
        return np.maximum(extras[:, None] - 2 * ranks, 0) * self.unit**2


def unit_rows(X: Array) -> tuple[Array, Array]:
    """The rows at unit length, and their lengths. A zero row stays zero."""
    lengths = np.sqrt(np.einsum("ij,ij->i", X, X, dtype=FLOAT64))
    return X / np.where(lengths > 0, lengths, 1).astype(X.dtype)[:, None], lengths
