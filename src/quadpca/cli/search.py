from pathlib import Path

import click

from quadpca.cli._reading import Reader, names_of, reads_data
from quadpca.cli._shared import PATH, Answer, command, protect_inputs, table


@command("search")
@click.argument("index", type=PATH)
@click.argument("queries")
@click.option("-k", default=10, show_default=True, help="Hits for each query.")
@click.option("--effort", type=float, help="The share of the index to search, up to 1.")
@click.option("--originals", help="The vectors that were compressed, to rerank by exact scores.")
@click.option("-o", "--output", type=PATH, help="Write the hits as .csv, .tsv or .parquet.")
@reads_data
def run(
    index: Path,
    queries: str,
    k: int,
    effort: float | None,
    originals: str | None,
    output: Path | None,
    read: Reader,
) -> Answer:
    """Find the nearest rows of INDEX to each row of QUERIES."""
    import numpy as np

    from quadpca import Index
    from quadpca.files.writing import write_table

    if output is not None:
        protect_inputs(output, index, queries, originals)
    opened = Index.open(index)
    Q = read(queries, names_of(opened), usual_key="test")
    scores, ids = opened.search(Q, k, effort=effort, originals=originals)
    asked, (n, k) = np.arange(len(Q)) if Q.ids is None else Q.ids, ids.shape
    hits = [
        ("query", np.repeat(asked, k)),
        ("rank", np.tile(np.arange(1, k + 1), n)),
        ("id", ids.ravel()),
        ("score", scores.ravel()),
    ]
    if output is not None:
        write_table(output, [hits])
        return Answer({"output": str(output), "queries": n, "hits": n * k})
    lines = zip(
        *(map(str, column) for _, column in hits[:3]),
        map("{:.6g}".format, scores.flat),
        strict=True,
    )
    facts = {"queries": asked.tolist(), "ids": ids.tolist(), "scores": scores.tolist()}
    return Answer(facts, lambda: table([name for name, _ in hits], lines))
