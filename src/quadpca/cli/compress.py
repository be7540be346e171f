from pathlib import Path
from typing import Any, Literal

import click

from quadpca.cli._modelling import chosen_metric, metric_option, predict_option
from quadpca.cli._reading import Reader, reads_data
from quadpca.cli._shared import Answer, command, output_option, protect_inputs
from quadpca.cli.info import describe


@command("compress")
@click.argument("data")
@output_option
@click.option("-b", "--bytes", "n_bytes", type=int, required=True, help="The size of each code.")
@metric_option
@click.option("--max-model-bytes", type=int, help="[default: what suits the index best]")
@predict_option
@click.option("--row-numbers", is_flag=True, help="Number the rows, even if DATA has ids.")
@click.option("--keep-originals", is_flag=True, help="Also store the exact rows, for reranking.")
@click.option(
    "--keep-originals-as",
    type=click.Choice(["float16", "int8"]),
    help="Like --keep-originals, but rounded to this type.",
)
@reads_data
def run(
    data: str,
    output: Path,
    row_numbers: bool,
    keep_originals: bool,
    keep_originals_as: Literal["float16", "int8"] | None,
    read: Reader,
    **settings: Any,
) -> Answer:
    """Fit a codec to DATA and store every row in a new index.

    If it is interrupted, the same command carries on where it stopped.
    """
    from quadpca._format.atomic import refuse_to_replace
    from quadpca.codec.settings import CodecSettings
    from quadpca.files.listing import signature
    from quadpca.index.building import build_index

    protect_inputs(output, data)
    refuse_to_replace(output, "choose another --output")
    vectors = read(data)
    settings["metric"] = chosen_metric(settings["metric"], vectors)
    keep = keep_originals_as or keep_originals
    # Only a command with the same files and options may resume this build.
    job = repr((signature(data), read, settings, row_numbers, keep))
    build_index(output, vectors, CodecSettings(**settings), job, row_numbers, keep)
    return Answer(describe(str(output)))
