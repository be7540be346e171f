"""Choose each row's header, and code it."""

from dataclasses import dataclass

import numpy as np

from quadpca._core.types import FLOAT32, Array
from quadpca.codec.clusters import nearest
from quadpca.codec.levels import ERRORS
from quadpca.codec.scheme import Scheme
from quadpca.codec.trellis import quantise

_SUSPECT = 1.7  # times the error expected at the row's scale
_WIDER = 1.4


@dataclass
class Coded:
    """Codes, and what `Scheme.parts` would make of them."""

    codes: Array
    centroids: Array
    residuals: Array
    predictions: Array

    def misses(self, Y: Array) -> Array:
        return Y - self.centroids - self.residuals - self.predictions

    def update(self, rows: Array, other: "Coded", chosen: Array) -> None:
        for mine, theirs in zip(vars(self).values(), vars(other).values(), strict=True):
            mine[rows] = theirs[chosen]


def encode(scheme: Scheme, X: Array) -> Coded:
    coded = encode_coordinates(scheme, scheme.frame.project(X))
    if scheme.frame.metric == "cosine":
        zero = ~X.any(axis=1)
        coded.codes[zero] = scheme.header.blank_codes(
            np.array([scheme.header.zero]), scheme.n_bytes
        )
    return coded


def encode_coordinates(scheme: Scheme, Y: Array) -> Coded:
    """Code every row the likeliest way, then look for a better way for those that went badly.

    A prediction can mislead on an unfamiliar row, and a large value can overrun its axis's range.
    Such rows are tried without prediction and at ever wider scales, and keep their best code.
    """
    header, coded = scheme.header, scheme.coded
    clusters = nearest(Y, scheme.centroids[:-1])
    predicting = scheme.predictor is not None
    best = _attempt(scheme, Y, clusters, predicting, 1)
    misses = best.misses(Y)
    errors = np.vecdot(misses, misses)
    expected = header.scales[header.read(best.codes)] ** 2 * (
        scheme.misses**2 @ ERRORS[scheme.rates]
    )
    overran = np.vecdot(misses[:, :coded], misses[:, :coded]) > _SUSPECT * expected
    misled = np.vecdot(best.predictions, 2 * (Y - best.centroids) - best.predictions) < 0

    retries = [(overran, predicting, _WIDER)] + [(overran | misled, False, 1.0)] * predicting
    for suspects, predicted, widening in retries:
        rows, last = np.flatnonzero(suspects), np.inf
        while len(rows):
            other = _attempt(scheme, Y[rows], clusters[rows], predicted, widening)
            misses = other.misses(Y[rows])
            new = np.vecdot(misses, misses)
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


def _attempt(scheme: Scheme, Y: Array, clusters: Array, predicted: bool, widening: float) -> Coded:
    header = scheme.header
    offsets = Y - scheme.centroids[clusters]
    headers, fits = header.choose(clusters, widening * row_scales(offsets, scheme.misses), False)
    if predicted:
        with_it, fits_it = header.choose(
            clusters, widening * row_scales(offsets, scheme.spreads), True
        )
        headers, fits = np.where(fits_it, with_it, headers), fits | fits_it
    from_mean = widening * row_scales(Y, scheme.misses)
    fits &= from_mean > header.mode_scales.min() / 2
    return _code(scheme, Y, np.where(fits, headers, header.outside(from_mean)))


def _code(scheme: Scheme, Y: Array, headers: Array) -> Coded:
    header, predictor = scheme.header, scheme.predictor
    codes, states = header.blank_codes(headers, scheme.n_bytes), np.zeros(len(Y), np.intp)
    centroids = scheme.centroids[header.clusters[headers]]
    residuals, predictions = np.zeros_like(Y), np.zeros_like(Y)
    weights = scheme.steps**2 * scheme.importance

    def code_axes(axes: slice) -> None:
        steps = header.scales[headers, None] * scheme.steps[axes]
        values = (Y[:, axes] - centroids[:, axes] - predictions[:, axes]) / steps
        first_bit = header.bits + int(scheme.rates[: axes.start].sum())
        relative = (weights[axes] / weights.max()).astype(FLOAT32)
        quantise(values, relative, scheme.rates[axes].astype(np.intp), first_bit, states, codes)
        residuals[:, axes] = values * steps

    q = 0 if predictor is None else predictor.q
    if predictor is not None:
        code_axes(slice(0, q))
        on = header.predicted[headers]
        predictions[on, q:] = predictor(centroids[on, :q] + residuals[on, :q])
    code_axes(slice(q, scheme.coded))
    return Coded(codes, centroids, residuals, predictions)
