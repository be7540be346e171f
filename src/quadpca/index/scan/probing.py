"""Scan lists, nearest first, until further ones are unlikely to hold a better row."""

from typing import NamedTuple

import numpy as np

from quadpca._simd.compiling import helper, inline
from quadpca._simd.pointers import ahead, pointer_at, prefetch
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
from quadpca.index.scan.layout import Candidates, Model, Shelf, Workspace, block_address, stored
from quadpca.index.scan.rough import Query, block_sums
from quadpca.index.scan.selection import LOWEST, bracket, keep_best, next_lists

_FIRST_LISTS = 192  # ranked at first; most queries need no more
_CHECK_EVERY = 1.15  # times as many rows scanned
_PREFETCHED_BYTES = 4096  # of the next list; the processor follows a longer one by itself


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
    model: Model,
    work: Workspace,
    shelf: Shelf,
    budget: Budget,
    query: Query,
    outside: bool,
    found: Candidates,
) -> int:
    """Find the best candidates among the outside rows, or in the clusters. Gives their number."""
    products, offset = query.products, query.offset
    by_rank = budget.lists > 0 and not outside
    lists, count = shelf.occupied, shelf.n_outside
    if by_rank:
        lists, count = work.order, 0
        for first in range(0, model.n_clusters, LANES):
            centres, terms = load(products, first) + offset, load(model.centroid_terms, first)
            store(work.list_ranks, first, centres * terms if model.multiply else centres + terms)
    elif not outside:
        lists, count = ahead(lists, count), shelf.n_occupied - count
    for i in range(shelf.n_segments):
        work.last_blocks[i] = -1

    keep = budget.candidates if budget.candidates > budget.witnesses else budget.witnesses
    n, to_beat = np.intp(0), LOWEST  # of the candidates so far
    scanned = probed = place = 0
    next_check = 2.0 * keep
    wanted = budget.lists if budget.lists < _FIRST_LISTS else _FIRST_LISTS
    while True:
        if place == count:
            place, count = 0, next_lists(work, model.n_clusters, wanted) if by_rank else 0
            wanted *= 3
            if not count:
                break
        number, before = lists[place], scanned
        place += 1
        centre = (np.float32(0) if outside else products[number]) + offset
        scale, gain = model.list_scales[number], model.list_gains[number]

        for i in range(shelf.n_segments):
            segment, sums = stored(shelf, i), ahead(work.last_sums, 2 * BLOCK * i)
            if by_rank and place < count:
                _prefetch_list(model, shelf, i, lists[place])
            start, stop = segment.starts[number], segment.starts[number + 1]
            least, step = segment.ranges[4 * number], segment.ranges[4 * number + 1]
            while start < stop:
                block = start >> 5
                end = stop - block * BLOCK if stop - block * BLOCK < BLOCK else BLOCK
                rows = np.int64(segment.wanted[block]) & (1 << end) - (1 << (start & BLOCK - 1))
                start = (block + 1) * BLOCK
                if not rows:
                    continue
                scanned += count_bits(rows)
                address = block_address(model, segment, block)
                if block != work.last_blocks[i]:
                    block_sums(model, work, query.scaling, pointer_at(address, np.uint8), sums)
                    work.last_blocks[i] = block

                better, wholes = 0, pointer_at(address + model.planes * BLOCK, np.uint16)
                for at in range(0, BLOCK, LANES):
                    ranks = load(sums, at) * scale + load(sums, BLOCK + at) * gain + centre
                    terms = to_float(load(wholes, at)) * step + least
                    ranks = ranks * terms if model.multiply else ranks + terms
                    store(work.lanes, at, ranks)
                    better |= less(splat(to_beat), ranks) << at
                better &= rows
                while better:
                    lane = lowest_bit(better)
                    found.ranks[n] = work.lanes[lane]
                    found.rows[n] = i << 32 | block * BLOCK + lane
                    found.found_after[n] = scanned
                    n += 1
                    better &= better - 1
                if n > 2 * keep:
                    n, to_beat = keep_best(found, n, keep, keep >> 2)

        if by_rank and scanned > before:
            probed += 1
            if probed >= budget.lists and scanned >= budget.results:
                break
            if budget.witnesses and scanned >= next_check:
                if _is_settled(found, n, budget, scanned):
                    break
                next_check = scanned * _CHECK_EVERY
    return keep_best(found, n, budget.candidates, np.intp(0))[0] if n > budget.candidates else n


@inline
def _is_settled(found: Candidates, n: int, budget: Budget, scanned: int) -> bool:
    """Whether the best rows so far all came early in the scan.

    Each has a share of the scan that had passed when it was found. The mean square of those shares
    is 1/3 if the order of the lists says nothing, and falls as later lists stop yielding. This
    assumes nothing of the queries or of the rows, so it follows deletions, filters and drift.
    """
    floor, _ = bracket(found.ranks, n, budget.witnesses, budget.witnesses >> 3)
    squares = count = np.float32(0)
    for i in range(n):
        is_witness = np.float32(found.ranks[i] > floor)
        squares += is_witness * found.found_after[i] * found.found_after[i]
        count += is_witness
    return squares <= budget.lateness * count * scanned * scanned


@inline
def _prefetch_list(model: Model, shelf: Shelf, i: int, number: int) -> None:
    segment = stored(shelf, i)
    first = block_address(model, segment, segment.starts[number] >> 5)
    size = block_address(model, segment, segment.starts[number + 1] + BLOCK - 1 >> 5) - first
    for at in range(0, size if size < _PREFETCHED_BYTES else _PREFETCHED_BYTES, 64):
        prefetch(pointer_at(first, np.uint8), at)
