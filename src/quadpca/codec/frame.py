"""The frame: the coordinates in which rows are coded, and the metric in those coordinates.

A search orders rows by a *rank*, which is cheap to compute and is higher for nearer rows. Only the
ranks of its results are turned into *scores*: cosines, dot products or squared distances.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Self

import numpy as np

from quadpca._data.types import FLOAT32, FLOAT64, Array, DType
from quadpca._format.schema import Key
from quadpca._simd.compiling import summing_kernel
from quadpca._simd.pointers import ahead
from quadpca._simd.tiles import QUERIES_AT_ONCE

METRICS = ("cosine", "dot", "l2")
# Cosines are stretched only above this share of the way from that of two unrelated rows to that of
# a row with its own code. `Frame._calibration` gives the reason.
_KNEE = 0.6
_NARROW_CONE = 0.02  # radians: the spread of unit vectors below which they are ranked by distance
# The greatest distance of a row from the mean, in units. Products of such rows fit in float32.
FARTHEST = 1e9


@dataclass(frozen=True)
class Frame:
    """y = V (x − mean) / unit, with x first scaled to unit length under cosine."""

    metric: Annotated[str, Key("metric")]
    mean: Annotated[Array, Key("mean")]  # (d,) float64
    # The training rows' root mean square distance from their mean.
    unit: Annotated[float, Key("unit")]
    stored_axes: Annotated[Array, Key("axes")]  # V: (r, d) float16
    # A decoded row's cosines are divided by this power of its length.
    power: Annotated[float, Key("length_power")] = 1.0
    # The uncalibrated cosine of a typical row with its own code.
    own_score: Annotated[float, Key("own_score")] = 1.0

    @cached_property
    def axes(self) -> Array:
        return self.stored_axes.astype(FLOAT32)

    @cached_property
    def dtype(self) -> DType:
        """The type of restored rows: float32, unless it lacks the digits or the range for them."""
        fits = np.abs(self.mean).max() < 1e2 * self.unit and 1e-25 < self.unit < 1e25
        return FLOAT32 if fits else FLOAT64

    def centre(self, X: Array) -> Array:
        """(x − mean) / unit in float32. The mean is subtracted in float64, to lose no digits."""
        return self._prepare(X, self.metric == "cosine", True)[0]

    def project(self, X: Array) -> Array:
        return self.centre(X) @ self.axes.T

    def restore(self, Y: Array) -> Array:
        X = (Y @ self.axes).astype(self.dtype, copy=False)
        X *= self.unit
        X += self.mean.astype(self.dtype)
        return X

    @cached_property
    def by_distance(self) -> bool:
        """Whether rows are ranked by their distance from the query.

        Besides L2, that holds for unit vectors in a narrow cone, whose cosines would differ only in
        digits that float32 lacks.
        """
        return self.metric == "l2" or (self.metric == "cosine" and self.unit < _NARROW_CONE)

    @cached_property
    def multiplies(self) -> bool:
        """Whether a rank is multiplied by the row's term. Otherwise the term is added."""
        return self.metric == "cosine" and not self.by_distance

    @property
    def zero_term(self) -> float:
        """The term of a row that is coded as the zero vector, which has cosine 0."""
        return -(self.unit**-2) if self.metric == "cosine" and self.by_distance else 0.0

    def queries(self, Q: Array) -> tuple[Array, Array]:
        """The queries prepared for ranking, and three extra numbers for each.

        The extras are its product with the mean, its length, and its squared length once prepared.
        A row's rank is its product with the prepared query, combined with its `row_terms`. If that
        term is a factor, the query's product with the mean is added before it is applied.
        """
        return self._prepare(Q, self.metric != "l2", self.by_distance)

    def row_terms(self, Y: Array) -> Array:
        """Each row's own part in its ranks: unit / ‖x‖^power, or −‖y‖²/2 by distance, or 0."""
        squares = np.vecdot(Y, Y)
        if not self.multiplies:
            return squares * (-0.5 if self.by_distance else 0)
        origin = self.mean / self.unit
        squares = squares + 2 * (Y @ (self.axes @ origin).astype(FLOAT32)) + origin @ origin
        lengths = self.unit * np.sqrt(np.maximum(squares, 1e-12))
        return (self.unit * lengths**-self.power).astype(FLOAT32)

    def ranks(self, V: Array, Y: Array) -> Array:
        """The ranks, (queries, rows), for queries V and rows Y that are both in this frame."""
        if self.by_distance:
            return V @ Y.T + self.row_terms(Y)
        return self._ranks(self.restore(V), Y)[0]

    def similarities(self, Q: Array, Y: Array) -> Array:
        """The scores that an index would give, for users' queries Q and rows Y."""
        return self.scores(*self._ranks(Q, Y))

    def calibrated(self, rows: Array, estimates: Array) -> Self:
        """This frame, with cosines stretched so that `rows` score 1 against their `estimates`."""
        if self.metric != "cosine":
            return self
        raw = replace(self, own_score=1.0)
        own = raw.similarities(self.restore(rows), estimates).diagonal()
        return replace(self, own_score=float(np.median(own)))

    def scores(self, ranks: Array, extras: Array) -> Array:
        """Turn ranks into cosines, dot products or squared distances."""
        if self.metric == "dot":
            return (ranks * np.float64(self.unit) + extras[:, :1]) * extras[:, 1:2]
        if self.by_distance:
            distances = np.maximum(extras[:, 2:] - 2 * ranks, 0) * self.unit**2
            if self.metric == "l2":
                return distances
            ranks = (1 - distances / 2) * (extras[:, 1:2] > 0)
        return np.interp(ranks, *self._calibration)

    @cached_property
    def _calibration(self) -> tuple[Array, Array]:
        """The knots of the piecewise linear map from estimated cosines to scores.

        A code misses what is most particular to its row. That hardly changes its cosine with
        another row, but lowers that with the row itself. So only the top of the range is stretched.
        """
        own = self.own_score
        if not (usual := float(self.mean @ self.mean)) < own < 1:
            return np.array([-1.0, 1.0]), np.array([-1.0, 1.0])
        knee = usual + _KNEE * (own - usual)
        return np.array([-1, knee, own]), np.array([-1, knee, 1])

    def _ranks(self, Q: Array, Y: Array) -> tuple[Array, Array]:
        prepared, extras = self.queries(Q)
        ranks = prepared @ self.axes.T @ Y.T
        if self.multiplies:
            ranks += (extras[:, :1] / self.unit).astype(FLOAT32)
            ranks *= self.row_terms(Y)
        else:
            ranks += self.row_terms(Y)
        return ranks, extras

    def _prepare(self, X: Array, normalise: bool, centre: bool) -> tuple[Array, Array]:
        X = X.astype(FLOAT64, order="C")
        # The search reads queries a few at a time, and so may read past the last.
        prepared = np.zeros((len(X) + QUERIES_AT_ONCE, X.shape[1]), FLOAT32)[: len(X)]
        extras = np.empty((len(X), 3))
        farthest = _prepare(X, self.mean, self.unit, normalise, centre, prepared, extras)
        if math.isnan(farthest):
            raise ValueError(
                "A row is shorter than 1e-140 or longer than 1e140, so its length cannot be "
                "computed in float64. Multiply the rows by a constant."
            )
        if farthest > FARTHEST:
            raise ValueError(
                f"A row lies {farthest:.1e} times as far from the mean as the training rows did, "
                f"and the limit is {FARTHEST:.0e}. Fit the codec on rows in these units."
            )
        return prepared, extras


@summing_kernel
def _prepare(
    X: Array, mean: Array, unit: float, normalise: bool, centre: bool, out: Array, extras: Array
) -> float:
    """Write the rows to `out`, normalised and centred as asked, and fill in their `extras`.

    Returns the length of the longest row written, or NaN if one cannot be normalised.
    """
    d, origin, farthest = len(mean), ahead(mean, 0), 0.0
    shift, shrink = (1.0, 1 / unit) if centre else (0.0, 1.0)
    for i in range(len(X)):
        x, y, extra = ahead(X, i * d), ahead(out, i * d), ahead(extras, 3 * i)
        squares = product = spread = 0.0
        for j in range(d):
            squares += x[j] * x[j]
            product += x[j] * origin[j]
        if normalise and not 1e-280 < squares < 1e280:
            for j in range(d):
                if x[j]:
                    return math.nan
        inverse = 1 / math.sqrt(squares) if normalise and squares > 0 else 1.0
        for j in range(d):
            value = (x[j] * inverse - shift * origin[j]) * shrink
            y[j] = value
            spread += value * value
        extra[0], extra[1], extra[2] = product * inverse, math.sqrt(squares), spread
        farthest = farthest if farthest >= spread else spread
    return math.sqrt(farthest)
