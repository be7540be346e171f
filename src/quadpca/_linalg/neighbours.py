"""The exact best k of all rows, a block of queries at a time."""

from collections.abc import Callable

import numpy as np

from quadpca._data.rows import Rows, block_rows
from quadpca._data.types import FLOAT64, Array
from quadpca._linalg.subspace import squared_norms, unit_rows


def top_k(queries: Array, ranks: Callable[[Array], Array], n: int, k: int) -> Array:
    """For each query, the k of n rows to which `ranks(block of queries)` gives most, best first."""

    def best(block: Array) -> Array:
        return best_columns(ranks(block), k)

    # A product with few queries is bound by reading the rows, so blocks are larger than the cache.
    return np.vstack(list(Rows(queries).map(best, block_rows(n // 16 + 1, least=32))))


def exact_scores(Q: Array, X: Array, metric: str) -> Array:
    """Cosines, dot products or squared distances in float64, (queries, rows)."""
    Q, X = Q.astype(FLOAT64), X.astype(FLOAT64)
    if metric == "cosine":
        Q, X = unit_rows(Q)[0], unit_rows(X)[0]
    if metric != "l2":
        return Q @ X.T
    Q, X = Q - X[0], X - X[0]  # so that a large offset takes no digits
    return np.maximum(squared_norms(Q)[:, None] - 2 * Q @ X.T + squared_norms(X), 0)


def best_columns(values: Array, k: int) -> Array:
    """The places of the k largest values of each row, largest first."""
    top = np.argpartition(values, -k, axis=1)[:, -k:]
    order = np.argsort(-np.take_along_axis(values, top, 1), axis=1, kind="stable")
    return np.take_along_axis(top, order, 1)
