"""How much search quality survives at each size, on the user's own vectors."""

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from quadpca._data.inputs import as_rows, row_labels
from quadpca._data.rows import Rows
from quadpca._data.types import FLOAT64, Array
from quadpca._linalg.spectrum import eigenpairs
from quadpca._linalg.subspace import squared_norms, unit_rows
from quadpca._linalg.sums import Scatter
from quadpca.codec.codec import LEAST_BYTES, LEAST_ROWS, Codec
from quadpca.index.index import Index
from quadpca.index.scan.exact import exact_neighbours
from quadpca.report.sampling import split_in_two

K = 10
_SAMPLE_VALUES = 2**26
_MOST_QUERIES = 2000
_LEAST_ROWS = 250


@dataclass(frozen=True)
class Result:
    method: str
    n_bytes: int
    model_bytes: int
    error: float  # squared, as a share of the rows' variance
    recall: float
    ndcg: float


@dataclass(frozen=True)
class Evaluation:
    results: list[Result]
    training_rows: int
    searched_rows: int
    queries: int
    judged: bool  # whether NDCG is by judgements, and not by the exact ranking

    def smallest_size(self, recall: float) -> int | None:
        """The fewest bytes at which quadpca reached this recall@10."""
        ours = (r for r in self.results if r.method == "quadpca" and r.recall >= recall)
        return min((result.n_bytes for result in ours), default=None)


