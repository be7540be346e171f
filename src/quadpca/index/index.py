"""`Index`: compressed vectors with ids, which can be searched and changed."""

from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from quadpca._data.inputs import Input, as_rows, column_names
from quadpca._data.types import Array
from quadpca._format.atomic import PathLike, atomic_folder
from quadpca._interface import ModelDescription
from quadpca.codec.fitted import FittedCodec
from quadpca.index import writes
from quadpca.index.batch import Batch
from quadpca.index.folder import FolderStore, local_folder
from quadpca.index.given_originals import match_originals
from quadpca.index.ids import as_ids, check_distinct
from quadpca.index.inputs import file_ids, new_ids, open_input, reading_of, with_first_input
from quadpca.index.row_types import KeepOriginals
from quadpca.index.searching import Searchable
from quadpca.index.settings import check_settings, check_timeout, own_codec
from quadpca.index.snapshot import Snapshot
from quadpca.index.stats import IndexStats
from quadpca.index.store import MemoryStore, Store

if TYPE_CHECKING:
    from quadpca.codec.codec import Codec


class Index(Searchable):
    """Compressed vectors with ids. Get one from `Index.create` or `Index.open`.

    Every write is all or nothing, and is on disk when it returns. Searches, from any thread or
    process, see the latest finished write. Writers take turns, waiting up to `timeout` seconds.

    Attributes
    ----------
    path : Path or None
        The folder, or None for an index in memory.
    timeout : float or None
        How many seconds a write may wait for another.

    Examples
    --------
    >>> from quadpca import Codec, Index
    >>> with Index.create("colours.index", Codec(8, metric="l2")) as index:
    ...     ids = index.add([[255, 0, 0], [0, 0, 255]], ids=["red", "blue"])
    ...     print(len(index), "red" in index, index.search([200, 30, 30], k=1)[1])
    2 True ['red']
    """

    def __init__(self, store: Store, timeout: float | None) -> None:
        self.path: Path | None = store.path
        self.timeout = timeout
        self._open_store: Store | None = store

    @classmethod
    def create(
        cls,
        path: PathLike | None,
        codec: "Codec",
        timeout: float | None = 60,
        *,
        keep_originals: KeepOriginals | None = None,
        fit_at: int = 10_000,
    ) -> Self:
        """Start an empty index.

        Parameters
        ----------
        path : path or None
            A new or empty folder, or None for an index in memory.
        codec : Codec
            The index takes its own copy. If it is not fitted, rows are searched exactly until there
            are `fit_at` of them. The index then fits the codec and codes them.
        timeout : float or None
            How many seconds a write may wait for another. None sets no limit.
        keep_originals : bool, "float16", "int8" or None
            Whether to keep the uncompressed rows on disk, to rerank and to rebuild from. True keeps
            them exactly, in the type in which they came. "float16" rounds them, and "int8" rounds
            each row to 255 levels of its own. By default they are kept if `codec` is not fitted.
        fit_at : int
            The number of rows at which an unfitted codec is fitted: at least 100. If the index
            keeps its originals, it refits each time that it has grown tenfold, until a fit has had
            200,000 rows. It also refits whenever a further 5% of its rows do not suit the codec.

        Returns
        -------
        Index
        """
        check_settings(timeout, keep_originals, fit_at)
        new_codec = own_codec(codec)
        fitted = isinstance(new_codec, FittedCodec)
        keep = not fitted if keep_originals is None else keep_originals
        snapshot = Snapshot(
            new_codec,
            keep_originals=keep if isinstance(keep, str) else bool(keep),
            fit_at=None if fitted else int(fit_at),
        )
        if path is None:
            return cls(MemoryStore(snapshot), timeout)
        folder = FolderStore(path)
        folder.start(snapshot, timeout)
        return cls(folder, timeout)

    @classmethod
    def open(cls, path: PathLike, timeout: float | None = 60) -> Self:
        """Open an index on disk. Its files are mapped, not read, so this is quick at any size.

        Parameters
        ----------
        path : path
        timeout : float or None
            How many seconds a write may wait for another. None sets no limit.

        Returns
        -------
        Index
        """
        check_timeout(timeout)
        folder = FolderStore(path)
        folder.committed()
        return cls(folder, timeout)

    @property
    def codec(self) -> "Codec":
        """A copy of the codec. Only `rebuild` changes the index's own."""
        from quadpca.codec.codec import Codec  # it imports scikit-learn, which a search does not

        return Codec._of(self._store.snapshot().codec)

    def _describe(self) -> ModelDescription:
        return self.codec._describe()

    @property
    def ids(self) -> Array:
        """Every id, sorted."""
        return np.sort(self._snapshot().live_ids())

    @property
    def id_kind(self) -> str | None:
        """Either "integer" or "string", or None before the first row."""
        return self._store.snapshot().id_kind

    def add(self, X: Input | PathLike, ids: Any = None) -> Array:
        """Add rows under new ids. Warns if they do not suit a codec that the index cannot refit.

        Parameters
        ----------
        X : array-like, Vectors or path
            A path is read with the options of the index's first file.
        ids : iterable of integers or of strings, optional
            By default, the ids in X's file. If there are none, the rows are numbered, starting
            above the largest id so far.

        Returns
        -------
        ndarray
            The ids.
        """
        return self._insert(X, ids, replacing=False)

    def upsert(self, X: Input | PathLike, ids: Any = None) -> Array:
        """Add rows, replacing any that have the same ids.

        Parameters
        ----------
        X : array-like, Vectors or path
        ids : iterable of integers or of strings
            May be left out only if X is a file with ids.

        Returns
        -------
        ndarray
            The ids.
        """
        return self._insert(X, ids, replacing=True)

    def delete(self, ids: Any) -> int:
        """Remove rows. Their space is reclaimed once a fifth of the stored rows are dead.

        Parameters
        ----------
        ids : an id, or an iterable of them
            Ids that are not in the index are ignored.

        Returns
        -------
        int
            The number of rows removed.
        """
        with self.batch():
            before = self._snapshot()
            after = writes.without(before, as_ids(ids, before.id_kind))
            self._store.stage(after)
        return len(before) - len(after)

    def batch(self) -> AbstractContextManager[Self]:
        """Make the writes inside a `with` block share one commit: all take effect, or none.

        Until the block ends, only this thread sees them, and other writers wait. A process that
        is forked inside the block is another writer.

        Examples
        --------
        >>> from quadpca import Codec, Index
        >>> index = Index.create(None, Codec(8))
        >>> with index.batch():
        ...     ids = index.add([[1, 0], [0, 1]])
        ...     removed = index.delete(0)
        >>> index.ids
        array([1])
        """
        return Batch(self._store, self.timeout, self)

    def compact(self) -> None:
        """Erase deleted rows now, and merge the rest for the least space and the fastest search."""
        with self.batch():
            self._store.stage(writes.compacted(self._store, self._snapshot()))

    def rebuild(
        self, X: Input | PathLike | None = None, codec: "Codec | None" = None, ids: Any = None
    ) -> None:
        """Code every row again from its original vector, with a new codec.

        Parameters
        ----------
        X : array-like, Vectors or path, optional
            The originals; by default, those that the index keeps. Rows whose ids are not in the
            index are ignored, so deleted rows stay deleted.
        codec : Codec, optional
            By default, an unfitted codec with the present one's settings. An unfitted codec is
            fitted to the rows, as soon as 100 of them are distinct.
        ids : iterable of integers or of strings, optional
            The id of each row of X. By default, the ids in X's file or else the row numbers. In
            that case X is refused unless a sample of its rows matches the present codes.
        """
        with self.batch():
            store, before = self._store, self._snapshot()
            new_codec = before.codec_settings if codec is None else own_codec(codec)
            if X is not None:
                X = open_input(before, X)
                rows = new_codec.rows(X) if isinstance(new_codec, FittedCodec) else as_rows(X)
                ids = match_originals(before, X, rows).all_ids() if ids is None else ids
                ids = as_ids(ids, before.id_kind)
                check_distinct(ids, rows.n)
                before = replace(before, reading=reading_of(X, ids) or before.reading)
                store.stage(writes.rebuilt(store, before, new_codec, rows, ids, column_names(X)))
            elif ids is not None:
                raise ValueError("ids names the rows of X, and X is None. Give both or neither.")
            elif before.originals is None:
                raise ValueError("This index keeps no originals. Give them as X.")
            else:
                store.stage(writes.rebuilt_from_originals(store, before, new_codec))

    def get(self, ids: Any) -> Array:
        """Return the vectors of these ids: the originals if they are kept, or else decoded.

        Parameters
        ----------
        ids : an id, or an iterable of them
            An id that is not in the index raises KeyError.

        Returns
        -------
        ndarray of shape (ids, columns)
            float32, or float64 where the values need it.
        """
        snapshot = self._snapshot()
        wanted = as_ids(ids, snapshot.id_kind)
        if missing := wanted[~snapshot.contains(wanted)][:1].tolist():
            raise KeyError(f"The id {missing[0]!r} is not in the index.")
        if snapshot.needs_originals:
            return snapshot.originals_of(wanted)
        return snapshot.fitted_codec.decode(snapshot.codes_of(wanted))

    def contains(self, ids: Any) -> Array:
        """Return whether each of these ids is in the index.

        Parameters
        ----------
        ids : an id, or an iterable of them

        Returns
        -------
        ndarray of bool

        Examples
        --------
        >>> from quadpca import Codec, Index
        >>> index = Index.create(None, Codec(8))
        >>> ids = index.add([[1, 0], [0, 1]], ids=["east", "north"])
        >>> index.contains(["north", "south"])
        array([ True, False])
        """
        snapshot = self._snapshot()
        return snapshot.contains(as_ids(ids, snapshot.id_kind))

    def stats(self) -> IndexStats:
        """Count the live rows, the dead ones, and those that do not suit the codec.

        Returns
        -------
        IndexStats

        Examples
        --------
        >>> from quadpca import Codec, Index
        >>> index = Index.create(None, Codec(8), keep_originals="float16")
        >>> ids = index.add([[1, step / 10] for step in range(10)])
        >>> removed = index.delete(0)
        >>> index.stats()
        IndexStats(live_rows=9, dead_rows=1, unsuited_rows=0, is_coded=False,
                   originals_type='float16', originals_bytes=40)
        """
        return IndexStats.of(self._store.snapshot())

    def verify(self) -> list[str]:
        """Read every file, and compare it with its checksum.

        Searches do not check the kept originals, so call this to find damage in them.

        Returns
        -------
        list of str
            A message for each damaged file, with its name. The list is empty if all is well.
        """
        return self._store.verify()

    def save(self, path: PathLike) -> None:
        """Copy the index, as it is at this moment, to a new folder, which appears atomically.

        Parameters
        ----------
        path : path
        """
        snapshot = self._snapshot()
        for part in snapshot.parts:
            self._store.check(part)
        with atomic_folder(local_folder(path)) as draft:
            FolderStore(draft).start(snapshot, self.timeout)

    def close(self) -> None:
        """Release the files and the memory. Every write is already stored, so none is needed."""
        self._open_store = self._searcher = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __len__(self) -> int:
        return len(self._store.snapshot())

    def __contains__(self, id: object) -> bool:
        snapshot = self._snapshot()
        try:
            wanted = as_ids([id], snapshot.id_kind)
        except ValueError:  # it could not be an id of this index
            return False
        return bool(snapshot.contains(wanted)[0])

    def __repr__(self) -> str:
        return "Index(in memory)" if self.path is None else f"Index({str(self.path)!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        if self.path is None:
            raise TypeError("An index in memory cannot be pickled. Use save, and Index.open.")
        return type(self).open, (self.path, self.timeout)

    @property
    def _store(self) -> Store:
        if self._open_store is None:
            raise ValueError("This index is closed. Open it again with Index.open.")
        return self._open_store

    def _snapshot(self) -> Snapshot:
        return self._store.checked_snapshot()

    def _insert(self, X: Input | PathLike, ids: Any, replacing: bool) -> Array:
        with self.batch():
            before = self._snapshot()
            X = open_input(before, X)
            rows = before.rows(X)
            new = new_ids(before, rows, file_ids(before, X) if ids is None else ids, replacing)
            if not rows.n:
                return new
            if before.id_kind is None:
                before = with_first_input(before, X, rows, new)
            if replacing:
                before = writes.without(before, new)
            self._store.stage(writes.inserted(self._store, before, rows, new))
        return new
