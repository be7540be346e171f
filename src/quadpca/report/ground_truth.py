"""The exact answers to an evaluation's queries, and the measures of a method's hits."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from quadpca._data.progress import track
from quadpca._data.rows import Rows, spans
from quadpca._data.types import FLOAT64, Array
from quadpca._linalg.neighbours import exact_neighbours
from quadpca._linalg.subspace import squared_norms, unit_rows
from quadpca.index.scan.reranking import rerank_table
from quadpca.report.queries import QuerySet

K = 10  # recall and NDCG are those of a query's first K hits
_MOST_VALUES = 2**26  # the rows that are searched hold this many values, or 268 MB of float32
_LEAST_ROWS = 100_000  # but are at least this many, which is 50 for each of 2,000 queries
_SAMPLE_ROWS = 10_000  # the coding error is measured on this many
_ROUNDING = 1e-13  # scores that differ by less than this share are tied


class GroundTruth:
    """A corpus in memory, its queries, and the exact scores of each query's nearest rows.

    Of a corpus that is too large for memory, it holds only the rows that could be hits. *Hits* are
    positions in `vectors`. A query has K + 1 of them, in case one is the query itself.

    Attributes
    ----------
    numbers : the positions of `vectors` in the whole corpus
    vectors : the rows that are held
    base : those rows as the metric compares them, so at unit length under cosine
    sample : the positions in `vectors` of an even sample of the whole corpus
    """

    def __init__(self, rows: Rows, query_set: QuerySet, metric: str) -> None:
        sample = rows.sample_numbers(_SAMPLE_ROWS)
        candidates = _possible_hits(rows, query_set.vectors, metric)
        self.numbers = np.unique(np.concatenate([candidates, sample, query_set.named_rows()]))
        self.vectors = rows.read() if len(self.numbers) == rows.n else rows.take(self.numbers)
        self.base = unit_rows(self.vectors)[0] if metric == "cosine" else self.vectors
        self.sample = np.searchsorted(self.numbers, sample)
        self.query_set = query_set.among(self.numbers)
        self.metric = metric

        nearest = self.query_set.without_own_rows(self.rank(self.base))
        best = self._scores(nearest)
        self._thresholds = best - _ROUNDING * np.abs(best)
        self._ideal = _discounted(self._gains(nearest))

    def rank(self, X: Array, count: int = K + 1) -> Array:
        """Each query's hits in an exhaustive search of X, which approximates `base`."""
        return exact_neighbours(X, self.query_set.vectors, self.metric, count)

    def reranked(self, hits: Array) -> Array:
        """The K + 1 of each query's hits that are truly nearest."""
        return np.take_along_axis(hits, self._rerank(hits, min(K + 1, hits.shape[1]))[1], 1)

    def error(self, rebuilt_sample: Array) -> float:
        """The squared error of the rows at `sample`, as a share of their variance."""
        X = self.base[self.sample].astype(FLOAT64)
        variance = squared_norms(X - X.mean(axis=0)).sum() or 1.0
        return float(squared_norms(X - rebuilt_sample).sum() / variance)

    def quality(self, hits: Array) -> tuple[float, float]:
        """Recall and NDCG at K, from K + 1 hits for each query."""
        hits = self.query_set.without_own_rows(hits)
        gains = self._gains(hits)
        recall_at_k = float(np.mean(gains > 0))
        if self.query_set.grades:
            return recall_at_k, ndcg(hits, self.query_set.grades)
        return recall_at_k, float(np.minimum(_discounted(gains) / self._ideal, 1).mean())

    def _gains(self, hits: Array) -> Array:
        """How many of the K nearest rows each hit equals or beats: from K for the nearest to 0.

        Scores are compared, not row numbers, because chance decides the order of tied rows.
        """
        return np.sum(self._scores(hits)[:, :, None] >= self._thresholds[:, None], axis=2)

    def _scores(self, hits: Array) -> Array:
        """The exact score of each hit for its query. Higher is nearer, under every metric."""
        ordered, places = self._rerank(hits, hits.shape[1])
        scores = np.empty(hits.shape)
        np.put_along_axis(scores, places, -ordered if self.metric == "l2" else ordered, 1)
        return scores

    def _rerank(self, hits: Array, k: int) -> tuple[Array, Array]:
        return rerank_table(self.query_set.vectors, self.vectors, hits, self.metric, k)


def recall(found: Array, truth: Array) -> float:
    """The share of the rows in `found` that are in `truth` for the same query."""
    return float((found[:, :, None] == truth[:, None]).any(axis=2).mean())


def ndcg(found: Array, grades: Sequence[Mapping[int, float]]) -> float:
    """The mean NDCG of each query's hits. A hit's gain is its grade, as in trec_eval."""
    shares = []
    for hits, graded in zip(found.tolist(), grades, strict=True):
        gains = [graded.get(hit, 0) for hit in hits]
        ideal = sorted(graded.values(), reverse=True)[: len(hits)]
        shares.append(_discounted(gains) / _discounted(ideal))
    return float(np.mean(shares))


def _discounted(gains: ArrayLike) -> Array:
    """The discounted cumulative gain of each list of hits."""
    ranks = np.arange(np.shape(gains)[-1]) + 1
    return np.dot(gains, 1 / np.log2(ranks + 1))


def _possible_hits(rows: Rows, Q: Array, metric: str) -> Array:
    """The numbers of all the rows if they fit in memory, or else of each query's nearest rows.

    A random sample would be easier to search than the whole corpus. The nearest rows are about as
    hard, because a wrong hit is nearly always one of them.
    """
    most_rows = max(_MOST_VALUES // rows.d, _LEAST_ROWS)
    if rows.n <= most_rows:
        return np.arange(rows.n)
    numbers = np.empty(0, np.intp)
    X = np.empty((0, rows.d), rows.dtype)
    parts = spans(rows.n, most_rows)
    for span in track(parts, "exact search", len(parts)):
        numbers = np.append(numbers, np.arange(span.start, span.stop))
        X = np.vstack([X, rows.read(span)])
        nearest = np.unique(exact_neighbours(X, Q, metric, most_rows // len(Q)))
        numbers, X = numbers[nearest], X[nearest]
    return numbers
