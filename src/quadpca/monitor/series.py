"""Rows that follow one another in time."""

from dataclasses import replace

import numpy as np

from quadpca._data.rows import Rows, block_rows, has_gaps
from quadpca._data.sources import Computed
from quadpca._data.types import Array
from quadpca._linalg.folds import time_blocks

_FEW_VALUES = 2**25  # are copied once, and not gathered again in every pass of a fit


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
    """The rows at the sorted `numbers`."""
    if len(numbers) == rows.n:
        return rows
    if len(numbers) * rows.d > _FEW_VALUES:
        return rows.picked(numbers)
    return replace(rows, source=rows.take(numbers))


def smooth(values: Array, memory: float, start: Array) -> tuple[Array, Array]:
    """The moving averages sᵢ = memory·sᵢ₋₁ + (1 − memory)·valueᵢ of T² and SPE, and the last.

    `values` is (2, rows). A row that is NaN stays so, and leaves the averages as they were.
    """
    if not memory:
        return values, start
    if has_gaps(values):
        judged = ~np.isnan(values[0])
        averages = values.copy()
        if judged.any():
            averages[:, judged], start = smooth(values[:, judged], memory, start)
        return averages, start
    if values.shape[1] == 1:  # calling the filter takes longer than judging the row
        averages = (1 - memory) * values + memory * start[:, None]
    else:
        from scipy.signal import lfilter

        averages, _ = lfilter([1 - memory], [1, -memory], values, zi=memory * start[:, None])
    return averages, averages[:, -1].copy()


def memory_span(X: Array) -> float:
    """About how many neighbouring rows count as one: 1 unless they are clearly alike."""
    seen = np.isfinite(X)
    X = np.where(seen, X, 0).astype(float)
    X = (X - X.sum(axis=0) / np.maximum(seen.sum(axis=0), 1)) * seen
    X /= np.sqrt(np.sum(X**2, axis=0)) + 1e-300
    likeness = float(np.max(np.sum(X[1:] * X[:-1], axis=0)))
    return 1 / max(1 - likeness, 1 / len(X)) if likeness > min(4.5 / len(X) ** 0.5, 0.7) else 1.0


def runs_to_hold_out(rows: Rows, always: bool) -> Array | None:
    """Group labels for rows that are like their neighbours in time, or for any if `always`."""
    span = memory_span(rows.read(slice(0, min(2**20 // rows.d + 50, 5000))))
    if span == 1 and not always:
        return None
    return time_blocks(rows.n, int(np.clip(rows.n / (30 * span), 5, max(20, rows.n / 200))))
