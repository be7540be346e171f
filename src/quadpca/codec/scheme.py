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
from quadpca.codec.beam import Beam, add_entries
from quadpca.codec.bits import read_fields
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


@dataclass
class Parts:
    """Four arrays, each (n, r), that add up to the decoded rows."""

    centroids: Array
    shared: Array  # the codebooks' vectors, times the gain
    residuals: Array  # what the trellis coded
    predictions: Array

    def total(self) -> Array:
        return self.centroids + self.shared + self.residuals + self.predictions


@dataclass(frozen=True)
class Scheme:
    """y ≈ centroid + gain·Σ entries + scale·step·level + the tail's prediction from the head.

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
    stored_codebooks: Annotated[Array | None, Key("codebooks")] = None  # (M, 2^b, r) float16
    # (r,) how much each axis counts when entries are chosen
    beam_weights: Annotated[Array | None, Key("codebook_weights")] = None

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
    def codebooks(self) -> Array:
        """(M, 2^b, r)."""
        if self.stored_codebooks is None:
            return np.empty((0, 1, self.centroids.shape[1]), FLOAT32)
        return self.stored_codebooks.astype(FLOAT32)

    @property
    def entry_bits(self) -> int:
        """b."""
        return (self.codebooks.shape[1] - 1).bit_length()

    @property
    def first_bit(self) -> int:
        """Where the trellis's symbols start."""
        return self.header.bits + len(self.codebooks) * self.entry_bits

    @cached_property
    def plan(self) -> tuple[Array, Array]:
        return plan_windows(self.rates, self.first_bit)

    @cached_property
    def beam(self) -> Beam:
        assert self.beam_weights is not None
        return Beam(self.centroids, self.codebooks, self.beam_weights)

    def entries(self, codes: Array) -> Array:
        """(n, M): each row's entry in each codebook."""
        return read_fields(codes, self.header.bits, self.entry_bits, len(self.codebooks))

    def parts(self, codes: Array) -> Parts:
        headers = self.header.read(codes)
        parts = self.coarse_parts(headers, self.entries(codes))
        dequantise(codes, self.plan, parts.residuals)
        parts.residuals[:, : self.coded] *= self.header.scales[headers, None] * self.steps
        self.predict(self.header.predicted[headers], parts)
        return parts

    def coarse_parts(self, headers: Array, entries: Array) -> Parts:
        """With the residuals and the predictions still zero."""
        centroids = self.centroids[self.header.clusters[headers]]
        parts = Parts(centroids, *(np.zeros_like(centroids) for _ in range(3)))
        add_entries(self.codebooks, entries, self.header.gains[headers], parts.shared)
        return parts

    def predict(self, rows: Array, parts: Parts, reach: int | None = None) -> None:
        """Fill in the predictions of these rows from their heads, up to axis `reach`."""
        if self.predictor is not None:
            q, out = self.predictor.q, parts.predictions[:, :reach]
            head = parts.centroids[rows, :q] + parts.shared[rows, :q] + parts.residuals[rows, :q]
            out[rows, q:] = self.predictor(head, out.shape[1] - q)

    def estimate(self, parts: Parts) -> Array:
        """The rows as search scores them, with their residuals enlarged by the boost."""
        Y = parts.centroids + parts.shared + parts.predictions
        Y[:, : self.coded] += parts.residuals[:, : self.coded] * self.tuning.boost
        return Y

    def decode(self, codes: Array) -> Array:
        X = self.frame.restore(self.parts(codes).total())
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
