"""The coordinates in which rows are coded, and the metric in those coordinates."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Self

import numpy as np

from quadpca._data.types import FLOAT32, FLOAT64, Array, DType
from quadpca._format.schema import Key
from quadpca._simd.compiling import summing_kernel

METRICS = ("cosine", "dot", "l2")
_CALIBRATION_ROWS = 500
FARTHEST = 1e9  # from the mean, in units of the training rows' spread


@dataclass(frozen=True)
class Frame:
    """y = V (x − mean) / unit, with x first scaled to unit length under cosine."""

    metric: Annotated[str, Key("metric")]
    mean: Annotated[Array, Key("mean")]  # (d,) float64
    # the training rows' root mean square distance from their mean
    unit: Annotated[float, Key("unit")]
    stored_axes: Annotated[Array, Key("axes")]  # V: (r, d) float16
    # of a decoded row's length, by which its cosines are divided
    power: Annotated[float, Key("length_power")] = 1.0
    # The uncalibrated cosine of a typical row with its own code.
    own_score: Annotated[float, Key("own_score")] = 1.0

    @cached_property
    def axes(self) -> Array:
        return self.stored_axes.astype(FLOAT32)

    @cached_property
    def dtype(self) -> DType:
        """Of restored rows: float32, unless that is too coarse so far from the origin."""
        fits = np.abs(self.mean).max() < 1e2 * self.unit and 1e-25 < self.unit < 1e25
        return FLOAT32 if fits else FLOAT64

    def centre(self, X: Array) -> Array:
        """(x − mean) / unit in float32, at no loss to a large offset."""
        return self._prepare(X, self.metric == "cosine", True)[0]

    def project(self, X: Array) -> Array:
        return self.centre(X) @ self.axes.T

    def restore(self, Y: Array) -> Array:
        X = (Y @ self.axes).astype(self.dtype, copy=False)
        X *= self.unit
        X += self.mean.astype(self.dtype)
        return X

    def queries(self, Q: Array) -> tuple[Array, Array, Array]:
        """Q as `(V, offsets, extras)`, such that (V·y + offset)·factor + bias ranks rows y.

        `row_terms` gives the factor or the bias, and `scores` turns that rank into the metric.
        """
        by_distance = self.metric == "l2"
        prepared, extras = self._prepare(Q, not by_distance, by_distance)
        # Under dot, the mean's part is the same for every row, and is added to the scores.
        offsets = (extras[:, 0] * ((self.metric == "cosine") / self.unit)).astype(FLOAT32)
        return prepared @ self.axes.T, offsets, extras

    def row_terms(self, Y: Array) -> Array:
        """Under cosine a factor, unit / ‖x‖^power; else a bias: −‖y‖²/2 for L2, 0 for dot."""
        squares = np.vecdot(Y, Y)
        if self.metric != "cosine":
            return squares * (-0.5 if self.metric == "l2" else 0)
        origin = self.mean / self.unit
        squares = squares + 2 * (Y @ (self.axes @ origin).astype(FLOAT32)) + origin @ origin
        lengths = self.unit * np.sqrt(np.maximum(squares, 1e-12))
        return (self.unit * lengths**-self.power).astype(FLOAT32)

    def ranks(self, V: Array, Y: Array) -> Array:
        """For queries V and rows Y in these coordinates, (queries, rows): higher is nearer."""
        if self.metric == "l2":
            return V @ Y.T + self.row_terms(Y)
        return self._ranks(self.restore(V), Y)[0]

    def similarities(self, Q: Array, Y: Array) -> Array:
        """The scores that an index would give, for users' queries Q and rows Y."""
        return self.scores(*self._ranks(Q, Y))

    def calibrated(self, rows: Array, estimates: Array) -> Self:
        """This frame, with cosines stretched so that `rows` score 1 against their `estimates`."""
        if self.metric != "cosine":
            return self
        raw, sample = replace(self, own_score=1.0), slice(_CALIBRATION_ROWS)
        own = raw.similarities(self.restore(rows[sample]), estimates[sample]).diagonal()
        return replace(self, own_score=float(np.median(own)))

    def _ranks(self, Q: Array, Y: Array) -> tuple[Array, Array]:
        V, offsets, extras = self.queries(Q)
        return self.with_terms(V @ Y.T + offsets[:, None], self.row_terms(Y)), extras

    def with_terms(self, products: Array, terms: Array) -> Array:
        return products * terms if self.metric == "cosine" else products + terms

    def scores(self, ranks: Array, extras: Array) -> Array:
        """Cosines, dot products or squared distances."""
        if self.metric == "cosine":
            return np.minimum(np.maximum(ranks, -1, dtype=FLOAT64), 1)
        if self.metric == "dot":
            return (ranks * np.float64(self.unit) + extras[:, :1]) * extras[:, 1:2]
        return np.maximum(extras[:, 2:] - 2 * ranks, 0) * self.unit**2

    def _prepare(self, X: Array, normalise: bool, centre: bool) -> tuple[Array, Array]:
        X = X.astype(FLOAT64, order="C")
        prepared, extras, farthest = _prepare(X, self.mean, self.unit, normalise, centre)
        if not farthest <= FARTHEST:
            raise ValueError(
                f"A row lies {farthest:.1e} times as far from the mean as the training rows did, "
                f"and the limit is {FARTHEST:.0e}. Fit the codec on rows in these units."
            )
        return prepared, extras


@summing_kernel
def _prepare(
    X: Array, mean: Array, unit: float, normalise: bool, centre: bool
) -> tuple[Array, Array, float]:
    """The rows in float32; each one's product with the mean, length and squared length
    after centring; and the farthest's distance."""
    out, extras, farthest = np.empty(X.shape, np.float32), np.empty((len(X), 3)), 0.0
    shift, shrink = (1.0, 1 / unit) if centre else (0.0, 1.0)
    for i in range(len(X)):
        squares = product = spread = 0.0
        for j in range(len(mean)):
            squares += X[i, j] ** 2
            product += X[i, j] * mean[j]
        inverse = squares**-0.5 if normalise and squares > 0 else 1.0
        for j in range(len(mean)):
            value = (X[i, j] * inverse - shift * mean[j]) * shrink
            out[i, j], spread = value, spread + value * value
        extras[i, 0], extras[i, 1], extras[i, 2] = product * inverse, np.sqrt(squares), spread
        farthest = max(farthest, spread)
    return out, extras, np.sqrt(farthest)
