"""What `compress` and a default search will deliver at each size, on the user's own vectors."""

import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np

from quadpca._data.checks import check_choice
from quadpca._data.inputs import Input, as_rows
from quadpca._data.progress import track
from quadpca._data.types import Array
from quadpca.codec.codec import Codec
from quadpca.codec.frame import METRICS
from quadpca.codec.settings import LEAST_BYTES, LEAST_ROWS
from quadpca.files.vectors import Vectors
from quadpca.index.index import Index
from quadpca.report.baselines import Baseline, baselines
from quadpca.report.questions import Judgements, choose_questions
from quadpca.report.trial import K, Trial

_BASELINE_SHORT_LIST = 100
_COUNTED_QUERIES = 100  # whose short lists are measured


@dataclass(frozen=True)
class Result:
    """One method at one size.

    Attributes
    ----------
    method : str
        "exact", "quadpca", "PCA", "truncation", "binary", "8-bit scalar" or "float16".
    n_bytes : int
        The size of one vector's code.
    model_bytes : int
        What is stored once, for all rows.
    error : float
        The squared error of the stored rows, as a share of their variance.
    recall : float
        The share of a query's ten nearest rows that are among its ten hits.
    ndcg : float
        NDCG@10: by the judgements if there are any, or else by the exact ranking.
    total_bytes : int
        For quadpca, the index's folder, ids included. For the others, the codes and the model.
    reranked_recall : float
        The recall once a short list has been scored from the originals.
    short_list : int
        The mean number of originals that a query then reads.
    """

    method: str
    n_bytes: int
    model_bytes: int
    error: float
    recall: float
    ndcg: float
    total_bytes: int
    reranked_recall: float
    short_list: int


@dataclass(frozen=True)
class Evaluation:
    """What `evaluate` measured.

    Attributes
    ----------
    results : list of Result
    training_rows : int
        The rows that the codecs were given to fit on: all of X.
    searched_rows : int
        The rows that were indexed: all of X, or of a large X those near the queries.
    queries : int
    judged : bool
        Whether NDCG is by judgements, and not by the exact ranking.
    metric : str
    """

    results: list[Result]
    training_rows: int
    searched_rows: int
    queries: int
    judged: bool
    metric: str

    def smallest_size(self, recall: float, reranked: bool = False) -> int | None:
        """The fewest bytes at which quadpca reached this recall@10, or None.

        That is from the codes alone, unless `reranked`.
        """
        reaching = (
            result.n_bytes
            for result in self.results
            if result.method == "quadpca"
            and (result.reranked_recall if reranked else result.recall) >= recall
        )
        return min(reaching, default=None)


def evaluate(
    X: Input,
    sizes: Sequence[int] | None = None,
    *,
    metric: Literal["cosine", "dot", "l2"] | None = None,
    queries: Input | None = None,
    judgements: Judgements | None = None,
) -> Evaluation:
    """Build the index that `compress` would at each size, and measure a default search of it.

    Recall is measured from the codes alone, and reranked from the originals. Beside it stand
    binary, 8-bit scalar and float16 vectors, and PCA and truncation at 8 bits a value. Each of
    those is searched exhaustively, and reranks its best 100 rows.

    Parameters
    ----------
    X : array, frame or Vectors
        The corpus, of at least 100 rows.
    sizes : sequence of int, optional
        Bytes to a code. For d columns, the default is d/16, d/8, d/4 and d/2.
    metric : "cosine", "dot" or "l2", optional
        The default is the one that X's file names, or else cosine.
    queries : array, frame or Vectors, optional
        Up to 2,000 are asked. Without them, rows of X are, and each is left out of its own hits.
    judgements : mapping, optional
        For each query's id, the grades of documents' ids. Ids are those of a file or a frame's
        index, or else row numbers. A document with the query's own id is left out of its hits,
        unless it is judged relevant.

    Returns
    -------
    Evaluation

    Examples
    --------
    >>> from sklearn.datasets import load_digits
    >>> found = evaluate(load_digits().data, sizes=[8, 32], metric="l2")
    >>> found.smallest_size(recall=0.95), found.smallest_size(recall=0.95, reranked=True)
    (32, 8)
    """
    rows = as_rows(X)
    ids, named_metric = (X.ids, X.metric) if isinstance(X, Vectors) else (None, None)
    chosen: Any = metric or named_metric or "cosine"
    check_choice("metric", chosen, METRICS)
    if rows.n < LEAST_ROWS:
        raise ValueError(f"X has {rows.n} rows, and an evaluation needs {LEAST_ROWS}. Give more.")
    if sizes is None or not len(sizes):
        sizes = [max(rows.d // part, LEAST_BYTES) for part in (16, 8, 4, 2)]
    sizes = sorted(set(sizes))

    questions = choose_questions(X, rows, queries, judgements)
    codecs = [
        Codec(size, metric=chosen).fit(X, corpus_size=rows.n)
        for size in track(sizes, "fitting", len(sizes))
    ]
    trial = Trial(rows, questions, chosen)
    results = list(_results(trial, codecs, rows.n, ids))
    n_queries = len(questions.vectors)
    return Evaluation(results, rows.n, len(trial.base), n_queries, bool(questions.grades), chosen)


def _results(trial: Trial, codecs: list[Codec], n: int, ids: Array | None) -> Iterator[Result]:
    yield _try_baseline(Baseline("exact", trial.base[0].nbytes, 0, trial.base), trial, n)
    for codec in track(codecs, "searching", len(codecs)):
        yield _try_index(codec, trial, n, None if ids is None else ids[trial.numbers])
    for baseline in baselines(trial.base, [codec.n_bytes_ for codec in codecs]):
        yield _try_baseline(baseline, trial, n)


def _try_baseline(baseline: Baseline, trial: Trial, n: int) -> Result:
    error = trial.error(baseline.rebuilt[trial.sample])
    hits = trial.rank(baseline.rebuilt, _BASELINE_SHORT_LIST)
    quality = trial.quality(hits[:, : K + 1])
    total = baseline.model_bytes + n * baseline.n_bytes
    reranking = trial.quality(trial.reranked(hits))[0], hits.shape[1]
    sizes = baseline.n_bytes, baseline.model_bytes
    return Result(baseline.method, *sizes, error, *quality, total, *reranking)


def _try_index(codec: Codec, trial: Trial, n: int, ids: Array | None) -> Result:
    with tempfile.TemporaryDirectory() as folder, Index.create(folder, codec) as index:
        empty = _folder_bytes(folder)
        ids = index.add(trial.vectors, ids)
        index.compact()
        row_bytes = (_folder_bytes(folder) - empty) / len(ids)
        error = trial.error(index.get(ids[trial.sample]))
        by_id, Q, read = ids.argsort(), trial.questions.vectors, []

        def rows_of(some: Array) -> Array:
            return by_id[ids.searchsorted(some, sorter=by_id)]

        def originals(some: Array) -> Array:
            read.append(len(some))
            return trial.vectors[rows_of(some)]

        quality = trial.quality(rows_of(index.search(Q, K + 1)[1]))
        reranked = trial.quality(rows_of(index.search(Q, K + 1, originals=originals)[1]))[0]
        read.clear()
        for query in Q[:: len(Q) // _COUNTED_QUERIES + 1]:  # a batch would share its reads
            index.search(query, K, originals=originals)

    sizes, total = (codec.n_bytes_, codec.model_bytes_), empty + round(n * row_bytes)
    return Result("quadpca", *sizes, error, *quality, total, reranked, round(np.mean(read)))


def _folder_bytes(folder: str) -> int:
    return sum(file.stat().st_size for file in Path(folder).iterdir())
