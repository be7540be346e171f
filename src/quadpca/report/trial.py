"""Rows to search, queries, and their exact answers: what every method is measured against."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from quadpca._data.progress import track
from quadpca._data.rows import Rows, spans
from quadpca._data.types import FLOAT64, Array
from quadpca._linalg.subspace import squared_norms, unit_rows
from quadpca.index.scan.exact import exact_neighbours
from quadpca.report.questions import Questions

K = 10
_MOST_VALUES = 2**26  # of the rows that are searched: 268 MB of float32
_LEAST_ROWS = 100_000  # that are searched however wide they are: 50 rivals to a query
_SAMPLE_ROWS = 10_000  # on which the error is measured
_ROUNDING = 1e-13  # scores this close are tied


class Trial:
    """A corpus in memory: all of it, or of a large one the rows that could be hits.

    Attributes
    ----------
    numbers : which rows of the whole corpus these are
    vectors : those rows
    base : the same as they are compared: under cosine, at unit length
    sample : the places in `base` of a fair sample of the corpus
    """

    def __init__(self, rows: Rows, questions: Questions, metric: str) -> None:
        sample = rows.sample_numbers(_SAMPLE_ROWS)
        rivals = _rivals(rows, questions.vectors, metric)
        self.numbers = np.unique(np.concatenate([rivals, sample, questions.named_rows()]))
        self.vectors = rows.read() if len(self.numbers) == rows.n else rows.take(self.numbers)
        self.base = unit_rows(self.vectors)[0] if metric == "cosine" else self.vectors
        self.sample = np.searchsorted(self.numbers, sample)
        self.questions = questions.among(self.numbers)
        self.metric = metric

        truth = self.questions.without_own_rows(self.rank(self.base))
        best = self._scores(truth)
        self._thresholds = best - _ROUNDING * np.abs(best)
        self._ideal = _discounted(self._gains(truth))

    def rank(self, X: Array, count: int = K + 1) -> Array:
        """Each query's hits, by exact scores against X in place of `base`."""
        return exact_neighbours(X, self.questions.vectors, self.metric, count)

    def reranked(self, hits: Array) -> Array:
        """The K + 1 of each query's hits that are truly nearest."""
        return np.take_along_axis(hits, np.argsort(-self._scores(hits))[:, : K + 1], 1)

    def error(self, rebuilt_sample: Array) -> float:
        """The squared error as a share of the variance."""
        X = self.base[self.sample].astype(FLOAT64)
        variance = squared_norms(X - X.mean(axis=0)).sum() or 1.0
        return float(squared_norms(X - rebuilt_sample).sum() / variance)

    def quality(self, hits: Array) -> tuple[float, float]:
        """Recall and NDCG at K, from K + 1 hits for each query."""
        found = self.questions.without_own_rows(hits)
        gains = self._gains(found)
        found_share = float(np.mean(gains > 0))
        if self.questions.grades:
            return found_share, ndcg(found, self.questions.grades)
        return found_share, float(np.minimum(_discounted(gains) / self._ideal, 1).mean())

    def _gains(self, found: Array) -> Array:
        """How many of the K nearest rows each hit equals or beats: from K for the nearest to 0.

        Scores are compared, not row numbers, since chance decides which of tied rows is "nearest".
        """
        return np.sum(self._scores(found)[:, :, None] >= self._thresholds[:, None], axis=2)

    def _scores(self, found: Array) -> Array:
        """Exact, and higher for nearer."""
        scores = np.empty(found.shape)
        for out, query, hits in zip(scores, self.questions.vectors, found, strict=True):
            X = self.vectors[hits].astype(FLOAT64)
            if self.metric == "cosine":
                X = unit_rows(X)[0]
            out[:] = -squared_norms(X - query) if self.metric == "l2" else X @ query
        return scores


def recall(found: Array, truth: Array) -> float:
    return float((found[:, :, None] == truth[:, None]).any(axis=2).mean())


def ndcg(found: Array, grades: Sequence[Mapping[int, float]]) -> float:
    """With the grade as the gain, as trec_eval has it."""
    shares = []
    for hits, graded in zip(found.tolist(), grades, strict=True):
        gains = [graded.get(hit, 0) for hit in hits]
        ideal = sorted(graded.values(), reverse=True)[: len(hits)]
        shares.append(_discounted(gains) / _discounted(ideal))
    return float(np.mean(shares))


def _discounted(gains: ArrayLike) -> Array:
    """The sum over a list of hits, in which later ones count for less."""
    ranks = np.arange(np.shape(gains)[-1]) + 1
    return np.dot(gains, 1 / np.log2(ranks + 1))


def _rivals(rows: Rows, Q: Array, metric: str) -> Array:
    """The numbers of the rows that compete for the queries' hits: all, if they fit in memory.

    A random sample would be easier to search than the corpus. Each query's nearest rows are as
    hard, since a wrong hit is nearly always one of them.
    """
    room = max(_MOST_VALUES // rows.d, _LEAST_ROWS)
    if rows.n <= room:
        return np.arange(rows.n)
    numbers = np.empty(0, np.intp)
    X = np.empty((0, rows.d), rows.dtype)
    parts = spans(rows.n, room)
    for span in track(parts, "exact search", len(parts)):
        numbers = np.append(numbers, np.arange(span.start, span.stop))
        X = np.vstack([X, rows.read(span)])
        nearest = np.unique(exact_neighbours(X, Q, metric, room // len(Q)))
        numbers, X = numbers[nearest], X[nearest]
    return numbers
