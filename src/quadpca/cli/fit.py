from pathlib import Path
from typing import Any

import click

from quadpca.cli._shared import PATH, Answer, command, output_option, protect_inputs
from quadpca.cli.info import describe


@command("fit")
@click.argument("data", type=PATH)
@output_option
@click.option("-q", "--components", type=float, help="A count, or a share of the variance.")
@click.option("--scale", is_flag=True, help="Give each column unit variance first.")
@click.option("--alpha", type=float, help="The ridge strength.  [default: from held-out rows]")
@click.option("--decoder", type=click.Choice(["auto", "dense", "factored"]), default="auto")
def run(
    data: Path, output: Path, components: float | None, alpha: float | None, **settings: Any
) -> Answer:
    """Fit a model to the rows of DATA."""
    from quadpca import QuadraticPCA
    from quadpca.files.table import read_vectors

    protect_inputs(output, data)
    if components is not None and components.is_integer():
        components = int(components)
    model = QuadraticPCA(components, alpha="auto" if alpha is None else alpha, **settings)
    model.fit(read_vectors(data)).save(output)
    return Answer(describe(output))
