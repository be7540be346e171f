"""Pick the best few of many ranks.

Counting the ranks above a threshold vectorises, and a heap does not. So thresholds are found by
bisection, and only the final few rows go through a heap.
"""

import numpy as np

from quadpca._simd.compiling import helper, inline
from quadpca._simd.pointers import Pointer
from quadpca._simd.vectors import (
    LANES,
    at_most,
    count_bits,
    greatest,
    less,
    load,
    lowest_bit,
    maximum,
    splat,
    store,
)
from quadpca.index.scan.layout import BUCKETS, Workspace

LOWEST = np.float32(-np.inf)


@inline
def count_above(ranks: Pointer, n: int, value: np.float32) -> int:
    """Count those of n ranks that exceed `value`. This overwrites the sixteen that follow them."""
    store(ranks, n, splat(LOWEST))
    above = 0
    for first in range(0, n, LANES):
        above += count_bits(less(splat(value), load(ranks, first)))
    return above


@helper
def bracket(ranks: Pointer, n: int, count: int, spare: int) -> tuple[np.float32, np.float32]:
    """Find a threshold that from `count` to `count + spare` of the n ranks reach.

    More reach it only if they tie, and fewer only if no more are finite. Returns that threshold,
    and a higher one that fewer than `count` exceed.
    """
    store(ranks, n, splat(LOWEST))
    highest = negated = splat(LOWEST)
    for first in range(0, n, LANES):
        values = load(ranks, first)
        highest = maximum(values, highest)
        negated = maximum(values * 0 - values, negated)  # −inf becomes NaN, which never wins
    under, over = -greatest(negated), greatest(highest)
    while True:
        middle = under * np.float32(0.5) + over * np.float32(0.5)
        if not under < middle < over:
            return under, over
        above = 0
        for first in range(0, n, LANES):
            above += count_bits(less(splat(middle), load(ranks, first)))
        if count <= above <= count + spare:
            return middle, over
        under, over = (under, middle) if above < count else (middle, over)


@helper
def next_lists(work: Workspace, n_lists: int, count: int) -> int:
    """Write about `count` of the best remaining lists to `work.order`, and return how many.

    They are sorted only roughly. Their ranks are struck out, so that a later call passes over them.
    """
    ranks, buckets = work.list_ranks, work.buckets
    for at in range(0, 4 * LANES, LANES):
        store(ranks, n_lists + at, splat(LOWEST))

    # Among several times as many groups as lists are wanted, the best lists seldom share a group.
    # So a floor that `count` groups reach is reached by only a few more lists.
    n_groups = min(4 * count + LANES & -LANES, n_lists)
    for group in range(0, n_groups, LANES):
        best = splat(LOWEST)
        for at in range(group, n_lists, n_groups):
            best = maximum(load(ranks, at), best)
        store(work.group_bests, group, best)
    floor, _ = bracket(work.group_bests, n_groups, count, count >> 3)

    n, least, most = 0, -LOWEST, LOWEST
    for first in range(0, n_lists, 4 * LANES):
        mask = 0
        for at in range(0, 4 * LANES, LANES):
            mask |= at_most(splat(floor), load(ranks, first + at)) << at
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
    """Bring the best k of n to the front, best first."""
    for i in range(n):
        offer(ranks, rows, k, i, ranks[i], rows[i])
    sort_heap(ranks, rows, k)


@inline
def offer(ranks: Pointer, rows: Pointer, k: int, count: int, rank: float, row: int) -> None:
    """Keep the best k in a heap whose root is their worst. `count` have been offered before."""
    if count >= k:
        if _is_worse(ranks[0], rows[0], rank, row):
            _sink(ranks, rows, k, 0, rank, row)
        return
    ranks[count], rows[count] = rank, row
    for place in range(k // 2 - 1 if count == k - 1 else -1, -1, -1):
        _sink(ranks, rows, k, place, ranks[place], rows[place])


@inline
def sort_heap(ranks: Pointer, rows: Pointer, k: int) -> None:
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
        right = left + (left + 1 < size)
        child = left + _is_worse(ranks[right], rows[right], ranks[left], rows[left])
        if not _is_worse(ranks[child], rows[child], rank, row):
            break
        ranks[place], rows[place] = ranks[child], rows[child]
        place = child
    ranks[place], rows[place] = rank, row


@inline
def _is_worse(rank: float, row: int, other_rank: float, other_row: int) -> bool:
    """Of two that tie, the later is worse, so that their order does not change with k."""
    return (rank < other_rank) | ((rank == other_rank) & (row > other_row))
