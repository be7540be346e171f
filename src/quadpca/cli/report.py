"""`quadpca report`: write the HTML page on a data file."""

from pathlib import Path
from typing import Any

import click

from quadpca.cli._modelling import (
    chemometric_options,
    chosen_metric,
    integers,
    metric_option,
    read_grouped,
)
from quadpca.cli._reading import Reader, reads_data
from quadpca.cli._shared import Answer, command, output_option, protect_inputs


@command("report")
@click.argument("data")
@output_option
@click.option("--against", help="Other data to try the model on.")
@click.option(
    "-q",
    "--components",
    "n_components",
    type=integers,
    help="The counts to try.  [default: 1 to 64]",
)
@click.option("-b", "--bytes", "sizes", type=integers, help="Also try codes of these sizes.")
@click.option("--label-column", help="A column to colour the scores by.")
@metric_option
@chemometric_options
@reads_data
def run(
    data: str,
    output: Path,
    against: str | None,
    n_components: tuple[int, ...] | None,
    sizes: tuple[int, ...] | None,
    label_column: str | None,
    metric: Any,
    groups: str | None,
    time_blocks: int | None,
    read: Reader,
    **settings: Any,
) -> Answer:
    """Write an offline page on DATA: its components, its outliers, and the quadratic's worth."""
    import quadpca
    from quadpca._format.atomic import atomic_write
    from quadpca.report.page import build_report

    protect_inputs(output, data, against)
    if settings["scale"] is None:
        del settings["scale"]  # the report then decides
    X, group_labels = read_grouped(read, data, groups, time_blocks, label_column)
    metric = chosen_metric(metric, X)
    report = build_report(
        X,
        f"quadpca on {Path(data).name}",
        other=None if against is None else read(against, X.columns),
        components=n_components,
        groups=group_labels,
        labels=None if label_column is None else X.labels(label_column),
        label_name=label_column or "",
        evaluation=quadpca.evaluate(X, sizes, metric=metric) if sizes else None,
        **settings,
    )
    with atomic_write(output) as file:
        file.write(report.html.encode(errors="replace"))
    facts = {
        "output": str(output),
        "worthwhile": report.worthwhile,
        "components": report.components,
        "verdict": report.verdict,
        "landmarks": report.landmarks,
        "outliers": report.outliers,
        "notices": report.notices,
    }
    return Answer(
        facts, "\n".join([report.verdict, report.landmarks, *report.notices, f"Wrote {output}."])
    )
