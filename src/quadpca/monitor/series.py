"""Lags, subsets and moving averages of rows that follow one another in time."""

from dataclasses import replace

import numpy as np

from quadpca._data.rows import Rows, block_rows, has_gaps
from quadpca._data.sources import Computed
from quadpca._data.types import Array

_MOST_COPIED = 2**25  # values, which take up to 256 MB


def lagged(rows: Rows, lags: int) -> Rows:
    """Every row beside the `lags` rows before it, newest first. Before row 0 there is NaN."""
    if not lags:
        return rows
    width = rows.d * (lags + 1)

    def read(key: slice | Array) -> Array:
        numbers = np.arange(*key.indices(rows.n)) if isinstance(key, slice) else key
        sources = numbers[:, None] - np.arange(lags + 1)
        needed, places = np.unique(np.maximum(sources, 0), return_inverse=True)
        values = rows.take(needed)[places]
        values[sources < 0] = np.nan
        return values.reshape(len(numbers), width)

    return Rows(Computed(read, (rows.n, width), rows.dtype, block_rows(width)), allow_nan=True)


def picked(rows: Rows, numbers: Array) -> Rows:
    """The rows at the sorted `numbers`. Unless they are very many they are copied, so that a fit
    does not gather them again in every pass."""
    if len(numbers) == rows.n:
        return rows
    if len(numbers) * rows.d > _MOST_COPIED:
        return rows.subset(numbers)
    return replace(rows, source=rows.take(numbers))


def smooth(values: Array, memory: float, start: Array) -> tuple[Array, Array]:
    """Each column's moving averages, and the last of them, which is the next call's `start`.

    The average is sᵢ = memory·sᵢ₋₁ + (1 − memory)·valueᵢ. A row of NaN gets NaN, and leaves the
    averages as they were.
    """
    if not memory:
        return values, start
    if has_gaps(values[:, 0]):
        judged = ~np.isnan(values[:, 0])
        averages = values.copy()
        if judged.any():
            averages[judged], start = smooth(values[judged], memory, start)
        return averages, start
    if len(values) == 1:  # for a stream's row, SciPy's filter would take most of the time
        averages = (1 - memory) * values + memory * start
    else:
        from scipy.signal import lfilter

        averages, _ = lfilter([1 - memory], [1, -memory], values, axis=0, zi=memory * start[None])
    return averages, averages[-1].copy()
