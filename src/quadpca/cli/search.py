from pathlib import Path
from typing import Any

import click

from quadpca.cli._reading import Reader, reads_data
from quadpca.cli._shared import PATH, Answer, command, protect_inputs, refuse_options, table


@command("search")
@click.argument("index", type=PATH)
@click.argument("queries")
@click.option(
    "-k", default=10, type=click.IntRange(1), show_default=True, help="Hits for each query."
)
@click.option("--threshold", type=float, help="Give every hit with this score or a better one.")
@click.option(
    "--effort",
    type=click.FloatRange(0, 1, min_open=True),
    help="The largest share of the clusters to search. 1 searches every row.",
)
@click.option("--allowed", type=PATH, help="Search only the ids in this file, one on each line.")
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
    Q = read(queries, opened._snapshot().column_names, usual_key="test")
    if allowed is not None:
        options["allowed"] = _allowed_ids(opened, allowed, read.options.encoding)
    if threshold is None:
        scores, ids = map(list, opened.search(Q, k, **options))
    else:
        refuse_options(["k"], "with --threshold")
        scores, ids = map(list, opened.search_within(Q, threshold, **options))

    query_ids = np.arange(len(Q)) if Q.ids is None else Q.ids
    counts = list(map(len, ids))
    hits = {
        "query": np.repeat(query_ids, counts),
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
        "queries": query_ids.tolist(),
        "ids": [row.tolist() for row in ids],
        "scores": [row.tolist() for row in scores],
    }
    return Answer(facts, lambda: table(list(hits), lines))


def _allowed_ids(index: Any, path: Path, encoding: str) -> Any:
    """Return a filter of the ids in a file, and print how many of them the index lacks."""
    import numpy as np

    from quadpca.files.id_lists import read_ids
    from quadpca.index.ids import as_ids

    listed = read_ids(path, index.id_kind != "string", encoding)
    ids = np.unique(as_ids(listed, index.id_kind, str(path)))
    lacking = ids[~index.contains(ids)].tolist()
    if lacking and len(lacking) == len(ids):
        raise ValueError(
            f"The index has none of the ids in {path}, such as {lacking[0]!r}. "
            "Give one id to a line, and nothing else."
        )
    note = f"Searching {len(ids) - len(lacking):,} of the {len(ids):,} ids in {path}."
    if lacking:
        note += f" The index lacks {len(lacking):,}, such as {lacking[0]!r}."
    click.echo(note, err=True)
    return index.filter(ids)
