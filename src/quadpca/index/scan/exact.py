"""Exact scores from uncompressed vectors: the reranker, and the yardstick of recall."""

from typing import Any

import numpy as np

from quadpca._data.inputs import as_rows
from quadpca._data.rows import Rows, block_rows, spans
from quadpca._data.types import FLOAT64, Array
from quadpca._linalg.subspace import unit_rows
from quadpca.index.ids import kind_of, to_stored


def rerank(queries: Rows, ids: Array, originals: Any, metric: str, k: int) -> tuple[Array, Array]:
    """The best k of each query's candidate `ids`, with their exact scores."""
    scores = np.empty(ids.shape)
    for span in spans(queries.n, block_rows(ids.shape[1] * queries.d)):
        wanted, places = np.unique(ids[span], return_inverse=True)
        X, Q = _fetch(originals, wanted, queries.d), queries.read(span).astype(FLOAT64)
        if metric == "cosine":
            X, Q = unit_rows(X)[0], unit_rows(Q)[0]
        X, Q = X[places], Q[:, None]
        scores[span] = np.vecdot(X - Q, X - Q) if metric == "l2" else np.vecdot(X, Q)
    order = np.argsort(scores if metric == "l2" else -scores, axis=1, kind="stable")[:, :k]
    return np.take_along_axis(scores, order, 1), np.take_along_axis(ids, order, 1)


def by_id(vectors: Any) -> Any:
    """`originals` for a search, from a file's `Vectors`: rows are found by their ids, if any."""
    if vectors.ids is None:
        return vectors
    known = to_stored(vectors.ids, None)
    order = np.argsort(known)

    def fetch(ids: Array) -> Array:
        wanted = to_stored(ids, kind_of(known))
        rows = order[np.minimum(np.searchsorted(known, wanted, sorter=order), len(known) - 1)]
        if missing := ids[known[rows] != wanted].tolist():
            raise ValueError(f"{vectors.name} lacks the id {missing[0]!r}. Give the whole corpus.")
        return vectors[rows]

    return fetch


def exact_neighbours(base: Array, queries: Array, metric: str, k: int) -> Array:
    """The rows of `base` nearest to each query, nearest first."""
    bias: Array | float = 0.0
    if metric == "cosine":
        base = unit_rows(base)[0]
    elif metric == "l2":
        mean = base.mean(axis=0, dtype=FLOAT64).astype(base.dtype)
        base, queries = base - mean, queries - mean
        bias = np.vecdot(base, base) / 2

    def nearest(Q: Array) -> Array:
        distances = Q.astype(base.dtype) @ base.T
        np.subtract(bias, distances, out=distances)
        top = np.argpartition(distances, k - 1, axis=1)[:, :k]
        return np.take_along_axis(top, np.argsort(np.take_along_axis(distances, top, 1)), 1)

    return np.vstack(list(Rows(queries).map(nearest, block_rows(len(base) // 16 + 1, least=32))))


def _fetch(originals: Any, ids: Array, d: int) -> Array:
    if callable(originals):
        X = as_rows(originals(ids), d, "originals").read()
        if len(X) != len(ids):
            raise ValueError(f"originals gave {len(X)} rows for {len(ids)} ids. Give one to each.")
        return X.astype(FLOAT64)
    rows = as_rows(originals, d, "originals")
    if ids.dtype.kind != "i" or ids[0] < 0 or ids[-1] >= rows.n:
        raise ValueError(
            f"originals has rows 0 to {rows.n - 1:,}, which do not cover this index's ids. "
            "Give a function from ids to vectors instead."
        )
    return rows.take(ids).astype(FLOAT64)
