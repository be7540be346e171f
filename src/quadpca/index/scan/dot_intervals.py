"""How far a rough rank may be from the true one under the dot product.

By distance, only the query's offset from a row meets the row's error. Under dot the whole query
does, and the best rows are not typical ones. Three doubts add in squares:

1. Each axis's error, times the query's coordinate there. Queries often lie nearly along the mean,
   so an average over the axes would not do.
2. A query of a new topic has more of its length on the axes without bits than familiar rows have.
   So have that topic's rows, and their rough products all lack that share.
3. The best rows are those whose offsets from their centroids point along the query. Such a query
   also meets the part of the offset that the code left out.
"""

from typing import Any, NamedTuple

import numpy as np

from quadpca._data.types import FLOAT32
from quadpca._simd.compiling import inline
from quadpca._simd.pointers import Pointer
from quadpca._simd.vectors import maximum, square_root
from quadpca.codec.levels import ERRORS
from quadpca.codec.scheme import Scheme
from quadpca.index.scan.shortlist import MOST_ERROR, Noise

# The share of an outer level that the rough estimate leaves out, however many bits its axis has.
# The best rows are at those levels.
_OUTER_SHARE = 0.25


class DotNoise(NamedTuple):
    """What a search under dot needs to know of a codec. Other metrics leave it at zero."""

    by_axis: Pointer  # the error's variance ÷ ε² on each coded axis, and then on any other
    most_uncoded: np.float32  # the share of a familiar query's squared length on the others
    # These two are in reaches of an interval.
    length: np.float32  # of a usual row
    aligned: np.float32  # what a rough product of 1 with a row's offset may lack
    longest: float  # in the codec's unit: a usual row of the cluster farthest from zero


def dot_noises(
    scheme: Scheme, noises: tuple[Noise, Noise], deviations: float
) -> tuple[DotNoise, DotNoise]:
    """Restate both results of `rough_noise`, for intervals that reach so many deviations."""
    frame, coded = scheme.frame, scheme.coded
    if frame.metric != "dot":
        zero = np.float32(0)
        return (DotNoise(np.zeros(1, FLOAT32), zero, zero, zero, 0.0),) * 2
    squared_length = 1 + frame.mean @ frame.mean / frame.unit**2
    centroid_squares = (scheme.centroids + frame.axes @ frame.mean / frame.unit) ** 2
    longest = np.hypot(np.sqrt(centroid_squares.sum(axis=1).max()), np.linalg.norm(scheme.spreads))

    # The mean square on each axis of a row's codebook entries, and of its whole path.
    entries = np.mean(scheme.codebooks**2, axis=1, dtype=float).sum(axis=0)
    paths = entries + centroid_squares.mean(axis=0)
    coded_offset = entries.sum() + scheme.misses.astype(float) ** 2 @ (1 - ERRORS[scheme.rates])

    def restated(noise: Noise, most_uncoded: float) -> DotNoise:
        reach = deviations * noise.on_axis
        on_coded, others = np.split(noise.variances, [coded])
        on_other = others @ others / (others.sum() + 1e-300)  # weighted as the queries are
        return DotNoise(
            by_axis=(np.append(on_coded, on_other) / noise.on_axis**2).astype(FLOAT32),
            most_uncoded=np.float32(most_uncoded),
            length=np.float32(np.sqrt(squared_length) / reach),
            aligned=np.float32((noise.squared / coded_offset + _OUTER_SHARE) / reach),
            longest=float(longest),
        )

    from_full, from_original = noises
    uncoded = (paths[coded:].sum() + from_original.variances[coded:].sum()) / squared_length
    # Without originals the second doubt is idle, since full estimates lack that share too.
    return restated(from_full, 1), restated(from_original, MOST_ERROR * uncoded)


@inline
def dot_span(noise: DotNoise, v: Pointer, n_coded: int, squared_length: float) -> float:
    """Return the first two doubts at scale 1, as the squared distance that would give as much."""
    span, uncoded = 0.0, squared_length
    for j in range(n_coded):
        span += v[j] * v[j] * noise.by_axis[j]
        uncoded -= v[j] * v[j]
    lacking = np.maximum(uncoded - noise.most_uncoded, 0) * noise.length
    return span + max(uncoded, 0) * noise.by_axis[n_coded] + lacking * lacking


@inline
def widened(scales: Any, offset_products: Any, widening: float) -> Any:
    """Add the third doubt to sixteen rows' scales. `widening` is 0 under other metrics."""
    if widening == 0:
        return scales
    aligned = maximum(offset_products * widening, 0)
    return square_root(scales * scales + aligned * aligned)
