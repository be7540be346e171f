"""Share the trellis's bits out among the axes, without a predictor and then around one."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from quadpca._data.rows import Rows
from quadpca._data.types import FLOAT32, Array
from quadpca._linalg.lift import Products
from quadpca._linalg.regression import Regression, TrainTestSplit
from quadpca._linalg.ridge import Pairs
from quadpca._linalg.subspace import squared_norms
from quadpca.codec.codebooks import Coarse, Offsets
from quadpca.codec.encoder import row_scales
from quadpca.codec.levels import ERRORS, allot_bits
from quadpca.codec.sample import FLOOR_ROWS, TrainingSet
from quadpca.codec.scheme import Predictor, level_steps
from quadpca.codec.trellis import quantise

_HOPED_VARIANCE = 0.85  # of the tail, once predicted: the head's bits are settled on this guess
_CHEAP_WEIGHTS = 2**17  # so few take about a microsecond a row even in floats
_ROUNDING_NOISE = 0.003  # of the codes' error: the most that 8-bit products may add


@dataclass(frozen=True)
class Allotment:
    rates: Array  # (r,) bits
    spreads: Array  # (r,) the deviation of the offsets, once each row's own scale is taken out
    misses: Array  # (r,) the same, of what the predictor leaves
    scales: Array  # of the held-out rows
    predictor: Predictor | None = None


def allot(sample: TrainingSet, coarse: Coarse) -> Allotment:
    """Without a predictor. Spreads, rates and the rows' scales each depend on the others."""
    offsets = coarse.test_offsets
    some_train = coarse.train_offsets[Rows(sample.train).sample_numbers(FLOOR_ROWS)]
    spreads = np.sqrt(sample.variances_of(offsets, some_train))
    for _ in range(2):
        coded = allot_bits(spreads**2 * sample.importance, coarse.bits) > 0
        scales = np.maximum(row_scales(offsets[:, coded], spreads[coded]), 1e-3)
        spreads = np.sqrt(sample.variances_of(offsets / scales[:, None], some_train))
    rates = allot_bits(spreads**2 * sample.importance, coarse.bits)
    return Allotment(rates, spreads, spreads, scales)


def with_predictors(
    sample: TrainingSet, coarse: Coarse, linear: Allotment, most_inputs: int
) -> Iterator[Allotment]:
    """Those that help held-out rows, of ever smaller heads. Each costs a fraction of the last."""
    largest = min(most_inputs, int(np.count_nonzero(linear.rates)))
    for q in (largest // part for part in (1, 2, 4, 8)):
        if q >= 2 and (found := _with_head(q, sample, coarse, linear)):
            yield found


def _with_head(q: int, sample: TrainingSet, coarse: Coarse, linear: Allotment) -> Allotment | None:
    """Predict the tail from the first q axes as they will be decoded."""
    spreads, importance = linear.spreads, sample.importance
    hoped = np.where(np.arange(len(spreads)) < q, 1, _HOPED_VARIANCE)
    head_rates = np.maximum(allot_bits(spreads**2 * importance * hoped, coarse.bits)[:q], 1)
    tail_bits = coarse.bits - int(head_rates.sum())
    if tail_bits < 0:
        return None

    coded = spreads[: np.count_nonzero(linear.rates)]
    train = _pairs(sample.train, coarse.train_offsets, head_rates, coded)
    head, tail = np.hsplit(_pairs(sample.test, coarse.test_offsets, head_rates, coded), [q])
    predictor = _fit_predictor(train, head, tail)
    if predictor is None:
        return None

    guesses = predictor(head)
    left = (squared_norms((tail - guesses).T) + 1e-20) / (squared_norms(tail.T) + 1e-20)
    misses = spreads * np.append(np.ones(q), np.clip(np.sqrt(left), 0.05, 1))
    tail_rates = allot_bits((misses**2 * importance)[q:], tail_bits)
    rates = np.append(head_rates, tail_rates)
    if predictor.stored_weights.size > _CHEAP_WEIGHTS:
        quicker = replace(predictor, in_bytes=True)
        noise = squared_norms(quicker(head) - guesses).mean()
        if noise < _ROUNDING_NOISE * (misses**2 @ ERRORS[rates]):
            predictor = quicker
    return replace(linear, rates=rates, misses=misses, predictor=predictor)


def _fit_predictor(train: Array, test_head: Array, test_tail: Array) -> Predictor | None:
    q = test_head.shape[1]
    whitening = (1 / (train[:, :q].std(axis=0) + 1e-9)).astype(FLOAT32)

    def split(block: Array) -> tuple[Array, Array]:
        return block[:, :q] * whitening, block[:, q:]

    pairs = Pairs(Rows(train), split, q, test_tail.shape[1])
    trial = TrainTestSplit(pairs, test_head * whitening, test_tail)
    regression = Regression([trial], [Products(q)], FLOAT32)
    if not regression.helps:
        return None
    return Predictor(whitening, regression.first_fit()[1].astype(np.float16))


def _pairs(Y: Array, offsets: Array | Offsets, rates: Array, spreads: Array) -> Array:
    """The head as the predictor will see it, quantised, beside the tail's offset."""
    q = len(rates)
    steps = level_steps(spreads[:q], rates)
    weights = (steps / steps.max()) ** 2

    def pair(rows: Array, span: slice) -> tuple[Array, Array]:
        block = offsets[span]
        row_steps = np.maximum(row_scales(block, spreads), 1e-6).astype(FLOAT32)[:, None] * steps
        levels = block[:, :q] / row_steps
        states = np.zeros(len(block), np.intp)
        unused_codes = np.zeros((len(block), 2 * q), np.uint8)
        quantise(levels, weights, rates.astype(np.intp), 0, states, unused_codes)
        return rows[:, :q] - block[:, :q] + levels * row_steps, block[:, q:]

    pairs = np.empty_like(Y)
    Rows(Y).fill((pairs[:, :q], pairs[:, q:]), pair)
    return pairs
