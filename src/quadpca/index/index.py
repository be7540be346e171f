"""A folder of codes that can be searched and changed."""

from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from quadpca._data.inputs import Input
from quadpca._data.types import Array
from quadpca._format.atomic import PathLike, sync_folder
from quadpca.codec.codec import Codec
from quadpca.index import writes
from quadpca.index.ids import check_distinct, from_stored, kind_of, to_stored
from quadpca.index.searching import Searchable
from quadpca.index.store import Snapshot, Store


class Index(Searchable):
    """Memory-mapped codes with ids. Get one from `Index.create` or `Index.open`.

    Every write is all or nothing, and is on disk when it returns. Searches, from any thread or
    process, see the latest finished write. Writers take turns, waiting up to `timeout` seconds.
    """

    def __init__(self, path: PathLike, timeout: float = 60) -> None:
        self.path, self.timeout = Path(path).absolute(), timeout
        self._store = Store(self.path)

    @classmethod
    def create(cls, path: PathLike, codec: Codec, timeout: float = 60) -> Self:
        """Start an empty index in a new or empty folder, with its own copy of a fitted codec."""
        index, _ = cls(path, timeout), codec.scheme
        index.path.mkdir(parents=True, exist_ok=True)
        index._store.create(Snapshot(codec), timeout)
        sync_folder(index.path.parent)
        return index

    @classmethod
    def open(cls, path: PathLike, timeout: float = 60) -> Self:
        index = cls(path, timeout)
        index._store.snapshot()
        return index

    @property
    def codec(self) -> Codec:
        return self._store.snapshot().codec

    @property
    def ids(self) -> Array:
        """Every id, sorted."""
        snapshot = self._store.snapshot()
        ids = [segment.ids[segment.live_rows()] for segment in snapshot.segments]
        return from_stored(np.sort(np.concatenate([to_stored([], snapshot.id_kind), *ids])))

    def __len__(self) -> int:
        return sum(map(len, self._store.snapshot().segments))

    def __repr__(self) -> str:
        return f"Index({str(self.path)!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self).open, (self.path, self.timeout)

    def add(self, X: Input, ids: Any = None) -> Array:
        """Add rows under new ids, and return those.

        Ids are all integers or all strings. By default they count on from the largest so far.
        """
        return self._insert(X, ids, replacing=False)

    def upsert(self, X: Input, ids: Any) -> Array:
        """Add rows, replacing any that have the same ids."""
        return self._insert(X, ids, replacing=True)

    def delete(self, ids: Any) -> int:
        """Remove rows, and return how many there were. `compact` erases their codes."""
        with self._store.writing(self.timeout):
            before = self._store.snapshot()
            kept = writes.without(before.segments, to_stored(ids, before.id_kind))
            self._store.commit(replace(before, segments=kept))
        return sum(map(len, before.segments)) - sum(map(len, kept))

    def compact(self) -> None:
        """Drop deleted rows and merge what remains, for the least space and the fastest search."""
        with self._store.writing(self.timeout):
            before = self._store.snapshot()
            segments = writes.compacted(self._store, before.codec.scheme, before.segments)
            self._store.commit(replace(before, segments=segments))

    def rebuild(self, X: Input, codec: Codec, ids: Any = None) -> None:
        """Code the same ids afresh from their original vectors X, with another fitted codec.

        Row i of X has the id `ids[i]`, by default i. Rows whose ids are not in the index are
        passed over, so deleted rows stay deleted.
        """
        rows = codec.rows(X)
        with self._store.writing(self.timeout):
            before = self._store.snapshot()
            given = to_stored(np.arange(rows.n) if ids is None else ids, before.id_kind)
            check_distinct(given, rows.n)
            present = writes.holds(before.segments, given)
            if missing := sum(map(len, before.segments)) - int(present.sum()):
                raise ValueError(
                    f"{missing:,} rows of the index have no original in X. "
                    "Give every row's original, or delete those rows first."
                )
            segments = writes.encoded(self._store, codec.scheme, rows, given, present)
            self._store.commit(replace(before, codec=codec, segments=segments))

    def get(self, ids: Any) -> Array:
        """The decoded vectors of these ids."""
        snapshot = self._store.snapshot()
        wanted = to_stored(ids, snapshot.id_kind)
        if missing := from_stored(wanted[~writes.holds(snapshot.segments, wanted)]).tolist():
            raise KeyError(f"The id {missing[0]!r} is not in the index.")
        codes = np.empty((len(wanted), snapshot.codec.n_bytes), np.uint8)
        for segment in snapshot.segments:
            here, rows = segment.find(wanted)
            codes[here] = segment.lists.take(snapshot.codec.scheme, rows)[0]
        return snapshot.codec.decode(codes)

    def _snapshot(self) -> Snapshot:
        return self._store.snapshot()

    def _insert(self, X: Input, ids: Any, replacing: bool) -> Array:
        with self._store.writing(self.timeout):
            before = self._store.snapshot()
            rows, scheme, segments = before.codec.rows(X), before.codec.scheme, before.segments
            if ids is None and before.id_kind == "string":
                raise ValueError("This index has string ids, so it cannot make any up. Give ids.")
            if ids is None:
                ids = before.next_id + np.arange(rows.n, dtype=np.uint64)
            new = to_stored(ids, before.id_kind)
            check_distinct(new, rows.n)
            if not rows.n:
                return from_stored(new)
            if replacing:
                segments = writes.without(segments, new)
            elif taken := from_stored(new[writes.holds(segments, new)][:1]).tolist():
                raise ValueError(
                    f"The id {taken[0]!r} is in the index already. Use upsert to replace its row."
                )
            segments = segments + writes.encoded(self._store, scheme, rows, new)
            segments = writes.tidied(self._store, scheme, segments)
            largest = int(new.max()) if kind_of(new) == "integer" else -1
            next_id = max(before.next_id, largest + 1)
            self._store.commit(Snapshot(before.codec, segments, kind_of(new), next_id))
        return from_stored(new)
