"""Fit the predictor inside the coding loop, and share out the bits again around it."""

from dataclasses import dataclass

import numpy as np

from quadpca._data.rows import Rows
from quadpca._data.types import FLOAT32, Array
from quadpca._linalg.lift import Products
from quadpca._linalg.regression import Regression, Trial
from quadpca._linalg.ridge import Pairs
from quadpca._linalg.subspace import squared_norms
from quadpca.codec.encoder import row_scales
from quadpca.codec.levels import allot_bits
from quadpca.codec.scheme import Predictor, level_steps
from quadpca.codec.trellis import quantise

_HOPED_VARIANCE = 0.8  # of the tail, once predicted: the head's bits are settled on this guess


@dataclass(frozen=True)
class Plan:
    """For every axis, its bits and the deviation of what they must code."""

    rates: Array
    misses: Array
    predictor: Predictor | None


def plan_with_head(
    q: int, linear: Plan, importance: Array, train: tuple[Array, Array], test: tuple[Array, Array]
) -> Plan | None:
    """Predict the tail from the first q axes, if held-out rows show that this helps.

    `train` and `test` are each the rows and their centroids.
    """
    spreads, bits = linear.misses, int(linear.rates.sum())
    hoped = np.where(np.arange(len(spreads)) < q, 1, _HOPED_VARIANCE)
    head_rates = np.maximum(allot_bits(spreads**2 * importance * hoped, bits)[:q], 1)
    coded = spreads[: max(np.count_nonzero(linear.rates), q)]
    if head_rates.sum() > bits:
        return None

    (Y, centres), pairs = train, np.empty_like(train[0])
    Rows(Y).fill((pairs,), lambda block, span: (_pairs(block, centres[span], head_rates, coded),))
    whitening = (1 / (pairs[:, :q].std(axis=0) + 1e-9)).astype(FLOAT32)

    def split(block: Array) -> tuple[Array, Array]:
        return block[:, :q] * whitening, block[:, q:]

    head, tail = np.hsplit(_pairs(*test, head_rates, coded), [q])
    trial = Trial(Pairs(Rows(pairs), split, q, tail.shape[1]), head * whitening, tail)
    regression = Regression([trial], lambda _: Products(q), FLOAT32)
    if not regression.helps:
        return None
    predictor = Predictor(whitening, regression.first_fit()[1].astype(np.float16))
    left = (squared_norms((tail - predictor(head)).T) + 1e-20) / (squared_norms(tail.T) + 1e-20)
    misses = spreads * np.append(np.ones(q), np.clip(np.sqrt(left), 0.05, 1))
    tail_rates = allot_bits((misses**2 * importance)[q:], bits - int(head_rates.sum()))
    return Plan(np.append(head_rates, tail_rates), misses, predictor)


def _pairs(Y: Array, centres: Array, rates: Array, spreads: Array) -> Array:
    """The head as the predictor will see it, quantised, beside the tail's offset."""
    q, offsets = len(rates), Y - centres
    scales = np.maximum(row_scales(offsets, spreads), 1e-6).astype(FLOAT32)
    steps = level_steps(spreads[:q], rates)
    values = offsets[:, :q] / (scales[:, None] * steps)
    states, scratch = np.zeros(len(Y), np.intp), np.zeros((len(Y), 2 * q), np.uint8)
    quantise(values, (steps / steps.max()) ** 2, rates.astype(np.intp), 0, states, scratch)
    offsets[:, :q] = centres[:, :q] + values * scales[:, None] * steps
    return offsets
