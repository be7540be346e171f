from dataclasses import replace
from pathlib import Path

import click

from quadpca.cli._shared import PATH, Answer, command, output_option, protect_inputs


@command("decode")
@click.argument("model", type=PATH)
@click.argument("codes", type=PATH)
@output_option
def run(model: Path, codes: Path, output: Path) -> Answer:
    """Turn CODES back into rows, as .npy, .parquet, .csv or .tsv."""
    from quadpca._data.rows import Rows
    from quadpca.cli._coders import open_coder
    from quadpca.files.codes import read_codes
    from quadpca.files.writing import write_vectors

    protect_inputs(output, model, codes)
    coder = open_coder(model)
    stored = read_codes(codes, coder.fingerprint)
    rows = Rows(stored.values, name=str(codes))
    parts = coder.stream(coder.decode, rows, "decode")
    write_vectors(output, rows.n, parts, replace(stored.labels, columns=coder.names))
    return Answer({"output": str(output), "rows": rows.n, "columns": coder.d})
