"""The compiled search of stored codes, from prepared queries to their best rows."""

from typing import Any

import numpy as np

from quadpca._data.types import Array
from quadpca._simd.compiling import inline, kernel
from quadpca._simd.pointers import Pointer, ahead, pointers
from quadpca._simd.products import Tiles, multiply
from quadpca._simd.vectors import LANES
from quadpca.index.scan.blocks import BLOCK
from quadpca.index.scan.dot_intervals import DotNoise, dot_span
from quadpca.index.scan.layout import GROUP, CodecTables, SegmentTable, Workspace, candidates_from
from quadpca.index.scan.probing import ProbeLimits, probe, rank_lists
from quadpca.index.scan.rescoring import pick_best, rescore
from quadpca.index.scan.rough import Query, entry_tables, nibble_tables
from quadpca.index.scan.selection import LOWEST
from quadpca.index.scan.shortlist import Intervals

# Rounding a table may add this share to the variance of a rough rank before the table gets another
# digit. The longer short list costs less than a second pass over every block would.
_TABLE_NOISE = 0.4


@kernel
def find(
    layout: tuple[Any, ...],
    workspace: tuple[Any, ...],
    segments: tuple[Any, ...],
    limits: tuple[Any, ...],
    prepared: Array,
    extras: Array,
    ends: Array,
    unresolved: Array,
) -> int:
    """Write each query's short list to the workspace, or its best k in order if it is rescored.

    The queries' rows lie end to end there, and `ends` gets the place where each query's stop.
    `unresolved` marks the queries whose rescored ranks were too coarse to pick the best k.
    Returns the number of queries for which there was room. The first four arguments are the plain
    tuples that `layout` describes, and the next two come from `Frame.queries`.
    """
    codec_fields, axis_tiles, vector_tiles, form_tiles, plan = layout
    work_fields, words, levels = workspace
    codec, work = CodecTables(*pointers(codec_fields)), Workspace(*pointers(work_fields))
    axes, vectors, forms = Tiles(*axis_tiles), Tiles(*vector_tiles), Tiles(*form_tiles)
    table, probing = SegmentTable(*pointers(segments)), ProbeLimits(*limits[0])
    intervals, dot = Intervals(*limits[1]), DotNoise(*pointers(limits[2]))
    trellis, filled = (plan, words, levels), 0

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
            query = _query(codec, work, table, intervals, dot, i, ahead(extras, 3 * (first + i)))
            candidates = candidates_from(work, filled)
            n = probe(codec, work, table, probing, intervals, query, candidates)
            if probing.rescore:
                step = rescore(codec, work, table, trellis, candidates, n, query)
                ahead(unresolved, first)[i] = not pick_best(candidates, n, intervals.k, step)
            for j in range(n, intervals.k):  # only a damaged file, with NaN in it, leaves too few
                candidates.ranks[j], candidates.rows[j] = LOWEST, 0
            filled += intervals.k if probing.rescore else max(n, intervals.k)
            ahead(ends, first)[i] = filled
    return len(ends)


def capacity(most: int) -> int:
    """Return room for earlier queries' hits, and for `most` candidates to grow until pruned."""
    return 3 * most + 2 * BLOCK


@inline
def _query(
    codec: CodecTables,
    work: Workspace,
    table: SegmentTable,
    intervals: Intervals,
    dot: DotNoise,
    i: int,
    extras: Pointer,
) -> Query:
    """Rank the lists for the i-th query of the group, and make its tables."""
    v, products = ahead(work.V, i * codec.n_axes), ahead(work.products, i * codec.n_vectors)
    with_mean, squared_length = extras[0], extras[2]
    offset = np.float32(with_mean * codec.per_unit * codec.multiply)
    nearest = rank_lists(codec, work, table, products, offset)
    if intervals.slope:
        span = squared_length * (1 + codec.multiply)
        # A query near a centroid has near neighbours, and it takes finer tables to order them.
        to_neighbours = min(span, intervals.usual, 2 * (span - intervals.slope * nearest))
    else:
        span = to_neighbours = dot_span(dot, v, codec.n_coded, squared_length)
    tolerance = _TABLE_NOISE * intervals.variance * to_neighbours
    nibbles = nibble_tables(codec, work, v, tolerance)
    entries = entry_tables(codec, work, products, tolerance)
    span += (nibbles.variance + entries.variance) / intervals.variance  # which widens the intervals
    forms = ahead(work.forms, i * codec.n_forms)
    ceiling = span / 2 if intervals.slope else dot.longest - with_mean * codec.per_unit
    rounding = np.sqrt((entries.variance + codec.product_variance) / intervals.variance)
    widening = np.float32(dot.aligned / np.sqrt(span + 1e-30))
    numbers = offset, np.float32(span), np.float32(ceiling), np.float32(rounding), widening
    return Query(v, *numbers, products, forms, nibbles, entries)
