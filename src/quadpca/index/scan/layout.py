"""What the search kernel works on: a codec's tables, the segments, and a thread's workspace.

Each is a named tuple of arrays and numbers. Python passes it as a plain tuple, which Numba takes
far more quickly, and the kernel names it again with a pointer in place of each array.

A *rank* is a score in the codec's units, on which higher is always nearer.
"""

from typing import Any, NamedTuple

import numpy as np

from quadpca._data.types import FLOAT32, Array
from quadpca._simd.compiling import inline
from quadpca._simd.lookups import LONG_TABLE
from quadpca._simd.pointers import Pointer, ahead, pointer_at
from quadpca._simd.products import Precision, Tiled, Tiles, aligned
from quadpca._simd.vectors import LANES
from quadpca.codec.header import OUTSIDE
from quadpca.codec.scheme import Scheme
from quadpca.index.scan.blocks import BLOCK, BitWeights, plane_count
from quadpca.index.scan.lists import OUTSIDE_LISTS, TERM_PLANES, list_numbers
from quadpca.index.scan.precision import axes_needed, quickest_precision

GROUP = 32  # queries share one pass over the codec's vectors, and their products fit in cache
MOST_DIGITS = 3  # of a table's values: they then have nearly the precision of float32
QUEUE = 128  # visits are queued at a time, and then the rest of the last list's
BATCH = 16  # visits are ranked before any is compared with the cutoff
BUCKETS = 256  # of the counting sort that orders the lists


class CodecTables(NamedTuple):
    """A scheme, flattened. Its vectors are numbered: centroids, the mean, then each codebook's."""

    multiply: bool  # whether a row's term is a factor of its rank, or is added to it
    per_unit: float  # 1 / the frame's unit
    product_variance: float  # that rounding adds to a query's product with a row's vectors
    n_clusters: int
    n_vectors: int  # padded to whole tiles, as are `n_axes` and `n_forms`
    n_axes: int
    n_columns: int
    planes: int  # the bytes of a code
    first_plane: int  # the first that holds bits of the trellis
    header_bits: int
    n_codebooks: int
    entry_bits: int
    first_entry: int  # the number of the first codebook's first vector
    n_coded: int  # the axes that have bits
    n_head: int  # the predictor's inputs
    n_forms: int  # the predictor's features
    bit_axes: Pointer  # this and the next are those of `BitWeights`
    bit_weights: Pointer
    mode_scales: Pointer
    predicted_modes: int
    lists_by_header: Pointer
    list_scales: Pointer  # the factor on the residuals of each list's rows
    list_gains: Pointer  # the factor on their codebook entries
    steps: Pointer  # what one level is worth on each coded axis, with the search's boost
    head_steps: Pointer  # the same without the boost, for the predictor
    whitening: Pointer
    heads: Pointer  # each vector's first `n_head` coordinates, in float16 and padded


class Workspace(NamedTuple):
    """One thread's scratch arrays."""

    # With a row for each query of a group:
    V: Pointer  # its coordinates
    integers: Pointer  # this and the next are working space for `multiply`
    units: Pointer
    products: Pointer  # with the codec's vectors
    forms: Pointer  # with the predictor's weights

    # For `rough`:
    bit_products: Pointer
    nibble_tables: Pointer
    entry_tables: Pointer
    residual_sums: Pointer
    entry_sums: Pointer

    # For `next_lists`:
    list_ranks: Pointer
    group_bests: Pointer
    picked: Pointer
    buckets: Pointer
    order: Pointer

    # For `probing`:
    queue: Pointer  # of `Visit`s
    row_ranks: Pointer
    row_scales: Pointer
    list_bests: Pointer  # the best rank that each probe has met, by `Visit.probe`

    # For `Candidates`. Earlier queries' results come first in `ranks` and `rows`.
    ranks: Pointer
    rows: Pointer
    scales: Pointer
    ends: Pointer

    # For `rescoring`:
    lanes: Pointer
    head: Pointer


class Candidates(NamedTuple):
    """One query's short list. A row is numbered as its segment's number · 2³² + its place there."""

    ranks: Pointer
    rows: Pointer
    scales: Pointer
    ends: Pointer  # working space, such as for the ends of the rows' intervals


class SegmentTable(NamedTuple):
    """The segments that are being searched."""

    segments: Pointer  # the addresses that make up each one's `SegmentPointers`
    n_segments: int
    occupied: Pointer  # the lists that have rows, with the outside ones first; padded with zeros
    n_occupied: int
    n_outside: int
    list_terms: Pointer  # the metric's term for each centroid; padded


class SegmentPointers(NamedTuple):
    """One segment's `InvertedLists`, and the rows of it that a search may find."""

    codes: int  # an address
    differences: Pointer
    starts: Pointer  # this and the next are from `InvertedLists.by_number`
    ranges: Pointer
    allowed: Pointer  # a bit for each row, in a uint32 for each block


class Visit(NamedTuple):
    """An item of the scan's queue: the rows that one list has in one block."""

    address: int  # of the block
    first_row: int  # of the block, numbered as in `Candidates`
    rows: int  # a bit for each row of the block that is in the list and is allowed
    list: int
    probe: int  # the list's place in the order of probing, from 1; 0 if it was not ranked


