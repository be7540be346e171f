"""Fit a codec in three stages: centroids and codebooks, then bits and the predictor, then scoring.

Every choice is made on held-out rows.
"""

from dataclasses import dataclass, replace

import numpy as np

from quadpca._data.rows import Rows
from quadpca._data.types import FLOAT32, FLOAT64, Array
from quadpca._format.schema import array_bytes
from quadpca._linalg.calibration import Calibration
from quadpca._linalg.subspace import squared_norms
from quadpca.codec.allotment import Allotment, allot, with_predictors
from quadpca.codec.codebooks import WORTHWHILE, Coarse, fit_coarse
from quadpca.codec.encoder import Coded, encode_coordinates
from quadpca.codec.header import OUTSIDE, Header
from quadpca.codec.levels import ERRORS, allot_bits
from quadpca.codec.scheme import Scheme, Tuning
from quadpca.codec.settings import CodecSettings
from quadpca.codec.sizes import CALIBRATION_ROWS, SizeLimits, Sizes, choose_sizes
from quadpca.codec.training_set import LEAST_SAMPLE_ROWS, TrainingSet
from quadpca.codec.tuning import tune

_PREDICTED_MODES = 10  # of the fifteen. The others are for rows that the predictor misleads.
_MODEL_SHARES = (1 / 64, 1 / 16, 1 / 4, 1)  # sizes of model to try, as shares of a corpus's codes
# A size of model is tried on this many rows for each vector that it fits. With k rows for each, the
# error is about 1/k above the least possible, which is small beside the steps between sizes.
_TRIAL_ROWS_PER_VECTOR = 64


@dataclass(frozen=True)
class _JudgedScheme:
    """A scheme that can code but is not yet tuned, and how it did on the held-out rows."""

    scheme: Scheme
    order: Array  # takes the training set's axes to the scheme's order
    misses: Array  # (r,) the deviations of what the trellis codes, in the training set's order
    coded: Coded  # the held-out rows
    loss: float  # their weighted squared error, raised for each part that must earn its time


def fit_scheme(
    rows: Rows, settings: CodecSettings, seed: int, corpus_size: int | None
) -> tuple[Scheme, float]:
    """The scheme, and its mean squared error on held-out rows."""
    training = TrainingSet.of(rows, settings.metric, seed)
    limits = SizeLimits(
        n_bytes=settings.bytes_for(rows.d),
        model_bytes=settings.max_model_bytes or np.inf,
        codebooks=settings.max_codebooks,
        quadratic=settings.quadratic,
    )
    if corpus_size is None:
        fit = _fit_sizes(training, _sizes(training, limits), limits.n_bytes, seed)
    else:
        fit = _fit_for_corpus(training, limits, seed, corpus_size)

    scheme = tune(fit.scheme, training, fit.order, fit.coded)
    return replace(scheme, calibration=_calibrate(scheme, training)), _error(fit, training)


def _fit_sizes(training: TrainingSet, sizes: Sizes, n_bytes: int, seed: int) -> _JudgedScheme:
    training = training.leading(sizes.axes)
    bits = 8 * n_bytes - Header.bits_for(sizes.clusters)
    coarse_fits = fit_coarse(training, sizes, bits, np.random.default_rng(seed))
    return _best_scheme(coarse_fits, training, sizes, n_bytes)


def _fit_for_corpus(
    training: TrainingSet, limits: SizeLimits, seed: int, corpus_size: int
) -> _JudgedScheme:
    """Grow the model while its bytes lower the error more than they would in the corpus's codes.

    Each size is tried on only as many rows as it needs. The best is then fitted to all of them.
    """
    n, d = training.train.shape
    largest = _sizes(training, limits)
    axes_bytes = Sizes(largest.coded).model_bytes(d)
    least_cost = np.inf
    for share in _MODEL_SHARES:
        allowed = share * corpus_size * limits.n_bytes  # beside the axes
        # These sizes are four times apart, so one that is half the largest needs no fit of its own.
        is_last = 2 * allowed >= largest.model_bytes(d) - axes_bytes
        sizes = _sizes(training, replace(limits, model_bytes=axes_bytes + allowed))
        sizes = largest if is_last else sizes
        count = max(_TRIAL_ROWS_PER_VECTOR * sizes.vectors, LEAST_SAMPLE_ROWS)
        some = training if is_last else training.drawn(count, seed)
        fit = _fit_sizes(some, sizes, limits.n_bytes, seed)
        bytes_a_row = array_bytes(fit.scheme) / corpus_size
        cost = np.log(_error(fit, training) + 1e-300) + _byte_worth(fit, training) * bytes_a_row
        if cost >= least_cost:
            break
        least_cost, best, best_sizes, had_all_rows = cost, fit, sizes, len(some.train) == n
        if is_last:
            break
    return best if had_all_rows else _fit_sizes(training, best_sizes, limits.n_bytes, seed)


def _sizes(training: TrainingSet, limits: SizeLimits) -> Sizes:
    rates = allot_bits(training.variances * training.importance, 8 * limits.n_bytes)
    n, d = training.train.shape
    return choose_sizes(n, d, int(np.count_nonzero(rates)), limits)


