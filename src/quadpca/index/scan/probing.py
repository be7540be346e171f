"""Scan lists, nearest first, until further ones are unlikely to hold a better row."""

from typing import NamedTuple

import numpy as np

from quadpca._simd.compiling import helper, inline
from quadpca._simd.pointers import Pointer, ahead, pointer_at, prefetch
from quadpca._simd.vectors import (
    LANES,
    count_bits,
    less,
    load,
    lowest_bit,
    splat,
    store,
    to_float,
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
from quadpca.index.scan.selection import LOWEST, bracket, keep_best, next_lists

_FIRST_LISTS = 192  # ranked at first; most queries need no more
_LEAD = 4  # blocks: how far ahead of the scan they are fetched from memory


class Budget(NamedTuple):
    """How hard to look."""

    lists: int  # the most to scan; 0 for every list, in the order stored
    lateness: float  # stop once the best rows were found this early: see `_is_settled`
    witnesses: int  # how many of the best rows that is judged on
    candidates: int  # to keep
    rescore: bool
    results: int
    in_order: bool


@helper
def probe(
    codec: FlatScheme,
    work: Workspace,
    shelf: Shelf,
    budget: Budget,
    query: Query,
    outside: bool,
    found: Candidates,
) -> int:
    """Find the best candidates among the outside rows, or in the clusters. Gives their number."""
    by_rank = budget.lists > 0 and not outside
    lists, count = shelf.occupied, shelf.n_outside
    if by_rank:
        lists, count = work.order, 0
        for first in range(0, codec.n_clusters, LANES):
            centres = load(query.products, first) + query.offset
            terms = load(shelf.list_terms, first)
            store(work.list_ranks, first, centres * terms if codec.multiply else centres + terms)
    elif not outside:
        lists, count = ahead(lists, count), shelf.n_occupied - count
    wanted = budget.lists if budget.lists < _FIRST_LISTS else _FIRST_LISTS
    keep = budget.candidates if budget.candidates > budget.witnesses else budget.witnesses

    n, to_beat = 0, LOWEST  # of the candidates so far
    place = probed = 0  # among the lists
    queued = done = scanned = 0  # blocks, blocks and rows
    more = True
    while more:
        # The stop is considered each time that the scan has grown by an eighth.
        goal = (done >> 3) + 2 * _LEAD if by_rank and done < 4 * QUEUE else QUEUE // 2
        while more and queued < goal:
            if place == count:
                place, count = 0, next_lists(work, codec.n_clusters, wanted) if by_rank else 0
                wanted *= 3
                more = count > 0
                continue
            queued, rows = _line_up(codec, shelf, lists[place], probed + 1, work.queue, queued)
            place += 1
            probed += rows > 0
            scanned += rows
            more = not (by_rank and probed >= budget.lists and scanned >= budget.results)

        ready = queued - _LEAD if more else queued
        n, to_beat = _scan(codec, work, shelf, query, ready, found, n, to_beat, keep)
        if more and by_rank and budget.witnesses and scanned > 4 * keep:
            more = not _is_settled(found, n, budget, work.queue[4 * ready - 1] >> 32)
        for i in range(4 * (queued - ready)):
            work.queue[i] = work.queue[4 * ready + i]
        queued -= ready
        done += ready
    return keep_best(found, n, budget.candidates, 0)[0] if n > budget.candidates else n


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
    query: Query,
    count: int,
    found: Candidates,
    n: int,
    to_beat: np.float32,
    keep: int,
) -> tuple[int, np.float32]:
    """Add the rows of the first `count` queued blocks that beat `to_beat` to the n candidates."""
    sums, last = work.sums, 0
    for i in range(count):
        entry = ahead(work.queue, 4 * i)
        address, first_row, number = entry[0], entry[1], entry[2]
        if address != last:  # small lists that are stored together share a block
            later = pointer_at(entry[4 * _LEAD], np.uint8)
            block_sums(codec, work, query.scaling, pointer_at(address, np.uint8), later)
            last = address

        centre = query.products[number if number < codec.n_clusters else codec.n_clusters]
        scale, gain = codec.list_scales[number], codec.list_gains[number]
        ranges = ahead(stored(shelf, first_row >> 32).ranges, 4 * number)
        better, wholes = 0, pointer_at(address + codec.planes * BLOCK, np.uint16)
        for at in range(0, BLOCK, LANES):
            ranks = load(sums, at) * scale + load(sums, BLOCK + at) * gain + (centre + query.offset)
            terms = to_float(load(wholes, at)) * ranges[1] + ranges[0]
            ranks = ranks * terms if codec.multiply else ranks + terms
            store(work.lanes, at, ranks)
            better |= less(splat(to_beat), ranks) << at

        better &= entry[3]
        while better:
            lane = lowest_bit(better)
            found.ranks[n] = work.lanes[lane]
            found.rows[n] = first_row + lane
            found.found_after[n] = entry[3] >> 32
            n += 1
            better &= better - 1
        if n > 2 * keep:
            n, to_beat = keep_best(found, n, keep, keep >> 2)
    return n, to_beat


@inline
def _is_settled(found: Candidates, n: int, budget: Budget, probed: int) -> bool:
    """Whether the best rows so far all came early in the scan.

    Each was found after some share of the lists scanned. The mean square of those shares is 1/3 if
    the order of the lists says nothing, and falls as later lists stop yielding. This assumes
    nothing of the queries or of the rows, so it follows deletions, filters and drift.
    """
    spare = budget.witnesses >> 3
    floor, ceiling = bracket(found.ranks, n, budget.witnesses, spare)
    above = 0
    for first in range(0, n, LANES):
        above += count_bits(less(splat(floor), load(found.ranks, first)))
    squares = count = 0.0
    if above > budget.witnesses + spare:
        # Copies of one row say nothing of other lists, so they count as one, found at random.
        floor, squares, count = ceiling, probed * probed / 3, 1.0
    for i in range(n):
        is_witness = found.ranks[i] > floor
        squares += is_witness * found.found_after[i] * found.found_after[i]
        count += is_witness
    return squares <= budget.lateness * count * probed * probed
