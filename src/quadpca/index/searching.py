"""The reading side of an index."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from quadpca._data.checks import check_count
from quadpca._data.inputs import Input, is_vector
from quadpca._data.types import Array
from quadpca.codec.codec import Codec
from quadpca.index.ids import as_ids
from quadpca.index.originals import open_originals
from quadpca.index.scan.exact import exact_neighbours, rerank
from quadpca.index.scan.searcher import Searcher
from quadpca.index.segment import Segment
from quadpca.index.snapshot import Snapshot

_RERANKED = 4  # candidates for each hit, when the originals are at hand


class Searchable(ABC):
    _searcher: tuple[Codec, Searcher] | None = None

    @abstractmethod
    def _snapshot(self) -> Snapshot: ...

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
        snapshot = self._snapshot()
        codec, segments = snapshot.codec, snapshot.segments
        queries = snapshot.rows(Q, "Q")
        if allowed is not None and segments:
            wanted = np.unique(as_ids(allowed, snapshot.id_kind))
            picks = [(segment, segment.find(wanted)[1]) for segment in segments]
            found = any(len(rows) for _, rows in picks)
            segments = [Segment.merge(snapshot.scheme, picks)] if found else []
        exact = open_originals(snapshot, originals)
        n = sum(map(len, segments))
        k, depth = min(int(k), n), min(k if exact is None else _RERANKED * k + 10, n)
        if k and queries.n:
            if snapshot.scheme is None:
                X, ids = snapshot.uncoded
                if allowed is not None:
                    here = segments[0].find(ids)[0]
                    X, ids = X[here], ids[here]
                ids = ids[exact_neighbours(X, queries.read(), codec.metric, int(depth))]
                exact = open_originals(snapshot, None)
            else:
                searcher = self._searcher_for(codec)
                effort = effort or searcher.default_effort(n, k)
                scores, ids = searcher.search(segments, queries, int(depth), effort)
            if exact is not None:
                scores, ids = rerank(queries, ids, exact, codec.metric, k)
        else:
            scores = np.empty((queries.n, k))
            ids = as_ids([], snapshot.id_kind).reshape(queries.n, k)
        return (scores[0], ids[0]) if is_vector(Q) else (scores, ids)

    def _searcher_for(self, codec: Codec) -> Searcher:
        known = self._searcher
        if known is None or known[0] is not codec:
            known = self._searcher = codec, Searcher(codec.scheme)
        return known[1]
