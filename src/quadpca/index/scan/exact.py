"""Exact scores from uncompressed vectors: the reranker, and the yardstick of recall."""

from typing import Any

import numpy as np

from quadpca._data.rows import Rows, block_rows, spans
from quadpca._data.types import FLOAT64, Array
from quadpca._linalg.neighbours import top_k
from quadpca._linalg.subspace import unit_rows


def rerank(queries: Rows, ids: Array, originals: Any, metric: str, k: int) -> tuple[Array, Array]:
    """The best k of each query's candidate `ids`, with their exact scores."""
    scores = np.empty(ids.shape)
    for span in spans(queries.n, block_rows(ids.shape[1] * queries.d)):
        matrix, rows = originals.rows_of(ids[span])
        X, Q = matrix[rows.ravel()].astype(FLOAT64), queries.read(span).astype(FLOAT64)
        if metric == "cosine":
            X, Q = unit_rows(X)[0], unit_rows(Q)[0]
        X, Q = X.reshape(*rows.shape, -1), Q[:, None]
        scores[span] = np.vecdot(X - Q, X - Q) if metric == "l2" else np.vecdot(X, Q)
    order = np.argsort(scores if metric == "l2" else -scores, axis=1, kind="stable")[:, :k]
    return np.take_along_axis(scores, order, 1), np.take_along_axis(ids, order, 1)


def exact_neighbours(base: Array, queries: Array, metric: str, k: int) -> Array:
    """The rows of `base` nearest to each query, nearest first."""
    bias: Array | float = 0.0
    if metric == "cosine":
        base = unit_rows(base)[0]
    elif metric == "l2":
        mean = base.mean(axis=0, dtype=FLOAT64).astype(base.dtype)
        base, queries = base - mean, queries - mean
        bias = np.vecdot(base, base) / 2

    return top_k(queries, lambda Q: Q.astype(base.dtype) @ base.T - bias, len(base), k)
