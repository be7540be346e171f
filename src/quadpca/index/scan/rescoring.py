"""Score a query's candidates in full, sixteen at a time, with their exact levels and predictions.

A row's prediction is a quadratic in its head, and so is a query's product with that prediction. The
coefficients of the latter, the query's *forms*, are computed once. A candidate then costs one pass
over them, and not a whole decode.
"""

from typing import Any

import numpy as np

from quadpca._data.types import Array
from quadpca._simd.compiling import helper, inline
from quadpca._simd.pointers import Pointer, ahead, pointer_at
from quadpca._simd.vectors import (
    LANES,
    absolute,
    from_half,
    load,
    put,
    splat,
    store,
    to_float,
    total,
)
from quadpca.codec.header import MODE_BITS
from quadpca.codec.trellis import unpack
from quadpca.index.scan.blocks import BLOCK
from quadpca.index.scan.layout import (
    Candidates,
    CodecTables,
    SegmentTable,
    Workspace,
    block_address,
    segment_at,
)
from quadpca.index.scan.rough import Query
from quadpca.index.scan.selection import sort_best
from quadpca.index.scan.shortlist import FLOAT_ROUNDING

# As a share of k. With this many, recall on image patches is within about 0.01 of the decoded
# rows'. At k = 10, hardly one query in a hundred has more on text or SIFT.
_MOST_RIVALS = 0.25


@helper
def rescore(
    codec: CodecTables,
    work: Workspace,
    table: SegmentTable,
    trellis: tuple[Any, Array, Array],
    candidates: Candidates,
    n: int,
    query: Query,
) -> float:
    """Replace the ranks of the n candidates, and return the mean step to which they are rounded.

    `trellis` is the arguments of `unpack`.
    """
    plan, words, levels = trellis
    v, offset, products, forms = query.v, query.offset, query.products, query.forms
    scales, coarse = work.lanes, ahead(work.lanes, LANES)
    terms, predicted = ahead(work.lanes, 2 * LANES), ahead(work.lanes, 3 * LANES)
    q, padded = codec.n_head, (codec.n_head + LANES - 1) & -LANES
    Y, one_head = work.head, ahead(work.head, (q + 1) * LANES)  # (1, head) with a lane to a row
    lane_words, term_steps, summed_steps = ahead(words, 0), ahead(work.lanes, 4 * LANES), 0.0

    for first in range(0, n, LANES):
        for lane in range(LANES):  # gather each row's code, its terms and its coarse parts
            candidate = candidates.rows[first + lane if first + lane < n else first]
            segment, place = segment_at(table, candidate >> 32), candidate & BLOCK - 1
            address = block_address(codec, segment, (candidate & 0xFFFFFFFF) >> 5)
            code = pointer_at(address + (place & LANES - 1) * 2 + (place >> 4), np.uint8)
            for word in range(codec.planes >> 1):
                low, high = code[2 * word * BLOCK], code[(2 * word + 1) * BLOCK]
                put(words, word * LANES + lane, np.int64(high) << 8 | low)

            header = _field(lane_words, lane, 0, codec.header_bits)
            mode, number = header >> codec.header_bits - MODE_BITS, codec.lists_by_header[header]
            scales[lane] = codec.mode_scales[mode] * codec.list_scales[number]
            predicted[lane] = mode < codec.predicted_modes
            rough = pointer_at(address + codec.planes * BLOCK, np.uint16)[place]
            difference = segment.differences[candidate & 0xFFFFFFFF]
            ranges = ahead(segment.ranges, 4 * number)
            terms[lane] = ranges[0] + ranges[1] * rough + ranges[2] + ranges[3] * difference
            term_steps[lane] = ranges[3] + FLOAT_ROUNDING * abs(terms[lane])

            # Only rows in a cluster are predicted, and their codebooks' gain is 1.
            centroid = number if number < codec.n_clusters else codec.n_clusters
            for j in range(0, padded, LANES):
                store(one_head, j, from_half(load(codec.heads, centroid * padded + j)))
            shared = np.float32(0)
            for book in range(codec.n_codebooks):
                entry = _field(
                    lane_words, lane, codec.header_bits + book * codec.entry_bits, codec.entry_bits
                )
                vector = codec.first_entry + (book << codec.entry_bits) + entry
                shared += products[vector]
                for j in range(0, padded, LANES):
                    store(
                        one_head,
                        j,
                        load(one_head, j) + from_half(load(codec.heads, vector * padded + j)),
                    )
            coarse[lane] = products[centroid] + codec.list_gains[number] * shared + offset
            for j in range(q):
                Y[(j + 1) * LANES + lane] = one_head[j]

        # All sixteen rows at once, a row to a lane.
        unpack(words, plan, levels)
        residual = splat(np.float32(0))
        for j in range(codec.n_coded):
            residual = residual + to_float(load(levels, j * LANES)) * (v[j] * codec.steps[j])
        ranks = residual * load(scales, 0) + load(coarse, 0)
        if q:
            store(Y, 0, splat(np.float32(1)))
            for j in range(q):
                coded = to_float(load(levels, j * LANES)) * load(scales, 0) * codec.head_steps[j]
                head = (load(Y, (j + 1) * LANES) + coded) * load(predicted, 0)
                store(Y, (j + 1) * LANES, head * codec.whitening[j])
            ranks = ranks + _quadratic(forms, Y, q + 1) * load(predicted, 0)
        store(
            candidates.ranks,
            first,
            ranks * load(terms, 0) if codec.multiply else ranks + load(terms, 0),
        )
        steps = load(term_steps, 0) * absolute(ranks) if codec.multiply else load(term_steps, 0)
        summed_steps += total(steps) / LANES * min(n - first, LANES)
    return summed_steps / n


