"""Answer queries from a snapshot of an index: scan its codes, and rerank if there are originals."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from itertools import chain
from numbers import Real
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from quadpca._data.checks import check_count
from quadpca._data.inputs import Input, is_vector
from quadpca._data.parallel import imap, thread_count
from quadpca._data.rows import Rows, block_rows, spans
from quadpca._data.types import Array
from quadpca._linalg.neighbours import exact_neighbours
from quadpca.index.filters import AllowedRows, Filter
from quadpca.index.given_originals import open_originals
from quadpca.index.ids import as_ids
from quadpca.index.scan.layout import GROUP
from quadpca.index.scan.reranking import rerank, rerank_table
from quadpca.index.scan.searcher import Hits, Searcher
from quadpca.index.snapshot import Snapshot

_MOST_QUERIES = 256  # to a thread at a time: queries differ in cost, and this evens that out
_FEW_QUERIES = 16  # for so few, scoring every uncoded row beats preparing them for BLAS
_USUAL_DEPTH = 8  # times k: the length of a short list, by which batches are sized
_FIRST_HITS = 32  # asked for by a search by threshold, before it asks for more

# The rows of an unfiltered search, prepared once for each snapshot.
_LIVE_ROWS: WeakKeyDictionary[Snapshot, AllowedRows] = WeakKeyDictionary()


class Searchable(ABC):
    """The search methods of `Index`."""

    _searcher: Searcher | None = None

    @abstractmethod
    def _snapshot(self) -> Snapshot: ...

    def search(
        self,
        Q: Input,
        k: int = 10,
        *,
        effort: float | None = None,
        allowed: Filter | Iterable[Any] | None = None,
        originals: Any = None,
    ) -> tuple[Array, Array]:
        """Find each query's k nearest rows.

        Parameters
        ----------
        Q : (queries, d) or (d,)
        k : int
        effort : float or None
            The largest share of the clusters that a query may search; 1 searches every row. With
            None, each query goes on until further clusters are unlikely to hold a better row.
        allowed : iterable of ids, Filter or None
            Search only these. Ids that the index lacks are passed over.
        originals : array, Vectors, path, function, False or None
            Rerank a short list by exact scores. Row i of an array has id i; a file's rows go by
            their ids; a function turns ids into vectors. None takes the originals that the index
            keeps, if it keeps any, and False searches the codes alone.

        Returns
        -------
        scores, ids : (queries, k), or (k,) for one vector
            Nearest first, and narrower if there are fewer than k rows. Scores are cosines, dot
            products or squared distances: estimates, unless they were reranked.

        Examples
        --------
        >>> from sklearn.datasets import load_digits
        >>> from quadpca import Codec, Index
        >>> X = load_digits().data
        >>> index = Index.create(None, Codec(16, metric="l2").fit(X))
        >>> ids = index.add(X)
        >>> index.search(X[0], k=3, originals=X)
        (array([  0., 120., 164.]), array([   0,  877, 1365]))
        """
        if type(k) is not int or k < 1:
            check_count("k", k)
        snapshot = self._snapshot()
        search = self._prepare(snapshot, effort, allowed, originals)
        scores, ids = search.nearest(snapshot.rows(Q, "Q"), int(k))
        return (scores[0], ids[0]) if is_vector(Q) else (scores, ids)

    def search_within(
        self,
        Q: Input,
        threshold: float,
        *,
        effort: float | None = None,
        allowed: Filter | Iterable[Any] | None = None,
        originals: Any = None,
    ) -> tuple[Array, Array] | tuple[list[Array], list[Array]]:
        """Find every row that is at least so near to each query.

        Parameters
        ----------
        Q : (queries, d) or (d,)
        threshold : float
            The least cosine or dot product, or the greatest squared distance.
        effort, allowed, originals
            As in `search`.

        Returns
        -------
        scores, ids : lists with an array for each query, or two arrays for one vector
            Nearest first.

        Examples
        --------
        >>> from sklearn.datasets import load_digits
        >>> from quadpca import Codec, Index
        >>> X = load_digits().data
        >>> index = Index.create(None, Codec(16, metric="l2").fit(X))
        >>> ids = index.add(X)
        >>> index.search_within(X[0], 150, originals=X)
        (array([  0., 120.]), array([  0, 877]))
        """
        if not isinstance(threshold, Real) or math.isnan(threshold):
            raise ValueError(f"threshold={threshold!r} is not valid. Give a score.")
        snapshot = self._snapshot()
        search = self._prepare(snapshot, effort, allowed, originals)
        scores, ids = search.within(snapshot.rows(Q, "Q"), float(threshold))
        return (scores[0], ids[0]) if is_vector(Q) else (scores, ids)

    def filter(self, ids: Iterable[Any]) -> Filter:
        """Prepare a set of ids for use as `allowed` in many searches.

        Parameters
        ----------
        ids : iterable of ids

        Returns
        -------
        Filter

        Examples
        --------
        >>> from sklearn.datasets import load_digits
        >>> from quadpca import Codec, Index
        >>> X, digits = load_digits(return_X_y=True)
        >>> index = Index.create(None, Codec(16).fit(X))
        >>> sevens = index.filter(index.add(X)[digits == 7])
        >>> digits[index.search(X[0], k=3, allowed=sevens)[1]]
        array([7, 7, 7])
        """
        prepared = Filter(ids)
        prepared._allowed_in(self._snapshot())
        return prepared

    def _prepare(self, snapshot: Snapshot, effort: Any, allowed: Any, originals: Any) -> "_Search":
        if effort is not None and not (isinstance(effort, Real) and 0 < float(effort) <= 1):
            raise ValueError(f"effort={effort!r} is not valid. Give a share above 0, up to 1.")
        effort = None if effort is None else float(effort)
        if snapshot.scheme is not None and (
            self._searcher is None or self._searcher.scheme is not snapshot.scheme
        ):
            self._searcher = Searcher(snapshot.fitted_codec)
        searcher = None if snapshot.scheme is None else self._searcher
        return _Search(snapshot, searcher, _allowed_rows(snapshot, allowed), effort, originals)


def _allowed_rows(snapshot: Snapshot, allowed: Any) -> AllowedRows:
    if isinstance(allowed, Filter):
        return allowed._allowed_in(snapshot)
    if allowed is not None:
        return AllowedRows.of(snapshot, allowed)
    return _LIVE_ROWS.get(snapshot) or _LIVE_ROWS.setdefault(snapshot, AllowedRows.of(snapshot))


class _Search:
    """One call's settings. Without a `searcher`, the index has no fitted codec yet."""

    def __init__(
        self,
        snapshot: Snapshot,
        searcher: Searcher | None,
        allowed: AllowedRows,
        effort: float | None,
        originals: Any,
    ) -> None:
        self.snapshot, self.searcher, self.allowed, self.effort = (
            snapshot,
            searcher,
            allowed,
            effort,
        )
        self.given = None if originals is None else open_originals(snapshot, originals)
        uses_kept = originals is None and snapshot.originals is not None
        self.reranking = uses_kept or self.given is not None
        self.calls_back = callable(originals)

    def nearest(self, queries: Rows, k: int, decoding: bool = False) -> tuple[Array, Array]:
        """Return the scores and the ids of each query's k nearest rows.

        With `decoding`, the short list is scored from decoded rows if there are no originals.
        """
        searcher, allowed, k, n = self.searcher, self.allowed, min(k, self.allowed.n), queries.n
        if not (k and n):
            return np.empty((n, k)), as_ids([], self.snapshot.id_kind).reshape(n, k)
        if searcher is None:
            return self._among_uncoded(queries.read(), k)
        exactly = self.reranking or decoding or searcher.scheme.is_tight
        limits = searcher.limits(allowed.n, k, self.effort, exactly)

        def scan(span: slice) -> Iterator[Hits]:
            return searcher.search(allowed.prepared, queries.read(span), limits)

        def finish(hits: Hits) -> tuple[Array, Array]:
            if not exactly:
                scores = searcher.scheme.frame.scores(hits.ranks.reshape(-1, k), hits.extras)
                ids = allowed.ids_at(hits.rows.reshape(-1, k))
                if len(again := hits.unresolved.nonzero()[0]):
                    decoded = self.nearest(Rows(hits.queries[again]), k, decoding=True)
                    scores[again], ids[again] = decoded
                return scores, ids
            matrix, slots = self._originals(hits.rows)
            scores, places = rerank(hits.queries, matrix, slots, hits.ends, self.snapshot.metric, k)
            return scores, allowed.ids_at(hits.rows[places])

        if n == 1:
            (hits,) = scan(slice(0, 1))
            return finish(hits)
        values = k * (_USUAL_DEPTH * queries.d if exactly else 1)  # are gathered for one query
        share = GROUP * math.ceil(n / thread_count() / GROUP)
        parts = spans(n, min(share, _MOST_QUERIES, 8 * block_rows(values)))
        results: list[tuple[Array, Array]] = []
        if self.calls_back:
            # The user's function runs on the caller's thread, to which a database may be tied. It
            # runs between rounds of the pool, because the pool holds BLAS to one thread.
            for some in spans(len(parts), thread_count()):
                scanned = list(imap(lambda span: list(scan(span)), parts[some]))
                results += map(finish, chain.from_iterable(scanned))
        else:
            results += chain(*imap(lambda span: list(map(finish, scan(span))), parts))
        scores, ids = zip(*results, strict=True)
        return np.concatenate(scores), np.concatenate(ids)

    def within(self, queries: Rows, threshold: float) -> tuple[list[Array], list[Array]]:
        """Ask for ever more hits, for those queries whose last hit still passes."""
        hits: dict[int, tuple[Array, Array]] = {}
        sign = -1 if self.snapshot.metric == "l2" else 1
        asking, k = np.arange(queries.n), _FIRST_HITS
        while len(asking):
            for span in spans(len(asking), 8 * block_rows(k + queries.d)):
                found = self.nearest(Rows(queries.take(asking[span])), k)
                for query, scores, ids in zip(asking[span].tolist(), *found, strict=True):
                    passing = sign * scores >= sign * threshold
                    hits[query] = scores[passing], ids[passing]
            asking = asking[[len(hits[query][0]) == k for query in asking.tolist()]]
            k *= 4
        return [scores for scores, _ in hits.values()], [ids for _, ids in hits.values()]

    def _among_uncoded(self, Q: Array, k: int) -> tuple[Array, Array]:
        """Search the originals of an index that has too few rows for a codec yet."""
        rows, metric = self.allowed.rows(), self.snapshot.metric
        matrix, slots = self._kept(rows)
        if len(Q) <= _FEW_QUERIES:
            candidates = np.broadcast_to(np.arange(len(rows)), (len(Q), len(rows)))
        else:
            depth = min(2 * k + 10, len(rows))  # BLAS's rounding cannot push a hit further down
            assert self.snapshot.originals is not None
            candidates = exact_neighbours(self.snapshot.originals[slots], Q, metric, depth)
        scores, places = rerank_table(Q, matrix, slots[candidates], metric, k)
        return scores, self.allowed.ids_at(rows[np.take_along_axis(candidates, places, 1)])

    def _originals(self, rows: Array) -> tuple[Array, Array]:
        """Return a matrix of originals, and each row's place in it. Decoded rows may stand in."""
        if self.given is not None:
            return self.given.rows_of(self.allowed.ids_at(rows))
        if self.reranking:
            return self._kept(rows)
        distinct, places = np.unique(rows, return_inverse=True)
        codes = self.snapshot.codes_of(self.allowed.ids_at(distinct))
        return self.snapshot.fitted_codec.decode(codes), places

    def _kept(self, rows: Array) -> tuple[Array, Array]:
        assert self.snapshot.originals is not None
        matrix, slots = self.snapshot.originals.matrix, self.allowed.slots_at(rows).astype(np.int64)
        if slots.view(np.uint64).max() >= len(matrix):  # the kernel checks no bounds
            raise ValueError("This index is damaged. Call verify() to learn which file.")
        return matrix, slots
