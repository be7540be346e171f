"""Trellis-coded quantisation: the Viterbi encoder and the unpacker, sixteen rows at a time.

A code ends with one R-bit symbol to an axis. The level's number is 2·symbol + p, where p is the
parity bit of Ungerboeck's 256-state code, driven by each symbol's lowest bit. All of it is integer
arithmetic.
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

# Laid out as LEVELS: past entry i, level i + 4 is nearer than level i.
_BOUNDS = np.full_like(LEVELS, np.inf)
for _count in 4 << np.arange(MOST_BITS):
    _BOUNDS[_count : 2 * _count - 4] = (LEVELS[_count:-4] + LEVELS[_count + 4 :])[: _count - 4] / 2

# The unpacker keeps its state mirrored, with p at the top, where one shift spreads it to a mask.
_MIRRORED_H0, _MIRRORED_H1 = (
    np.uint16(int(f"{h >> 1:016b}"[::-1], 2)).astype(np.int16) for h in (_H0, _H1)
)


# By rate, in every lane: the unpacker's constants. Read from memory they cost less than shifts.
_CONSTANTS = (
    np.array(
        [
            [-1 << 16 - r, 1 << 15 - r, 2**15 | 1 << 14 - r, c, (2**15 - c) // 4, 2**r // 2, 2**r]
            for r, c in enumerate(CURVES)
        ]
    )
    .astype(np.int16)[..., None]
    .repeat(LANES, axis=2)
)


def plan_windows(rates: Array, first_bit: int) -> tuple[Array, Array]:
    """What `unpack` walks: (first bit, rate, count) for each run of equal symbols that fits in
    sixteen bits, and its constants."""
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
    """Replace each row of `values` by the allowed path of levels with the least weighted error.

    The path leaves from the row's entry in `states`, which is updated, and its symbols are added
    to `codes` from `first_bit` on.
    """
    n, width = values.shape
    choices = np.empty((width, _STATES), np.uint16)  # a bit to a lane
    nearest = np.empty((width, 4, LANES), np.int16)
    costs = np.zeros((4, LANES), np.float32)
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
                low = _first_of_nearest_four(value, count)  # one of each of the four subsets
                for number in range(low, low + 4):
                    miss = value - LEVELS[np.uint64(count + number)]
                    put(costs, (number & 3) * LANES + lane, weights[j] * miss * miss)
                    put(nearest, (4 * j + (number & 3)) * LANES + lane, number)
            _advance(old, new, costs, choices, j * _STATES)
            old, new = new, old
        for lane in range(lanes):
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
    number, step = 0, count >> 1
    while step:
        number += step * (_BOUNDS[np.uint64(count + number + step - 1)] < value)
        step >>= 1
    return number


@inline
def _advance(old: Array, new: Array, costs: Array, choices: Array, at: int) -> None:
    """Add, compare and select. Two states share their two predecessors."""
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
def gather(codes: Array, row: int, lane: int, words: Array) -> int:
    """Put a row's words in one lane of `words` (word, lane), and return its first."""
    size = codes.shape[1]
    for word in range(size >> 1):
        put(words, word * LANES + lane, load_word(codes, row * size + 2 * word))
    if size & 1:
        put(words, (size >> 1) * LANES + lane, np.int64(codes[row, size - 1]) << 8)
    return load_word(codes, row * size) & 0xFFFF


@inline
def unpack(words: Array, plan: tuple[Array, Array], levels: Array) -> None:
    """From `words` (word, lane), with a spare word at the end, to `levels` (axis, lane)."""
    windows, constants = plan
    state, at = splat(np.int16(0)), 0
    for i in range(len(windows)):
        word, used = (windows[i, 0] >> 4) * LANES, windows[i, 0] & 15
        rest = shift_in_zeros(shift_in_zeros(load(words, word + LANES), 1), 15 - used)
        window, c = load(words, word) << used | rest, windows[i, 1] * 7 * LANES
        for _ in range(windows[i, 2]):
            top, unit = load(constants, c), load(constants, c + LANES)
            centre, curve = load(constants, c + 2 * LANES), load(constants, c + 3 * LANES)
            slope, to_low_bit = load(constants, c + 4 * LANES), load(constants, c + 5 * LANES)
            parity, low_bit = state >> 15, (window * to_low_bit) >> 15
            u = (window & top) ^ centre | (parity & unit)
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
            gather(codes, first + lane, lane, words)
        unpack(words, plan, levels)
        for lane in range(lanes):
            row, scale = out[first + lane], scales[first + lane]
            for j in range(width):
                row[j] += scale * steps[j] * levels[j, lane]
