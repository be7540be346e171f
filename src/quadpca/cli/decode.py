from pathlib import Path

import click

from quadpca.cli._shared import PATH, Answer, command, output_option, protect_inputs


@command("decode")
@click.argument("model", type=PATH)
@click.argument("codes", type=PATH)
@output_option
def run(model: Path, codes: Path, output: Path) -> Answer:
    """Turn CODES back into rows."""
    from quadpca.cli._coders import open_coder
    from quadpca.files.codes import read_codes
    from quadpca.files.npy import write_npy

    protect_inputs(output, model, codes)
    coder = open_coder(model)
    records = read_codes(codes, coder.fingerprint)
    write_npy(output, records["scores"].dtype, (len(records), coder.d), coder.decode(records))
    return Answer({"output": str(output), "rows": len(records), "columns": coder.d})
