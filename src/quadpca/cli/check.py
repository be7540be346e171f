"""`quadpca check`: judge a file or a live feed by a model."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

import click

from quadpca.cli._reading import Reader, reads_data
from quadpca.cli._shared import PATH, Answer, command, protect_inputs, refuse_options, table

if TYPE_CHECKING:
    from quadpca.monitor.monitor import Monitor
    from quadpca.report.drift import Drift

DRIFTED = 3  # the exit code for data that is not familiar
_LISTED = 20  # the most columns that are named in the text


@command("check")
@click.argument("model", type=PATH)
@click.argument("data")
@click.option("-o", "--output", type=PATH, help="Write each row's statistics to this table.")
@click.option("--top", default=3, type=click.IntRange(0), help="Columns to blame in the table.")
@click.option("--false-alarm-rate", type=float, help="[default: the model's, or 0.01]")
@click.option("--strangest", default=5, type=click.IntRange(0), help="How many rows to list.")
@reads_data
def run(
    model: Path,
    data: str,
    output: Path | None,
    top: int,
    false_alarm_rate: float | None,
    strangest: int,
    read: Reader,
) -> Answer:
    """Say whether DATA is still familiar to a MODEL or an index. Exits with 3 if it is not.

    If DATA is -, rows are read from standard input, and each is answered at once on a line. A
    line that cannot be read raises an alarm, and the check goes on.
    """
    from quadpca import Monitor, check, load
    from quadpca.cli._verdicts import write_verdicts
    from quadpca.files.writing import TABLES, check_writable

    loaded = load(model)
    monitor = Monitor.from_model(loaded, false_alarm_rate)
    if data == "-":
        refuse_options(("output", "strangest"), "to standard input, whose table is printed")
        click.get_current_context().exit(_watch_input(monitor, read, top))
    if output is None:
        refuse_options(["top"], "without --output")
    else:
        protect_inputs(output, data, model)
        check_writable(output, TABLES)

    vectors = read(data, monitor._describe().feature_names)
    drift = check(loaded, vectors, false_alarm_rate, strangest)
    if output is not None:
        write_verdicts(output, monitor, vectors, top)
    empty_lines = vectors.plan.count("empty") if vectors.plan else 0
    facts = {"familiar": drift.familiar, **asdict(drift), "empty_lines": empty_lines}
    return Answer(facts, _in_words(drift, empty_lines), 0 if drift.familiar else DRIFTED)


def _watch_input(monitor: "Monitor", read: Reader, top: int) -> int:
    """Answer each line of standard input. Returns the exit code, by the share of alarms alone."""
    from quadpca.cli._verdicts import print_verdicts
    from quadpca.report.drift import too_many_alarms

    as_json = click.get_current_context().params["as_json"]
    lines = click.open_file("-", encoding=read.options.encoding, errors="replace")
    streamed = read.stream(lines, monitor._describe().feature_names)
    rows = alarms = 0
    for line in print_verdicts(monitor, streamed, top, as_json):
        rows += 1
        alarms += line["alarm"]
    return DRIFTED if too_many_alarms(alarms, rows, monitor._detector) else 0


def _in_words(drift: "Drift", empty_lines: int) -> str:
    # A refit would not help rows that are unreadable or too coarsely rounded.
    advice = "Not familiar" if drift.unread_rows or drift.rounded else "Refit"
    lines = [
        f"{advice}: {'; '.join(drift.reasons)}."
        if drift.reasons
        else "Familiar: no need to refit.",
        "",
        f"Alarms on {drift.alarm_rate:.1%} of {drift.rows:,} rows "
        f"({drift.expected_alarm_rate:.1%} is usual for rows like the training rows).",
    ]
    if drift.missing_share:
        lines.append(
            f"{drift.missing_share:.1%} of the cells are gaps, "
            f"and {drift.unread_rows:,} rows have too few readings to judge."
        )
    if empty_lines:
        lines.append(f"{empty_lines:,} lines hold only delimiters, and were not judged.")
    if drift.error_ratio is not None:
        lines.append(f"The error is {drift.error_ratio:.3g} times the usual.")
    if drift.gain_kept is not None:
        lines.append(f"The quadratic keeps {drift.gain_kept:.0%} of its gain.")
    if drift.rounded:
        steps = [f"{name!r} to {step:g}" for name, step in drift.rounded.items()]
        more = f" and {len(steps) - _LISTED:,} more" if len(steps) > _LISTED else ""
        lines.append(
            f"Rounded more coarsely than in training: {', '.join(steps[:_LISTED])}{more}. "
            "That alone can raise alarms. Save more digits, or fit on rows rounded alike."
        )
    if drift.strangest:
        rows = ((str(row.id), row.excess, str(row.column)) for row in drift.strangest)
        lines += ["", table(("strangest rows", "× limit", "mostly in column"), rows)]
    faults = [(str(name), size) for name, size in drift.smallest_faults.items()]
    lines += ["", table(("column", "smallest fault that shows"), faults[:_LISTED])]
    if len(faults) > _LISTED:
        lines.append(f"--json has all {len(faults):,} columns.")
    return "\n".join(lines)
