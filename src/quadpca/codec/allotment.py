"""Share the trellis's bits out among the axes, first without a predictor and then with one.

The predictor's inputs are the *head*: the first q axes, as they will be decoded. Its targets are
the offsets on the other axes, the *tail*. What it predicts needs no bits, so the shares change.
"""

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
from quadpca.codec.scheme import Predictor, level_steps
from quadpca.codec.training_set import SUMMARY_ROWS, TrainingSet
from quadpca.codec.trellis import quantise

# The head's bits must be settled before the predictor is fitted. They are settled on the guess that
# it will leave this share of the tail's variance.
_HOPED_VARIANCE = 0.85
_ROUNDING_NOISE = 0.003  # the most that 8-bit products may add to the error, as a share of it


@dataclass(frozen=True)
class Allotment:
    """Each axis's bits, and the deviations for which its levels are spaced."""

    rates: Array  # (r,) bits
    spreads: Array  # (r,) the deviation of the offsets, once each is divided by its row's scale
    misses: Array  # (r,) the same, after the prediction is subtracted
    scales: Array  # of each held-out row
    predictor: Predictor | None = None


def allot(training: TrainingSet, coarse: Coarse) -> Allotment:
    """The allotment without a predictor.

    The spreads, the rates and the rows' scales each depend on the others, so they are iterated.
    """
    offsets = coarse.test_offsets
    some_train = coarse.train_offsets[Rows(training.train).sample_numbers(SUMMARY_ROWS)]
    spreads = np.sqrt(training.variances_of(offsets, some_train))
    for _ in range(2):
        coded = allot_bits(spreads**2 * training.importance, coarse.bits) > 0
        scales = np.maximum(row_scales(offsets[:, coded], spreads[coded]), 1e-3)
        spreads = np.sqrt(training.variances_of(offsets / scales[:, None], some_train))
    rates = allot_bits(spreads**2 * training.importance, coarse.bits)
    return Allotment(rates, spreads, spreads, scales)


def with_predictors(
    training: TrainingSet, coarse: Coarse, linear: Allotment, most_inputs: int
) -> Iterator[Allotment]:
    """Yield allotments with fewer and fewer predictor inputs, passing over any that do not help."""
    largest = min(most_inputs, int(np.count_nonzero(linear.rates)))
    for q in (largest // part for part in (1, 2, 4, 8)):
        if q >= 2 and (allotment := _with_head(q, training, coarse, linear)):
            yield allotment


def _with_head(
    q: int, training: TrainingSet, coarse: Coarse, linear: Allotment
) -> Allotment | None:
    """The allotment with a predictor of q inputs, or None if held-out rows gain nothing by it."""
    spreads, importance = linear.spreads, training.importance
    hoped = np.where(np.arange(len(spreads)) < q, 1, _HOPED_VARIANCE)
    head_rates = allot_bits(spreads**2 * importance * hoped, coarse.bits, n_coded=q)[:q]
    tail_bits = coarse.bits - int(head_rates.sum())

    coded = spreads[: np.count_nonzero(linear.rates)]
    train = _pairs(training.train, coarse.train_offsets, head_rates, coded)
    head, tail = np.hsplit(_pairs(training.test, coarse.test_offsets, head_rates, coded), [q])
    predictor = _fit_predictor(train, head, tail)
    if predictor is None:
        return None

    predictions = predictor(head)
    unexplained = (squared_norms((tail - predictions).T) + 1e-20) / (squared_norms(tail.T) + 1e-20)
    # The floor keeps the levels apart on an axis that is predicted almost exactly.
    misses = spreads * np.append(np.ones(q), np.clip(np.sqrt(unexplained), 0.05, 1))
    tail_rates = allot_bits((misses**2 * importance)[q:], tail_bits)
    rates = np.append(head_rates, tail_rates)

    in_bytes = replace(predictor, in_bytes=True)
    noise = squared_norms(in_bytes(head) - predictions).mean()
    if noise < _ROUNDING_NOISE * (misses**2 @ ERRORS[rates]):
        predictor = in_bytes
    return replace(linear, rates=rates, misses=misses, predictor=predictor)


def _fit_predictor(train: Array, test_head: Array, test_tail: Array) -> Predictor | None:
    """The ridge regression of the tail on the head's products, or None if it does not help."""
    q = test_head.shape[1]
    whitening = (1 / (train[:, :q].std(axis=0) + 1e-9)).astype(FLOAT32)

    def split(block: Array) -> tuple[Array, Array]:
        return block[:, :q] * whitening, block[:, q:]

    pairs = Pairs(Rows(train), split, q, test_tail.shape[1])
    held_out = TrainTestSplit(pairs, test_head * whitening, test_tail)
    regression = Regression([held_out], [Products(q)], FLOAT32)
    if not regression.helps:
        return None
    return Predictor(whitening, regression.first_fit()[1].astype(np.float16))


def _pairs(Y: Array, offsets: Array | Offsets, rates: Array, spreads: Array) -> Array:
    """The predictor's data: each row's head as it will be decoded, and then its tail's offset."""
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