def evaluate(
    X: ArrayLike,
    sizes: Sequence[int] | None = None,
    *,
    metric: Literal["cosine", "dot", "l2"] = "cosine",
    queries: ArrayLike | None = None,
    judgements: Mapping[Any, Mapping[Any, float]] | None = None,
) -> Evaluation:
    """Fit on half of X, and measure on the other half, beside PCA and truncation at 8 bits a value.

    Without `queries`, further held-out rows serve. `judgements` maps a query's id to the grades of
    documents' ids; ids are those of a file or a frame's index, or else row numbers.
    """
    rows = as_rows(X)
    if rows.n < _LEAST_ROWS:
        raise ValueError(f"X has {rows.n} rows, and an evaluation needs {_LEAST_ROWS}. Give more.")
    if judgements is not None and queries is None:
        raise ValueError("Judgements need their queries. Give queries too.")
    Q = None
    grades: list[dict[int, float]] = []
    if queries is not None:
        Q, grades = _queries(as_rows(queries, rows.d, "queries"), queries, judgements, X, rows.n)
    judged = np.array(sorted({row for graded in grades for row in graded}), np.intp)
    numbers, data, held_out = _sample(rows, judged, metric)
    train, base, numbers = data[~held_out], data[held_out], numbers[held_out]
    if Q is None:
        Q, base = np.split(base, [min(_MOST_QUERIES, len(base) // 4)])
    truth = exact_neighbours(base, Q, metric, K)
    if grades:
        places = {number: place for place, number in enumerate(numbers.tolist())}
        grades = [{places[row]: grade for row, grade in graded.items()} for graded in grades]
    wanted = grades or [dict(zip(hits.tolist(), range(K, 0, -1), strict=True)) for hits in truth]
    variance = squared_norms(base - base.mean(axis=0, dtype=FLOAT64)).sum() or 1.0

    def result(method: str, size: int, model_bytes: int, rebuilt: Array, found: Array) -> Result:
        error = float(squared_norms(base - rebuilt).sum() / variance)
        return Result(method, size, model_bytes, error, recall(found, truth), ndcg(found, wanted))

    results = [result("exact", base[0].nbytes, 0, base, truth)]
    scatter = Scatter.over(Rows(train), FLOAT64)
    bases = {"PCA": eigenpairs(scatter.matrix)[1], "truncation": np.eye(rows.d)}
    for size in sorted(set(sizes or _default_sizes(rows.d))):
        codec = Codec(size, metric=metric).fit(train)
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            index = Index.create(folder, codec)
            rebuilt, found = index.get(index.add(base)), index.search(Q, K, effort=1)[1]
        results.append(result("quadpca", size, codec.model_bytes_, rebuilt, found))
        for method, axes in bases.items():
            rebuilt = _eight_bits(train, base, scatter.mean, axes[:size])
            model_bytes = 4 * (rows.d + 2 * size + (method == "PCA") * axes[:size].size)
            results.append(
                result(method, size, model_bytes, rebuilt, exact_neighbours(rebuilt, Q, metric, K))
            )
    return Evaluation(results, len(train), len(base), len(Q), bool(grades))


def recall(found: Array, truth: Array) -> float:
    return float((found[:, :, None] == truth[:, None]).any(axis=2).mean())


def ndcg(found: Array, grades: Sequence[Mapping[int, float]]) -> float:
    """With the grade as the gain, as trec_eval has it."""
    discounts, total = 1 / np.log2(np.arange(found.shape[1]) + 2), np.zeros(())
    for hits, graded in zip(found.tolist(), grades, strict=True):
        ideal = sorted(graded.values(), reverse=True)[: len(hits)]
        total += (
            discounts @ [graded.get(hit, 0) for hit in hits] / (discounts[: len(ideal)] @ ideal)
        )
    return float(total / len(found))


def _default_sizes(d: int) -> list[int]:
    return [max(d // part, LEAST_BYTES) for part in (16, 8, 4, 2)]


def _queries(
    rows: Rows, queries: Any, judgements: Mapping[Any, Mapping[Any, float]] | None, X: Any, n: int
) -> tuple[Array, list[dict[int, float]]]:
    """The queries to ask and, with judgements, each one's grades by row of X."""
    if judgements is None:
        return rows.sample(_MOST_QUERIES), []
    by_query = {str(query): graded for query, graded in judgements.items()}
    named = {str(document) for graded in by_query.values() for document in graded}
    documents = {name: row for row, name in enumerate(_names(X, n)) if name in named}
    asked, grades = [], []
    for row, name in enumerate(_names(queries, rows.n)):
        graded = by_query.get(name, {}).items()
        if found := {documents[str(d)]: g for d, g in graded if g > 0 and str(d) in documents}:
            asked.append(row)
            grades.append(found)
    if not asked:
        raise ValueError(
            "No judgement names both a query and a document of these files. "
            "Check their ids; without an id column, ids are row numbers from 0."
        )
    step = len(asked) // _MOST_QUERIES + (len(asked) % _MOST_QUERIES > 0)
    return rows.take(np.array(asked[::step])), grades[::step]


def _names(X: Any, n: int) -> Iterator[str]:
    labels = row_labels(X)
    return map(str, range(n) if labels is None else labels)


def _sample(rows: Rows, judged: Array, metric: str) -> tuple[Array, Array, Array]:
    """Shuffled row numbers, the rows, and which are held out: half, and all that are judged."""
    rng = np.random.default_rng(0)
    count = min(rows.n, max(_SAMPLE_VALUES // rows.d, 20_000), 200_000)
    numbers = np.union1d(rng.choice(rows.n, count, replace=False), judged)
    order = rng.permutation(len(numbers))
    numbers, data = numbers[order], rows.take(numbers)[order]
    data = unit_rows(data)[0] if metric == "cosine" else data
    held_out = split_in_two(data, 0.5, np.isin(numbers, judged))
    if min(np.sum(~held_out), 5 * np.sum(held_out)) < LEAST_ROWS:
        raise ValueError(
            f"X leaves {np.sum(~held_out)} rows to fit on and {np.sum(held_out)} to search, once "
            "duplicates and judged documents are set aside. Give more distinct rows."
        )
    return numbers, data, held_out


def _eight_bits(train: Array, X: Array, mean: Array, axes: Array) -> Array:
    """X rebuilt from its coordinates on `axes`, each in 256 steps over its training range."""
    mean, axes = mean.astype(X.dtype), axes.astype(X.dtype)
    seen = (train - mean) @ axes.T
    low, step = seen.min(axis=0), np.ptp(seen, axis=0) / 255 + np.finfo(X.dtype).tiny
    return (
        np.rint(np.clip((X - mean) @ axes.T - low, 0, 255 * step) / step) * step + low
    ) @ axes + mean
