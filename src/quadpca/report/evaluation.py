"""What `compress` and a default search will deliver at each size, on the user's own vectors."""

import tempfile
from collections.abc import Sequence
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
from quadpca.codec.settings import LEAST_BYTES, LEAST_ROWS, CodecSettings
from quadpca.files.vectors import Vectors
from quadpca.index.fitting import fit_for_corpus
from quadpca.index.index import Index
from quadpca.report.baselines import Baseline, baselines
from quadpca.report.ground_truth import GroundTruth, K
from quadpca.report.queries import Judgements, choose_queries

_BASELINE_SHORT_LIST = 100  # the rows that a baseline reranks for each query
_COUNTED_QUERIES = 100  # the length of an index's short list is averaged over this many queries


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
        The size of what is stored once, for all rows.
    error : float
        The squared error of the stored rows, as a share of their variance.
    recall : float
        The share of a query's ten nearest rows that are among its ten hits.
    ndcg : float
        NDCG@10. Relevance comes from the judgements, or without any from the exact ranking.
    total_bytes : int
        For quadpca, the size of the index's folder, ids included. For the others, that of the
        codes and the model.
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
        One for each method and size.
    training_rows : int
        The number of rows in X, which the codecs were fitted on.
    searched_rows : int
        The number of rows that were indexed. Of a large X, only those near the queries are.
    queries : int
        How many queries were asked.
    judged : bool
        Whether NDCG is by judgements, and not by the exact ranking.
    metric : str
        "cosine", "dot" or "l2".
    """

    results: list[Result]
    training_rows: int
    searched_rows: int
    queries: int
    judged: bool
    metric: str

    def smallest_size(self, recall: float, reranked: bool = False) -> int | None:
        """The fewest bytes at which quadpca reached this recall@10, or None.

        The recall is that from the codes alone, or with `reranked` that from the originals.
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
        The sizes of code to try, in bytes. For d columns, the default is d/16, d/8, d/4 and d/2.
    metric : "cosine", "dot" or "l2", optional
        The default is the one that X's file names, or else cosine.
    queries : array, frame or Vectors, optional
        Up to 2,000 of them are asked. By default rows of X are asked, and each is left out of its
        own hits.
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
    >>> evaluation = evaluate(load_digits().data, sizes=[8, 32], metric="l2")
    >>> evaluation.smallest_size(0.95), evaluation.smallest_size(0.95, reranked=True)
    (32, 8)
    """
    rows = as_rows(X)
    ids, named_metric = (X.ids, X.metric) if isinstance(X, Vectors) else (None, None)
    metric_name: Any = metric or named_metric or "cosine"
    check_choice("metric", metric_name, METRICS)
    if rows.n < LEAST_ROWS:
        raise ValueError(f"X has {rows.n} rows, and an evaluation needs {LEAST_ROWS}. Give more.")
    if sizes is None or not len(sizes):
        sizes = [max(rows.d // part, LEAST_BYTES) for part in (16, 8, 4, 2)]
    sizes = sorted(set(sizes))

    query_set = choose_queries(X, rows, queries, judgements)
    all_settings = [CodecSettings(size, metric_name) for size in sizes]
    # `compress` fits one model for an index without originals, and another for one with them.
    codecs = [
        [Codec._of(fit_for_corpus(settings, rows, None, kept)) for kept in (False, True)]
        for settings in track(all_settings, "fitting", len(sizes))
    ]
    truth = GroundTruth(rows, query_set, metric_name)
    ids = None if ids is None else ids[truth.numbers]
    results = [
        _try_baseline(Baseline("exact", truth.base[0].nbytes, 0, truth.base), truth, rows.n),
        *(
            _try_indexes(pair, truth, rows.n, ids)
            for pair in track(codecs, "searching", len(sizes))
        ),
        *(_try_baseline(baseline, truth, rows.n) for baseline in baselines(truth.base, sizes)),
    ]
    n_queries = len(query_set.vectors)
    return Evaluation(
        results, rows.n, len(truth.base), n_queries, bool(query_set.grades), metric_name
    )


def _try_baseline(baseline: Baseline, truth: GroundTruth, n: int) -> Result:
    """Search a baseline's rows exhaustively. The whole corpus has n rows."""
    short_lists = truth.rank(baseline.rebuilt, _BASELINE_SHORT_LIST)
    recall, ndcg = truth.quality(short_lists[:, : K + 1])
    return Result(
        method=baseline.method,
        n_bytes=baseline.n_bytes,
        model_bytes=baseline.model_bytes,
        error=truth.error(baseline.rebuilt[truth.sample]),
        recall=recall,
        ndcg=ndcg,
        total_bytes=baseline.model_bytes + n * baseline.n_bytes,
        reranked_recall=truth.quality(truth.reranked(short_lists))[0],
        short_list=short_lists.shape[1],
    )


def _try_indexes(codecs: list[Codec], truth: GroundTruth, n: int, ids: Array | None) -> Result:
    """Search an index of the first codec alone, and one of the second with originals.

    The first is built on disk, to learn its size. The whole corpus has n rows.
    """
    codec, reranking_codec = codecs
    with tempfile.TemporaryDirectory() as folder, Index.create(folder, codec) as index:
        empty_bytes = _folder_bytes(folder)
        ids = index.add(truth.vectors, ids)
        index.compact()
        bytes_per_row = (_folder_bytes(folder) - empty_bytes) / len(ids)
        error = truth.error(index.get(ids[truth.sample]))
        hit_ids, by_id = index.search(truth.query_set.vectors, K + 1)[1], ids.argsort()
    recall, ndcg = truth.quality(by_id[ids.searchsorted(hit_ids, sorter=by_id)])
    reranked_recall, short_list = _try_reranking(reranking_codec, truth)
    return Result(
        method="quadpca",
        n_bytes=codec.n_bytes_,
        model_bytes=codec.model_bytes_,
        error=error,
        recall=recall,
        ndcg=ndcg,
        total_bytes=empty_bytes + round(n * bytes_per_row),
        reranked_recall=reranked_recall,
        short_list=short_list,
    )


def _try_reranking(codec: Codec, truth: GroundTruth) -> tuple[float, int]:
    """Return the recall of a search with originals, and the number of them that a query reads."""
    index, Q, rows_read = Index.create(None, codec), truth.query_set.vectors, []
    index.add(truth.vectors)

    def originals(numbers: Array) -> Array:
        rows_read.append(len(numbers))
        return truth.vectors[numbers]

    recall = truth.quality(index.search(Q, K + 1, originals=originals)[1])[0]
    rows_read.clear()
    # The queries of a batch share their reads, so these are asked one at a time.
    for query in Q[:: len(Q) // _COUNTED_QUERIES + 1]:
        index.search(query, K, originals=originals)
    return recall, round(np.mean(rows_read))


def _folder_bytes(folder: str) -> int:
    return sum(file.stat().st_size for file in Path(folder).iterdir())
