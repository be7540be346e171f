"""Search segments with one codec: how hard to look, and the calls to the kernel."""

import math
import threading
from collections.abc import Sequence

import numpy as np

from quadpca._data.types import FLOAT32, Array
from quadpca._simd.vectors import LANES
from quadpca.codec.scheme import Scheme
from quadpca.index.scan.blocks import BLOCK
from quadpca.index.scan.kernel import find
from quadpca.index.scan.layout import Layout, Shelf
from quadpca.index.scan.lists import OUTSIDE_LISTS, Lists
from quadpca.index.scan.probing import Budget

_EXHAUSTIVE_ROWS = 8000  # so few are scanned sooner than their lists are ranked
# At this lateness the lists scanned held 98% of the nearest rows on the hardest data tried (text,
# and text with queries from another corpus), and over 99.5% on images and SIFT.
_LATENESS = 0.03
_WITNESSES = 48  # fewer make the stop erratic


class Shelved:
    """Segments, each with a flag for every row that may be found, ready for the kernel."""

    def __init__(self, scheme: Scheme, segments: Sequence[tuple[Lists, Array]]) -> None:
        n_clusters = scheme.header.n_clusters
        self._arrays = [
            (lists.codes, *lists.by_number(n_clusters + OUTSIDE_LISTS), _to_bits(wanted))
            for lists, wanted in segments
        ]
        addresses = np.array([[array.ctypes.data for array in four] for four in self._arrays])
        occupied = np.flatnonzero(np.diff(sum(starts for _, starts, *_ in self._arrays)))
        n_outside = int(np.count_nonzero(occupied >= n_clusters))
        occupied = np.roll(occupied, n_outside).astype(np.int32)
        self.fields = tuple(Shelf(addresses, len(segments), occupied, len(occupied), n_outside))
        self.n_segments = len(segments)


class Searcher:
    def __init__(self, scheme: Scheme) -> None:
        self.scheme = scheme
        self._layout = Layout(scheme)
        self._thread = threading.local()

    def budget(self, n: int, k: int, effort: float | None, reranking: bool) -> Budget:
        """For k results from n rows."""
        n_clusters, predicts = self.scheme.header.n_clusters, self.scheme.predictor is not None
        if effort == 1 or (effort is None and n <= _EXHAUSTIVE_ROWS):
            lists, lateness = 0, 0.0
        elif effort is None:
            lists, lateness = n_clusters, _LATENESS
        else:  # the stop costs a hurried search nothing, and fades away from a thorough one
            lists, lateness = math.ceil(effort * n_clusters), _LATENESS * (1 - effort) ** 8
        results = min(4 * k + 10, n) if reranking else k
        candidates = max(LANES * math.ceil(6 * (1 + predicts) * k / LANES), results, 64)
        witnesses = max(_WITNESSES, 2 * k) if lists else 0
        return Budget(lists, lateness, witnesses, candidates, True, results, not reranking)

    def search(self, shelved: Shelved, Q: Array, budget: Budget) -> tuple[Array, Array, Array]:
        """The ranks and the rows found, (queries, results), and what `Frame.scores` needs."""
        prepared, offsets, extras = self.scheme.frame.queries(Q)
        ranks = np.empty((len(Q), budget.results), FLOAT32)
        rows = np.empty(ranks.shape, np.int64)
        needs = 3 * max(budget.candidates, budget.witnesses) + BLOCK, shelved.n_segments
        if getattr(self._thread, "needs", None) != needs:
            self._thread.workspace = self._layout.workspace(*needs)
            self._thread.needs = needs
        work = self._thread.workspace
        find(
            self._layout.fields, work, shelved.fields, tuple(budget), prepared, offsets, ranks, rows
        )
        return ranks, rows, extras


def _to_bits(flags: Array) -> Array:
    """In whole blocks."""
    bits = np.zeros(-(-len(flags) // BLOCK) * BLOCK // 8, np.uint8)
    bits[: -(-len(flags) // 8)] = np.packbits(flags, bitorder="little")
    return bits
