from dataclasses import asdict
from pathlib import Path

import click

from quadpca.cli._reading import Reader, names_of, reads_data
from quadpca.cli._shared import PATH, Answer, command, table

DRIFTED = 3


@command("check")
@click.argument("model", type=PATH)
@click.argument("data")
@click.option("--false-alarm-rate", type=float, help="[default: the model's, or 0.01]")
@click.option("--strangest", default=5, type=click.IntRange(0), help="How many rows to list.")
@reads_data
def run(
    model: Path, data: str, false_alarm_rate: float | None, strangest: int, read: Reader
) -> Answer:
    """Say whether DATA is still familiar to a MODEL or an index. Exits with 3 if it is not."""
    from quadpca import check, load

    loaded = load(model)
    drift = check(loaded, read(data, names_of(loaded)), false_alarm_rate, strangest)
    lines = [
        "Familiar: no need to refit." if drift.familiar else f"Refit: {'; '.join(drift.reasons)}.",
        "",
        f"Alarms on {drift.alarm_rate:.1%} of {drift.rows:,} rows "
        f"({drift.expected_alarm_rate:.1%} is usual).",
    ]
    if drift.error_ratio is not None:
        lines.append(f"The error is {drift.error_ratio:.3g} times the usual.")
    if drift.gain_kept is not None:
        lines.append(f"The quadratic keeps {drift.gain_kept:.0%} of its gain.")
    if drift.strangest:
        rows = ((str(row.id), row.excess, str(row.column)) for row in drift.strangest)
        lines += ["", table(("strangest rows", "× limit", "mostly in column"), rows)]
    facts = {"familiar": drift.familiar, **asdict(drift)}
    return Answer(facts, "\n".join(lines), 0 if drift.familiar else DRIFTED)
