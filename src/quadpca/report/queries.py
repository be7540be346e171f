"""The queries of an evaluation, and what counts as a right answer to each."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self, TypeAlias

import numpy as np

from quadpca._data.inputs import as_rows, row_labels
from quadpca._data.rows import Rows
from quadpca._data.types import Array

Judgements: TypeAlias = Mapping[Any, Mapping[Any, float]]

_MOST_QUERIES = 2000  # recall then has a standard error near 0.004
_NO_ROW = -1  # for a query that is not in the corpus


@dataclass(frozen=True)
class QuerySet:
    """Queries, and what is known of the corpus's rows in relation to each."""

    vectors: Array
    own_rows: Array  # the row of the corpus that each query itself is, or _NO_ROW
    grades: list[dict[int, float]]  # the grade of each relevant row. Empty without judgements.

    def named_rows(self) -> Array:
        """The rows that are a query, or are relevant to one."""
        relevant = np.array([row for graded in self.grades for row in graded], np.intp)
        return np.union1d(self.own_rows[self.own_rows != _NO_ROW], relevant)

    def among(self, numbers: Array) -> Self:
        """These queries, renumbered for a corpus of only the rows at the sorted `numbers`."""
        places = np.searchsorted(numbers, self.own_rows)
        grades = [
            dict(zip(np.searchsorted(numbers, list(graded)).tolist(), graded.values(), strict=True))
            for graded in self.grades
        ]
        own_rows = np.where(self.own_rows == _NO_ROW, _NO_ROW, places)
        return replace(self, own_rows=own_rows, grades=grades)

    def without_own_rows(self, hits: Array) -> Array:
        """Drop one of each query's hits: the query itself if it is there, or else the last."""
        is_own = hits == self.own_rows[:, None]
        own_last = np.argsort(is_own, axis=1, kind="stable")
        return np.take_along_axis(hits, own_last[:, :-1], 1)


def choose_queries(X: Any, rows: Rows, queries: Any, judgements: Judgements | None) -> QuerySet:
    """Up to 2,000 of the judged queries, of the given queries, or else of the rows of X."""
    if queries is None:
        if judgements is not None:
            raise ValueError("Judgements need their queries. Give queries too.")
        numbers = rows.sample_numbers(_MOST_QUERIES)
        return QuerySet(rows.take(numbers), numbers, [])
    asked = as_rows(queries, rows.d, "queries")
    if not asked.n:
        raise ValueError("queries has no rows. Give some, or leave it out to ask rows of X.")
    if judgements is not None:
        return _judged(asked, _names(queries, asked.n), _names(X, rows.n), judgements)
    vectors = asked.sample(_MOST_QUERIES)
    return QuerySet(vectors, np.full(len(vectors), _NO_ROW), [])


def _judged(
    asked: Rows, query_names: Iterator[str], document_names: Iterator[str], judgements: Judgements
) -> QuerySet:
    """The queries that have a relevant document in the corpus. Ids are compared as text."""
    relevant = {
        str(query): {str(document): grade for document, grade in graded.items() if grade > 0}
        for query, graded in judgements.items()
    }
    mentioned = set(relevant).union(*relevant.values())
    row_of = {name: row for row, name in enumerate(document_names) if name in mentioned}

    usable = []
    for number, name in enumerate(query_names):
        graded = relevant.get(name, {})
        grades = {row_of[each]: grade for each, grade in graded.items() if each in row_of}
        # If document 7 is relevant to query 7, it is not that query: they only share an id.
        own_row = _NO_ROW if name in graded else row_of.get(name, _NO_ROW)
        if grades:
            usable.append((number, own_row, grades))
    if not usable:
        raise ValueError(
            "No judgement names both a query and a document of these files. "
            "Check their ids; without an id column, ids are row numbers from 0."
        )
    step = -(-len(usable) // _MOST_QUERIES)
    numbers, own_rows, all_grades = zip(*usable[::step], strict=True)
    return QuerySet(asked.take(np.array(numbers)), np.array(own_rows), list(all_grades))


def _names(X: Any, n: int) -> Iterator[str]:
    labels = row_labels(X)
    return map(str, range(n) if labels is None else labels)
