import gc
from pathlib import Path

import click

from quadpca.cli._reading import Reader, reads_data
from quadpca.cli._shared import PATH, Answer, command, output_option, protect_inputs, refuse_options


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
    help="Keep fills from crossing zero if no reading of their column does, or from passing a "
    "value at which its readings pile up.  [default: on]",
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

    gc.freeze()  # spares the garbage collector, and the exit, a walk through all those modules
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
        fills = Fills.fit(vectors, n_components, scale, neighbours=neighbours, clip=clip)
        if code := fills.readings.likely_code():
            j, value = code
            click.echo(
                f"Column {vectors.columns[j] if vectors.columns else j!r} has {value!r}, which "
                "lies so far from its other readings that it spoils the column's fills. "
                f"If it marks a gap, give --na {value!r}.",
                err=True,
            )
    else:
        fills = Fills.by_model(vectors, saved, clip=clip)
    write_filled(output, vectors, fills.values)
    if deviations is not None:
        write_deviations(deviations, output, vectors, fills.deviations)

    return Answer(
        {
            "output": str(output),
            "cells_filled": int(fills.readings.n_gaps.sum()),
            "cells_clipped": fills.clipped,
            "method": fills.imputer.method,
            "components": fills.imputer.components,
            "mixtures": fills.imputer.mixtures,
            "neighbours": fills.series is not None,
        }
    )
