"""What the search kernels work on: a codec's tables, the segments, and a thread's workspace.

Each is a named tuple of arrays and numbers. Python passes it as a plain tuple, which Numba takes
far more quickly, and the kernel names it again with a pointer in place of each array.
"""

from typing import NamedTuple

import numpy as np

from quadpca._data.types import FLOAT32, Array
from quadpca._simd.compiling import inline
from quadpca._simd.lookups import LONG_TABLE
from quadpca._simd.pointers import Pointer, ahead, pointer_at
from quadpca._simd.products import Tiled, aligned
from quadpca._simd.vectors import LANES
from quadpca.codec.header import OUTSIDE
from quadpca.codec.scheme import Scheme
from quadpca.index.scan.blocks import BLOCK, BitWeights, plane_count
from quadpca.index.scan.lists import OUTSIDE_LISTS, TERM_PLANES, list_numbers
from quadpca.index.scan.precision import bytes_will_do, telling_axes

GROUP = 32  # queries that share one pass over the codec's rows
MOST_DIGITS = 3  # of a table's entries
QUEUE = 128  # blocks that are lined up before they are scanned
BATCH = 16  # visits whose ranks are computed before any is compared with the cutoff
BUCKETS = 256  # into which the lists are sorted


class CodecTables(NamedTuple):
    """A scheme. Its vectors are numbered: the centroids, the mean, and then each codebook's."""

    multiply: bool  # whether a row's term is a factor, not a bias
    mean_weight: float  # turns a query's product with the mean into its offset
    mean_share: float  # and the square of that product into the part of its length that is common
    n_clusters: int
    n_vectors: int  # padded
    n_axes: int  # padded
    n_columns: int
    planes: int  # of a code
    first_plane: int  # with a trellis symbol
    header_bits: int
    n_codebooks: int
    entry_bits: int
    first_entry: int  # the number of the first codebook's first vector
    n_coded: int
    n_head: int
    n_forms: int  # padded
    bit_axes: Pointer  # these two of `BitWeights`
    bit_weights: Pointer
    mode_scales: Pointer
    predicted_modes: int
    lists_by_header: Pointer
    list_scales: Pointer  # these two by list
    list_gains: Pointer
    steps: Pointer  # of each coded axis, boosted
    head_steps: Pointer  # and not boosted
    whitening: Pointer
    heads: Pointer  # the vectors' first coordinates, in float16 and padded


class Workspace(NamedTuple):
    V: Pointer  # these five have a row for each query of a group
    integers: Pointer
    units: Pointer
    products: Pointer  # with the codec's vectors
    forms: Pointer  # the quadratic in a row's head that is its prediction's product
    bit_products: Pointer
    nibble_tables: Pointer
    entry_tables: Pointer
    list_ranks: Pointer
    group_bests: Pointer
    picked: Pointer
    buckets: Pointer
    order: Pointer
    queue: Pointer  # the blocks to be scanned next: see `probing._line_up`
    residual_sums: Pointer  # these two are of a pair of blocks: see `rough.sum_pair`
    entry_sums: Pointer
    row_ranks: Pointer  # these two are of a batch of visits
    row_scales: Pointer
    lanes: Pointer
    list_bests: Pointer  # the best rank in each list scanned, by its turn from 1
    ranks: Pointer  # these two hold each query's results, and after them the next's candidates
    rows: Pointer
    scales: Pointer  # these two are of the present candidates
    ends: Pointer
    head: Pointer


class Candidates(NamedTuple):
    """One query's."""

    ranks: Pointer
    rows: Pointer
    scales: Pointer
    ends: Pointer  # working space, for the ends of their intervals


class SegmentTable(NamedTuple):
    """The segments being searched. A candidate's row is its segment's number · 2³² + its place."""

    segments: Pointer  # the addresses of each, as in `SegmentPointers`
    n_segments: int
    occupied: Pointer  # the lists that have rows, with the outside ones first
    n_occupied: int
    n_outside: int
    list_terms: Pointer  # of the metric, for ranking the clusters; padded


class SegmentPointers(NamedTuple):
    """One segment."""

    codes: int  # an address
    differences: Pointer
    starts: Pointer
    ranges: Pointer
    allowed: Pointer  # a bit for each row, a uint32 to a block


class Visit(NamedTuple):
    """An item of the scan's queue: the rows that one list has in one block."""

    address: int  # of the block
    first_row: int  # of the block, numbered as a candidate is
    rows: int  # a bit for each row of the block that is in the list, and is allowed
    list: int
    probe: int  # the list's place in the order of probing, from 1; 0 if it was not ranked


VISIT_WORDS = len(Visit._fields)


@inline
def candidates_from(work: Workspace, first: int) -> Candidates:
    return Candidates(ahead(work.ranks, first), ahead(work.rows, first), work.scales, work.ends)


@inline
def segment_at(table: SegmentTable, segment: int) -> SegmentPointers:
    addresses = ahead(table.segments, 5 * segment)
    return SegmentPointers(
        addresses[0],
        pointer_at(addresses[1], np.uint8),
        pointer_at(addresses[2], np.int64),
        pointer_at(addresses[3], np.float32),
        pointer_at(addresses[4], np.uint32),
    )


