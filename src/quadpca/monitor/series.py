"""Rows that follow one another in time."""

from typing import Any

import numpy as np

from quadpca._data.rows import Rows
from quadpca._data.types import Array
from quadpca._linalg.folds import time_blocks


class Lagged:
    """Each row from `first` on, beside the `lags` rows before it. Before row 0 there is NaN."""

    def __init__(self, rows: Rows, lags: int, first: int = 0) -> None:
        self._rows, self._lags, self._first = rows, lags, first
        self.shape, self.dtype = (rows.n - first, rows.d * (lags + 1)), rows.dtype

    def __getitem__(self, key: Any) -> Array:
        rows, columns = key if isinstance(key, tuple) else (key, slice(None))
        numbers = np.arange(*rows.indices(self.shape[0])) if isinstance(rows, slice) else rows
        sources = numbers[:, None] + self._first - np.arange(self._lags + 1)
        needed, places = np.unique(np.maximum(sources, 0), return_inverse=True)
        values = self._rows.take(needed)[places]
        values[sources < 0] = np.nan
        return values.reshape(len(numbers), self.shape[1])[:, columns]


def smooth(values: Array, memory: float, start: float) -> Array:
    """The moving average sᵢ = memory·sᵢ₋₁ + (1 − memory)·valueᵢ."""
    if not memory:
        return values
    from scipy.signal import lfilter

    finite = np.minimum(values, 1e300)
    return lfilter([1 - memory], [1, -memory], finite, zi=[memory * start])[0]


def memory_span(X: Array) -> float:
    """About how many neighbouring rows count as one: 1 unless they are clearly alike."""
    seen = np.isfinite(X)
    X = np.where(seen, X, 0).astype(float)
    X = (X - X.sum(axis=0) / np.maximum(seen.sum(axis=0), 1)) * seen
    X /= np.sqrt(np.sum(X**2, axis=0)) + 1e-300
    likeness = float(np.max(np.sum(X[1:] * X[:-1], axis=0)))
    return 1 / max(1 - likeness, 1 / len(X)) if likeness > min(4.5 / len(X) ** 0.5, 0.7) else 1.0


def runs_to_hold_out(rows: Rows, ordered: bool) -> Array | None:
    """Group labels for rows that follow one another in time, or that are said to (`ordered`)."""
    span = memory_span(rows.read(slice(0, min(2**20 // rows.d + 50, 5000))))
    if span == 1 and not ordered:
        return None
    return time_blocks(rows.n, int(np.clip(rows.n / (30 * span), 5, max(20, rows.n / 200))))
