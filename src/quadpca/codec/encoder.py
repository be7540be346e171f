"""Turn rows into codes: choose each row's path and header, and trellis-code what they leave."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from quadpca._data.types import FLOAT32, Array
from quadpca._linalg.subspace import squared_norms
from quadpca.codec.beam import path_sums
from quadpca.codec.bits import write_fields
from quadpca.codec.levels import ERRORS
from quadpca.codec.scheme import Parts, Scheme
from quadpca.codec.trellis import quantise

# A row has overrun the trellis's range if its error is this many times what is expected at its
# scale. Chance alone seldom does that.
_OVERRUN = 1.7
# The factors by which a retry changes a row's scale, half a bit apart. They end near 100, past
# which a spike on one axis would leave no precision for the others.
_WIDENINGS = [1.4**step for step in range(15)]
# A row that is coded from the mean needs a scale for what the codebooks leave, which is unknown.
_NARROWINGS = [1.4**-step for step in range(1, 10)]
# A row is strange if its scale is above this share of the widest mode's. That mode's scale is 1.8
# times that of nearly all familiar rows.
_STRANGE = 2 / 3
# A prediction has misled a row if it multiplies the squared offset by more than this. A smaller
# harm is not worth coding the row again.
_MISLED = 1.02
_JUDGED_AXES = 64  # the least of the tail's axes on which that harm is measured


@dataclass
class Coded(Parts):
    """Codes, with the parts that they decode to."""

    codes: Array

    @classmethod
    def stack(cls, blocks: list[Self]) -> Self:
        return cls(*map(np.vstack, zip(*(vars(block).values() for block in blocks), strict=True)))

    def misses(self, Y: Array) -> Array:
        return Y - self.total()

    def update(self, rows: Array, other: Self, chosen: Array) -> None:
        """Replace these rows by the `chosen` rows of `other`."""
        for mine, theirs in zip(vars(self).values(), vars(other).values(), strict=True):
            mine[rows] = theirs[chosen]


def encode(scheme: Scheme, X: Array, with_parts: bool = True) -> Coded:
    """Code rows that are in their own units.

    `with_parts=False` gives the same codes sooner, but leaves their predictions incomplete.
    """
    coded = encode_coordinates(scheme, scheme.frame.project(X), with_parts)
    if scheme.frame.metric == "cosine":
        header = scheme.header
        coded.codes[~X.any(axis=1)] = header.blank_codes(np.array([header.zero]), scheme.n_bytes)
    return coded


def encode_coordinates(scheme: Scheme, Y: Array, with_parts: bool = True) -> Coded:
    """Code rows that are in the frame, first in the usual way, and then again if that went badly.

    A large value can overrun its axis's range, a prediction can mislead, and a row can lie far
    from every path. Such rows are tried in other ways, and keep their best code.
    """
    header = scheme.header
    paths = _best_paths(scheme, Y)
    predicting = scheme.predictor is not None
    # Only the coded axes need their prediction, and in a short code those are few.
    reach = max(scheme.coded, scheme.head + _JUDGED_AXES)
    best = _attempt(scheme, Y, paths, predicting, reach=None if with_parts else reach)
    overran, misled, strange = _diagnose(scheme, Y, best, reach)

    suspects = np.flatnonzero(overran | misled | strange)
    if not with_parts:  # the suspects' errors need their whole predictions
        scheme.predict(suspects[header.predicted[header.read(best.codes[suspects])]], best)
    errors = np.zeros(len(Y))
    errors[suspects] = squared_norms(Y[suspects] - best.total(suspects))

    def retry(
        chosen: Array, attempt: Callable[[Array, float], Coded], widenings: Sequence[float]
    ) -> None:
        """Code the chosen rows at each widening in turn, for as long as a row's error falls."""
        rows = np.flatnonzero(chosen)
        last = np.full(len(rows), np.inf)
        for widening in widenings:
            if not len(rows):
                break
            other = attempt(rows, widening)
            new = squared_norms(other.misses(Y[rows]))
            better = new < errors[rows]
            best.update(rows[better], other, better)
            errors[rows[better]] = new[better]
            falling = new <= 1.001 * last  # two widenings can round to one scale
            rows, last = rows[falling], new[falling]

    def along_path(predicted: bool) -> Callable[[Array, float], Coded]:
        return lambda rows, widening: _attempt(scheme, Y[rows], paths[rows], predicted, widening)

    def from_mean(rows: Array, widening: float) -> Coded:
        return _code(scheme, Y[rows], *_outside(scheme, Y[rows], widening))

    retry(overran, along_path(predicting), _WIDENINGS[1:])
    if predicting:
        retry(overran, along_path(False), _WIDENINGS)
        retry(misled & ~overran, along_path(False), [1.0])
    retry(strange, from_mean, _NARROWINGS)
    return best


def row_scales(offsets: Array, spreads: Array) -> Array:
    """Each row's scale: the root mean square of its offset on the coded axes, in spreads."""
    relative = offsets[:, : len(spreads)] / spreads
    return np.sqrt(np.einsum("ij,ij->i", relative, relative, dtype=float) / len(spreads))


