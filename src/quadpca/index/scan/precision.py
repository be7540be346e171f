"""Where a query's products with a codec's rows may be taken roughly.

Coding already adds noise to every score. A short cut is taken where it adds only a little more.
"""

import numpy as np

from quadpca._data.types import Array
from quadpca._simd.products import round_rows
from quadpca.codec.levels import ERRORS
from quadpca.codec.scheme import Scheme

_FREE_PRODUCTS = 2**17  # a query's, which take about a microsecond even in floats
_ROUNDING_NOISE = 0.15  # the most that rounding to bytes may add to a score's variance
_TRUNCATION_NOISE = 0.15  # and leaving out the last axes


def bytes_will_do(scheme: Scheme, rows: Array, first_axis: int) -> bool:
    """Whether these rows' products with typical queries may be taken in 8-bit integers."""
    if rows.size <= _FREE_PRODUCTS:
        return False
    V = _typical_queries(scheme)[:, first_axis:]
    sample = rows[:: len(rows) // 256 + 1]
    (A, a), (B, b) = round_rows(V), round_rows(sample)
    variance = np.mean((V @ sample.T - (A * a[:, None]) @ (B * b[:, None]).T) ** 2)
    if first_axis:  # a prediction adds all the forms up, each times a feature of about 1
        variance *= len(rows)
    return bool(variance <= _ROUNDING_NOISE * _coding_noise(scheme))


def telling_axes(scheme: Scheme) -> int:
    """How many leading axes settle the products with the centroids and the codebooks, for a
    search that reranks. Those vectors have little on the last axes."""
    frame, tables = scheme.frame, (scheme.centroids, *scheme.codebooks)
    vectors = np.sum([np.mean(table**2, axis=0, dtype=float) for table in tables], axis=0)
    queries = vectors + np.pad(scheme.spreads**2, (0, len(vectors) - scheme.coded), "edge")
    if not frame.by_distance:  # a query is then of unit length, with the mean left in
        mean = frame.axes @ frame.mean / frame.unit
        queries = (queries + mean**2) / (1 + frame.mean @ frame.mean / frame.unit**2)
    lost = np.cumsum((vectors * queries)[::-1])[::-1]  # the variance, if the axes from here go
    return int(np.count_nonzero(lost > _TRUNCATION_NOISE * _coding_noise(scheme)))


def _typical_queries(scheme: Scheme) -> Array:
    frame, rng = scheme.frame, np.random.default_rng(0)
    typical = np.sum([rng.choice(table, 64) for table in (scheme.centroids, *scheme.codebooks)], 0)
    typical[:, : scheme.coded] += scheme.spreads * rng.standard_normal((64, scheme.coded))
    return frame.queries(frame.restore(typical))[0] @ frame.axes.T


def _coding_noise(scheme: Scheme) -> float:
    """The variance that coding adds to a query's product with a near row, at least."""
    frame = scheme.frame
    # A mean that all rows share lengthens a query, but tells no rows apart.
    personal = 1 if frame.by_distance else frame.unit**2 / (frame.unit**2 + frame.mean @ frame.mean)
    return float(personal * (scheme.spreads * scheme.misses) ** 2 @ ERRORS[scheme.rates])