def _best_scheme(
    coarse_fits: list[Coarse], training: TrainingSet, sizes: Sizes, n_bytes: int
) -> _JudgedScheme:
    """Choose among the coarse fits, each with and without a predictor, by coding held-out rows."""

    def judge(coarse: Coarse, allotment: Allotment) -> _JudgedScheme:
        scheme, order = _assemble(n_bytes, training, sizes, coarse, allotment)
        rows = training.test.take(order, axis=1)
        blocks = Rows(rows).map(lambda Y: encode_coordinates(scheme, Y), scheme.block_rows)
        coded = Coded.stack(list(blocks))
        loss = np.sum(coded.misses(rows) ** 2 @ training.importance[order])
        extras = (scheme.predictor is not None) + (scheme.stored_codebooks is not None)
        loss *= (1 + WORTHWHILE) ** extras
        return _JudgedScheme(scheme, order, allotment.misses, coded, float(loss))

    def with_best_predictor(
        coarse: Coarse, linear: Allotment, best: _JudgedScheme
    ) -> _JudgedScheme:
        """Try smaller and smaller predictors, until one does worse than a larger one."""
        for allotment in with_predictors(training, coarse, linear, sizes.head):
            candidate = judge(coarse, allotment)
            if candidate.loss < best.loss:
                best = candidate
            elif best.scheme.predictor is not None:
                break
        return best

    best, hoped_ratio = None, 1.0
    for coarse in reversed(coarse_fits):
        linear = allot(training, coarse)
        plain = judge(coarse, linear)
        if best is None or plain.loss * hoped_ratio < best.loss:
            candidate = with_best_predictor(coarse, linear, plain)
            best = candidate if best is None or candidate.loss < best.loss else best
            # A predictor is costly to fit. Without codebooks it has more to predict, so it is
            # fitted there too unless even twice the gain that it had with them would not do.
            hoped_ratio = (candidate.loss / (plain.loss or 1)) ** 2
    assert best is not None
    return best


def _assemble(
    n_bytes: int, training: TrainingSet, sizes: Sizes, coarse: Coarse, allotment: Allotment
) -> tuple[Scheme, Array]:
    """An untuned scheme, and the order in which it takes the training set's axes.

    The head comes first, and then the tail by falling rate. The coded axes thus come before the
    others, and in long runs of one rate, which unpack fastest.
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
        frame=replace(training.frame, stored_axes=training.frame.stored_axes[order]),
        header=_header(len(coarse.centroids), allotment, coded),
        stored_centroids=coarse.centroids.take(order, axis=1),
        stored_codebooks=coarse.codebooks.take(order, axis=2) if has_codebooks else None,
        beam_weights=coarse.weights[order] if has_codebooks else None,
        rates=allotment.rates[coded],
        spreads=allotment.spreads[coded].astype(FLOAT32),
        misses=allotment.misses[coded].astype(FLOAT32),
        importance=training.importance[coded].astype(FLOAT32),
        variances=training.variances[order[: q or (sizes.coded + 1) // 2]].astype(FLOAT32),
        predictor=predictor,
        tuning=Tuning(empty),
        calibration=Calibration(empty, empty, empty),
    ), order


def _header(n_clusters: int, allotment: Allotment, coded: Array) -> Header:
    """A header whose modes have scales for familiar rows, and wider ones without prediction."""

    def ladder(scales: Array, count: int, headroom: float) -> Array:
        """Evenly spaced in the logarithm, from the small rows' scale to beyond the largest."""
        low, middle, high = np.quantile(scales, (0.02, 0.5, 0.998))
        return np.geomspace(np.clip(low, middle / 5, middle / 1.2), high * headroom, count)

    predicted = 0 if allotment.predictor is None else _PREDICTED_MODES
    widening = np.sqrt(np.mean((allotment.spreads / allotment.misses)[coded] ** 2))
    ladders = [
        ladder(allotment.scales, predicted, headroom=1.15),
        ladder(allotment.scales * widening, OUTSIDE - predicted, headroom=1.8),
    ]
    return Header(n_clusters, np.concatenate(ladders).astype(FLOAT32), predicted)


def _error(fit: _JudgedScheme, training: TrainingSet) -> float:
    """The held-out rows' mean squared error, in their own units."""
    errors = squared_norms(fit.coded.misses(training.test[:, fit.order]))
    dropped_variance = training.variances[len(fit.order) :].sum()
    return float(errors.mean() + dropped_variance) * training.frame.unit**2


def _byte_worth(fit: _JudgedScheme, training: TrainingSet) -> float:
    """How far the logarithm of the error would fall if the trellis had eight more bits."""
    dropped_variance = training.variances[len(fit.order) :].sum()
    variances = fit.misses**2
    bits = int(fit.scheme.rates.sum())
    now, with_more = (variances @ ERRORS[allot_bits(variances, b)] for b in (bits, bits + 8))
    return float(np.log((now + dropped_variance) / (with_more + dropped_variance)))


def _calibrate(scheme: Scheme, training: TrainingSet) -> Calibration:
    """The held-out rows' statistics, against which a monitor judges new ones."""
    frame, subspace = scheme.frame, scheme.subspace
    centred = training.centred_test[:CALIBRATION_ROWS]
    T, E = subspace.split(centred.astype(FLOAT64) * frame.unit + frame.mean)
    before, after = scheme.tail_errors(centred @ frame.axes.T)
    spe = squared_norms(E)
    return Calibration(subspace.t2(T), spe, spe * (after + 1e-30) / (before + 1e-30))
