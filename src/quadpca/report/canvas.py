"""What the plots and the page share: colours, panels, axes and the wording of counts."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from quadpca._data.extras import require
from quadpca._data.types import Array

if TYPE_CHECKING:
    from matplotlib.figure import Figure as Figure
else:
    Figure: TypeAlias = Any

PCA = "#6b7280"
OURS = "#0b6bcb"
WARNING = "#c2410c"
MOST_POINTS = 4000  # more points in one plot would only hide each other
EXACT = 1e-12  # a squared error below this share of the variance is only rounding
# PCA's line is wider than the quadratic's, so that both show where they coincide.
PCA_LINE: dict[str, Any] = {"c": PCA, "linewidth": 2.5, "markersize": 9}
LIMIT: dict[str, Any] = {"color": "black", "linestyle": "--", "linewidth": 1}
DOTS: dict[str, Any] = {"s": 14, "alpha": 0.6, "linewidths": 0}


def panels(x_label: str, y_label: str, across: int = 1, down: int = 1) -> tuple[Figure, list[Any]]:
    """A new figure and its panels, in reading order. Panels above one another share an x axis."""
    size = 8, max(3.8, 0.6 + 1.9 * down)
    figure = require("matplotlib.figure", "report").Figure(size, layout="constrained")
    grid = figure.subplots(down, across, squeeze=False, sharex="col")
    for axes in grid.flat:
        axes.set(ylabel=y_label, axisbelow=True)
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.2)
    for axes in grid[-1]:
        axes.set_xlabel(x_label)
    return figure, list(grid.flat)


def legend(axes: Any, beside: bool = False, heading: str = "") -> None:
    """Draw the legend outside the axes, where it hides no point. A $ in a name is not maths."""
    handles, names = axes.get_legend_handles_labels()
    place = {"loc": "outside right upper"} if beside else {"loc": "outside upper right", "ncols": 4}
    box = axes.figure.legend(handles, names, title=heading, frameon=False, **place)
    for text in (box.get_title(), *box.get_texts()):
        text.set_parse_math(False)


def title(axes: Any, text: str) -> None:
    axes.set_title(text[:80], loc="left", fontsize=10, parse_math=False)


def loggable(values: Array) -> Array:
    """The values for a logarithmic axis, with 0 and infinity moved to just beyond the others."""
    usual = values[(values > 0) & (values < 1e300)]
    if not len(usual):
        usual = np.array([np.finfo(float).eps ** 2])  # a squared rounding error
    return np.clip(values, usual.min() / 2, usual.max() * 2)


def ticks_at(axes: Any, values: Array | Sequence[int]) -> None:
    axes.set_xticks(values, list(map(str, values)))
    axes.set_xticks([], minor=True)


def name_columns(axes: Any, names: Sequence[str] | None, most: int = 16) -> None:
    """Label the x axis with about `most` of the names, evenly spaced."""
    if names is None:
        axes.xaxis.get_major_locator().set_params(integer=True)
        return
    shown = range(0, len(names), max(round(len(names) / most), 1))
    texts = [shortened(names[i]) for i in shown]
    slant = {"rotation": 35, "ha": "right"} if sum(map(len, texts)) > 4 * most else {}
    axes.set_xticks(shown, texts, parse_math=False, fontsize=8, **slant)


def shortened(name: object) -> str:
    """The name in 20 characters. It keeps its end, where names often differ by a number."""
    text = str(name)
    return text if len(text) <= 20 else f"{text[:13]}…{text[-6:]}"


def plural(count: int, noun: str) -> str:
    """The count with its noun: "1 row", or "1,200 rows"."""
    return f"{count:,} {noun}" + "s" * int(count != 1)
