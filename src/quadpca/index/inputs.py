"""Open the X that is given to an index, and decide which ids its rows take.

An index records how its first file was read, in `Snapshot.reading`, and reads later files alike.
"""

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


def is_path(X: Any) -> bool:
    return isinstance(X, str | os.PathLike)


def open_input(snapshot: Snapshot, X: Any) -> Any:
    """Read a path as the index's first file was read. Return anything else as it is."""
    if not is_path(X):
        return X
    reading = snapshot.reading
    if reading and reading["ending"] == _ending(X):
        return open_vectors(os.fspath(X), Options.of(**reading["options"]))
    return read_vectors(X, expected=snapshot.column_names)


def reading_of(X: Any, ids: Array) -> dict[str, Any] | None:
    """Record how X's file was read, and whether row numbers replaced its ids. None if no file."""
    if not isinstance(X, Vectors):
        return None
    are_row_numbers = ids.dtype != object and np.array_equal(ids, np.arange(len(ids)))
    has_other_ids = X.ids is not None and not np.array_equal(X.ids[: len(ids)], ids)
    return {
        "ending": _ending(X.name),
        "options": to_record(X.options),
        "row_numbers": are_row_numbers and has_other_ids,
    }


def file_ids(snapshot: Snapshot, X: Any) -> Array | None:
    """Return the ids in X's file, unless the index used row numbers for those of its first file."""
    uses_file_ids = snapshot.reading is None or not snapshot.reading["row_numbers"]
    return X.ids if uses_file_ids and isinstance(X, Vectors) else None


def new_ids(snapshot: Snapshot, rows: Rows, ids: Any, replacing: bool) -> Array:
    """Check the ids of rows that are to be added, or number the rows if `ids` is None."""
    if ids is None:
        if replacing:
            raise ValueError("upsert replaces rows by id, and there are none. Give ids, or add.")
        if snapshot.id_kind == "string":
            raise ValueError("This index has string ids, so it cannot make any up. Give ids.")
        # Unsigned, so that `as_ids` refuses numbers past int64 and they do not wrap around.
        return as_ids(snapshot.next_id + np.arange(rows.n, dtype=np.uint64))
    new = as_ids(ids, snapshot.id_kind)
    check_distinct(new, rows.n)
    if not replacing and (taken := new[snapshot.contains(new)][:1].tolist()):
        raise ValueError(
            f"The id {taken[0]!r} is in the index already. Use upsert to replace its row."
        )
    return new


def with_first_input(snapshot: Snapshot, X: Any, rows: Rows, ids: Array) -> Snapshot:
    """Record how the index's first rows were read, and check that the codec suits their width."""
    snapshot = replace(snapshot, reading=snapshot.reading or reading_of(X, ids))
    if snapshot.scheme is not None:
        return snapshot
    snapshot.codec_settings.check(rows.d)
    return replace(snapshot, feature_names=column_names(X))


def _ending(path: Any) -> str:
    return Path(path).suffix.lower()
