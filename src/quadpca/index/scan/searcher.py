"""Search segments with one codec: decide how hard to look, and call the kernel."""

import math
import threading
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from quadpca._data.types import FLOAT32, Array
from quadpca._simd.vectors import LANES
from quadpca.codec.fitted import FittedCodec
from quadpca.codec.header import MODE_BITS, OUTSIDE
from quadpca.codec.scheme import Scheme
from quadpca.index.scan.blocks import BLOCK, BitWeights
from quadpca.index.scan.dot_intervals import dot_noises
from quadpca.index.scan.kernel import capacity, find
from quadpca.index.scan.layout import ScanLayout, SegmentTable
from quadpca.index.scan.lists import OUTSIDE_LISTS, InvertedLists
from quadpca.index.scan.probing import ProbeLimits
from quadpca.index.scan.shortlist import FLOAT_ROUNDING, Intervals, rough_noise

_EXHAUSTIVE_ROWS = 8000  # or fewer are scanned sooner than their lists could be ranked
# With this threshold for the stopping rule, the lists that were probed held 98% of the nearest rows
# on the hardest data tried (text, also with copies and new topics), and 99.5% on images and SIFT.
_STOP_BELOW = 0.055
# That rule cannot foresee a row that is far better than its cluster, as tokens' nearest rows often
# are. So a hard query also makes this many probes, times the square root of the number of clusters.
_PROBES = 30.0
# Clusters are formed by distance, and say less of where the largest products lie. Without this
# factor under dot, 4% of token embeddings miss their best row.
_MORE_UNDER_DOT = 1.5
# With `effort`, a query uses all its probes while centroids lie within this times the squared
# distance of its k-th best row. Values from 1.2 to 1.5 are as quick at equal recall.
_NEAR = 1.4
_LEAST_SHARE = 1 / 8  # of its probes that even the easiest query makes, since copies may be split
# How many deviations a row's interval reaches above its rough rank. The default is what a recall of
# 0.97 needs. With `effort`, it grows from what is quickest at recall 0.95 to what misses nothing.
_ABOVE, _LEAST_ABOVE, _MOST_ABOVE = 2.6, 1.75, 4.0
_BELOW = 0.25  # as a share of that. It can be small, since k errors average out in the cutoff.
_LONGEST_SHORT_LIST = 2**15  # or 4·k, if that is more. It bounds a query's time and memory.
_ROOMY_LIST = 1024  # blocks. A workspace for this serves nearly every filter and later write.
_REACH = 3  # deviations of a query's product with a row's offset from its centroid


class Hits(NamedTuple):
    """The rows found for some queries, end to end."""

    queries: Array
    ranks: Array  # of use only if the rows were rescored
    rows: Array  # numbered as in `Candidates`
    ends: Array  # where each query's rows stop
    extras: Array  # what `Frame.scores` needs to know of each query
    unresolved: Array  # whether each query's rescored ranks were too coarse to pick its hits


class PreparedSegments:
    """Segments in the form that the kernel takes, each with a flag for every allowed row."""

    def __init__(self, scheme: Scheme, segments: Sequence[tuple[InvertedLists, Array]]) -> None:
        n_clusters = scheme.header.n_clusters
        self._arrays = [  # as in `SegmentPointers`; held so that their addresses stay valid
            (
                lists.codes,
                lists.differences,
                *lists.by_number(n_clusters + OUTSIDE_LISTS),
                _to_bits(allowed),
            )
            for lists, allowed in segments
        ]
        sizes = np.diff(sum(starts for _, _, starts, *_ in self._arrays))
        occupied = np.flatnonzero(sizes).astype(np.int32)
        n_outside = int(np.count_nonzero(occupied >= n_clusters))
        table = SegmentTable(
            segments=np.array([[array.ctypes.data for array in own] for own in self._arrays]),
            n_segments=len(segments),
            occupied=np.pad(np.roll(occupied, n_outside), (0, LANES)),
            n_occupied=len(occupied),
            n_outside=n_outside,
            list_terms=_list_terms(scheme, [lists for lists, _ in segments]),
        )
        self.table = tuple(table)
        self.longest_list = int(sizes.max()) // BLOCK + 2 * len(segments)  # in blocks, at most


