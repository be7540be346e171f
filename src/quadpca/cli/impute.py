import gc
from pathlib import Path

import click

from quadpca.cli._reading import Reader, reads_data
from quadpca.cli._shared import PATH, Answer, command, output_option, protect_inputs, refuse_options

_HARMFUL_CLIPPING = 1.2  # times the error without it


@command("impute")
@click.argument("data")
@output_option
@click.option("--deviations", type=PATH, help="Also write each fill's standard deviation here.")
@click.option(
    "-q", "--components", "n_components", type=int, help="[default: whichever fills best]"
)
@click.option(
    "--scale/--no-scale",
    default=None,
    help="Give each column unit variance while fitting.  [default: whichever fills better]",
)
@click.option(
    "--neighbours/--no-neighbours",
    default=True,
    help="Also use the rows before and after a gap, if DATA is a series.  [default: on]",
)
@click.option(
    "--clip/--no-clip",
    default=True,
    help="Keep each fill within the range of its column's readings.  [default: on]",
)
@click.option("--model", type=PATH, help="Use this saved model, and fit nothing.")
@reads_data
def run(
    data: str,
    output: Path,
    deviations: Path | None,
    n_components: int | None,
    scale: bool | None,
    neighbours: bool,
    clip: bool,
    model: Path | None,
    read: Reader,
) -> Answer:
    """Write DATA again with its gaps filled. Every other cell stays as it is."""
    from quadpca import load
    from quadpca.files.filling import check_fillable, write_deviations, write_filled
    from quadpca.files.writing import check_writable
    from quadpca.imputation.fills import Fills
    from quadpca.imputation.imputers import far_readings

    gc.freeze()  # or each collection, and the exit, walks through all that was just imported
    protect_inputs(output, data, model)
    if deviations is not None:
        protect_inputs(deviations, data, model)
        check_writable(deviations)
        if deviations.resolve() == output.resolve():
            raise click.UsageError("--deviations and --output name the same file.")
    if model is not None:
        refuse_options(("n_components", "scale", "neighbours"), "with --model")
    saved = None if model is None else load(model)
    vectors = read(data, None if saved is None else saved._describe().feature_names)
    check_fillable(output, vectors)

    if saved is None:
        if far := far_readings(vectors):
            j, value = next(iter(far.items()))
            click.echo(
                f"Column {vectors.columns[j] if vectors.columns else j!r} has {value!r}, which "
                "lies so far from its other readings that it spoils the column's fills. "
                f"If it marks a gap, give --na {value!r}.",
                err=True,
            )
        fills = Fills.fit(vectors, n_components, scale, neighbours=neighbours, clip=clip)
    else:
        fills = Fills.by_model(vectors, saved, clip=clip)
    write_filled(output, vectors, fills.values)
    if deviations is not None:
        write_deviations(deviations, output, vectors, fills.deviations)
    if fills.clipped and fills.imputer.clipping_cost > _HARMFUL_CLIPPING:
        click.echo(
            "Clipping harms the fills of this table: on hidden cells, it made the error "
            f"{fills.imputer.clipping_cost:,.1f} times as large. Give --no-clip, unless a value "
            "outside the range of its column's readings is impossible.",
            err=True,
        )

    return Answer(
        {
            "output": str(output),
            "cells_filled": fills.filled,
            "cells_clipped": fills.clipped,
            "method": fills.imputer.method,
            "components": fills.imputer.components,
            "mixtures": fills.imputer.mixtures,
            "neighbours": fills.series is not None,
        }
    )