@inline
def block_address(codec: CodecTables, segment: SegmentPointers, block: int) -> int:
    return segment.codes + block * (codec.planes + TERM_PLANES) * BLOCK


class Layout:
    """A scheme, laid out for the kernels."""

    def __init__(self, scheme: Scheme) -> None:
        header, frame, predictor = scheme.header, scheme.frame, scheme.predictor
        centroids = np.pad(scheme.centroids, ((0, -len(scheme.centroids) % LANES), (0, 0)))
        vectors = np.vstack([centroids, *scheme.codebooks])
        forms, whitening = vectors[:0], np.empty(0, FLOAT32)
        if predictor is not None:
            forms, whitening = predictor.lift.on_monomials(predictor.weights), predictor.whitening
        q, bits = len(whitening), BitWeights(scheme)
        self._tiled = (
            Tiled(frame.axes, in_bytes=False),
            Tiled(vectors, bytes_will_do(scheme, vectors, 0)),
            # Like the others, these start at a multiple of sixteen axes.
            Tiled(np.pad(forms, ((0, 0), (q % LANES, 0))), bytes_will_do(scheme, forms, q)),
        )
        outside = header.zero + np.arange(OUTSIDE_LISTS)
        ones = np.ones(header.n_clusters, FLOAT32)
        self.codec = CodecTables(
            multiply=frame.multiplies,
            mean_weight=frame.multiplies / frame.unit,
            mean_share=(frame.metric == "dot") / float(frame.mean @ frame.mean + frame.unit**2),
            n_clusters=header.n_clusters,
            n_vectors=self._tiled[1].width,
            n_axes=self._tiled[0].width,
            n_columns=len(frame.mean),
            planes=plane_count(scheme.n_bytes),
            first_plane=scheme.first_bit // 16 * 2,
            header_bits=header.bits,
            n_codebooks=len(scheme.codebooks),
            entry_bits=scheme.entry_bits,
            first_entry=len(centroids),
            n_coded=scheme.coded,
            n_head=q,
            n_forms=self._tiled[2].width,
            bit_axes=bits.axes,
            bit_weights=bits.weights,
            mode_scales=np.insert(header.mode_scales, OUTSIDE, 1).astype(FLOAT32),
            predicted_modes=header.predicted_modes,
            lists_by_header=list_numbers(header).astype(np.int16),
            list_scales=np.append(ones, header.scales[outside]),
            list_gains=np.append(ones, header.gains[outside]),
            steps=(scheme.steps * scheme.tuning.boost).astype(FLOAT32),
            head_steps=scheme.steps[:q].copy(),
            whitening=whitening.copy(),
            heads=np.pad(vectors[:, :q], ((0, 0), (0, -q % LANES)))
            .astype(np.float16, order="C")
            .view(np.uint16),
        )
        axes, whole, on_forms = (tiled.fields for tiled in self._tiled)
        leading = self._tiled[1].leading(telling_axes(scheme))
        self.for_rescoring = tuple(self.codec), axes, whole, on_forms, scheme.plan
        self.for_reranking = tuple(self.codec), axes, leading, on_forms, scheme.plan

    def workspace(self, capacity: int, longest: int) -> tuple[Workspace, Array, Array]:
        """With room for `capacity` candidates, and for a list of `longest` blocks.

        The last two are `trellis.unpack`'s.
        """
        codec = self.codec

        def room(size: int, dtype: type = np.float32) -> Array:
            return aligned(np.zeros(size + 4 * LANES, dtype))

        workspace = Workspace(
            V=room(GROUP * codec.n_axes),
            integers=room(GROUP * codec.n_axes, np.uint8),
            units=room(2 * GROUP),
            products=room(GROUP * codec.n_vectors),
            forms=room(GROUP * codec.n_forms),
            bit_products=room(len(codec.bit_axes)),
            nibble_tables=room(MOST_DIGITS * 2 * LANES * codec.planes, np.uint8),
            entry_tables=room(MOST_DIGITS * codec.n_codebooks * LONG_TABLE, np.uint8),
            list_ranks=room(codec.n_clusters),
            group_bests=room(codec.n_clusters),
            picked=room(codec.n_clusters, np.int32),
            buckets=room(BUCKETS, np.int32),
            order=room(codec.n_clusters, np.int32),
            queue=room(VISIT_WORDS * (QUEUE + longest), np.int64),
            residual_sums=room(2 * BLOCK),
            entry_sums=room(2 * BLOCK),
            row_ranks=room(BATCH * BLOCK),
            row_scales=room(BATCH * BLOCK),
            lanes=room(4 * LANES),
            list_bests=room(codec.n_clusters),
            ranks=room(capacity),
            rows=room(capacity, np.int64),
            scales=room(capacity),
            ends=room(capacity),
            head=room((codec.n_head + LANES) * (LANES + 1)),
        )
        words = np.zeros((codec.planes // 2 + 1, LANES), np.int16)
        return workspace, words, aligned(np.zeros((codec.n_coded, LANES), np.int16))
