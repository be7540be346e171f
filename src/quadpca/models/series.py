"""Rows that follow one another in time."""

from typing import Any

import numpy as np

from quadpca._core.rows import Rows
from quadpca._core.types import Array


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


def follows_time(rows: Rows) -> bool:
    """Whether neighbouring rows are clearly more alike than chance would make them."""
    X = rows.read(slice(0, min(2**20 // rows.d + 50, 5000))).astype(float)
    seen = ~np.isnan(X)
    X = np.where(seen, X - np.nansum(X, axis=0) / np.maximum(seen.sum(axis=0), 1), 0)
    X /= np.sqrt(np.sum(X**2, axis=0)) + 1e-300
    return bool(np.max(np.sum(X[1:] * X[:-1], axis=0)) > min(4.5 / np.sqrt(len(X)), 0.7))
