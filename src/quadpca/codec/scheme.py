"""Everything that a fitted codec knows, and what a code means."""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

import numpy as np

from quadpca._data.rows import block_rows
from quadpca._data.types import FLOAT32, Array
from quadpca._format.schema import Key
from quadpca._linalg.calibration import Calibration
from quadpca._linalg.lift import Products
from quadpca._linalg.subspace import Subspace, squared_norms
from quadpca.codec.clusters import nearest
from quadpca.codec.frame import Frame
from quadpca.codec.header import Header
from quadpca.codec.levels import FULL_SCALE, RANGES
from quadpca.codec.trellis import dequantise, plan_windows


@dataclass(frozen=True)
class Predictor:
    """A quadratic in the first q coordinates (the head) that predicts the others (the tail)."""

    whitening: Annotated[Array, Key("whitening")]  # (q,)
    stored_weights: Annotated[Array, Key("weights")]  # (m, r − q) float16

    @property
    def q(self) -> int:
        return len(self.whitening)

    @cached_property
    def lift(self) -> Products:
        return Products(self.q)

    @cached_property
    def weights(self) -> Array:
        return self.stored_weights.astype(FLOAT32)

    def __call__(self, head: Array, width: int | None = None) -> Array:
        """The tail, or its first `width` coordinates."""
        return self.lift(head * self.whitening).T @ self.weights[:, :width]


@dataclass(frozen=True)
class Tuning:
    """What held-out rows said about searching these codes."""

    # (coded,) the residual's weight in search, where 1 would give the least error
    boost: Annotated[Array, Key("boost")]
    # rows in an index for each hit wanted, ascending, and
    densities: Annotated[Array, Key("densities")]
    # the share of the clusters that then holds nearly all the hits
    reaches: Annotated[Array, Key("reaches")]


@dataclass(frozen=True)
class Scheme:
    """y ≈ centroid + scale·step·level, plus a prediction of the tail from the decoded head.

    The axes that get bits come first, and the head is the first q of those.
    """

    n_bytes: Annotated[int, Key("n_bytes")]
    frame: Annotated[Frame, Key("frame")]
    header: Annotated[Header, Key("header")]
    stored_centroids: Annotated[Array, Key("centroids")]  # (K, r) float16
    rates: Annotated[Array, Key("rates")]  # (coded,) bits
    # (coded,) the deviation of a row from its centroid, at scale 1
    spreads: Annotated[Array, Key("spreads")]
    misses: Annotated[Array, Key("coded_spreads")]  # (coded,) and that of what the predictor leaves
    importance: Annotated[Array, Key("importance")]  # (coded,) the weight of each axis's error
    # of the head's axes; without a predictor, of the first half of those coded
    variances: Annotated[Array, Key("variances")]
    predictor: Annotated[Predictor | None, Key("predictor")]
    tuning: Annotated[Tuning, Key("search")]
    calibration: Annotated[Calibration, Key("held_out")]

    @property
    def coded(self) -> int:
        return len(self.rates)

    @property
    def block_rows(self) -> int:
        return block_rows(len(self.frame.mean) + len(self.centroids), least=512) // 16 * 16

    @cached_property
    def centroids(self) -> Array:
        """With the mean as a last one."""
        return np.pad(self.stored_centroids.astype(FLOAT32), ((0, 1), (0, 0)))

    @cached_property
    def steps(self) -> Array:
        return level_steps(self.misses, self.rates)

    @cached_property
    def plan(self) -> tuple[Array, Array]:
        return plan_windows(self.rates, self.header.bits)

    def parts(self, codes: Array) -> tuple[Array, Array, Array]:
        """The centroid, the residual and the prediction, each (n, r), that add up to y."""
        headers = self.header.read(codes)
        centroids = self.centroids[self.header.clusters[headers]]
        residuals, predictions = np.zeros_like(centroids), np.zeros_like(centroids)
        dequantise(codes, self.plan, residuals)
        residuals[:, : self.coded] *= self.header.scales[headers, None] * self.steps
        self.predict(self.header.predicted[headers], centroids, residuals, predictions)
        return centroids, residuals, predictions

    def predict(self, rows: Array, centroids: Array, residuals: Array, out: Array) -> None:
        """Write the predictions of these rows to `out`, which may stop short of the last axis."""
        if self.predictor is not None:
            q = self.predictor.q
            out[rows, q:] = self.predictor(
                centroids[rows, :q] + residuals[rows, :q], out.shape[1] - q
            )

    def decode(self, codes: Array) -> Array:
        Y, residuals, predictions = self.parts(codes)
        Y += residuals
        Y += predictions
        X = self.frame.restore(Y)
        X[self.header.read(codes) == self.header.zero] = 0
        return X

    @cached_property
    def subspace(self) -> Subspace:
        """The leading axes as plain PCA, by which a monitor judges whether rows are familiar."""
        frame, variances = self.frame, self.variances.astype(float) * self.frame.unit**2
        axes = np.linalg.qr(frame.axes[: len(variances)].T.astype(float))[0].T
        return Subspace(frame.mean, None, axes, variances, variances**-0.5, frame.unit**2)

    def tail_errors(self, Y: Array) -> tuple[Array, Array]:
        """Each row's squared error past the head, with its centroid alone and with prediction."""
        q = len(self.variances)
        tail = (Y - self.centroids[nearest(Y, self.centroids[:-1])])[:, q:]
        with np.errstate(over="ignore", invalid="ignore"):
            missed = tail if self.predictor is None else tail - self.predictor(Y[:, :q])
        return squared_norms(tail), squared_norms(missed)


def level_steps(deviations: Array, rates: Array) -> Array:
    """What one unit of level is worth on each axis."""
    return (deviations * RANGES[rates] / FULL_SCALE).astype(FLOAT32)
