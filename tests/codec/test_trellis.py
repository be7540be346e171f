from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from quadpca.codec.levels import ERRORS, FULL_SCALE, LEVELS, MOST_BITS, RANGES, allot_bits
from quadpca.codec.trellis import add_levels, plan_windows, quantise


def walk(symbols, rates):
    """The format's definition, one symbol at a time."""
    state, levels = 0, []
    for symbol, rate in zip(symbols, rates, strict=True):
        levels.append(LEVELS[(2 << rate) + 2 * symbol + state % 2])
        state = (state ^ state % 2 * 0o515 ^ symbol % 2 * 0o362) >> 1
    return levels


def coded(values, rates, first_bit=0, weights=None):
    levels, rates = values.astype(np.float32), np.array(rates)
    codes = np.zeros((len(values), max(-(-(first_bit + rates.sum()) // 8), 2)), np.uint8)
    weights = np.ones(len(rates), np.float32) if weights is None else weights
    quantise(levels, weights, rates, first_bit, np.zeros(len(values), np.intp), codes)
    return levels, codes


@given(
    st.lists(st.integers(1, MOST_BITS), min_size=1, max_size=40),
    st.integers(0, 16),
    st.integers(1, 40),
)
def test_codes_unpack_to_the_levels_chosen(rates, first_bit, n):
    levels, codes = coded(
        np.random.default_rng(n).normal(0, 2000, (n, len(rates))), rates, first_bit
    )
    out, scales, steps = np.zeros_like(levels), np.ones(n, "f4"), np.ones(len(rates), "f4")
    add_levels(codes, plan_windows(np.array(rates), first_bit), scales, steps, out)
    assert_array_equal(out, levels)
    order = np.minimum(np.arange(codes.shape[1]) ^ 1, codes.shape[1] - 1)
    bits = "".join(f"{byte:08b}" for byte in codes[0, order])[first_bit:]
    ends = np.cumsum(rates)
    symbols = [int(bits[end - rate : end], 2) for end, rate in zip(ends, rates, strict=True)]
    assert_array_equal(walk(symbols, rates), levels[0])


def test_the_path_is_the_best_of_all_paths():
    rng, rates = np.random.default_rng(0), [2, 1, 3, 1, 1, 2, 1, 1]
    values, weights = rng.normal(0, 2000, (20, 8)), rng.uniform(0.2, 1, 8).astype(np.float32)
    paths = np.array([walk(s, rates) for s in product(*(range(2**rate) for rate in rates))])
    best = ((values[:, None] - paths) ** 2 @ weights).min(axis=1)
    found = (values - coded(values, rates, weights=weights)[0]) ** 2 @ weights
    assert found == pytest.approx(best)


@pytest.mark.parametrize("rate", range(1, MOST_BITS + 1))
def test_the_table_of_errors_is_true(rate):
    values, unit = np.random.default_rng(0).standard_normal((64, 256)), FULL_SCALE / RANGES[rate]
    error = np.mean((coded(values * unit, [rate] * 256)[0] / unit - values) ** 2)
    assert error == pytest.approx(ERRORS[rate], rel=0.12)


def test_bits_follow_the_variance():
    assert allot_bits(np.array([64, 16, 4, 1, 0.01]), 10).tolist() == [4, 3, 2, 1, 0]


def test_the_first_axes_can_be_promised_a_bit():
    assert_array_equal(allot_bits(np.array([1, 1e-9, 1, 1e-9]), 5, n_coded=2), [2, 1, 2, 0])
