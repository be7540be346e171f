"""The uncompressed vectors of an index's rows, found by id."""

from typing import Any

import numpy as np

from quadpca._data.inputs import as_rows
from quadpca._data.types import FLOAT64, Array
from quadpca.index.ids import kind_of, to_stored
from quadpca.index.store import Snapshot


class Originals:
    def __init__(self, source: Any, d: int) -> None:
        self._source, self._d = source, d

    def rows_of(self, ids: Array) -> tuple[Array, Array]:
        """A C-contiguous matrix, and the row of it that holds each id."""
        wanted, places = np.unique(ids, return_inverse=True)
        return _fetch(self._source, wanted, self._d), places


def open_originals(snapshot: Snapshot, given: Any) -> Originals | None:
    if given is None or given is False:
        return None
    return Originals(given, snapshot.codec.n_features_in_)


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
