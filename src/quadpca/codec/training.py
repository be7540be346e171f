"""Fit a codec: centroids and codebooks, bits and the predictor, and then how search scores."""

from dataclasses import dataclass, replace

import numpy as np

from quadpca._data.rows import Rows
from quadpca._data.types import FLOAT32, FLOAT64, Array
from quadpca._format.schema import array_bytes
from quadpca._linalg.calibration import Calibration
from quadpca._linalg.subspace import squared_norms
from quadpca.codec.allotment import Allotment, allot, with_predictors
from quadpca.codec.codebooks import Coarse, fit_coarse
from quadpca.codec.encoder import Coded, encode_coordinates
from quadpca.codec.header import OUTSIDE, Header
from quadpca.codec.levels import ERRORS, allot_bits
from quadpca.codec.sample import TrainingSet
from quadpca.codec.scheme import Scheme, Tuning
from quadpca.codec.settings import CodecSettings
from quadpca.codec.sizes import CALIBRATION_ROWS, SizeLimits, Sizes, choose_sizes
from quadpca.codec.tuning import tune

_PREDICTED_MODES = 10  # of fifteen; the rest are for rows that the predictor misleads
_WORTHWHILE = 0.01  # of the error: what a predictor, or codebooks, must save to earn their time
_MODEL_SHARES = (1 / 64, 1 / 16, 1 / 4, 1)  # of a corpus's codes: the sizes of model to try


@dataclass(frozen=True)
class _SchemeFit:
    scheme: Scheme
    error: float  # held-out and squared, in the rows' own units
    byte_worth: float  # how far one more byte a row would lower the logarithm of that error


@dataclass(frozen=True)
class _JudgedScheme:
    """A scheme that can code but is not yet tuned, and how it did on the held-out rows."""

    scheme: Scheme
    order: Array  # that it gives the sample's axes
    misses: Array  # (r,) the deviations that its trellis faces
    coded: Coded
    loss: float


def fit_scheme(
    rows: Rows, settings: CodecSettings, seed: int, corpus_size: int | None
) -> tuple[Scheme, float]:
    """The scheme, and its mean squared error on held-out rows."""
    sample = TrainingSet.of(rows, settings.metric, seed)
    most_bytes = settings.max_model_bytes or np.inf
    limits = SizeLimits(
        settings.bytes_for(rows.d), most_bytes, settings.max_codebooks, settings.quadratic
    )
    if corpus_size is None:
        fitted = _fit_within(sample, limits, seed)
    else:
        fitted = fit_smallest(sample, limits, seed, corpus_size)
    return fitted.scheme, fitted.error


def _fit_within(sample: TrainingSet, limits: SizeLimits, seed: int) -> _SchemeFit:
    sizes = _sizes(sample, limits)
    left_out = float(sample.variances[sizes.axes :].sum())
    sample = sample.leading(sizes.axes)

    bits = 8 * limits.n_bytes - Header.bits_for(sizes.clusters)
    coarse_fits = fit_coarse(sample, sizes, bits, np.random.default_rng(seed))
    candidates = [_best_after(coarse, sample, sizes, limits.n_bytes) for coarse in coarse_fits]
    best = min(candidates, key=lambda candidate: candidate.loss)
    del coarse_fits, candidates

    scheme = tune(best.scheme, sample, best.order, best.coded)
    scheme = replace(scheme, calibration=_calibrate(scheme, sample))
    error = squared_norms(best.coded.misses(sample.test[:, best.order])).mean() + left_out
    return _SchemeFit(scheme, float(error) * sample.frame.unit**2, _byte_worth(best, left_out))


def fit_smallest(
    sample: TrainingSet, limits: SizeLimits, seed: int, corpus_size: int
) -> _SchemeFit:
    """Grow the model while its bytes lower the error more than they would in the corpus's codes."""

    def cost(fitted: _SchemeFit) -> float:
        bytes_a_row = array_bytes(fitted.scheme) / corpus_size
        return float(np.log(fitted.error + 1e-300) + fitted.byte_worth * bytes_a_row)

    largest = _sizes(sample, limits)
    d = len(sample.frame.mean)
    axes_bytes = Sizes(largest.coded).model_bytes(d)
    fits: list[_SchemeFit] = []
    for share in _MODEL_SHARES:
        allowed = share * corpus_size * limits.n_bytes  # beside the axes
        # These sizes are four times apart, so one that is half the largest needs no fit of its own.
        is_last = 2 * allowed >= largest.model_bytes(d) - axes_bytes
        tighter = limits if is_last else replace(limits, model_bytes=axes_bytes + allowed)
        fits.append(_fit_within(sample, tighter, seed))
        if min(fits, key=cost) is not fits[-1] or is_last:
            break
    return min(fits, key=cost)


