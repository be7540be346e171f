"""Search segments with one codec: how hard to look, and the calls to the kernel."""

import math
import threading
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from quadpca._data.types import FLOAT32, Array
from quadpca.codec.fitted import FittedCodec
from quadpca.codec.header import MODE_BITS, OUTSIDE
from quadpca.codec.scheme import Scheme
from quadpca.index.scan.blocks import BLOCK
from quadpca.index.scan.kernel import capacity, find
from quadpca.index.scan.layout import Layout, SegmentTable
from quadpca.index.scan.lists import OUTSIDE_LISTS, Lists
from quadpca.index.scan.probing import ProbeLimits
from quadpca.index.scan.shortlist import Intervals, rough_noise

_EXHAUSTIVE_ROWS = 8000  # so few are scanned sooner than their lists are ranked
# At this lateness the lists scanned held 98% of the nearest rows on the hardest data tried (text,
# also with copies and with new topics), and over 99.5% on images and SIFT.
_LATENESS = 0.055
_HURRIED_LATENESS = 0.17
# Deviations that a row's interval reaches above its rough rank: by default, and by effort.
_ABOVE, _LEAST_ABOVE, _MOST_ABOVE = 2.2, 1.75, 4.0
_BELOW = 0.25  # as a share of that
_LONGEST_SHORT_LIST = 2**15  # or 4·k, if that is more. It bounds a query's time and memory.
_ROOMY = 1024  # blocks: one workspace then serves nearly every filter and every later write
_REACH = 3  # standard deviations of a query's product with a row's offset


class Found(NamedTuple):
    """Each query's rows, end to end. Ranks are of use only if they were rescored."""

    queries: Array
    ranks: Array
    rows: Array
    ends: Array  # where each query's stop
    extras: Array  # what `Frame.scores` needs


class PreparedSegments:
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
        table = SegmentTable(addresses, len(segments), np.pad(occupied, (0, 16)), len(occupied), n_outside, terms)
        self.fields = tuple(table)
        self.longest = int(sizes.max()) // BLOCK + 2 * len(segments)  # in blocks


class Searcher:
    def __init__(self, codec: FittedCodec) -> None:
        self.scheme = codec.scheme
        self._layout = Layout(self.scheme)
        self._noises = rough_noise(codec)
        self._thread = threading.local()
        self._last_limits: tuple[object, tuple[ProbeLimits, Intervals]] | None = None

    def limits(self, n: int, k: int, effort: float | None, reranking: bool) -> tuple[ProbeLimits, Intervals]:
        """For k results from n rows. The last answer is kept, for queries that come one by one."""
        asked, last = (n, k, effort, reranking), self._last_limits
        if last is None or last[0] != asked:
            last = self._last_limits = asked, self._limits(*asked)
        return last[1]

    def _limits(
        self, n: int, k: int, effort: float | None, reranking: bool
    ) -> tuple[ProbeLimits, Intervals]:
        scheme, frame, noise = self.scheme, self.scheme.frame, self._noises[reranking]
        n_clusters = scheme.header.n_clusters
        if effort is None:
            lists, lateness, deviations = n_clusters * (n > _EXHAUSTIVE_ROWS), _LATENESS, _ABOVE
        else:
            lists = math.ceil(effort * n_clusters) * (effort < 1)
            # A hurried search may also stop early, and a thorough one hardly does.
            lateness = _HURRIED_LATENESS * (1 - effort) ** 6
            deviations = _LEAST_ABOVE + (_MOST_ABOVE - _LEAST_ABOVE) * effort
        unit = frame.unit if frame.multiplies else 1.0  # of the ranks
        above = deviations * unit * noise.on_axis
        spread = scheme.spreads @ scheme.spreads * unit**2
        return ProbeLimits(lists, lateness, not reranking), Intervals(
            above=np.float32(above),
            below=np.float32(_BELOW * above),
            slope=np.float32(0 if frame.metric == "dot" else 2),
            floor=np.float32(noise.floor * unit**2),
            blur=np.float32(spread + 2e-6 if scheme.is_tight else 0),
            variance=np.float32(noise.on_axis**2),
            usual=np.float32(2 * spread),
            k=k,
            most=max(_LONGEST_SHORT_LIST, 4 * k),
        )

    def search(self, segments: PreparedSegments, Q: Array, limits: tuple[ProbeLimits, Intervals]) -> Iterator[Found]:
        """Yield the results of as many queries at a time as the workspace holds."""
        probing, intervals = limits
        needs = capacity(intervals.most), max(segments.longest, _ROOMY)
        if getattr(self._thread, "needs", None) != needs:
            self._thread.workspace = self._layout.workspace(*needs)
            self._thread.needs = needs
        work, *trellis = self._thread.workspace
        layout = self._layout.for_rescoring if probing.rescore else self._layout.for_reranking
        plain = layout, (tuple(work), *trellis), segments.fields
        prepared, extras = self.scheme.frame.queries(Q)
        while len(extras):
            ends = np.empty(len(extras), np.int64)
            done = find(*plain, (tuple(probing), tuple(intervals)), prepared, extras, ends)
            filled = slice(ends[done - 1])
            ranks, rows = work.ranks[filled].copy(), work.rows[filled].copy()
            yield Found(Q[:done], ranks, rows, ends[:done], extras[:done])
            Q, prepared, extras = Q[done:], prepared[done:], extras[done:]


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
