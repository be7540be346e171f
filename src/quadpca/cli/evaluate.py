from dataclasses import asdict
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
    found = evaluate(
        X,
        sizes,
        metric=chosen_metric(metric, X),
        queries=None if queries is None else read(queries, X.columns, usual_key="test"),
        judgements=None if qrels is None else read_judgements(qrels),
    )
    size = found.smallest_size(recall)
    conclusion = f"The smallest size that reaches a recall@10 of {recall} is {size} bytes."
    if size is None:
        conclusion = f"No size reached a recall@10 of {recall}. Try larger --bytes."
    text = "\n\n".join([_method(found), _results(found), conclusion])
    return Answer(asdict(found) | {"wanted_recall": recall, "smallest_size": size}, text)


def _method(found: "Evaluation") -> str:
    rows = f"{found.training_rows:,} rows"
    if found.searched_rows < found.training_rows:
        rows += f", estimated from {found.searched_rows:,} that include each query's nearest"
    relevance = "the judgements" if found.judged else "the exact ranking"
    return (
        f"{found.queries:,} queries by {found.metric} into {rows}. NDCG is by {relevance}.\n"
        "quadpca is searched at its default effort, and the others exhaustively."
    )


def _results(found: "Evaluation") -> str:
    header = "method", "bytes", "model bytes", "total bytes", "error", "recall@10", "NDCG@10"
    rows = (
        (r.method, r.n_bytes, r.model_bytes, r.total_bytes, r.error, r.recall, r.ndcg)
        for r in sorted(found.results, key=lambda result: result.n_bytes)
    )
    return table(header, rows)