def _best_paths(scheme: Scheme, Y: Array) -> Array:
    """Of each row's finalists, the one that ends nearest to it once the trellis has run."""
    finalists = scheme.paths(Y)
    if len(finalists) == 1:
        return finalists[0]
    errors = np.full(finalists.shape[:2], np.inf)
    for paths, path_errors in zip(finalists, errors, strict=True):
        rows = paths[:, 0] == finalists[0, :, 0]  # keep the cluster that the beam chose
        coded = _attempt(scheme, Y[rows], paths[rows], scheme.predictor is not None)
        path_errors[rows] = squared_norms(coded.misses(Y[rows]))
    return finalists[errors.argmin(axis=0), np.arange(len(Y))]


def _diagnose(scheme: Scheme, Y: Array, coded: Coded, reach: int) -> tuple[Array, Array, Array]:
    """Three masks of rows that another attempt might code better: overran, misled and strange.

    Strange rows are so unlike the training rows that the codebooks may suit them at another gain.
    """
    header, headers = scheme.header, scheme.header.read(coded.codes)
    predictions = coded.predictions[:, :reach]
    offsets = Y[:, :reach] - coded.centroids[:, :reach] - coded.shared[:, :reach]
    left = offsets - predictions
    misled = np.vecdot(left, left) > _MISLED * np.vecdot(offsets, offsets)
    misses = left[:, : scheme.coded] - coded.residuals[:, : scheme.coded]
    scales = header.scales[headers]
    expected = scales**2 * (scheme.misses**2 @ ERRORS[scheme.rates])
    overran = np.vecdot(misses, misses) > _OVERRUN * expected
    strange = (headers > header.zero) | (scales > _STRANGE * header.mode_scales.max())
    return overran, misled, strange & (len(scheme.codebooks) > 0)


def _attempt(
    scheme: Scheme,
    Y: Array,
    paths: Array,
    predicted: bool,
    widening: float = 1.0,
    reach: int | None = None,
) -> Coded:
    """Code the rows along these paths, or from the mean where no mode has a scale for them.

    `widening` multiplies each row's scale. `reach` is the axis to predict up to, or None for all.
    """
    header = scheme.header
    clusters, entries = paths[:, 0], paths[:, 1:].copy()
    offsets = Y - path_sums(scheme.centroids, scheme.codebooks, paths)
    headers, fits = header.choose(clusters, widening * row_scales(offsets, scheme.misses), False)
    if predicted:
        scales = widening * row_scales(offsets, scheme.spreads)
        with_prediction, fits_with_it = header.choose(clusters, scales, True)
        headers = np.where(fits_with_it, with_prediction, headers)
        fits |= fits_with_it

    # A row that is very near the mean, such as a tiny one, is coded far more finely from there.
    nearer_the_mean = np.vecdot(Y, Y) < np.vecdot(offsets, offsets)
    from_mean = widening * row_scales(Y[nearer_the_mean], scheme.misses)
    fits[nearer_the_mean] &= from_mean > header.mode_scales.min() / 2
    if not fits.all():
        headers[~fits], entries[~fits] = _outside(scheme, Y[~fits], widening)
    return _code(scheme, Y, headers, entries, reach)


def _outside(scheme: Scheme, Y: Array, widening: float) -> tuple[Array, Array]:
    """The headers and entries that code these rows from the mean."""
    header = scheme.header
    headers = header.outside(widening * row_scales(Y, scheme.misses))
    paths = scheme.paths(Y / header.gains[headers, None], header.clusters[headers, None])[0]
    return headers, paths[:, 1:].copy()


def _code(
    scheme: Scheme, Y: Array, headers: Array, entries: Array, reach: int | None = None
) -> Coded:
    """Trellis-code the head, predict the tail from it, and trellis-code what that misses."""
    header = scheme.header
    codes = header.blank_codes(headers, scheme.n_bytes)
    write_fields(codes, header.bits, scheme.entry_bits, entries)
    parts = scheme.coarse_parts(header.clusters[headers], entries, header.gains[headers])
    coded = Coded(**vars(parts), codes=codes)
    offsets = Y - coded.centroids - coded.shared
    scales = header.scales[headers, None]
    states = np.zeros(len(offsets), np.intp)
    weights = scheme.steps**2 * scheme.importance
    weights = (weights / weights.max()).astype(FLOAT32)

    def code_axes(axes: slice) -> None:
        steps = scales * scheme.steps[axes]
        levels = (offsets[:, axes] - coded.predictions[:, axes]) / steps
        first_bit = scheme.first_bit + int(scheme.rates[: axes.start].sum())
        rates = scheme.rates[axes].astype(np.intp)
        quantise(levels, weights[axes], rates, first_bit, states, codes)
        np.multiply(levels, steps, out=coded.residuals[:, axes])

    if scheme.head:
        code_axes(slice(0, scheme.head))
        scheme.predict(np.flatnonzero(header.predicted[headers]), coded, reach)
    code_axes(slice(scheme.head, scheme.coded))
    return coded
