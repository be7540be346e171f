"""The short list: every scanned row that its coding error could still put among the best k.

A rough rank misses the true one by the product of the row's error with the query's offset from the
row. So the miss has a deviation of about

    ε · the row's scale · the query's distance from the row,

where ε is the error on one axis at scale 1. Each row gets an interval of a few such deviations
around its rough rank. The k-th best lower end is the cutoff, and a row stays on the list while its
upper end reaches that. Copies, a large k and badly coded rows all lengthen the list by themselves.
The dot product has no such distance, and `dot_intervals` supplies what stands in for it.
"""

from typing import Any, NamedTuple

import numpy as np

from quadpca._data.types import Array
from quadpca._simd.compiling import helper, inline
from quadpca._simd.vectors import LANES, greatest, load, maximum, splat, square_root, store
from quadpca.codec.fitted import FittedCodec
from quadpca.codec.levels import ERRORS
from quadpca.index.scan.blocks import BitWeights
from quadpca.index.scan.layout import Candidates
from quadpca.index.scan.rough import Query
from quadpca.index.scan.selection import bracket, count_above

FLOAT_ROUNDING = 16 * np.finfo(np.float32).eps  # the relative error of a rank, after a long sum
# A near query shares some of a row's error, and rows of one scale differ in its size. Without this
# share of it, default recall is 0.96 on images, and on text at 16 bytes.
_OWN_SHARE = 0.065
# A row may be at the outermost level on this many axes at once. With one, a codec fitted on
# one photograph's patches gave a recall of 0.84 on another's.
_EXTREME_AXES = 4
MOST_ERROR = 1.5  # times the usual squared error: few familiar rows have more


class Intervals(NamedTuple):
    """How a row's interval follows from its rank, its scale and the query."""

    above: np.float32  # how far an interval reaches above the rank, at scale 1 and distance 1
    below: np.float32  # and below it
    slope: np.float32  # a squared distance is the query's `span` less this times the rank
    floor: np.float32  # added to each squared distance: see `Noise`
    own_error: np.float32  # by how much a row of scale 1 may rank below its own vector
    blur: np.float32  # the doubt in every rank from float32, and more where clusters are tight
    variance: np.float32  # ε², in the codec's unit
    usual: np.float32  # the squared distance between neighbours
    k: int
    most: int  # rows that the list may hold


class Noise(NamedTuple):
    """The difference between a row's rough estimate and a truer one, at scale 1."""

    on_axis: float  # ε, in the codec's unit
    squared: float  # the usual squared distance between the two
    most_squared: float  # and the most that is allowed for
    variances: Array  # on each axis, with the coded ones first

    @property
    def floor(self) -> float:
        """What the row's own squared error adds to a rank's variance, as a squared distance."""
        return (_OWN_SHARE * self.squared / self.on_axis) ** 2


def rough_noise(codec: FittedCodec, bits: BitWeights) -> tuple[Noise, Noise]:
    """Return the rough estimate's noise against the full estimate, and against the original row."""
    scheme, held_out = codec.scheme, codec.scheme.calibration
    spreads, misses = scheme.spreads.astype(float) ** 2, scheme.misses.astype(float) ** 2
    coding = misses * ERRORS[scheme.rates]
    # The rough estimate leaves out the trellis's parities, and the prediction.
    unread = bits.squared_misses + spreads - misses

    # The axes without bits share the rest of the held-out error. Their variances are taken to fall
    # geometrically from that of the narrowest coded axis.
    squared = max(codec.relative_error, coding.sum())
    rest, count = squared - coding.sum(), codec.n_features - scheme.coded
    left = np.exp(-np.arange(count) * spreads.min() / (rest + 1e-200))
    left *= rest / max(left.sum(), 1)
    predicted = left * max(held_out.spe.sum() / (held_out.decoded_spe.sum() + 1e-300) - 1, 0)

    # Each axis counts by the rows' variance on it, since a query's offset has the same shape.
    weights, from_full = np.append(spreads, left + predicted), np.append(unread, predicted)
    # The rough estimate is poor for the outermost levels, which the rows of a new topic often have.
    extreme = np.sort(bits.worst_misses)[-_EXTREME_AXES:].sum()

    def noise(variances: Array) -> Noise:
        on_axis, squared = np.average(variances, weights=weights) ** 0.5, variances.sum()
        most_squared = MOST_ERROR * squared + extreme
        return Noise(float(on_axis), float(squared), float(most_squared), variances)

    return noise(from_full), noise(from_full + np.append(coding, left))


class Cutoff(NamedTuple):
    """The rank that a row's interval must reach, and how far intervals reach near that rank."""

    rank: np.float32
    slack: np.float32  # the reach of a row of scale 1
    least: np.float32  # the reach of any row, for errors that do not shrink with its scale
    shortfall: np.float32  # how far the cutoff is below the rank of the query itself


@inline
def upper_ends(ranks: Any, scales: Any, cutoff: Cutoff, intervals: Intervals) -> Any:
    """Return the upper ends of sixteen rows' intervals."""
    # A row that lies within its own coding error of the query may be the query itself.
    as_copy = scales * scales * intervals.own_error - cutoff.shortfall
    return ranks + maximum(maximum(scales * cutoff.slack, cutoff.least), as_copy)


@helper
def prune(
    candidates: Candidates, n: int, intervals: Intervals, query: Query, spare: int
) -> tuple[int, Cutoff]:
    """Set the cutoff from n candidates, and drop those whose intervals do not reach it.

    The cutoff is found sooner if `spare` more than k lower ends may pass it. Returns the number of
    candidates left, and the cutoff.
    """
    ranks, scales, ends = candidates.ranks, candidates.scales, candidates.ends
    for at in range(0, n, LANES):
        distances = _distances(load(ranks, at), intervals, query.span)
        below = maximum(load(scales, at) * distances, query.rounding) * intervals.below
        store(ends, at, load(ranks, at) - below)
    lowest = bracket(ends, n, intervals.k, spare)[0] - intervals.blur
    cutoff = Cutoff(
        lowest,
        greatest(_distances(splat(lowest), intervals, query.span)) * intervals.above,
        query.rounding * intervals.above,
        np.float32(max(query.ceiling - lowest, 0)),
    )
    for at in range(0, n, LANES):
        store(ends, at, upper_ends(load(ranks, at), load(scales, at), cutoff, intervals))

    # Rows that tie at the cutoff stay as long as there is room.
    sure, room = lowest, intervals.most - count_above(ends, n, lowest)
    if room < 0:
        lowest, sure = bracket(ends, n, intervals.most, intervals.most >> 3)
        room = intervals.most - count_above(ends, n, sure)
    kept = 0
    for i in range(n):  # without a branch, which could not be predicted
        ranks[kept], scales[kept], candidates.rows[kept] = ranks[i], scales[i], candidates.rows[i]
        ties = (lowest <= ends[i]) & (ends[i] <= sure) & (room > 0)
        room -= ties
        kept += ties | (ends[i] > sure)
    return min(kept, intervals.most), Cutoff(lowest, cutoff.slack, cutoff.least, cutoff.shortfall)


@inline
def _distances(ranks: Any, intervals: Intervals, span: float) -> Any:
    floor = intervals.floor * min(span, 1)  # a zero query, with which every row ties, has none
    return square_root(maximum(splat(span) - ranks * intervals.slope, 0) + floor)
