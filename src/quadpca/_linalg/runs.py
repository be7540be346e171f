"""Hold out runs of rows, where rows come in time order and are like their neighbours."""

import numpy as np

from quadpca._data.rows import Rows
from quadpca._data.types import Array
from quadpca._linalg.folds import time_blocks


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
