"""The scheme: everything that a fitted codec stores, and how it turns a code back into a row.

Shapes use r for the axes that are kept, K for the clusters, M for the codebooks, b for the bits of
an entry's number, q for the predictor's inputs and m for its features.
"""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Annotated, Any

import numpy as np

from quadpca._data.rows import block_rows
from quadpca._data.types import FLOAT32, Array
from quadpca._format.schema import Key
from quadpca._linalg.calibration import Calibration
from quadpca._linalg.lift import Products
from quadpca._linalg.subspace import Subspace, squared_norms
from quadpca.codec.beam import STARTS, Beam, Breadth, add_entries, path_sums
from quadpca.codec.bits import read_fields
from quadpca.codec.byte_products import ByteProducts
from quadpca.codec.frame import Frame
from quadpca.codec.header import Header
from quadpca.codec.levels import FULL_SCALE, RANGES
from quadpca.codec.nearest import NearCentroids, nearest
from quadpca.codec.trellis import add_levels, plan_windows

# In a short code the path has most of the bits, and luck decides how well the few trellis bits fit
# what it leaves. So it pays to search harder, and to send several paths through the trellis.
_FEW_BYTES = 16
_USUAL = Breadth(width=16)
_THOROUGH = Breadth(width=48, finalists=12)


class _WithCaches:
    """A dataclass that is copied and pickled without the tables that it has cached."""

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}  # type: ignore[arg-type]


@dataclass(frozen=True)
class Predictor(_WithCaches):
    """A quadratic in the first q coordinates (the head) that predicts the others (the tail)."""

    whitening: Annotated[Array, Key("whitening")]  # (q,)
    stored_weights: Annotated[Array, Key("weights")]  # (m, r − q) float16
    # Whether its products are taken in 8 bits. The fit allows that if it adds little error.
    in_bytes: Annotated[bool, Key("in_bytes")] = False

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
        """Predict the tail, or only its first `width` coordinates."""
        Z = head * self.whitening
        if self.in_bytes:
            return self._byte_products.of_monomials(Z)[:, :width]
        return self.lift(Z).T @ self.weights[:, :width]

    @cached_property
    def _byte_products(self) -> ByteProducts:
        return ByteProducts(self.lift.on_monomials(self.weights).T)


@dataclass(frozen=True)
class Tuning:
    """How a search scores codes, as chosen on held-out rows."""

    # (coded,) The factor on the decoded residual. 1 would give the least error, but less recall.
    boost: Annotated[Array, Key("boost")]


@dataclass
class Parts:
    """Four arrays, each (n, r), that add up to the decoded rows."""

    centroids: Array
    shared: Array  # the codebooks' vectors, times the gain
    residuals: Array  # what the trellis coded
    predictions: Array

    def total(self, rows: Array | slice = slice(None)) -> Array:
        coarse = self.centroids[rows] + self.shared[rows]
        return coarse + self.residuals[rows] + self.predictions[rows]


