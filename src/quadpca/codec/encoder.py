"""Choose each row's header, and code it."""

from dataclasses import dataclass

import numpy as np

from quadpca._data.types import FLOAT32, Array
from quadpca._linalg.subspace import squared_norms
from quadpca.codec.beam import add_entries
from quadpca.codec.bits import write_fields
from quadpca.codec.clusters import nearest
from quadpca.codec.levels import ERRORS
from quadpca.codec.scheme import Parts, Scheme
from quadpca.codec.trellis import quantise

_SUSPECT = 1.7  # times the error expected at the row's scale
_WIDER = 1.4
_JUDGED_AXES = 64  # of the tail, at least, to tell whether a prediction misleads


@dataclass
class Coded(Parts):
    """Codes, and what `Scheme.parts` would make of them."""

    codes: Array

    def misses(self, Y: Array) -> Array:
        return Y - self.total()

    def update(self, rows: Array, other: "Coded", chosen: Array) -> None:
        for mine, theirs in zip(vars(self).values(), vars(other).values(), strict=True):
            mine[rows] = theirs[chosen]


def encode(scheme: Scheme, X: Array, whole: bool = True) -> Coded:
    """Without `whole`, the codes are the same, but their predictions are left incomplete."""
    coded = encode_coordinates(scheme, scheme.frame.project(X), whole)
    if scheme.frame.metric == "cosine":
        zero = ~X.any(axis=1)
        coded.codes[zero] = scheme.header.blank_codes(
            np.array([scheme.header.zero]), scheme.n_bytes
        )
    return coded


def encode_coordinates(scheme: Scheme, Y: Array, whole: bool = True) -> Coded:
    """Code every row the likeliest way, then look for a better way for those that went badly.

    A prediction can mislead on an unfamiliar row, and a large value can overrun its axis's range.
    Such rows are tried without prediction and at ever wider scales, and keep their best code.
    """
    header, coded = scheme.header, scheme.coded
    clusters = nearest(Y, scheme.centroids[:-1])
    predicting = scheme.predictor is not None
    # Coding needs only the start of the prediction, which at few bytes is a small part of it.
    reach = max(coded, len(scheme.variances) + _JUDGED_AXES)
    best = _attempt(scheme, Y, clusters, predicting, 1, None if whole else reach)
    headers, misses, guess = (
        header.read(best.codes),
        best.misses(Y)[:, :coded],
        best.predictions[:, :reach],
    )
    expected = header.scales[headers] ** 2 * (scheme.misses**2 @ ERRORS[scheme.rates])
    overran = np.vecdot(misses, misses) > _SUSPECT * expected
    misled = np.vecdot(guess, 2 * (Y - best.centroids - best.shared)[:, :reach] - guess) < 0
    if not (suspect := overran | misled).any():
        return best

    scheme.predict(suspect & header.predicted[headers], best)
    errors = squared_norms(best.misses(Y))
    retries = [(overran, predicting, _WIDER)] + [(suspect, False, 1.0)] * predicting
    for suspects, predicted, widening in retries:
        rows, last = np.flatnonzero(suspects), np.inf
        while len(rows):
            other = _attempt(scheme, Y[rows], clusters[rows], predicted, widening)
            new = squared_norms(other.misses(Y[rows]))
            better = new < errors[rows]
            best.update(rows[better], other, better)
            errors[rows[better]] = new[better]
            going_on = overran[rows] & (new <= 1.001 * last) & (widening < 100)
            rows, last, widening = rows[going_on], new[going_on], widening * _WIDER
    return best


def row_scales(residuals: Array, spreads: Array) -> Array:
    """Each row's size on the coded axes, where a typical row has 1."""
    relative = residuals[:, : len(spreads)] / spreads
    return np.sqrt(np.einsum("ij,ij->i", relative, relative, dtype=float) / len(spreads))


def _attempt(
    scheme: Scheme,
    Y: Array,
    clusters: Array,
    predicted: bool,
    widening: float,
    reach: int | None = None,
) -> Coded:
    header = scheme.header
    entries = _choose_entries(scheme, Y, clusters)
    offsets = Y - scheme.centroids[clusters]
    add_entries(scheme.codebooks, entries, np.full(len(Y), -1, FLOAT32), offsets)
    headers, fits = header.choose(clusters, widening * row_scales(offsets, scheme.misses), False)
    if predicted:
        with_it, fits_it = header.choose(
            clusters, widening * row_scales(offsets, scheme.spreads), True
        )
        headers, fits = np.where(fits_it, with_it, headers), fits | fits_it
    from_mean = widening * row_scales(Y, scheme.misses)
    fits &= from_mean > header.mode_scales.min() / 2
    headers = np.where(fits, headers, header.outside(from_mean))
    outside = headers[~fits]
    shrunk = Y[~fits] / header.gains[outside, None]
    entries[~fits] = _choose_entries(scheme, shrunk, header.clusters[outside])
    return _code(scheme, Y, headers, entries, reach)


def _choose_entries(scheme: Scheme, Y: Array, clusters: Array) -> Array:
    if not len(scheme.codebooks):
        return np.empty((len(Y), 0), np.intp)
    starts = clusters.reshape(-1, 1)
    return scheme.beam.search(scheme.beam.costs(Y), starts, np.zeros(starts.shape))[1]


def _code(scheme: Scheme, Y: Array, headers: Array, entries: Array, reach: int | None) -> Coded:
    """`reach` is the number of axes to predict up to, or None for all."""
    header, predictor = scheme.header, scheme.predictor
    codes, states = header.blank_codes(headers, scheme.n_bytes), np.zeros(len(Y), np.intp)
    write_fields(codes, header.bits, scheme.entry_bits, entries)
    coded = Coded(**vars(scheme.coarse_parts(headers, entries)), codes=codes)
    offsets = Y - coded.centroids - coded.shared
    weights = scheme.steps**2 * scheme.importance

    def code_axes(axes: slice) -> None:
        steps = header.scales[headers, None] * scheme.steps[axes]
        values = (offsets[:, axes] - coded.predictions[:, axes]) / steps
        first_bit = scheme.first_bit + int(scheme.rates[: axes.start].sum())
        relative = (weights[axes] / weights.max()).astype(FLOAT32)
        quantise(values, relative, scheme.rates[axes].astype(np.intp), first_bit, states, codes)
        coded.residuals[:, axes] = values * steps

    q = 0 if predictor is None else predictor.q
    if predictor is not None:
        code_axes(slice(0, q))
        scheme.predict(header.predicted[headers], coded, reach)
    code_axes(slice(q, scheme.coded))
    return coded
