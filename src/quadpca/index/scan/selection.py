"""Pick the best few of many ranks. Counting above a threshold vectorises, and a heap does not, so
only the final few go through one."""

import numpy as np

from quadpca._simd.compiling import helper, inline
from quadpca._simd.pointers import Pointer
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
)
from quadpca.index.scan.layout import BUCKETS, Candidates, Workspace

LOWEST = np.float32(-np.inf)


@helper
def bracket(ranks: Pointer, n: int, count: int, spare: int) -> tuple[np.float32, np.float32]:
    """A value with from `count` to `count + spare` of the n ranks above it, and a higher one with
    fewer. More lie above the first only if they tie; fewer, only if they are all that are finite.
    """
    store(ranks, n, splat(LOWEST))
    highest = negated = splat(LOWEST)
    for first in range(0, n, LANES):
        values = load(ranks, first)
        highest = maximum(values, highest)
        negated = maximum(values * 0 - values, negated)  # −inf becomes NaN, which never wins
    answer, under, over = LOWEST, -greatest(negated), greatest(highest)
    while True:
        middle = under * np.float32(0.5) + over * np.float32(0.5)
        if not under < middle < over:
            return answer, over if answer > LOWEST else under
        above = 0
        for first in range(0, n, LANES):
            above += count_bits(less(splat(middle), load(ranks, first)))
        if above < count:
            over = middle
        else:
            under = answer = middle
            if above <= count + spare:
                return answer, over


@helper
def keep_best(found: Candidates, n: int, count: int, spare: int) -> tuple[int, np.float32]:
    """Cut n candidates down to about `count`. Gives how many are left, and the rank to beat."""
    floor, ceiling = bracket(found.ranks, n, count, spare)
    room, kept = count + spare, 0
    for first in range(0, n, LANES):
        room -= count_bits(less(splat(ceiling), load(found.ranks, first)))
    for i in range(n):  # without a branch, which would be a coin's toss
        rank = found.ranks[i]
        found.ranks[kept] = rank
        found.rows[kept] = found.rows[i]
        found.found_after[kept] = found.found_after[i]
        between = (rank > floor) & (rank <= ceiling) & (room > 0)
        room -= between
        kept += between | (rank > ceiling)
    # More are left only if ranks are infinite, as a damaged file could make them.
    return kept if kept < count + spare else count + spare, floor


@helper
def next_lists(work: Workspace, n_lists: int, count: int) -> int:
    """Move about the best `count` lists that are left to `order`, nearly sorted. Gives how many."""
    ranks, buckets = work.list_ranks, work.buckets
    floor, _ = bracket(ranks, n_lists, count, count >> 2)
    n, least, most = 0, -LOWEST, LOWEST
    for first in range(0, n_lists, LANES):
        mask = less(splat(floor), load(ranks, first))
        while mask:
            number = first + lowest_bit(mask)
            work.picked[n] = number
            least = ranks[number] if ranks[number] < least else least
            most = ranks[number] if ranks[number] > most else most
            n += 1
            mask &= mask - 1

    # A counting sort on the ranks, rounded.
    per_bucket = np.float32(BUCKETS - 2) / (most - least + np.float32(1e-30))
    for bucket in range(BUCKETS):
        buckets[bucket] = 0
    for i in range(n):
        buckets[(int((most - ranks[work.picked[i]]) * per_bucket) + 1) & BUCKETS - 1] += 1
    for bucket in range(1, BUCKETS):
        buckets[bucket] += buckets[bucket - 1]
    for i in range(n):
        number = work.picked[i]
        bucket = (int((most - ranks[number]) * per_bucket) + 1) & BUCKETS - 1
        buckets[bucket] -= 1
        work.order[buckets[bucket]] = number
        ranks[number] = LOWEST
    return n


@helper
def sort_best(ranks: Pointer, rows: Pointer, n: int, k: int) -> None:
    """Bring the best k of n to the front, best first, through a heap whose root is their worst."""
    for place in range(k // 2 - 1, -1, -1):
        _sink(ranks, rows, k, place, ranks[place], rows[place])
    for i in range(k, n):
        if ranks[i] > ranks[0]:
            _sink(ranks, rows, k, 0, ranks[i], rows[i])
    for last in range(k - 1, 0, -1):
        rank, row = ranks[last], rows[last]
        ranks[last], rows[last] = ranks[0], rows[0]
        _sink(ranks, rows, last, 0, rank, row)


@inline
def _sink(ranks: Pointer, rows: Pointer, size: int, place: int, rank: float, row: int) -> None:
    for _ in range(size):
        left = 2 * place + 1
        if left >= size:
            break
        child = left + (ranks[left + (left + 1 < size)] < ranks[left])
        if ranks[child] >= rank:
            break
        ranks[place], rows[place] = ranks[child], rows[child]
        place = child
    ranks[place], rows[place] = rank, row
