"""Trellis-coded quantisation: the Viterbi encoder and the decoder, each for sixteen rows at a time.

A code ends with one symbol of R bits for each coded axis. The symbol stands for level number
2·symbol + p, where p is the parity bit of Ungerboeck's 256-state convolutional code. The lowest bit
of each symbol drives that code to its next state. So R bits choose among twice as many levels as
they could alone, and the encoder finds the sequence with the least total error.

Decoding is all integer arithmetic, so it gives the same levels on every machine.
"""

import numpy as np

from quadpca._data.types import Array
from quadpca._simd.compiling import inline, kernel
from quadpca._simd.vectors import (
    LANES,
    high_product,
    less,
    load,
    load_word,
    minimum,
    put,
    shift_in_zeros,
    splat,
    store,
)
from quadpca.codec.bits import write_field
from quadpca.codec.levels import CURVES, LEVELS, MOST_BITS

_STATES = 256
_H0, _H1 = 0o515, 0o362  # next state = (state ^ p·H0 ^ bit·H1) >> 1, with p = state & 1

# A value above entry i is nearer to level i + 4 than to level i. The layout is that of LEVELS.
_BOUNDS = np.full_like(LEVELS, np.inf)
for _count in 4 << np.arange(MOST_BITS):
    _BOUNDS[_count : 2 * _count - 4] = (LEVELS[_count:-4] + LEVELS[_count + 4 :])[: _count - 4] / 2

# `unpack` keeps the state's bits in reverse order. That puts p in the sign bit, which one shift
# turns into a mask.
_MIRRORED_H0, _MIRRORED_H1 = (
    np.uint16(int(f"{h >> 1:016b}"[::-1], 2)).astype(np.int16) for h in (_H0, _H1)
)


def _unpacking_constants(rate: int) -> list[int]:
    """What `unpack` needs for a symbol at the top of a 16-bit window. Loads beat shifts there."""
    symbol_mask, parity_bit = -1 << 16 - rate, 1 << 15 - rate
    centring = 2**15 | 1 << 14 - rate  # makes the level's number signed, and adds half a step
    curve, slope = CURVES[rate], (2**15 - CURVES[rate]) // 4  # the cubic's coefficients
    to_low_bit, to_next_symbol = 2**rate // 2, 2**rate  # factors that shift the window left
    return [symbol_mask, parity_bit, centring, curve, slope, to_low_bit, to_next_symbol]


# (rate, constant, lane)
_CONSTANTS = np.array([_unpacking_constants(rate) for rate in range(MOST_BITS + 1)])
_CONSTANTS = _CONSTANTS.astype(np.int16)[..., None].repeat(LANES, axis=2)


def plan_windows(rates: Array, first_bit: int) -> tuple[Array, Array]:
    """The plan that `unpack` follows: its windows, and its constants.

    A window is a run of symbols of one rate that fits in sixteen bits: (first bit, rate, count).
    """
    windows: list[list[int]] = []
    bit = first_bit
    for rate in rates.tolist():
        if windows and windows[-1][1] == rate and (windows[-1][2] + 1) * rate <= 16:
            windows[-1][2] += 1
        else:
            windows.append([bit, rate, 1])
        bit += rate
    return np.array(windows), _CONSTANTS


@kernel
def quantise(
    values: Array, weights: Array, rates: Array, first_bit: int, states: Array, codes: Array
) -> None:
    """Replace each row of `values` by the allowed levels that have the least weighted error.

    Each row's sequence starts in its entry of `states`, which is set to the state in which it ends.
    Its symbols are written to `codes` from `first_bit` on.
    """
    n, width = values.shape
    # Levels fall into four subsets, by their number modulo 4. Each lane works on one row.
    choices = np.empty((width, _STATES), np.uint16)  # each state's best predecessor: a bit a lane
    nearest = np.empty((width, 4, LANES), np.int16)  # the number of each subset's nearest level
    costs = np.zeros((4, LANES), np.float32)  # its weighted error, on the present axis
    # The least total error with which each state can be reached, before and after that axis.
    old, new = np.empty(_STATES * LANES, np.float32), np.empty(_STATES * LANES, np.float32)
    last_bit = first_bit + rates.sum()
    for first in range(0, n, LANES):
        lanes = min(LANES, n - first)
        old[:] = np.inf
        for lane in range(lanes):
            old[states[first + lane] * LANES + lane] = 0
        for j in range(width):
            count = 2 << rates[j]
            for lane in range(lanes):
                value = values[first + lane, j]
                low = _first_of_nearest_four(value, count)
                for number in range(low, low + 4):
                    miss = value - LEVELS[np.uint64(count + number)]
                    put(costs, (number & 3) * LANES + lane, weights[j] * miss * miss)
                    put(nearest, (4 * j + (number & 3)) * LANES + lane, number)
            _advance(old, new, costs, choices, j * _STATES)
            old, new = new, old
        for lane in range(lanes):  # trace back from the best final state
            row = first + lane
            state = states[row] = np.argmin(old[lane::LANES])
            bit = last_bit
            for j in range(width - 1, -1, -1):
                parity, low_bit = state >> 7, (choices[j, state] >> lane) & 1
                number = nearest[j, 2 * low_bit + parity, lane]
                values[row, j] = LEVELS[(2 << rates[j]) + number]
                bit -= rates[j]
                write_field(codes, row, bit, rates[j], number >> 1)
                state = (state << 1) ^ (parity * _H0) ^ (low_bit * _H1)


