"""`quadpca evaluate`: the search quality and size that each code size would give."""

from dataclasses import asdict
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from quadpca.cli._modelling import chosen_metric, integers, metric_option
from quadpca.cli._reading import Reader, reads_data
from quadpca.cli._shared import PATH, Answer, command, table

if TYPE_CHECKING:
    from quadpca.report.evaluation import Evaluation


@command("evaluate")
@click.argument("data")
@click.option("-b", "--bytes", "sizes", type=integers, help="[default: d/16, d/8, d/4, d/2]")
@metric_option
@click.option("--queries", help="A file of queries.  [default: rows of DATA]")
@click.option("--qrels", type=PATH, help="Relevance judgements, as TREC or BEIR.")
@click.option(
    "--recall",
    default=0.9,
    type=click.FloatRange(0, 1),
    show_default=True,
    help="The recall@10 wanted.",
)
@reads_data
def run(
    data: str,
    sizes: tuple[int, ...] | None,
    metric: Any,
    queries: str | None,
    qrels: Path | None,
    recall: float,
    read: Reader,
) -> Answer:
    """Predict the size and the search quality of `compress DATA` at several code sizes."""
    from quadpca import evaluate
    from quadpca.files.judgements import read_judgements

    if qrels is not None and queries is None:
        raise click.UsageError("--qrels needs the queries that it judges. Give --queries too.")
    X = read(data)
    evaluation = evaluate(
        X,
        sizes,
        metric=chosen_metric(metric, X),
        queries=None if queries is None else read(queries, X.columns, usual_key="test"),
        judgements=None if qrels is None else read_judgements(qrels),
    )
    advised = {
        "smallest_size": evaluation.smallest_size(recall),
        "smallest_reranked_size": evaluation.smallest_size(recall, reranked=True),
    }
    text = "\n\n".join([_method(evaluation), _results(evaluation), _advice(evaluation, recall)])
    return Answer(asdict(evaluation) | {"wanted_recall": recall} | advised, text)


def _advice(evaluation: "Evaluation", recall: float) -> str:
    size = evaluation.smallest_size(recall)
    reranked_size = evaluation.smallest_size(recall, reranked=True)
    alone = "no size reached it. Try larger --bytes" if size is None else f"{size} bytes"
    reranked = "no size reached it. Try `search --effort 1`"
    for result in evaluation.results:
        if (result.method, result.n_bytes) == ("quadpca", reranked_size):
            reranked = (
                f"{reranked_size} bytes, with `compress --keep-originals`."
                f"\n    A query then reads about {result.short_list:,} rows; fewer at more bytes"
            )
    return (
        f"The smallest size for a recall@10 of {recall}:\n"
        f"  from the codes alone: {alone}.\n  reranked: {reranked}."
    )


def _method(evaluation: "Evaluation") -> str:
    rows = f"{evaluation.training_rows:,} rows"
    if evaluation.searched_rows < evaluation.training_rows:
        rows += f", estimated from {evaluation.searched_rows:,} that include each query's nearest"
    relevance = "the judgements" if evaluation.judged else "the exact ranking"
    return (
        f"{evaluation.queries:,} queries by {evaluation.metric} into {rows}. "
        f"NDCG is by {relevance}.\n"
        "quadpca is searched at its default effort, and the others exhaustively.\n"
        "Error is a share of the variance. Reranked is recall@10 with the originals at hand."
    )


def _results(evaluation: "Evaluation") -> str:
    columns = {
        "method": "method",
        "bytes": "n_bytes",
        "model bytes": "model_bytes",
        "total bytes": "total_bytes",
        "error": "error",
        "recall@10": "recall",
        "NDCG@10": "ndcg",
        "reranked": "reranked_recall",
        "short list": "short_list",
    }
    results = sorted(evaluation.results, key=lambda result: result.n_bytes)
    return table(list(columns), map(attrgetter(*columns.values()), results))