@helper
def pick_best(candidates: Candidates, n: int, k: int, step: float) -> bool:
    """Bring the best k of n to the front, best first. Returns whether that choice can be trusted.

    A row's term is rounded to a step that the widest rows of its list set. Much narrower rows, such
    as patches of sky among patches of foliage, then differ by less than the step. The sign of that
    is a crowd of rivals within one `step` below the k-th. Copies of the k-th are no rivals.
    """
    all_ranks, k = candidates.ends, min(k, n)
    for i in range(n):
        all_ranks[i] = candidates.ranks[i]
    sort_best(candidates.ranks, candidates.rows, n, k)
    rivals, last = 0, candidates.ranks[max(k - 1, 0)]
    for i in range(n):
        rivals += (last - step < all_ranks[i]) & (all_ranks[i] < last)
    return rivals <= _MOST_RIVALS * k


@inline
def _field(words: Pointer, lane: int, bit: int, width: int) -> int:
    """Return `width` bits of one lane's code, starting at `bit`."""
    at = (bit >> 4) * LANES + lane
    window = (words[at] & 0xFFFF) << 16 | words[at + LANES] & 0xFFFF
    return window >> 32 - (bit & 15) - width & (1 << width) - 1


@inline
def _quadratic(form: Pointer, Y: Pointer, size: int) -> Any:
    """Return Σ form[ij]·yᵢyⱼ over i ≤ j, in the order of `Products`."""
    whole = zero = splat(np.float32(0))
    for i in range(size):
        a = b = c = d = zero  # four sums, since each must wait for its last addition
        j = i
        while j + 4 <= size:
            a = a + load(Y, j * LANES) * form[j]
            b = b + load(Y, (j + 1) * LANES) * form[j + 1]
            c = c + load(Y, (j + 2) * LANES) * form[j + 2]
            d = d + load(Y, (j + 3) * LANES) * form[j + 3]
            j += 4
        while j < size:
            a = a + load(Y, j * LANES) * form[j]
            j += 1
        whole = whole + (a + b + (c + d)) * load(Y, i * LANES)
        form = ahead(form, size - i - 1)
    return whole
