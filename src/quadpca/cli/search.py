from pathlib import Path
from typing import Any

import click

from quadpca.cli._reading import Reader, names_of, reads_data
from quadpca.cli._shared import PATH, Answer, command, protect_inputs, refuse_options, table


@command("search")
@click.argument("index", type=PATH)
@click.argument("queries")
@click.option("-k", default=10, show_default=True, help="Hits for each query.")
@click.option("--threshold", type=float, help="Give every hit with this score or a nearer one.")
@click.option("--effort", type=float, help="The most of the index to search, up to 1 for all.")
@click.option("--allowed", type=PATH, help="Search only the ids in this file: a line to each.")
@click.option("--originals", help="The vectors that were compressed, to rerank by exact scores.")
@click.option("-o", "--output", type=PATH, help="Write the hits as .csv, .tsv or .parquet.")
@reads_data
def run(
    index: Path,
    queries: str,
    k: int,
    threshold: float | None,
    allowed: Path | None,
    output: Path | None,
    read: Reader,
    **options: Any,
) -> Answer:
    """Find the nearest rows of INDEX to each row of QUERIES."""
    import numpy as np

    from quadpca import Index
    from quadpca.files.writing import write_table

    if output is not None:
        protect_inputs(output, index, queries, options["originals"], allowed)
    opened = Index.open(index)
    Q = read(queries, names_of(opened), usual_key="test")
    if allowed is not None:
        options["allowed"] = _filter(opened, allowed, read.encoding)
    if threshold is None:
        scores, ids = map(list, opened.search(Q, k, **options))
    else:
        refuse_options(["k"], "with --threshold")
        scores, ids = map(list, opened.search_within(Q, threshold, **options))

    asked = np.arange(len(Q)) if Q.ids is None else Q.ids
    counts = list(map(len, ids))
    hits = {
        "query": np.repeat(asked, counts),
        "rank": np.concatenate([np.arange(1, count + 1) for count in counts]),
        "id": np.concatenate(ids),
        "score": np.concatenate(scores),
    }
    if output is not None:
        write_table(output, [list(hits.items())])
        return Answer({"output": str(output), "queries": len(Q), "hits": sum(counts)})
    cells = [map(str, hits[name]) for name in ("query", "rank", "id")]
    lines = zip(*cells, map("{:.6g}".format, hits["score"]), strict=True)
    facts = {
        "queries": asked.tolist(),
        "ids": [row.tolist() for row in ids],
        "scores": [row.tolist() for row in scores],
    }
    return Answer(facts, lambda: table(list(hits), lines))


def _filter(index: Any, path: Path, encoding: str) -> Any:
    from quadpca.files.id_lists import read_ids

    ids = read_ids(path, index._snapshot().id_kind != "string", encoding)
    allowed = index.filter(ids)
    found = allowed._scope(index._snapshot()).n
    if len(ids) and not found:
        raise ValueError(
            f"The index has none of the ids in {path}, such as {ids[-1]!r}. "
            "Give one id to a line, and nothing else."
        )
    click.echo(f"Searching the {found:,} rows that {path} names.", err=True)
    return allowed
