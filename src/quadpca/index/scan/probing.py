"""Probe inverted lists, nearest first, until further ones are unlikely to hold a better row.

The blocks of the chosen lists go through a queue, so that the scan knows which come next and can
fetch them from memory in good time.
"""

from typing import NamedTuple

import numpy as np

from quadpca._simd.compiling import helper, inline
from quadpca._simd.lookups import look_up_floats
from quadpca._simd.pointers import Pointer, ahead, pointer_at, prefetch
from quadpca._simd.vectors import (
    LANES,
    count_bits,
    greatest,
    less,
    load,
    lowest_bit,
    maximum,
    shift_in_zeros,
    splat,
    store,
    to_float,
    where_set,
)
from quadpca.codec.header import MODE_BITS
from quadpca.index.scan.blocks import BLOCK
from quadpca.index.scan.dot_intervals import widened
from quadpca.index.scan.layout import (
    BATCH,
    QUEUE,
    VISIT_WORDS,
    Candidates,
    CodecTables,
    SegmentTable,
    Visit,
    Workspace,
    block_address,
    segment_at,
)
from quadpca.index.scan.rough import BlockPair, Query, sum_pair
from quadpca.index.scan.selection import LOWEST, bracket, count_above, next_lists
from quadpca.index.scan.shortlist import Cutoff, Intervals, prune, upper_ends

_FIRST_LISTS = 192  # are put in order at first, since most queries need no more
_LEAD = 8  # blocks are on their way from memory while one is scanned
# The stopping rule judges this many lists beside those that reach the cutoff. With five, recall on
# a topic that the codec has not seen falls below 0.9.
_RUNNERS_UP = 16


class ProbeLimits(NamedTuple):
    """How hard a query looks."""

    lists: int  # the most that it probes; 0 scans every list, in the order stored
    least: float  # the fewest
    worth: float  # those that it probes while centroids are as near as its k-th best row
    stop_below: float  # the threshold of `_can_stop`, which must also hold; 0 turns that rule off
    rescore: bool  # whether the short list is then scored in full from its codes


class _ShortList(NamedTuple):
    """The state of a query's short list during the scan: see `prune`."""

    n: int
    cutoff: Cutoff
    room: int  # it is pruned when it grows longer than this


@inline
def rank_lists(
    codec: CodecTables, work: Workspace, table: SegmentTable, products: Pointer, offset: np.float32
) -> np.float32:
    """Write each centroid's rank to the workspace, and return the best."""
    best = splat(LOWEST)
    for first in range(0, codec.n_clusters, LANES):
        centres, terms = load(products, first) + offset, load(table.list_terms, first)
        ranks = centres * terms if codec.multiply else centres + terms
        store(work.list_ranks, first, ranks)
        best = maximum(ranks, best)
    return greatest(best)


@helper
def probe(
    codec: CodecTables,
    work: Workspace,
    table: SegmentTable,
    limits: ProbeLimits,
    intervals: Intervals,
    query: Query,
    candidates: Candidates,
) -> int:
    """After `rank_lists`, write a query's short list to `candidates`, and return its length."""
    # The outside rows have no centroid to be ranked by, so their lists always come first.
    lists, n_lists = table.occupied, table.n_outside if limits.lists else table.n_occupied
    batch, ranked = min(limits.lists, _FIRST_LISTS), False
    zero = np.float32(0)
    short = _ShortList(0, Cutoff(LOWEST, zero, zero, zero), 2 * intervals.k)
    place = probes = queued = scanned = rows_seen = 0
    more, far_enough = True, False
    while more:
        # The stopping rule is tried each time that the scan has grown by an eighth.
        goal = min((scanned >> 3) + 2 * _LEAD, QUEUE) if limits.lists else QUEUE
        while more and queued < goal:
            if place == n_lists:
                n_lists = next_lists(work, codec.n_clusters, batch) if limits.lists else 0
                lists, place, ranked, more = work.order, 0, True, n_lists > 0
                batch *= 3
                continue
            probe, number = probes + 1 if ranked else 0, lists[place]
            work.list_bests[probe] = LOWEST
            queued, rows = _enqueue(codec, table, ahead(lists, place), probe, work.queue, queued)
            place += 1
            probes += ranked & (rows > 0)
            rows_seen += rows
            if ranked and rows_seen >= intervals.k:
                nearness = _nearness(codec, table, query, number, short.cutoff.rank)
                far_enough = probes >= max(limits.worth * nearness**4, limits.least)
                more = probes < limits.lists and not (far_enough and limits.stop_below == 0)

        ready = queued - _LEAD & -2 if more else queued  # in pairs
        short = _scan(codec, work, table, intervals, query, ready, candidates, short)
        if more and far_enough:
            finished = _visit(work.queue, ready).probe - 1
            more = not _can_stop(work, finished, short.cutoff.rank, limits.stop_below)
        for i in range(VISIT_WORDS * (queued - ready)):
            work.queue[i] = work.queue[VISIT_WORDS * ready + i]
        queued -= ready
        scanned += ready
    return prune(candidates, short.n, intervals, query, 0)[0]


