"""`quadpca fit`: fit a QuadraticPCA, a codec or a monitor to a file, and save it."""

from pathlib import Path
from typing import Any

import click

from quadpca.cli._modelling import (
    chemometric_options,
    chosen_metric,
    metric_option,
    predict_option,
    read_grouped,
)
from quadpca.cli._reading import Reader, reads_data
from quadpca.cli._shared import (
    Answer,
    command,
    output_option,
    protect_inputs,
    refuse_options,
    was_given,
)
from quadpca.cli.info import describe

# The options that each kind of model takes. The others are refused for it.
_PREPROCESSING = ("scale", "snv", "savgol")
_OF_CODECS = ("metric", "max_model_bytes", "max_codebooks", "quadratic")
_OF_SCORES = ("alpha", "n_landmarks", "hold_out", "decoder", "basis", "device")
_OF_MONITORS = (
    *("false_alarm_rate", "limits", "noise_floor", "drift", "residual", "lags", "smoothing"),
    *("consecutive", "detect_stuck", "n_modes", "robust"),
)
_LISTED = 10  # the most reasons for setting rows aside that are listed, and the most rows for each


@command("fit")
@click.argument("data")
@output_option
@click.option(
    "-q",
    "--components",
    "n_components",
    help='A count, a share of the variance, "cv", or for a monitor "all".',
)
@click.option("--alpha", type=float, help="The ridge strength.  [default: from held-out rows]")
@click.option(
    "--landmarks",
    "n_landmarks",
    type=lambda text: text if text == "auto" else int(text),
    metavar="COUNT|auto",
    help="Landmarks to add to the quadratic.  [default: 0]",
)
@click.option(
    "--hold-out",
    type=click.Choice(["auto", "rows", "runs"]),
    default="auto",
    help="Single rows, or runs of them as for a time series.",
)
@click.option("--decoder", type=click.Choice(["auto", "dense", "factored"]), default="auto")
@click.option("--basis", type=click.Choice(["leading", "greedy"]), default="leading")
@click.option("--device", help="A torch device, such as cuda.")
@chemometric_options
@click.option("-b", "--bytes", "n_bytes", type=int, help="Fit a codec with codes of this size.")
@metric_option
@click.option("--max-model-bytes", type=int, help="A bound on the codec's own size.")
@click.option("--max-codebooks", type=int, help="Fewer make a smaller, quicker codec.")
@predict_option
@click.option("--monitor", is_flag=True, help="Fit a monitor, for `quadpca check`.")
@click.option("--false-alarm-rate", type=float, help="Of the monitor.  [default: 0.01]")
@click.option("--limits", type=click.Choice(["per-sensor", "held-out", "box", "jackson-mudholkar"]))
@click.option("--noise-floor", type=float, help="As a share of each deviation.  [default: 0.03]")
@click.option("--drift", type=float, help="The room for sensors that wander.  [default: 1]")
@click.option("--residual", type=click.Choice(["auto", "linear", "quadratic"]))
@click.option("--lags", type=int, help="Judge each row with this many before it.")
@click.option("--smoothing", type=float, help="The weight of the past in each statistic, below 1.")
@click.option("--consecutive", type=int, help="Alarm after this many rows in a row.  [default: 1]")
@click.option("--detect-stuck/--no-detect-stuck", default=True, help="Alarm on a held value.")
@click.option("--modes", "n_modes", type=int, help="Operating modes.  [default: worked out]")
@click.option("--robust/--no-robust", default=True, help="Whether gross rows are set aside.")
@click.option("--seed", "random_state", type=int, help="Of the fit's draws.  [default: 0]")
@reads_data
def run(
    data: str, output: Path, n_bytes: int | None, monitor: bool, read: Reader, **options: Any
) -> Answer:
    """Fit a model to the rows of DATA: scores, a codec with --bytes, or a --monitor."""
    protect_inputs(output, data)
    if not monitor:
        refuse_options(_OF_MONITORS, "without --monitor")
    if n_bytes is not None:
        others = ("monitor", "n_components", "groups", "time_blocks", *_PREPROCESSING, *_OF_SCORES)
        refuse_options(others, "with --bytes")
        _fit_codec(read(data), n_bytes, options).save(output)
        return Answer(describe(str(output)))

    refuse_options(_OF_CODECS, "without --bytes")
    if monitor:
        refuse_options(_OF_SCORES, "with --monitor")
    vectors, groups = read_grouped(read, data, options["groups"], options["time_blocks"])
    model = _fit_axes(vectors, groups, monitor, options)
    model.save(output)
    _say_what_stands_out(model, vectors)
    return Answer(describe(str(output)))


def _given(options: dict[str, Any], *names: str) -> dict[str, Any]:
    """Those of these options that the user gave. The others keep the library's defaults."""
    return {name: options[name] for name in names if was_given(name)}


def _fit_codec(vectors: Any, n_bytes: int, options: dict[str, Any]) -> Any:
    from quadpca import Codec

    settings = _given(options, *_OF_CODECS, "random_state")
    settings["metric"] = chosen_metric(options["metric"], vectors)
    return Codec(n_bytes, **settings).fit(vectors)


def _fit_axes(vectors: Any, groups: Any, monitor: bool, options: dict[str, Any]) -> Any:
    """A fitted `Monitor`, or `QuadraticPCA`."""
    from quadpca import Monitor, QuadraticPCA, cross_validate

    settings = _given(options, *_PREPROCESSING, *_OF_SCORES, *_OF_MONITORS, "random_state")
    count = options["n_components"]
    if count == "cv":
        refuse_options(["monitor"], "with --components cv")
        validation = cross_validate(
            vectors, groups=groups, **_given(options, *_PREPROCESSING, "random_state")
        )
        count = validation.best_quadratic
    elif count is None and not monitor:
        count = "auto"
    elif count is not None and not (monitor and count == "all"):
        count = click.FLOAT(count)
        count = int(count) if count.is_integer() else count
    return (Monitor if monitor else QuadraticPCA)(count, **settings).fit(vectors, groups=groups)


def _say_what_stands_out(model: Any, vectors: Any) -> None:
    """Warn of a column that dominates the fit, and list the rows that were set aside."""
    from quadpca.report.monitored import MonitoredModel

    monitored = MonitoredModel(model)
    # Per-sensor limits do not depend on units, so one large column does them no harm.
    if not monitored.detector.per_sensor and (sentence := monitored.dominant_column()):
        click.echo(f"{sentence} If the columns have different units, add --scale.", err=True)
    by_reason: dict[str, list[int]] = {}
    for row, reason in zip(
        monitored.monitor.set_aside_, monitored.monitor.set_aside_reasons_, strict=True
    ):
        by_reason.setdefault(reason, []).append(int(row))
    commonest = sorted(by_reason.items(), key=lambda item: -len(item[1]))
    for reason, rows in commonest[:_LISTED]:
        shown = rows[:_LISTED] if vectors.ids is None else vectors.ids[rows[:_LISTED]].tolist()
        more = f" and {len(rows) - len(shown):,} more" if len(rows) > len(shown) else ""
        click.echo(f"Set aside ({reason}): rows {shown}{more}.", err=True)
    if others := sum(len(rows) for _, rows in commonest[_LISTED:]):
        click.echo(f"Set aside for other reasons: {others:,} more.", err=True)
    if monitored.detector.set_aside_alarm_rate:
        click.echo(
            "Rows like those raise alarms. If they come again as often, expect alarms on "
            f"{monitored.detector.expected_alarm_rate:.1%} of the rows. "
            "If they are ordinary operation, keep them with --no-robust.",
            err=True,
        )
