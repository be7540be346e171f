"""Decide how roughly a query's products with a codec's vectors may be taken.

Coding already adds noise to every score. A short cut is taken where it adds only a little more.
"""

import numpy as np

from quadpca._data.types import Array
from quadpca._simd.products import ROUNDED_PRECISIONS, Precision, round_rows, roundings
from quadpca.codec.levels import ERRORS
from quadpca.codec.scheme import Scheme

_FREE_PRODUCTS = 2**17  # multiplications take about a microsecond, even in floats
_ADDED_NOISE = 0.15  # the share that one short cut may add to the variance of a score's error


def quickest_precision(scheme: Scheme, rows: Array, first_axis: int) -> tuple[Precision, float]:
    """Return the quickest precision that will do for these rows' products with typical queries.

    The rows are the codec's vectors or, if they start at a later axis, its predictor's weights.
    The second result is the variance that this precision adds to a product.
    """
    if rows.size <= _FREE_PRODUCTS:
        return Precision.HALVES, 0.0
    V = _typical_queries(scheme)[:, first_axis:]
    sample = rows[:: len(rows) // 256 + 1]
    for precision in ROUNDED_PRECISIONS:
        (A, a), (B, b) = map(round_rows, (sample, V), roundings(precision))
        variance = np.mean((sample @ V.T - (A * a[:, None]) @ (B * b[:, None]).T) ** 2)
        if first_axis:  # a prediction adds all these products up, each times a feature of about 1
            variance *= len(rows)
        if variance <= _ADDED_NOISE * _coding_noise(scheme):
            return precision, float(variance)
    return Precision.HALVES, 0.0


def axes_needed(scheme: Scheme) -> int:
    """Return how many leading axes a reranked search needs for its products with the vectors.

    The centroids and the codebooks have little on the last axes.
    """
    frame, tables = scheme.frame, (scheme.centroids, *scheme.codebooks)
    vectors = np.sum([np.mean(table**2, axis=0, dtype=float) for table in tables], axis=0)
    queries = vectors + np.pad(scheme.spreads**2, (0, len(vectors) - scheme.coded), "edge")
    if not frame.by_distance:  # a query is then of unit length, with the mean left in
        mean = frame.axes @ frame.mean / frame.unit
        queries = (queries + mean**2) / (1 + frame.mean @ frame.mean / frame.unit**2)
    lost = np.cumsum((vectors * queries)[::-1])[::-1]  # the variance of dropping each axis onwards
    return int(np.count_nonzero(lost > _ADDED_NOISE * _coding_noise(scheme)))


def _typical_queries(scheme: Scheme) -> Array:
    """Draw 64 queries from the codec's own model of the rows, on its axes."""
    frame, rng = scheme.frame, np.random.default_rng(0)
    typical = np.sum([rng.choice(table, 64) for table in (scheme.centroids, *scheme.codebooks)], 0)
    typical[:, : scheme.coded] += scheme.spreads * rng.standard_normal((64, scheme.coded))
    return frame.queries(frame.restore(typical))[0] @ frame.axes.T


def _coding_noise(scheme: Scheme) -> float:
    """Return the least variance that coding adds to a query's product with a near row."""
    frame = scheme.frame
    # A mean that all rows share lengthens a query, but tells no rows apart.
    useful = 1 if frame.by_distance else frame.unit**2 / (frame.unit**2 + frame.mean @ frame.mean)
    return float(useful * (scheme.spreads * scheme.misses) ** 2 @ ERRORS[scheme.rates])