@inline
def _enqueue(
    codec: CodecTables, table: SegmentTable, lists: Pointer, probe: int, queue: Pointer, queued: int
) -> tuple[int, int]:
    """Queue a `Visit` to each block that has allowed rows of the first of these lists.

    Returns the queue's new length, and the number of those rows.
    """
    number, n_rows = lists[0] + 0, 0  # as an int64
    for i in range(table.n_segments):
        segment = segment_at(table, i)
        prefetch(segment.starts, lists[6])
        prefetch(segment.allowed, segment.starts[lists[3]] >> 5)
        prefetch(segment.ranges, 4 * number)
        start, stop = segment.starts[number], segment.starts[number + 1]
        while start < stop:
            block = start >> 5
            end = min(stop - block * BLOCK, BLOCK)
            rows = np.int64(segment.allowed[block]) & (1 << end) - (1 << (start & BLOCK - 1))
            address, first_row = block_address(codec, segment, block), i << 32 | block * BLOCK
            prefetch(pointer_at(address, np.uint8), 0)
            words = ahead(queue, VISIT_WORDS * queued)
            words[0], words[1], words[2], words[3], words[4] = Visit(
                address, first_row, rows, number, probe
            )
            queued += rows != 0
            n_rows += count_bits(rows)
            start = (block + 1) * BLOCK
    return queued, n_rows


@inline
def _visit(queue: Pointer, i: int) -> Visit:
    words = ahead(queue, VISIT_WORDS * i)
    return Visit(words[0], words[1], words[2], words[3], words[4])


@inline
def _blocks(queue: Pointer, i: int, j: int) -> BlockPair:
    first, second = _visit(queue, i).address, _visit(queue, j).address
    return pointer_at(first, np.uint8), pointer_at(second, np.uint8)


@inline
def _scan(
    codec: CodecTables,
    work: Workspace,
    table: SegmentTable,
    intervals: Intervals,
    query: Query,
    count: int,
    candidates: Candidates,
    short: _ShortList,
) -> _ShortList:
    """Make the first `count` queued visits, and add the rows that reach the cutoff to the list."""
    n, cutoff, room = short
    for start in range(0, count, BATCH):
        visits, size = ahead(work.queue, VISIT_WORDS * start), min(count - start, BATCH)
        _rank_visits(codec, work, table, query, visits, size)
        # This is a loop of its own because its branches are hard to predict. Each would
        # otherwise wait for the ranks, and throw away the work that was begun behind it.
        for i in range(size):
            visit = _visit(visits, i)
            ranks, scales = ahead(work.row_ranks, i * BLOCK), ahead(work.row_scales, i * BLOCK)
            passing, best = 0, splat(work.list_bests[visit.probe])
            for row in range(0, BLOCK, LANES):
                best = maximum(load(ranks, row), best)
                ends = upper_ends(load(ranks, row), load(scales, row), cutoff, intervals)
                passing |= less(splat(cutoff.rank), ends) << row
            work.list_bests[visit.probe] = greatest(best)
            while passing:
                row = lowest_bit(passing)
                candidates.ranks[n], candidates.scales[n] = ranks[row], scales[row]
                candidates.rows[n] = visit.first_row + row
                n += 1
                passing &= passing - 1
            if n > room:
                n, cutoff = prune(candidates, n, intervals, query, intervals.k >> 2)
                room = n + (n >> 1) + BLOCK
    return _ShortList(n, cutoff, room)


