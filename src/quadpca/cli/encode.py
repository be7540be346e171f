from pathlib import Path

import click

from quadpca.cli._shared import PATH, Answer, command, output_option, protect_inputs


@command("encode")
@click.argument("model", type=PATH)
@click.argument("data", type=PATH)
@output_option
def run(model: Path, data: Path, output: Path) -> Answer:
    """Turn the rows of DATA into codes. Each row's gain is stored with its scores."""
    from quadpca.cli._coders import open_coder
    from quadpca.files.codes import write_codes
    from quadpca.files.table import read_vectors

    protect_inputs(output, model, data)
    coder, values = open_coder(model), read_vectors(data)
    write_codes(output, coder.fingerprint, len(values), coder.encode(values, str(data)))
    return Answer({"output": str(output), "rows": len(values), "bytes": output.stat().st_size})
