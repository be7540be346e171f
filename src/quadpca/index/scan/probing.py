"""Scan lists, nearest first, until further ones are unlikely to hold a better row."""

from typing import NamedTuple

import numpy as np

from quadpca._simd.compiling import helper, inline
from quadpca._simd.pointers import Pointer, ahead, pointer_at, prefetch
from quadpca._simd.vectors import (
    LANES,
    count_bits,
    greatest,
    less,
    load,
    lowest_bit,
    maximum,
    splat,
    store,
    to_float,
    where_set,
)
from quadpca.index.scan.blocks import BLOCK
from quadpca.index.scan.layout import (
    QUEUE,
    Candidates,
    FlatScheme,
    Shelf,
    Workspace,
    block_address,
    stored,
)
from quadpca.index.scan.rough import Query, block_sums
from quadpca.index.scan.selection import LOWEST, bracket, count_above, next_lists
from quadpca.index.scan.shortlist import Bound, prune

_FIRST_LISTS = 192  # ranked at first; most queries need no more
_LEAD = 8  # blocks: how far ahead of the scan they are fetched from memory
_RUNNERS_UP = 16  # lists that the stop is judged on, beside those that reach the cutoff


class Budget(NamedTuple):
    """How hard to look."""

    lists: int  # the most to scan; 0 for every list, in the order stored
    lateness: float  # stop once the best lists came this early, or never if 0: see `_is_settled`
    rescore: bool


class _ShortList(NamedTuple):
    """Its state during a scan: see `prune`."""

    n: int
    cutoff: np.float32
    slack: np.float32
    room: int  # it is pruned when it is longer than this


