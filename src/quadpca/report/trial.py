"""Rows to search, queries, and their exact answers: what every method is measured against."""

from collections.abc import Mapping, Sequence

import numpy as np

from quadpca._data.progress import track
from quadpca._data.rows import Rows, spans
from quadpca._data.types import FLOAT64, Array
from quadpca._linalg.subspace import squared_norms, unit_rows
from quadpca.index.scan.exact import exact_neighbours
from quadpca.report.questions import NO_ROW, Questions

K = 10
_MOST_VALUES = 2**26  # of the rows that are searched: 268 MB of float32
_LEAST_ROWS = 100_000  # that are searched however wide they are: 50 rivals to a query
_SAMPLE_ROWS = 10_000  # on which the error is measured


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
        self._truth = self.questions.without_own_rows(self.rank(self.base))

    def rank(self, X: Array) -> Array:
        """K + 1 hits for each query, by exact scores against X in place of `base`."""
        return exact_neighbours(X, self.questions.vectors, self.metric, K + 1)

    def error(self, rebuilt_sample: Array) -> float:
        """The squared error as a share of the variance."""
        X = self.base[self.sample].astype(FLOAT64)
        variance = squared_norms(X - X.mean(axis=0)).sum() or 1.0
        return float(squared_norms(X - rebuilt_sample).sum() / variance)

    def quality(self, hits: Array) -> tuple[float, float]:
        """Recall and NDCG at K, from K + 1 hits for each query."""
        found = self.questions.without_own_rows(hits)
        credited = self._credit_copies(found)
        if self.questions.grades:
            return recall(credited, self._truth), ndcg(found, self.questions.grades)
        by_rank = [dict(zip(best, range(K, 0, -1), strict=True)) for best in self._truth.tolist()]
        return recall(credited, self._truth), ndcg(credited, by_rank)

    def _credit_copies(self, found: Array) -> Array:
        """Let a copy of a true neighbour stand for it: which of the two is "true" was chance."""
        credited = found.copy()
        for hits, best in zip(credited, self._truth, strict=True):
            matches = (self.base[hits][:, None] == self.base[best]).all(axis=2)
            for place in np.flatnonzero(matches.any(axis=1)):
                unclaimed = np.flatnonzero(matches[place])
                hits[place] = best[unclaimed[0]] if len(unclaimed) else NO_ROW
                matches[:, unclaimed[:1]] = False
        return credited


def recall(found: Array, truth: Array) -> float:
    return float((found[:, :, None] == truth[:, None]).any(axis=2).mean())


def ndcg(found: Array, grades: Sequence[Mapping[int, float]]) -> float:
    """With the grade as the gain, as trec_eval has it."""
    discounts = 1 / np.log2(np.arange(found.shape[1]) + 2)
    shares = []
    for hits, graded in zip(found.tolist(), grades, strict=True):
        gains = [graded.get(hit, 0) for hit in hits]
        ideal = sorted(graded.values(), reverse=True)[: len(hits)]
        shares.append((discounts @ gains) / (discounts[: len(ideal)] @ ideal))
    return float(np.mean(shares))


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