class Searcher:
    """Searches any segments that were coded with one codec. Threads may share it."""

    def __init__(self, codec: FittedCodec) -> None:
        self.scheme = codec.scheme
        bits = BitWeights(self.scheme)
        self._layout = ScanLayout(self.scheme, bits)
        self._noises = rough_noise(codec, bits)
        self._dot_noises = list(map(tuple, dot_noises(self.scheme, self._noises, _ABOVE)))
        self._thread = threading.local()
        self._last_limits: tuple[object, tuple[ProbeLimits, Intervals]] | None = None

    def limits(
        self, n: int, k: int, effort: float | None, reranking: bool
    ) -> tuple[ProbeLimits, Intervals]:
        """Return the settings for k hits among n rows. They are kept for the next single query."""
        asked, last = (n, k, effort, reranking), self._last_limits
        if last is None or last[0] != asked:
            limits = self._probing(n, effort, reranking), self._intervals(k, effort, reranking)
            last = self._last_limits = asked, limits
        return last[1]

    def _probing(self, n: int, effort: float | None, reranking: bool) -> ProbeLimits:
        n_clusters = self.scheme.header.n_clusters
        if effort is None:
            most = n_clusters if n > _EXHAUSTIVE_ROWS else 0
            probes = _PROBES * (_MORE_UNDER_DOT if self.scheme.frame.metric == "dot" else 1)
            return ProbeLimits(most, 0.0, probes * n_clusters**0.5, _STOP_BELOW, not reranking)
        most = math.ceil(effort * n_clusters) if effort < 1 else 0
        least = most * max(effort, _LEAST_SHARE)
        return ProbeLimits(most, least, most * _NEAR**4, 0.0, not reranking)

    def _intervals(self, k: int, effort: float | None, reranking: bool) -> Intervals:
        scheme, frame, noise = self.scheme, self.scheme.frame, self._noises[reranking]
        deviations = _ABOVE
        if effort is not None:
            deviations = _LEAST_ABOVE + (_MOST_ABOVE - _LEAST_ABOVE) * effort
        # A row's scale is estimated from its coded axes. Student's t allows for few of them.
        deviations += (deviations**3 + deviations) / (4 * scheme.coded)
        unit = frame.unit if frame.multiplies else 1.0  # of the ranks
        above = deviations * unit * noise.on_axis
        spread = scheme.spreads @ scheme.spreads * unit**2  # of a cluster, as a squared distance
        dot = frame.metric == "dot"
        return Intervals(
            above=np.float32(above),
            below=np.float32(_BELOW * above),
            slope=np.float32(0 if dot else 2),
            floor=np.float32(0 if dot else noise.floor * unit**2),
            own_error=np.float32(0 if dot else noise.most_squared * unit**2 / 2),
            blur=np.float32(FLOAT_ROUNDING + (spread if scheme.is_tight else 0)),
            variance=np.float32(noise.on_axis**2),
            usual=np.float32(2 * spread),
            k=k,
            most=max(_LONGEST_SHORT_LIST, 4 * k),
        )

    def search(
        self, segments: PreparedSegments, Q: Array, limits: tuple[ProbeLimits, Intervals]
    ) -> Iterator[Hits]:
        """Yield the hits of as many queries at a time as this thread's workspace holds."""
        probing, intervals = limits
        needs = capacity(intervals.most), max(segments.longest_list, _ROOMY_LIST)
        if getattr(self._thread, "needs", None) != needs:
            self._thread.workspace = self._layout.workspace(*needs)
            self._thread.needs = needs
        work, *trellis = self._thread.workspace
        layout = self._layout.for_rescoring if probing.rescore else self._layout.for_reranking
        plain_limits = tuple(probing), tuple(intervals), self._dot_noises[not probing.rescore]
        settings = layout, (tuple(work), *trellis), segments.table, plain_limits
        prepared, extras = self.scheme.frame.queries(Q)
        while len(extras):
            ends, unresolved = np.empty(len(extras), np.int64), np.zeros(len(extras), np.uint8)
            done = find(*settings, prepared, extras, ends, unresolved)
            filled = slice(ends[done - 1])
            ranks, rows = work.ranks[filled].copy(), work.rows[filled].copy()
            yield Hits(Q[:done], ranks, rows, ends[:done], extras[:done], unresolved[:done])
            Q, prepared, extras = Q[done:], prepared[done:], extras[done:]


def _list_terms(scheme: Scheme, segments: list[InvertedLists]) -> Array:
    """Return the metric's term for each centroid.

    The dot product has no such term, but it favours long rows wherever they lie. So there a cluster
    gains what its more spread-out rows might reach, judged by the fourth moment of their scales.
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
    """Pack the flags into bits, padded to whole blocks."""
    bits = np.zeros(math.ceil(len(flags) / BLOCK) * BLOCK // 8, np.uint8)
    packed = np.packbits(flags, bitorder="little")
    bits[: len(packed)] = packed
    return bits
