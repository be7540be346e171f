"""The search of stored codes, from prepared queries to their best rows."""

from typing import Any

import numpy as np

from quadpca._data.types import Array
from quadpca._simd.compiling import inline, kernel
from quadpca._simd.pointers import Pointer, ahead, pointers
from quadpca._simd.products import Tiles, multiply
from quadpca._simd.vectors import LANES
from quadpca.index.scan.blocks import BLOCK
from quadpca.index.scan.layout import GROUP, CodecTables, SegmentTable, Workspace, candidates_from
from quadpca.index.scan.probing import ProbeLimits, probe
from quadpca.index.scan.rescoring import rescore
from quadpca.index.scan.rough import Query, entry_tables, nibble_tables
from quadpca.index.scan.selection import LOWEST, sort_best
from quadpca.index.scan.shortlist import Intervals

_TABLE_NOISE = (
    0.4  # of a rough rank's variance: rounding may add this before it costs a second pass
)


@kernel
def find(
    layout: tuple[Any, ...],
    workspace: tuple[Any, ...],
    segments: tuple[Any, ...],
    limits: tuple[Any, ...],
    prepared: Array,
    extras: Array,
    ends: Array,
) -> int:
    """Write to the workspace each query's short list, or if it is rescored its best k in order.

    They lie end to end, and `ends` says where each stops. Gives the number of queries for which
    there was room. `prepared` has room for whole groups.
    """
    codec, work = CodecTables(*pointers(layout[0])), Workspace(*pointers(workspace[0]))
    axes, vectors, forms = Tiles(*layout[1]), Tiles(*layout[2]), Tiles(*layout[3])
    table, probing, intervals = (
        SegmentTable(*pointers(segments)),
        ProbeLimits(*limits[0]),
        Intervals(*limits[1]),
    )
    trellis, filled = (layout[4], workspace[1], workspace[2]), 0

    for first in range(0, len(ends), GROUP):
        size = min(len(ends) - first, GROUP)
        group = ahead(prepared, first * codec.n_columns)
        multiply(axes, group, size, codec.n_columns, work.integers, work.units, work.V)
        multiply(vectors, work.V, size, codec.n_axes, work.integers, work.units, work.products)
        if probing.rescore and codec.n_head:
            tails = ahead(work.V, codec.n_head & -LANES)
            multiply(forms, tails, size, codec.n_axes, work.integers, work.units, work.forms)

        for i in range(size):
            if filled > intervals.most:
                return first + i
            query = _query(codec, work, intervals, i, ahead(extras, 3 * (first + i)))
            found = candidates_from(work, filled)
            n = probe(codec, work, table, probing, intervals, query, found)
            if probing.rescore:
                rescore(codec, work, table, trellis, found, n, query)
                sort_best(found.ranks, found.rows, n, min(intervals.k, n))
            for j in range(n, intervals.k):  # only a damaged file, with NaN in it, leaves too few
                found.ranks[j], found.rows[j] = LOWEST, 0
            filled += intervals.k if probing.rescore else max(n, intervals.k)
            ahead(ends, first)[i] = filled
    return len(ends)


def capacity(most: int) -> int:
    """Room for earlier queries' results, and for a list of `most` to grow until it is pruned."""
    return 3 * most + 2 * BLOCK


@inline
def _query(
    codec: CodecTables, work: Workspace, intervals: Intervals, i: int, extras: Pointer
) -> Query:
    """The i-th of its group. `extras` are from `Frame.queries`."""
    v, products = ahead(work.V, i * codec.n_axes), ahead(work.products, i * codec.n_vectors)
    with_mean, squared_length = extras[0], extras[2]
    # Under dot, the mean is part of every query, and its axis is coded finely.
    span = squared_length * (1 + codec.multiply) - with_mean * with_mean * codec.mean_share
    span = max(span, 0)
    tolerance = _TABLE_NOISE * intervals.variance * min(span, intervals.usual)
    nibbles = nibble_tables(codec, work, v, tolerance)
    entries = entry_tables(codec, work, products, tolerance)
    span += (nibbles.variance + entries.variance) / intervals.variance  # which widens the intervals
    offset, forms = with_mean * codec.mean_weight, ahead(work.forms, i * codec.n_forms)
    return Query(v, np.float32(offset), np.float32(span), products, forms, nibbles, entries)