VISIT_WORDS = len(Visit._fields)
_SEGMENT_WORDS = len(SegmentPointers._fields)


@inline
def candidates_from(work: Workspace, first: int) -> Candidates:
    return Candidates(ahead(work.ranks, first), ahead(work.rows, first), work.scales, work.ends)


@inline
def segment_at(table: SegmentTable, number: int) -> SegmentPointers:
    addresses = ahead(table.segments, _SEGMENT_WORDS * number)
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


class ScanLayout:
    """A scheme, laid out for the kernel.

    `for_rescoring` and `for_reranking` are the first argument of `find`, for each kind of search.
    """

    def __init__(self, scheme: Scheme, bits: BitWeights) -> None:
        header, frame, predictor = scheme.header, scheme.frame, scheme.predictor
        centroids = np.pad(scheme.centroids, ((0, -len(scheme.centroids) % LANES), (0, 0)))
        vectors = np.vstack([centroids, *scheme.codebooks])
        forms, whitening = vectors[:0], np.empty(0, FLOAT32)
        if predictor is not None:
            forms, whitening = predictor.lift.on_monomials(predictor.weights), predictor.whitening
        q = len(whitening)
        precision, variance = quickest_precision(scheme, vectors, 0)
        self._tiled = tiled_axes, tiled_vectors, tiled_forms = (
            Tiled(frame.axes, Precision.HALVES),
            Tiled(vectors, precision),
            # Like the others, these must start at a multiple of sixteen axes.
            Tiled(np.pad(forms, ((0, 0), (q % LANES, 0))), quickest_precision(scheme, forms, q)[0]),
        )
        outside = header.zero + np.arange(OUTSIDE_LISTS)
        ones = np.ones(header.n_clusters, FLOAT32)
        heads = np.pad(vectors[:, :q], ((0, 0), (0, -q % LANES))).astype(np.float16, order="C")
        self._codec = CodecTables(
            multiply=frame.multiplies,
            per_unit=1 / frame.unit,
            product_variance=variance * (1 + len(scheme.codebooks)),
            n_clusters=header.n_clusters,
            n_vectors=tiled_vectors.width,
            n_axes=tiled_axes.width,
            n_columns=len(frame.mean),
            planes=plane_count(scheme.n_bytes),
            first_plane=scheme.first_bit // 16 * 2,
            header_bits=header.bits,
            n_codebooks=len(scheme.codebooks),
            entry_bits=scheme.entry_bits,
            first_entry=len(centroids),
            n_coded=scheme.coded,
            n_head=q,
            n_forms=tiled_forms.width,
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
            heads=heads.view(np.uint16),
        )

        def argument(axes: Tiles, vectors: Tiles) -> tuple[Any, ...]:
            codec = self._codec._replace(n_axes=axes.number * LANES)
            return tuple(codec), tuple(axes), tuple(vectors), tuple(tiled_forms.tiles), scheme.plan

        # Products in floats are left whole: they are either free, or need all their precision.
        needed = len(frame.axes) if precision == Precision.HALVES else axes_needed(scheme)
        self.for_rescoring = argument(tiled_axes.tiles, tiled_vectors.tiles)
        self.for_reranking = argument(
            tiled_axes.first_rows(max(needed, scheme.coded)), tiled_vectors.first_columns(needed)
        )

    def workspace(self, capacity: int, longest: int) -> tuple[Workspace, Array, Array]:
        """Make a workspace for `capacity` candidates, and for lists of up to `longest` blocks.

        The two arrays that follow it are the input and the output of `trellis.unpack`.
        """
        codec = self._codec

        def room(size: int, dtype: type = np.float32) -> Array:
            """Kernels read and write whole vectors, so they may run past the end."""
            return aligned(np.zeros(size + 4 * LANES, dtype))

        workspace = Workspace(
            V=room(GROUP * codec.n_axes),
            integers=room(GROUP * codec.n_axes, np.uint8),
            units=room(2 * GROUP),
            products=room(GROUP * codec.n_vectors),
            forms=room(GROUP * codec.n_forms),
            bit_products=room(8 * codec.planes),
            nibble_tables=room(MOST_DIGITS * 2 * LANES * codec.planes, np.uint8),
            entry_tables=room(MOST_DIGITS * codec.n_codebooks * LONG_TABLE, np.uint8),
            residual_sums=room(2 * BLOCK),
            entry_sums=room(2 * BLOCK),
            list_ranks=room(codec.n_clusters),
            group_bests=room(codec.n_clusters),
            picked=room(codec.n_clusters, np.int32),
            buckets=room(BUCKETS, np.int32),
            order=room(codec.n_clusters, np.int32),
            queue=room(VISIT_WORDS * (QUEUE + longest), np.int64),
            row_ranks=room(BATCH * BLOCK),
            row_scales=room(BATCH * BLOCK),
            list_bests=room(codec.n_clusters),
            ranks=room(capacity),
            rows=room(capacity, np.int64),
            scales=room(capacity),
            ends=room(capacity),
            lanes=room(5 * LANES),
            head=room((codec.n_head + LANES) * (LANES + 1)),
        )
        words = np.zeros((codec.planes // 2 + 1, LANES), np.int16)
        return workspace, words, aligned(np.zeros((codec.n_coded, LANES), np.int16))
