"""Rows on their way into an index: how their file is read, and which ids they take."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from quadpca._data.inputs import column_names
from quadpca._data.rows import Rows
from quadpca._data.types import Array
from quadpca._format.schema import to_record
from quadpca.files.options import Options
from quadpca.files.reading import open_vectors, read_vectors
from quadpca.files.vectors import Vectors
from quadpca.index.ids import as_ids, check_distinct
from quadpca.index.snapshot import Snapshot


def opened(snapshot: Snapshot, X: Any) -> Any:
    """A path's vectors, read as the index's first file was. Anything else is left as it is."""
    if not is_path(X):
        return X
    reading = snapshot.reading
    if reading and reading["ending"] == _ending(X):
        return open_vectors(os.fspath(X), Options.of(**reading["options"]))
    return read_vectors(X, expected=snapshot.column_names)


def reading_of(X: Any, ids: Array) -> dict[str, Any] | None:
    """How a file was read, and whether its own ids were passed over for its row numbers."""
    if not isinstance(X, Vectors):
        return None
    numbered = ids.dtype != object and np.array_equal(ids, np.arange(len(ids)))
    passed_over = X.ids is not None and not np.array_equal(X.ids[: len(ids)], ids)
    return {
        "ending": _ending(X.name),
        "options": to_record(X.options),
        "row_numbers": numbered and passed_over,
    }


def own_ids(snapshot: Snapshot, X: Any) -> Array | None:
    """The ids of a file's vectors, unless the index passed over those of its first file."""
    wanted = snapshot.reading is None or not snapshot.reading["row_numbers"]
    return X.ids if wanted and isinstance(X, Vectors) else None


def new_ids(snapshot: Snapshot, rows: Rows, ids: Any, replacing: bool) -> Array:
    if ids is None:
        if replacing:
            raise ValueError("upsert replaces rows by id, and there are none. Give ids, or add.")
        if snapshot.id_kind == "string":
            raise ValueError("This index has string ids, so it cannot make any up. Give ids.")
        return as_ids(snapshot.next_id + np.arange(rows.n, dtype=np.uint64))
    new = as_ids(ids, snapshot.id_kind)
    check_distinct(new, rows.n)
    if not replacing and (taken := new[snapshot.holds(new)][:1].tolist()):
        raise ValueError(
            f"The id {taken[0]!r} is in the index already. Use upsert to replace its row."
        )
    return new


def on_first_rows(snapshot: Snapshot, X: Any, rows: Rows, ids: Array) -> Snapshot:
    """Note how they were read, and refuse now a codec that could not be fitted to them later."""
    snapshot = replace(snapshot, reading=snapshot.reading or reading_of(X, ids))
    if snapshot.scheme is not None:
        return snapshot
    snapshot.codec_settings.check(rows.d)
    return replace(snapshot, columns=column_names(X))


def is_path(X: Any) -> bool:
    return isinstance(X, str | os.PathLike)


def _ending(path: Any) -> str:
    return Path(path).suffix.lower()