def _sizes(sample: TrainingSet, limits: SizeLimits) -> Sizes:
    rates = allot_bits(sample.variances * sample.importance, 8 * limits.n_bytes)
    n, d = sample.train.shape
    return choose_sizes(n, d, int(np.count_nonzero(rates)), limits)


def _best_after(coarse: Coarse, sample: TrainingSet, sizes: Sizes, n_bytes: int) -> _JudgedScheme:
    """No predictor, or the best of ever smaller ones, by coding the held-out rows with each."""

    def judge(allotment: Allotment) -> _JudgedScheme:
        scheme, order = _assemble(n_bytes, sample, sizes, coarse, allotment)
        rows = sample.test.take(order, axis=1)
        blocks = Rows(rows).map(lambda Y: encode_coordinates(scheme, Y), scheme.block_rows)
        coded = Coded.stack(list(blocks))
        loss = np.sum(coded.misses(rows) ** 2 @ sample.importance[order])
        extras = (scheme.predictor is not None) + (scheme.stored_codebooks is not None)
        loss *= (1 + _WORTHWHILE) ** extras
        return _JudgedScheme(scheme, order, allotment.misses, coded, float(loss))

    linear = allot(sample, coarse)
    best = judge(linear)
    for allotment in with_predictors(sample, coarse, linear, sizes.head):
        candidate = judge(allotment)
        if candidate.loss < best.loss:
            best = candidate
        elif best.scheme.predictor is not None:
            break
    return best


def _assemble(
    n_bytes: int, sample: TrainingSet, sizes: Sizes, coarse: Coarse, allotment: Allotment
) -> tuple[Scheme, Array]:
    """The scheme, and the order that it gives the axes.

    The tail goes in order of rate, so that the coded axes come first, in long runs.
    """
    predictor = allotment.predictor
    q = 0 if predictor is None else predictor.q
    tail_order = np.argsort(-allotment.rates[q:].astype(int), kind="stable")
    order = np.append(np.arange(q), q + tail_order)
    coded = order[: np.count_nonzero(allotment.rates)]
    if predictor is not None:
        weights = predictor.stored_weights.take(tail_order, axis=1)
        predictor = replace(predictor, stored_weights=weights)
    has_codebooks = len(coarse.codebooks) > 0
    empty = np.empty(0, FLOAT32)
    return Scheme(
        n_bytes=n_bytes,
        frame=replace(sample.frame, stored_axes=sample.frame.stored_axes[order]),
        header=_header(len(coarse.centroids), allotment, coded),
        stored_centroids=coarse.centroids.take(order, axis=1),
        stored_codebooks=coarse.codebooks.take(order, axis=2) if has_codebooks else None,
        beam_weights=coarse.weights[order] if has_codebooks else None,
        rates=allotment.rates[coded],
        spreads=allotment.spreads[coded].astype(FLOAT32),
        misses=allotment.misses[coded].astype(FLOAT32),
        importance=sample.importance[coded].astype(FLOAT32),
        variances=sample.variances[order[: q or (sizes.coded + 1) // 2]].astype(FLOAT32),
        predictor=predictor,
        tuning=Tuning(empty),
        calibration=Calibration(empty, empty, empty),
    ), order


def _header(n_clusters: int, allotment: Allotment, coded: Array) -> Header:
    """Scales for the familiar rows, and wider ones, without prediction, for unfamiliar rows."""

    def ladder(scales: Array, count: int, headroom: float) -> Array:
        low, middle, high = np.quantile(scales, (0.02, 0.5, 0.998))
        return np.geomspace(np.clip(low, middle / 5, middle / 1.2), high * headroom, count)

    predicted = 0 if allotment.predictor is None else _PREDICTED_MODES
    widening = np.sqrt(np.mean((allotment.spreads / allotment.misses)[coded] ** 2))
    ladders = [
        ladder(allotment.scales, predicted, headroom=1.15),
        ladder(allotment.scales * widening, OUTSIDE - predicted, headroom=1.8),
    ]
    return Header(n_clusters, np.concatenate(ladders).astype(FLOAT32), predicted)


def _byte_worth(candidate: _JudgedScheme, left_out: float) -> float:
    variances = candidate.misses**2
    bits = int(candidate.scheme.rates.sum())
    now, with_more = (variances @ ERRORS[allot_bits(variances, b)] for b in (bits, bits + 8))
    return float(np.log((now + left_out) / (with_more + left_out)))


def _calibrate(scheme: Scheme, sample: TrainingSet) -> Calibration:
    """The held-out rows' statistics, against which a monitor judges new ones."""
    frame, subspace = scheme.frame, scheme.subspace
    centred = sample.centred_test[:CALIBRATION_ROWS]
    T, E = subspace.split(centred.astype(FLOAT64) * frame.unit + frame.mean)
    before, after = scheme.tail_errors(centred @ frame.axes.T)
    spe = squared_norms(E)
    return Calibration(subspace.t2(T), spe, spe * (after + 1e-30) / (before + 1e-30))
