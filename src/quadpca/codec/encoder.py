"""Choose each row's path and header, and code what they leave."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from quadpca._data.types import FLOAT32, Array
from quadpca._linalg.subspace import squared_norms
from quadpca.codec.bits import write_fields
from quadpca.codec.levels import ERRORS
from quadpca.codec.scheme import Parts, Scheme
from quadpca.codec.trellis import quantise

_SUSPECT = 1.7  # times the error expected at the row's scale: beyond what chance does to a row
_WIDER = 1.4  # each retry's scale over the last: half a bit
_WIDEST = 100  # past this, a spike on one axis would leave no precision for the others
_JUDGED_AXES = 64  # of the tail, at least, to tell whether a prediction misleads


@dataclass
class Coded(Parts):
    """Codes, and what `Scheme.parts` would make of them."""

    codes: Array

    @classmethod
    def stack(cls, blocks: list[Self]) -> Self:
        return cls(*map(np.vstack, zip(*(vars(block).values() for block in blocks), strict=True)))

    def misses(self, Y: Array) -> Array:
        return Y - self.total()

    def update(self, rows: Array, other: Self, chosen: Array) -> None:
        for mine, theirs in zip(vars(self).values(), vars(other).values(), strict=True):
            mine[rows] = theirs[chosen]


def encode(scheme: Scheme, X: Array, whole: bool = True) -> Coded:
    """Without `whole`, the codes are the same, but their predictions are left incomplete."""
    coded = encode_coordinates(scheme, scheme.frame.project(X), whole)
    if scheme.frame.metric == "cosine":
        header = scheme.header
        coded.codes[~X.any(axis=1)] = header.blank_codes(np.array([header.zero]), scheme.n_bytes)
    return coded


def encode_coordinates(scheme: Scheme, Y: Array, whole: bool = True) -> Coded:
    """Code every row the likeliest way, then look for a better way for those that went badly.

    A prediction can mislead on an unfamiliar row, and a large value can overrun its axis's range.
    Such rows are tried without prediction and at ever wider scales, and keep their best code.
    """
    paths = _best_paths(scheme, Y)
    predicting = scheme.predictor is not None
    # Coding needs only the start of the prediction, which at few bytes is a small part of it.
    reach = max(scheme.coded, scheme.head + _JUDGED_AXES)
    best = _attempt(scheme, Y, paths, predicting, reach=None if whole else reach)
    overran, misled = _diagnose(scheme, Y, best, reach)

    suspects = np.flatnonzero(overran | misled)
    if not whole:
        predicted = scheme.header.predicted[scheme.header.read(best.codes[suspects])]
        scheme.predict(suspects[predicted], best)
    errors = np.zeros(len(Y))
    errors[suspects] = squared_norms(Y[suspects] - best.total(suspects))

    def retry(rows: Array, predicted: bool, widening: float) -> None:
        last = np.full(len(rows), np.inf)
        while len(rows):
            other = _attempt(scheme, Y[rows], paths[rows], predicted, widening)
            new = squared_norms(other.misses(Y[rows]))
            better = new < errors[rows]
            best.update(rows[better], other, better)
            errors[rows[better]] = new[better]
            going_on = overran[rows] & (new <= 1.001 * last) & (widening < _WIDEST)
            rows, last = rows[going_on], new[going_on]
            widening *= _WIDER

    retry(np.flatnonzero(overran), predicting, _WIDER)
    if predicting:
        retry(suspects, False, 1.0)
    return best


def row_scales(offsets: Array, spreads: Array) -> Array:
    """Each row's size on the coded axes, where a typical row has 1."""
    relative = offsets[:, : len(spreads)] / spreads
    return np.sqrt(np.einsum("ij,ij->i", relative, relative, dtype=float) / len(spreads))


