"""Exact scores of every query against every row, and the best k of them."""

import numpy as np

from quadpca._data.rows import Rows, block_rows
from quadpca._data.types import FLOAT64, Array
from quadpca._linalg.subspace import squared_norms, unit_rows


class ExactScorer:
    """Scores queries against some rows by cosine, dot product or squared distance.

    It works in float64, and from the rows' median. Otherwise a large offset, a few wild rows or
    distant groups would drown the differences between neighbours.
    """

    def __init__(self, X: Array, metric: str) -> None:
        self._metric, self._origin, self._bias = metric, np.zeros(X.shape[1]), np.zeros(len(X))
        self._X = self._prepared(X)
        if metric != "dot":
            is_zero = (metric == "cosine") & ~X.any(axis=1)  # as far as a row at right angles
            self._origin = np.median(self._X[:: len(X) // 100 + 1], axis=0)
            self._X -= self._origin
            self._bias = (squared_norms(self._X) + is_zero) / 2

    def scores(self, Q: Array) -> Array:
        """Return the scores, (queries, rows)."""
        prepared = self._prepared(Q)
        if self._metric == "dot":
            return self._ranks(prepared)
        distances = np.maximum(squared_norms(prepared)[:, None] - 2 * self._ranks(prepared), 0)
        return distances if self._metric == "l2" else (1 - distances / 2) * Q.any(1, keepdims=True)

    def nearest(self, Q: Array, k: int) -> Array:
        """Return the numbers of each query's k nearest rows, nearest first."""
        # Few queries at a time would wait on reading the rows, so blocks are larger than the cache.
        size = block_rows(len(self._X) // 16 + 1, least=32)
        blocks = Rows(self._prepared(Q)).map(
            lambda block: best_columns(self._ranks(block), k), size
        )
        return np.vstack(list(blocks))

    def _prepared(self, X: Array) -> Array:
        X = X.astype(FLOAT64)
        X = unit_rows(X)[0] if self._metric == "cosine" else X
        X -= self._origin
        return X

    def _ranks(self, prepared: Array) -> Array:
        return prepared @ self._X.T - self._bias


def exact_neighbours(X: Array, Q: Array, metric: str, k: int) -> Array:
    """Return the numbers of the k rows of X that are nearest to each query, nearest first."""
    return ExactScorer(X, metric).nearest(Q, k)


def best_columns(values: Array, k: int) -> Array:
    """Return the places of the k largest values of each row, largest first."""
    top = np.argpartition(values, -k, axis=1)[:, -k:]
    order = np.argsort(-np.take_along_axis(values, top, 1), axis=1, kind="stable")
    return np.take_along_axis(top, order, 1)
