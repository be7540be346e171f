"""Search segments with one codec: how hard to look, and the calls to the kernel."""

import math
import threading
from collections.abc import Sequence

import numpy as np

from quadpca._data.types import FLOAT32, Array
from quadpca._simd.vectors import LANES
from quadpca.codec.header import MODE_BITS, OUTSIDE
from quadpca.codec.scheme import Scheme
from quadpca.index.scan.blocks import BLOCK
from quadpca.index.scan.kernel import find
from quadpca.index.scan.layout import Layout, Shelf
from quadpca.index.scan.lists import OUTSIDE_LISTS, Lists
from quadpca.index.scan.probing import Budget

_EXHAUSTIVE_ROWS = 8000  # so few are scanned sooner than their lists are ranked
# At this lateness the lists scanned held 98% of the nearest rows on the hardest data tried (text,
# also with queries from another corpus), and over 99.5% on images and SIFT.
_LATENESS = 0.02
_HURRIED_LATENESS = 0.06
# The best short list grows as the root of the rows scanned. It is k long at so many rows.
_ROWS_AT_DEPTH_1 = 250
_DEPTHS = 1.6, 6.4, 25.6  # times k: the least, the most, and for an exhaustive search
_FEW_ROWS = 1400  # scanned: too few to stop early, or to be worth a large predictor's time
_LARGE_HEAD = 32
_LEAST_K = 5  # the rough estimate's errors do not shrink with k
_ROOMY = 1024  # blocks: one workspace then serves nearly every filter and every later write
_REACH = 3  # standard deviations of a query's product with a row's offset
_WITNESSES = 48  # fewer make the stop erratic


class Shelved:
    """Segments, each with a flag for every row that may be found, ready for the kernel."""

    def __init__(self, scheme: Scheme, segments: Sequence[tuple[Lists, Array]]) -> None:
        n_clusters = scheme.header.n_clusters
        self._arrays = [
            (
                lists.codes,
                lists.differences,
                *lists.by_number(n_clusters + OUTSIDE_LISTS),
                _to_bits(wanted),
            )
            for lists, wanted in segments
        ]
        addresses = np.array([[array.ctypes.data for array in own] for own in self._arrays])
        sizes = np.diff(sum(starts for _, _, starts, *_ in self._arrays))
        occupied = np.flatnonzero(sizes)
        n_outside = int(np.count_nonzero(occupied >= n_clusters))
        occupied = np.roll(occupied, n_outside).astype(np.int32)
        terms = _list_terms(scheme, [lists for lists, _ in segments])
        shelf = Shelf(addresses, len(segments), occupied, len(occupied), n_outside, terms)
        self.fields = tuple(shelf)
        self.longest = int(sizes.max()) // BLOCK + 2 * len(segments)  # in blocks


class Searcher:
    def __init__(self, scheme: Scheme) -> None:
        self.scheme = scheme
        self._layout = Layout(scheme)
        self._thread = threading.local()

    @property
    def blur(self) -> float:
        """A bound on a rough rank's error in a tight scheme: its coding's, and float32's."""
        frame, spreads = self.scheme.frame, self.scheme.spreads
        return float(spreads @ spreads) * (frame.unit**2 if frame.multiplies else 1) + 2e-6

    def budget(self, n: int, k: int, effort: float | None, reranking: bool) -> Budget:
        """For k results from n rows."""
        codec, (least, most, exhaustive) = self._layout.codec, _DEPTHS
        if effort == 1 or (effort is None and n <= _EXHAUSTIVE_ROWS):
            lists, lateness, depth = 0, 0.0, exhaustive if effort else most
        elif effort is None:
            lists, lateness, depth = codec.n_clusters, _LATENESS, most
        else:
            lists = math.ceil(effort * codec.n_clusters)
            # A hurried search may also stop early, and a thorough one hardly does.
            lateness = _HURRIED_LATENESS * (1 - effort) ** 16
            depth = min(max(math.sqrt(effort * n / _ROWS_AT_DEPTH_1), least), most)
        few = effort is not None and lists > 0 and effort * n <= _FEW_ROWS
        witnesses = max(_WITNESSES, 2 * k) if lists and not few else 0
        candidates = min(math.ceil(depth * max(k, _LEAST_K)), n)
        if reranking:  # the originals are a better judge than the full estimate, and as quick
            return Budget(lists, lateness, witnesses, candidates, False, candidates, False)
        if few and codec.n_head > _LARGE_HEAD:
            return Budget(lists, lateness, witnesses, k, False, k, True)
        return Budget(lists, lateness, witnesses, candidates + -candidates % LANES, True, k, True)

    def search(self, shelved: Shelved, Q: Array, budget: Budget) -> tuple[Array, Array, Array]:
        """The ranks and the rows found, (queries, results), and what `Frame.scores` needs."""
        prepared, offsets, extras = self.scheme.frame.queries(Q)
        ranks = np.empty((len(Q), budget.results), FLOAT32)
        rows = np.empty(ranks.shape, np.int64)
        capacity = 3 * max(budget.candidates, budget.witnesses) + BLOCK
        needs = capacity, max(shelved.longest, _ROOMY)
        if getattr(self._thread, "needs", None) != needs:
            self._thread.workspace = self._layout.workspace(*needs)
            self._thread.needs = needs
        work = self._thread.workspace
        find(
            self._layout.fields,
            work,
            shelved.fields,
            tuple(budget),
            prepared,
            offsets,
            ranks,
            rows,
        )
        return ranks, rows, extras


def _list_terms(scheme: Scheme, segments: list[Lists]) -> Array:
    """The metric's term for each centroid.

    The dot product has none, but favours long rows wherever they lie. So there a cluster is ranked
    by what its more spread-out rows might reach.
    """
    if scheme.frame.metric != "dot":
        return scheme.centroid_terms
    counts = np.zeros((len(scheme.centroid_terms) + OUTSIDE_LISTS, 1 << MODE_BITS))
    for lists in segments:
        counts[lists.sizes[:, 0]] += lists.mode_counts
    fourth_powers = counts[:, :OUTSIDE] @ scheme.header.mode_scales.astype(float) ** 4
    scales = (fourth_powers / np.maximum(counts.sum(axis=1), 1)) ** 0.25
    return (_REACH * np.sqrt(np.mean(scheme.spreads**2)) * scales).astype(FLOAT32)


def _to_bits(flags: Array) -> Array:
    """In whole blocks."""
    bits = np.zeros(-(-len(flags) // BLOCK) * BLOCK // 8, np.uint8)
    bits[: -(-len(flags) // 8)] = np.packbits(flags, bitorder="little")
    return bits