@helper
def probe(
    codec: FlatScheme,
    work: Workspace,
    shelf: Shelf,
    budget: Budget,
    bound: Bound,
    query: Query,
    found: Candidates,
) -> int:
    """Find a query's short list, and give its length."""
    # The outside rows have no centroid to be ranked by, so their lists always come first.
    lists, count = shelf.occupied, shelf.n_outside if budget.lists else shelf.n_occupied
    for first in range(0, codec.n_clusters if budget.lists else 0, LANES):
        centres, terms = load(query.products, first) + query.offset, load(shelf.list_terms, first)
        store(work.list_ranks, first, centres * terms if codec.multiply else centres + terms)
    wanted, ranked = min(budget.lists, _FIRST_LISTS), False

    short = _ShortList(0, LOWEST, np.float32(0), 2 * bound.k)
    place = probed = 0  # among the lists
    queued = done = scanned = 0  # blocks, blocks and rows
    more = True
    while more:
        # The stop is considered each time that the scan has grown by an eighth.
        goal = min((done >> 3) + 2 * _LEAD, QUEUE // 2) if budget.lateness else QUEUE // 2
        while more and queued < goal:
            if place == count:
                count = next_lists(work, codec.n_clusters, wanted) if budget.lists else 0
                lists, place, ranked, more = work.order, 0, True, count > 0
                wanted *= 3
                continue
            turn = probed + 1 if ranked else 0
            work.list_bests[turn] = LOWEST
            queued, rows = _line_up(codec, shelf, lists[place], turn, work.queue, queued)
            place += 1
            probed += ranked & (rows > 0)
            scanned += rows
            more = not (ranked and probed >= budget.lists and scanned >= bound.k)

        ready = queued - _LEAD if more else queued
        short = _scan(codec, work, shelf, bound, query, ready, found, short)
        if more and budget.lateness:
            whole_lists = (work.queue[4 * ready + 3] >> 32) - 1
            more = not _is_settled(work, whole_lists, short.cutoff, budget.lateness)
        for i in range(4 * (queued - ready)):
            work.queue[i] = work.queue[4 * ready + i]
        queued -= ready
        done += ready
    return prune(found, short.n, bound, query.span, 0)[0]


@inline
def _line_up(
    codec: FlatScheme, shelf: Shelf, number: int, turn: int, queue: Pointer, queued: int
) -> tuple[int, int]:
    """Queue the blocks that have wanted rows of a list. Gives the new length, and the rows.

    An entry is four words: the block's address, its first row, the list, and the list's `turn` in
    the scan above a bit for each row that counts.
    """
    count = 0
    for i in range(shelf.n_segments):
        segment = stored(shelf, i)
        start, stop = segment.starts[number], segment.starts[number + 1]
        prefetch(segment.ranges, 4 * number)
        while start < stop:
            block = start >> 5
            end = stop - block * BLOCK if stop - block * BLOCK < BLOCK else BLOCK
            rows = np.int64(segment.wanted[block]) & (1 << end) - (1 << (start & BLOCK - 1))
            count += count_bits(rows)
            entry = ahead(queue, 4 * queued)
            entry[0] = block_address(codec, segment, block)
            entry[1] = i << 32 | block * BLOCK
            entry[2] = number
            entry[3] = turn << 32 | rows
            queued += rows != 0
            start = (block + 1) * BLOCK
    return queued, count


@inline
def _scan(
    codec: FlatScheme,
    work: Workspace,
    shelf: Shelf,
    bound: Bound,
    query: Query,
    count: int,
    found: Candidates,
    short: _ShortList,
) -> _ShortList:
    """Add to the short list those rows of the first `count` queued blocks that reach its cutoff."""
    n, cutoff, slack, room = short
    sums, last = work.sums, 0
    for i in range(count):
        entry = ahead(work.queue, 4 * i)
        address, first_row, number, turn = entry[0], entry[1], entry[2], entry[3] >> 32
        if address != last:  # small lists that are stored together share a block
            later = pointer_at(entry[4 * _LEAD], np.uint8)
            block_sums(codec, work, query, pointer_at(address, np.uint8), later)
            last = address

        centre = query.products[number if number < codec.n_clusters else codec.n_clusters]
        scale, gain = codec.list_scales[number], codec.list_gains[number]
        ranges = ahead(stored(shelf, first_row >> 32).ranges, 4 * number)
        wholes = pointer_at(address + codec.planes * BLOCK, np.uint16)
        better, best = 0, splat(work.list_bests[turn])
        for at in range(0, BLOCK, LANES):
            ranks = load(sums, at) * scale + load(sums, BLOCK + at) * gain + (centre + query.offset)
            terms = to_float(load(wholes, at)) * ranges[1] + ranges[0]
            ranks = ranks * terms if codec.multiply else ranks + terms
            ranks = where_set(entry[3] >> at, ranks, splat(LOWEST))
            store(work.lanes, at, ranks)
            best = maximum(ranks, best)
            reach = load(sums, 2 * BLOCK + at) * (scale * slack)
            better |= less(splat(cutoff), ranks + reach) << at
        work.list_bests[turn] = greatest(best)

        while better:
            lane = lowest_bit(better)
            found.ranks[n] = work.lanes[lane]
            found.scales[n] = sums[2 * BLOCK + lane] * scale
            found.rows[n] = first_row + lane
            n += 1
            better &= better - 1
        if n > room:
            n, cutoff, slack = prune(found, n, bound, query.span, bound.k >> 2)
            room = n + (n >> 1) + BLOCK
    return _ShortList(n, cutoff, slack, room)


@inline
def _is_settled(work: Workspace, probed: int, cutoff: np.float32, lateness: float) -> bool:
    """Whether the lists with the best rows all came early among the `probed` that were scanned.

    Each came after some share of the scan. The mean square of those shares is 1/3 if the order of
    the lists says nothing, and falls as later lists stop yielding. This assumes nothing of the
    queries or of the rows, so it follows deletions, filters and drift. A list counts once, by its
    best row, so that copies of a row do not pass for further evidence.
    """
    if 3 * lateness * probed * probed < _RUNNERS_UP**2:  # too few, even if the first are the best
        return False
    bests = work.ends
    for at in range(0, probed, LANES):
        store(bests, at, load(work.list_bests, 1 + at))
    judged = count_above(bests, probed, cutoff) + _RUNNERS_UP
    least = bracket(bests, probed, judged, judged >> 3)[0]
    squares = count = 0
    for i in range(probed):
        squares += (bests[i] >= least) * (i + 1) * (i + 1)
        count += bests[i] >= least
    return squares <= lateness * count * probed * probed