@inline
def _first_of_nearest_four(value: float, count: int) -> int:
    """By bisection, the number of the first of the four nearest levels, which are one a subset."""
    number, step = 0, count >> 1
    while step:
        number += step * (_BOUNDS[np.uint64(count + number + step - 1)] < value)
        step >>= 1
    return number


@inline
def _advance(old: Array, new: Array, costs: Array, choices: Array, at: int) -> None:
    """One step of Viterbi's algorithm. States come in twins that have the same two predecessors."""
    for parity in range(2):
        clear, set_ = load(costs, parity * LANES), load(costs, (2 + parity) * LANES)
        for state in range(parity * _STATES // 2, parity * _STATES // 2 + _STATES // 4):
            twin, source = state ^ (_H1 >> 1), (state << 1) ^ (parity * _H0)
            a, b = load(old, source * LANES), load(old, (source ^ _H1) * LANES)
            store(new, state * LANES, minimum(b + set_, a + clear))
            put(choices, at + state, less(b + set_, a + clear))
            store(new, twin * LANES, minimum(a + set_, b + clear))
            put(choices, at + twin, less(a + set_, b + clear))


@inline
def _gather(codes: Array, row: int, lane: int, words: Array) -> None:
    """Copy one code's 16-bit words into a lane of `words`, which is (word, lane)."""
    size = codes.shape[1]
    for word in range(size >> 1):
        put(words, word * LANES + lane, load_word(codes, row * size + 2 * word))
    if size & 1:
        put(words, (size >> 1) * LANES + lane, np.int64(codes[row, size - 1]) << 8)


@inline
def unpack(words: Array, plan: tuple[Array, Array], levels: Array) -> None:
    """Decode sixteen codes into `levels`, (axis, lane).

    `words` is (word, lane), and must have a spare word at its end.
    """
    windows, constants = plan
    state, at = splat(np.int16(0)), 0
    for i in range(len(windows)):
        word, used = (windows[i, 0] >> 4) * LANES, windows[i, 0] & 15
        rest = shift_in_zeros(shift_in_zeros(load(words, word + LANES), 1), 15 - used)
        window, c = load(words, word) << used | rest, windows[i, 1] * 7 * LANES
        for _ in range(windows[i, 2]):
            symbol_mask, parity_bit = load(constants, c), load(constants, c + LANES)
            centring, curve = load(constants, c + 2 * LANES), load(constants, c + 3 * LANES)
            slope, to_low_bit = load(constants, c + 4 * LANES), load(constants, c + 5 * LANES)
            parity, low_bit = state >> 15, (window * to_low_bit) >> 15
            u = (window & symbol_mask) ^ centring | (parity & parity_bit)
            store(levels, at, high_product(u, high_product(high_product(u, u), curve) + slope))
            state = (state << 1) ^ (low_bit & _MIRRORED_H1) ^ (parity & _MIRRORED_H0)
            window, at = window * load(constants, c + 6 * LANES), at + LANES


@kernel
def add_levels(
    codes: Array, plan: tuple[Array, Array], scales: Array, steps: Array, out: Array
) -> None:
    """Add each row's scale · step · level to the first columns of `out`."""
    width = len(steps)
    words = np.zeros((codes.shape[1] // 2 + 2, LANES), np.int16)
    levels = np.empty((width, LANES), np.int16)
    for first in range(0, len(codes), LANES):
        lanes = min(LANES, len(codes) - first)
        for lane in range(lanes):
            _gather(codes, first + lane, lane, words)
        unpack(words, plan, levels)
        for lane in range(lanes):
            row, scale = out[first + lane], scales[first + lane]
            for j in range(width):
                row[j] += scale * steps[j] * levels[j, lane]
