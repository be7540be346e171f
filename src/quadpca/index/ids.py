"""Users' ids, stored as int64 or as UTF-8 bytes."""

from typing import Any

import numpy as np

from quadpca._data.types import Array

MOST_ID_BYTES = 1024


def to_stored(ids: Any, kind: str | None) -> Array:
    """`kind` is that of the ids already stored: "integer", "string" or None."""
    if isinstance(ids, set | frozenset):
        ids = list(ids)
    values = np.atleast_1d(np.asarray(ids, None if hasattr(ids, "dtype") else object))
    if values.ndim != 1:
        raise ValueError(f"ids has shape {values.shape}. Give a flat list of integers or strings.")
    if not len(values):
        return np.empty(0, "S1" if kind == "string" else np.int64)
    types = set(map(type, values)) if values.dtype.kind in "OT" else {values.dtype.type}
    if all(issubclass(one, str) for one in types):
        stored = _text(values.tolist())
    elif all(issubclass(one, int | np.integer) and one is not bool for one in types):
        if not -(2**63) <= int(values.min()) <= int(values.max()) < 2**63:
            raise ValueError("An id does not fit in a signed 64-bit integer. Use strings.")
        stored = values.astype(np.int64)
    else:
        names = ", ".join(sorted(one.__name__ for one in types))
        raise ValueError(f"ids holds {names}. Give all integers or all strings.")
    if kind not in (None, kind_of(stored)):
        raise ValueError(f"This index has {kind} ids, not {kind_of(stored)} ones. Give {kind}s.")
    return stored


def from_stored(ids: Array) -> Array:
    return np.strings.decode(ids, "utf-8") if ids.dtype.kind == "S" else ids


def kind_of(stored: Array) -> str:
    return "string" if stored.dtype.kind == "S" else "integer"


def check_distinct(ids: Array, n: int) -> None:
    if len(ids) != n:
        raise ValueError(f"There are {len(ids):,} ids for {n:,} rows. Give one id to each row.")
    ordered = np.sort(ids)
    repeated = from_stored(ordered[1:][ordered[1:] == ordered[:-1]][:1]).tolist()
    if repeated:
        raise ValueError(f"The id {repeated[0]!r} is given more than once. Make the ids distinct.")


def _text(ids: list[str]) -> Array:
    encoded = [text.encode() for text in ids]
    for one in encoded:
        if len(one) > MOST_ID_BYTES or b"\0" in one:
            raise ValueError(
                f"The id {one[:40]!r}… has {len(one):,} bytes or a NUL character; the limit is "
                f"{MOST_ID_BYTES:,} bytes, without NUL. Use shorter ids, such as hashes."
            )
    return np.array(encoded)
