from pathlib import Path

import click

from quadpca.cli._reading import Reader, names_of, reads_data
from quadpca.cli._shared import PATH, Answer, command, output_option, protect_inputs, refuse_options


@command("impute")
@click.argument("data")
@output_option
@click.option("-q", "--components", type=int, help="[default: by held-out likelihood]")
@click.option("--scale", is_flag=True, help="Give each column unit variance while fitting.")
@click.option("--model", type=PATH, help="Use this saved model, and fit nothing.")
@reads_data
def run(
    data: str, output: Path, components: int | None, scale: bool, model: Path | None, read: Reader
) -> Answer:
    """Fill the gaps in DATA. Every other value stays as it is."""
    import numpy as np

    from quadpca import load
    from quadpca.files.writing import Labels, check_writable, write_vectors
    from quadpca.quadratic.imputers import choose_imputer, saved_imputer

    protect_inputs(output, data, model)
    check_writable(output)
    if model is None:
        vectors = read(data)
        imputer = choose_imputer(vectors, components, scale)
    else:
        refuse_options(("components", "scale"), "with --model")
        loaded = load(model)
        vectors = read(data, names_of(loaded))
        imputer = saved_imputer(loaded, vectors)
    write_vectors(output, len(vectors), map(imputer.fill, vectors.batches()), Labels.of(vectors))
    filled = sum(int(np.isnan(batch).sum()) for batch in vectors.batches())
    facts = {"output": str(output), "cells_filled": filled, "method": imputer.method}
    return Answer(facts | {"components": imputer.components})
