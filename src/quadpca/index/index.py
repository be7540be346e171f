"""A folder of codes that can be searched and changed."""

from collections.abc import Callable
from dataclasses import replace
from numbers import Real
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from quadpca._data.checks import check_count
from quadpca._data.inputs import Input, is_vector
from quadpca._data.types import Array
from quadpca._format.atomic import PathLike, sync_folder
from quadpca.codec.codec import Codec
from quadpca.index import writes
from quadpca.index.ids import check_distinct, from_stored, kind_of, to_stored
from quadpca.index.scan.exact import rerank
from quadpca.index.scan.nibbles import from_blocks
from quadpca.index.scan.searcher import Searcher
from quadpca.index.segment import Segment
from quadpca.index.store import Snapshot, Store

_RERANKED = 4  # candidates for each hit, when the originals are at hand


class Index:
    """Memory-mapped codes with ids. Get one from `Index.create` or `Index.open`.

    Every write is all or nothing, and is on disk when it returns. Searches, from any thread or
    process, see the latest finished write. Writers take turns, waiting up to `timeout` seconds.
    """

    def __init__(self, path: PathLike, timeout: float = 60) -> None:
        self.path, self.timeout = Path(path).absolute(), timeout
        self._store = Store(self.path)
        self._searcher: tuple[Codec, Searcher] | None = None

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
            codes[here] = from_blocks(segment.codes, rows, codes.shape[1])
        return snapshot.codec.decode(codes)

    def search(
        self,
        Q: Input,
        k: int = 10,
        *,
        effort: float | None = None,
        allowed: Any = None,
        originals: ArrayLike | Callable[[Array], ArrayLike] | None = None,
    ) -> tuple[Array, Array]:
        """The scores and ids of each query's k nearest rows, nearest first.

        Scores estimate the cosine, the dot product or the squared distance. Both results are
        (queries, k), or (k,) for one vector; they are narrower if there are fewer than k rows.

        Parameters
        ----------
        effort : float or None
            The share of the clusters to search, up to 1 for all of them. None takes the share
            that held nearly all the neighbours of held-out rows, and a margin.
        allowed : ids or None
            Search only these.
        originals : array, function or None
            Rerank a short list by exact scores: an array whose row i has id i, or a function
            from ids to their vectors.
        """
        if type(k) is not int or k < 1:
            check_count("k", k)
        if effort is not None and not (isinstance(effort, float | Real) and 0 < effort <= 1):
            raise ValueError(f"effort={effort!r} is not valid. Give a share above 0, up to 1.")
        snapshot = self._store.snapshot()
        codec, segments = snapshot.codec, snapshot.segments
        queries = codec.rows(Q, "Q")
        if allowed is not None and segments:
            wanted = np.unique(to_stored(allowed, snapshot.id_kind))
            picks = [(segment, segment.find(wanted)[1]) for segment in segments]
            segments = [Segment.merge(codec.scheme, picks)]
        n = sum(map(len, segments))
        k, depth = min(int(k), n), min(k if originals is None else _RERANKED * k + 10, n)
        if k and queries.n:
            searcher = self._searcher_for(codec)
            effort = effort or searcher.default_effort(n, k)
            scores, ids = searcher.search(segments, queries, int(depth), effort)
            ids = from_stored(ids)
            if originals is not None:
                scores, ids = rerank(queries, ids, originals, codec.metric, k)
        else:
            scores = np.empty((queries.n, k))
            ids = from_stored(to_stored([], snapshot.id_kind)).reshape(queries.n, k)
        return (scores[0], ids[0]) if is_vector(Q) else (scores, ids)

    def _searcher_for(self, codec: Codec) -> Searcher:
        known = self._searcher
        if known is None or known[0] is not codec:
            known = self._searcher = codec, Searcher(codec.scheme)
        return known[1]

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
