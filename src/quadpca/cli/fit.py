from pathlib import Path
from typing import Any

import click

from quadpca.cli._modelling import chemometric_options, metric_option, read_grouped
from quadpca.cli._reading import Reader, reads_data
from quadpca.cli._shared import Answer, command, output_option, protect_inputs, refuse_options
from quadpca.cli.info import describe

_FOR_CODES = ("metric", "max_model_bytes", "predict")
_FOR_SCORES = ("alpha", "decoder", "basis", "device", "scale", "snv", "savgol")


@command("fit")
@click.argument("data")
@output_option
@click.option("-q", "--components", help='A count, a share of the variance, or "cv".')
@click.option("--alpha", type=float, help="The ridge strength.  [default: from held-out rows]")
@click.option("--decoder", type=click.Choice(["auto", "dense", "factored"]), default="auto")
@click.option("--basis", type=click.Choice(["leading", "greedy"]), default="leading")
@click.option("--device", help="A torch device, such as cuda.")
@chemometric_options
@click.option("-b", "--bytes", "n_bytes", type=int, help="Fit a codec with codes of this size.")
@metric_option
@click.option("--max-model-bytes", type=int, help="A bound on the codec's own size.")
@click.option("--predict/--no-predict", default=True, help="Whether the codec has a quadratic.")
@reads_data
def run(
    data: str,
    output: Path,
    components: str | None,
    n_bytes: int | None,
    read: Reader,
    **options: Any,
) -> Answer:
    """Fit a model to the rows of DATA: scores with --components, or a codec with --bytes."""
    import quadpca

    protect_inputs(output, data)
    if n_bytes is not None:
        refuse_options(("components", "groups", "time_blocks", *_FOR_SCORES), "with --bytes")
        codec = quadpca.Codec(n_bytes, **{name: options[name] for name in _FOR_CODES})
        codec.fit(read(data)).save(output)
        return Answer(describe(str(output)))

    refuse_options(_FOR_CODES, "without --bytes")
    vectors, groups = read_grouped(read, data, options["groups"], options["time_blocks"])
    settings = {name: options[name] for name in _FOR_SCORES if options[name] is not None}
    count: float | None = None
    if components == "cv":
        shared = {name: options[name] for name in ("scale", "snv", "savgol")}
        count = quadpca.cross_validate(vectors, groups=groups, **shared).best_quadratic
    elif components is not None:
        count = click.FLOAT(components)
        count = int(count) if count.is_integer() else count
    quadpca.QuadraticPCA(count, **settings).fit(vectors, groups=groups).save(output)
    return Answer(describe(str(output)))
