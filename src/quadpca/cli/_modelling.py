"""Options that several commands pass on to a model."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from quadpca.cli._reading import Reader
from quadpca.cli._shared import was_given

if TYPE_CHECKING:
    from quadpca._data.types import Array
    from quadpca.files.vectors import Vectors


def integers(text: str) -> tuple[int, ...]:
    """Read an option's value such as 1,2,3."""
    return tuple(map(int, text.split(",")))


predict_option = click.option(
    "--predict/--no-predict", "quadratic", default=True, help="Whether the codec has a quadratic."
)
metric_option = click.option(
    "--metric", type=click.Choice(["cosine", "dot", "l2"]), default="cosine", show_default=True
)
_CHEMOMETRIC_OPTIONS = [
    click.option("--scale/--no-scale", default=None, help="Whether columns get unit variance."),
    click.option("--snv", is_flag=True, help="Give each row mean 0 and deviation 1."),
    click.option("--savgol", type=integers, help="Savitzky–Golay: window,order,derivative."),
    click.option("--groups", help="A column whose equal values mark replicates."),
    click.option("--time-blocks", type=click.IntRange(2), help="Hold out this many runs of rows."),
]


def chosen_metric(metric: str, vectors: "Vectors") -> Any:
    """--metric if it was given, or else the one that the file names, or else the default."""
    return metric if was_given("metric") else vectors.metric or metric


def chemometric_options(function: Callable[..., Any]) -> Callable[..., Any]:
    for option in reversed(_CHEMOMETRIC_OPTIONS):
        function = option(function)
    return function


def read_grouped(
    read: Reader, data: str, groups: str | None, time_blocks: int | None, label: str | None = None
) -> tuple["Vectors", "Array | None"]:
    """Read the data, and the group labels of the rows that must be held out together.

    The columns named by `groups` and `label` are left out of the data.
    """
    from quadpca._linalg import folds

    if groups is not None and time_blocks:
        raise click.UsageError("Give --groups or --time-blocks, not both.")
    left_out = [*str(read.options.leave_out or "").split(","), groups, label]
    vectors = read(data, leave_out=list(filter(None, left_out)))
    if groups is not None:
        return vectors, vectors.labels(groups)
    return vectors, folds.time_blocks(len(vectors), time_blocks) if time_blocks else None