@inline
def _rank_visits(
    codec: CodecTables,
    work: Workspace,
    table: SegmentTable,
    query: Query,
    visits: Pointer,
    count: int,
) -> None:
    """Write the rough ranks and the scales of each visit's 32 rows to the workspace."""
    first = second = 0  # the addresses of the two blocks whose sums are in the workspace
    for i in range(count):
        visit = _visit(visits, i)
        if visit.address != first and visit.address != second:  # small lists may share a block
            j = min(i + 1, count - 1)
            upcoming = _blocks(visits, i + _LEAD, j + _LEAD)
            sum_pair(codec, work, query, _blocks(visits, i, j), upcoming)
            first, second = visit.address, _visit(visits, j).address

        centre = query.products[min(visit.list, codec.n_clusters)] + query.offset
        scale, gain = codec.list_scales[visit.list], codec.list_gains[visit.list]
        term_range = ahead(segment_at(table, visit.first_row >> 32).ranges, 4 * visit.list)
        least_term, term_step = term_range[0], term_range[1]
        stored_terms = pointer_at(visit.address + codec.planes * BLOCK, np.uint16)
        first_bytes = load(pointer_at(visit.address + BLOCK, np.uint16), 0)  # of rows i and 16 + i
        for half in range(2):
            row, at = half * LANES, half * BLOCK + (visit.address != first) * LANES
            modes = shift_in_zeros(first_bytes << 8 - 8 * half, 16 - MODE_BITS)
            scales = look_up_floats(load(codec.mode_scales, 0), modes) * scale
            offsets = load(work.entry_sums, at) * gain + load(work.residual_sums, at) * scales
            ranks = offsets + centre
            terms = to_float(load(stored_terms, row)) * term_step + least_term
            ranks = ranks * terms if codec.multiply else ranks + terms
            ranks = where_set(visit.rows >> row, ranks, splat(LOWEST))
            store(work.row_ranks, i * BLOCK + row, ranks)
            store(work.row_scales, i * BLOCK + row, widened(scales, offsets, query.widening))


@inline
def _nearness(
    codec: CodecTables, table: SegmentTable, query: Query, number: int, cutoff: np.float32
) -> float:
    """Return the squared distance to the k-th best row, over that to this list's centroid.

    It is small for an easy query, whose best rows are much nearer than the lists still to come. At
    equal recall, probes in proportion to its fourth power scan 10% fewer rows of text than a fixed
    number of probes does, and 30% fewer of SIFT.
    """
    centre, term = query.products[number] + query.offset, table.list_terms[number]
    to_centroid = query.ceiling - (centre * term if codec.multiply else centre + term)
    return np.maximum(query.ceiling - cutoff, 0) / to_centroid if to_centroid > 0 else np.inf


@inline
def _can_stop(work: Workspace, probes: int, cutoff: np.float32, stop_below: float) -> bool:
    """The stopping rule: did the lists with the best rows all come early among the probes so far?

    Each of those lists came after some share of the probes. The mean square of those shares is 1/3
    if the order of the lists says nothing, and falls as later lists stop yielding good rows. This
    assumes nothing of the queries or of the rows, so it follows deletions, filters and drift. A
    list counts once, by its best row, so that copies of a row do not pass for further evidence.
    """
    if 3 * stop_below * probes * probes < _RUNNERS_UP**2:
        return False  # there are too few probes, even if the very first were the best
    bests = work.ends
    for at in range(0, probes, LANES):
        store(bests, at, load(work.list_bests, 1 + at))
    judged = count_above(bests, probes, cutoff) + _RUNNERS_UP
    least = bracket(bests, probes, judged, judged >> 3)[0]
    squares = count = 0
    for i in range(probes):
        squares += (bests[i] >= least) * (i + 1) * (i + 1)
        count += bests[i] >= least
    return squares <= stop_below * count * probes * probes
