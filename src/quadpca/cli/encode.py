from pathlib import Path

import click

from quadpca.cli._reading import Reader, reads_data
from quadpca.cli._shared import PATH, Answer, command, listing, output_option, protect_inputs


@command("encode")
@click.argument("model", type=PATH)
@click.argument("data")
@output_option
@reads_data
def run(model: Path, data: str, output: Path, read: Reader) -> Answer:
    """Turn the rows of DATA into codes, with each row's gain and id.

    The output is a table if it ends in .parquet, .csv or .tsv, and otherwise a .npy file.
    """
    from quadpca._data.inputs import as_rows
    from quadpca.cli._coders import open_coder
    from quadpca.files.codes import write_codes
    from quadpca.files.writing import Labels

    protect_inputs(output, model, data)
    coder = open_coder(model)
    vectors = read(data, coder.names)
    parts = coder.stream(coder.encode, as_rows(vectors, coder.d), "encode")
    write_codes(output, coder.fingerprint, len(vectors), parts, Labels.of(vectors))
    facts = {"output": str(output), "rows": len(vectors), "bytes": output.stat().st_size}
    gaps, lines = coder.gaps, [listing(facts)]
    if gaps.estimated:
        lines.append(f"Gaps, which will be decoded as estimates: {gaps.estimated:,}")
    if gaps.empty_rows:
        lines.append(f"Rows with no reading, which will be decoded empty: {gaps.empty_rows:,}")
    return Answer(facts | {"gaps": gaps.estimated, "empty_rows": gaps.empty_rows}, "\n".join(lines))
