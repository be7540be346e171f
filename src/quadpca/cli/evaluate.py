from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from quadpca.cli._modelling import integers, metric_option
from quadpca.cli._reading import Reader, reads_data
from quadpca.cli._shared import PATH, Answer, command, table


@command("evaluate")
@click.argument("data")
@click.option("-b", "--bytes", "sizes", type=integers, help="[default: d/16, d/8, d/4, d/2]")
@metric_option
@click.option("--queries", help="A file of queries.  [default: held-out rows of DATA]")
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
    """Measure error and search quality at a range of sizes, on held-out rows of DATA."""
    from quadpca import evaluate
    from quadpca.files.judgements import read_judgements

    X = read(data)
    found = evaluate(
        X,
        sizes,
        metric=metric,
        queries=None if queries is None else read(queries, X.columns, usual_key="test"),
        judgements=None if qrels is None else read_judgements(qrels),
    )
    size = found.smallest_size(recall)
    header = "method", "bytes", "model bytes", "error ÷ variance", "recall@10", "NDCG@10"
    conclusion = f"The smallest size that reaches a recall@10 of {recall} is {size} bytes."
    text = (
        f"Fitted on {found.training_rows:,} rows; {found.queries:,} queries into "
        f"{found.searched_rows:,} others. NDCG is by "
        f"{'the judgements' if found.judged else 'the exact ranking'}.\n\n"
        f"{table(header, (list(vars(result).values()) for result in found.results))}\n\n"
        + (conclusion if size else f"No size reached a recall@10 of {recall}. Try larger --bytes.")
    )
    return Answer(asdict(found) | {"wanted_recall": recall, "smallest_size": size}, text)