def _best_paths(scheme: Scheme, Y: Array) -> Array:
    """Of each row's finalists, the one that ends nearest to it once the trellis has run."""
    finalists = scheme.paths(Y)
    if len(finalists) == 1:
        return finalists[0]
    errors = np.full(finalists.shape[:2], np.inf)
    for paths, found in zip(finalists, errors, strict=True):
        rows = paths[:, 0] == finalists[0, :, 0]  # the beam alone chooses the cluster
        coded = _attempt(scheme, Y[rows], paths[rows], scheme.predictor is not None)
        found[rows] = squared_norms(coded.misses(Y[rows]))
    return finalists[errors.argmin(axis=0), np.arange(len(Y))]


def _diagnose(scheme: Scheme, Y: Array, coded: Coded, reach: int) -> tuple[Array, Array]:
    """Which rows overran the trellis's range, and which the prediction led further off."""
    guesses = coded.predictions[:, :reach]
    offsets = Y[:, :reach] - coded.centroids[:, :reach] - coded.shared[:, :reach]
    left = offsets - guesses
    misled = np.vecdot(left, left) > np.vecdot(offsets, offsets)
    misses = left[:, : scheme.coded] - coded.residuals[:, : scheme.coded]
    scales = scheme.header.scales[scheme.header.read(coded.codes)]
    expected = scales**2 * (scheme.misses**2 @ ERRORS[scheme.rates])
    return np.vecdot(misses, misses) > _SUSPECT * expected, misled


def _attempt(
    scheme: Scheme,
    Y: Array,
    paths: Array,
    predicted: bool,
    widening: float = 1.0,
    reach: int | None = None,
) -> Coded:
    """Code the rows along these paths, or from the mean where no mode has a scale for them.

    `reach` is the number of axes to predict up to, or None for all.
    """
    header = scheme.header
    clusters, entries = paths[:, 0], paths[:, 1:].copy()
    parts = scheme.coarse_parts(clusters, entries)
    offsets = Y - parts.centroids - parts.shared
    headers, fits = header.choose(clusters, widening * row_scales(offsets, scheme.misses), False)
    if predicted:
        scales = widening * row_scales(offsets, scheme.spreads)
        with_prediction, fits_with_it = header.choose(clusters, scales, True)
        headers = np.where(fits_with_it, with_prediction, headers)
        fits |= fits_with_it

    from_mean = widening * row_scales(Y, scheme.misses)
    tiny = (from_mean < header.mode_scales.min() / 2) & (squared_norms(Y) < squared_norms(offsets))
    if (outside := tiny | ~fits).any():
        headers[outside] = header.outside(from_mean[outside])
        mean, gains = header.clusters[headers[outside]], header.gains[headers[outside]]
        entries[outside] = scheme.paths(Y[outside] / gains[:, None], mean[:, None])[0, :, 1:]
        parts = scheme.coarse_parts(header.clusters[headers], entries, header.gains[headers])
        offsets = Y - parts.centroids - parts.shared

    coded = Coded(**vars(parts), codes=header.blank_codes(headers, scheme.n_bytes))
    write_fields(coded.codes, header.bits, scheme.entry_bits, entries)
    _code_offsets(scheme, offsets, headers, coded, reach)
    return coded


def _code_offsets(
    scheme: Scheme, offsets: Array, headers: Array, coded: Coded, reach: int | None
) -> None:
    """Send the head through the trellis, predict the tail from it, and send the tail's miss."""
    scales = scheme.header.scales[headers, None]
    states = np.zeros(len(offsets), np.intp)
    weights = scheme.steps**2 * scheme.importance
    weights = (weights / weights.max()).astype(FLOAT32)

    def code_axes(axes: slice) -> None:
        steps = scales * scheme.steps[axes]
        levels = (offsets[:, axes] - coded.predictions[:, axes]) / steps
        first_bit = scheme.first_bit + int(scheme.rates[: axes.start].sum())
        rates = scheme.rates[axes].astype(np.intp)
        quantise(levels, weights[axes], rates, first_bit, states, coded.codes)
        np.multiply(levels, steps, out=coded.residuals[:, axes])

    if scheme.head:
        code_axes(slice(0, scheme.head))
        scheme.predict(np.flatnonzero(scheme.header.predicted[headers]), coded, reach)
    code_axes(slice(scheme.head, scheme.coded))
