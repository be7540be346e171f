from pathlib import Path

import click

from quadpca.cli._reading import Reader, names_of, reads_data
from quadpca.cli._shared import PATH, Answer, command, output_option, protect_inputs, refuse_options


@command("impute")
@click.argument("data")
@output_option
@click.option("--deviations", type=PATH, help="Also write each fill's standard deviation here.")
@click.option(
    "-q", "--components", "n_components", type=int, help="[default: by held-out likelihood]"
)
@click.option(
    "--scale/--no-scale",
    default=None,
    help="Give each column unit variance while fitting.  [default: whichever fills better]",
)
@click.option("--model", type=PATH, help="Use this saved model, and fit nothing.")
@reads_data
def run(
    data: str,
    output: Path,
    deviations: Path | None,
    n_components: int | None,
    scale: bool | None,
    model: Path | None,
    read: Reader,
) -> Answer:
    """Write DATA again with its gaps filled. Every other cell stays as it is."""
    import numpy as np

    from quadpca import load
    from quadpca.files.filling import check_fillable, write_filled
    from quadpca.files.writing import Labels, check_writable, write_vectors
    from quadpca.quadratic.imputers import choose_imputer, saved_imputer

    protect_inputs(output, data, model)
    if deviations is not None:
        protect_inputs(deviations, data, model)
        check_writable(deviations)
        if deviations.resolve() == output.resolve():
            raise click.UsageError("--deviations and --output name the same file.")
    if model is not None:
        refuse_options(("n_components", "scale"), "with --model")
    saved = None if model is None else load(model)
    vectors = read(data, names_of(saved))
    check_fillable(output, vectors)

    if saved is None:
        imputer = choose_imputer(vectors, n_components, scale)
    else:
        imputer = saved_imputer(saved, vectors)
    write_filled(output, vectors, imputer.fill)
    if deviations is not None:
        parts = map(imputer.deviations, vectors.batches())
        write_vectors(deviations, len(vectors), parts, Labels.of(vectors))

    filled = sum(int(np.isnan(batch).sum()) for batch in vectors.batches())
    facts = {"output": str(output), "cells_filled": filled, "method": imputer.method}
    return Answer(facts | {"components": imputer.components, "mixtures": imputer.mixtures})