@dataclass(frozen=True)
class Scheme(_WithCaches):
    """A row y in the frame is coded as centroid + gain·Σ entries + scale·step·level + prediction.

    The *coded* axes, which get trellis bits, come first. The predictor's head is the first q.
    """

    n_bytes: Annotated[int, Key("n_bytes")]
    frame: Annotated[Frame, Key("frame")]
    header: Annotated[Header, Key("header")]
    stored_centroids: Annotated[Array, Key("centroids")]  # (K, r) float16
    rates: Annotated[Array, Key("rates")]  # (coded,) bits
    # (coded,) The deviation of a row's offset from its path, for a row of scale 1.
    spreads: Annotated[Array, Key("spreads")]
    # (coded,) The same after the prediction is subtracted, which is what the trellis codes.
    misses: Annotated[Array, Key("coded_spreads")]
    importance: Annotated[Array, Key("importance")]  # (coded,) the weight of each axis's error
    # The rows' variance on the axes that a monitor watches: the head, or else the leading ones.
    variances: Annotated[Array, Key("variances")]
    predictor: Annotated[Predictor | None, Key("predictor")]
    tuning: Annotated[Tuning, Key("search")]
    calibration: Annotated[Calibration, Key("held_out")]
    stored_codebooks: Annotated[Array | None, Key("codebooks")] = None  # (M, 2^b, r) float16
    # (r,) How much each axis counts when a path is chosen.
    beam_weights: Annotated[Array | None, Key("codebook_weights")] = None

    @property
    def head(self) -> int:
        """The number of the predictor's inputs, or 0 if there is no predictor."""
        return 0 if self.predictor is None else self.predictor.q

    @property
    def coded(self) -> int:
        """The number of axes that get trellis bits."""
        return len(self.rates)

    @property
    def block_rows(self) -> int:
        """How many rows to code at a time. The trellis takes them in sixteens."""
        return block_rows(len(self.frame.mean) + len(self.centroids), least=512) // 16 * 16

    @cached_property
    def centroids(self) -> Array:
        """The centroids in float32, followed by the origin, from which outside rows are coded."""
        return np.pad(self.stored_centroids.astype(FLOAT32), ((0, 1), (0, 0)))

    @cached_property
    def centroid_terms(self) -> Array:
        """Each centroid's `Frame.row_terms`, padded so that a SIMD load may pass the last."""
        return np.pad(self.frame.row_terms(self.centroids), (0, 16))

    @cached_property
    def is_tight(self) -> bool:
        """Whether clusters are fifty times narrower than the data, or more.

        Ranks in float32 then cannot tell a cluster's rows apart, and decoded rows must be scored.
        """
        return bool(self.spreads @ self.spreads < 50**-2)

    @cached_property
    def steps(self) -> Array:
        return level_steps(self.misses, self.rates)

    @cached_property
    def codebooks(self) -> Array:
        """The codebooks in float32, (M, 2^b, r). M may be 0."""
        if self.stored_codebooks is None:
            return np.empty((0, 1, self.centroids.shape[1]), FLOAT32)
        return self.stored_codebooks.astype(FLOAT32)

    @property
    def entry_bits(self) -> int:
        """Bits in each codebook index."""
        return (self.codebooks.shape[1] - 1).bit_length()

    @property
    def first_bit(self) -> int:
        """The bit of a code at which the trellis's symbols start."""
        return self.header.bits + len(self.codebooks) * self.entry_bits

    @cached_property
    def plan(self) -> tuple[Array, Array]:
        return plan_windows(self.rates, self.first_bit)

    @cached_property
    def _beam(self) -> Beam:
        assert self.beam_weights is not None
        return Beam(self.centroids, self.codebooks, self.beam_weights)

    @cached_property
    def _near_centroids(self) -> NearCentroids:
        return NearCentroids(self.centroids[:-1])

    def entries(self, codes: Array) -> Array:
        """Each code's entry in each codebook, (n, M)."""
        return read_fields(codes, self.header.bits, self.entry_bits, len(self.codebooks))

    def paths(self, Y: Array, starts: Array | None = None) -> Array:
        """Each row's best few paths, (finalists, n, 1 + M): a cluster, and then the entries.

        The cluster is one of the row's `starts`, which by default are its nearest centroids.
        """
        if self.stored_codebooks is None:
            return (nearest(Y, self.centroids[:-1], 1) if starts is None else starts)[None]
        if starts is None:
            starts = self._near_centroids.of(Y, STARTS)
        return self._beam.search(Y, starts, _THOROUGH if self.n_bytes < _FEW_BYTES else _USUAL)

    def parts(self, codes: Array) -> Parts:
        header, headers = self.header, self.header.read(codes)
        parts = self.coarse_parts(
            header.clusters[headers], self.entries(codes), header.gains[headers]
        )
        add_levels(codes, self.plan, header.scales[headers], self.steps, parts.residuals)
        self.predict(np.flatnonzero(header.predicted[headers]), parts)
        return parts

    def coarse_parts(self, clusters: Array, entries: Array, gains: Array | None = None) -> Parts:
        """The parts of these paths, with the residuals and the predictions still zero."""
        centroids = self.centroids[clusters]
        parts = Parts(centroids, *(np.zeros_like(centroids) for _ in range(3)))
        add_entries(self.codebooks, entries, parts.shared, gains)
        return parts

    def predict(self, rows: Array, parts: Parts, reach: int | None = None) -> None:
        """Fill in the predictions of these rows from their heads, up to axis `reach`."""
        if self.predictor is not None:
            q, out = self.head, parts.predictions[:, :reach]
            head = parts.centroids[rows, :q] + parts.shared[rows, :q] + parts.residuals[rows, :q]
            out[rows, q:] = self.predictor(head, out.shape[1] - q)

    def estimate(self, parts: Parts) -> Array:
        """The rows as search scores them, with their residuals enlarged by the boost."""
        Y = parts.centroids + parts.shared + parts.predictions
        Y[:, : self.coded] += parts.residuals[:, : self.coded] * self.tuning.boost
        return Y

    def decode(self, codes: Array) -> Array:
        """The rows in their own units. This adds up the parts in one array, which is quicker."""
        header, headers = self.header, self.header.read(codes)
        Y = self.centroids[header.clusters[headers]]
        add_entries(self.codebooks, self.entries(codes), Y, header.gains[headers])
        add_levels(codes, self.plan, header.scales[headers], self.steps, Y)
        if self.predictor is not None:
            predictions = self.predictor(Y[:, : self.head])
            predictions[~header.predicted[headers]] = 0
            Y[:, self.head :] += predictions
        X = self.frame.restore(Y)
        X[headers == header.zero] = 0
        return X

    @cached_property
    def subspace(self) -> Subspace:
        """The leading axes as plain PCA, by which a monitor judges whether rows are familiar."""
        frame, variances = self.frame, self.variances.astype(float) * self.frame.unit**2
        axes = np.linalg.qr(frame.axes[: len(variances)].T.astype(float))[0].T
        return Subspace(frame.mean, None, axes, variances, variances**-0.5, frame.unit**2)

    def tail_errors(self, Y: Array) -> tuple[Array, Array]:
        """Each row's squared error on the tail: from its path alone, and with the prediction."""
        q = len(self.variances)
        tail = (Y - path_sums(self.centroids, self.codebooks, self.paths(Y)[0]))[:, q:]
        with np.errstate(over="ignore", invalid="ignore"):
            missed = tail if self.predictor is None else tail - self.predictor(Y[:, :q])
        return squared_norms(tail), squared_norms(missed)


def level_steps(deviations: Array, rates: Array) -> Array:
    """The distance on each axis that one unit of level stands for, in a row of scale 1."""
    return (deviations * RANGES[rates] / FULL_SCALE).astype(FLOAT32)
