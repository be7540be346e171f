"""The two pictures in docs/benchmarks."""

import re
from pathlib import Path

from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter, ScalarFormatter

DOCS = Path(__file__).parents[1] / "docs/benchmarks"
COLOURS = (*colormaps["tab10"].colors, *colormaps["tab20b"].colors[::2])


def recall_against_bytes(results):
    """`results` maps a data set to rows of (method, bytes, recall)."""
    figure = _panels(results, "bytes a vector", "recall@10", best_only=True)
    for axes in figure.axes:
        axes.set_xscale("log", base=2)
        axes.xaxis.set(major_formatter=ScalarFormatter(), minor_formatter=NullFormatter())
    figure.savefig(DOCS / "recall.png", dpi=80)


def speed_against_recall(results):
    """`results` maps a corpus to rows of (method, recall, queries a second)."""
    figure = _panels(results, "recall@10", "queries a second", best_only=False)
    for axes in figure.axes:
        axes.set_yscale("log")
    figure.savefig(DOCS / "search.png", dpi=80)


def _panels(results, x_label, y_label, best_only):
    figure = Figure((5 * len(results), 4.6), layout="constrained")
    colours = {}
    for i, (title, rows) in enumerate(results.items()):
        axes = figure.add_subplot(
            1, len(results), i + 1, title=title, xlabel=x_label, ylabel=y_label
        )
        curves = {}
        for name, x, y in rows:
            curves.setdefault(re.sub(r", \d+ × \d bits", "", name), []).append((x, y))
        for name, points in curves.items():
            if best_only:  # of a family's settings, those that no smaller one beats
                points = [(x, y) for x, y in points if not any(u <= x and v > y for u, v in points)]
            colour = colours.setdefault(name, COLOURS[len(colours) % len(COLOURS)])
            style = {"lw": 2.5} if name.startswith("quadpca") else {"lw": 1, "ls": "--"}
            axes.plot(*zip(*sorted(points), strict=True), marker=".", c=colour, label=name, **style)
        axes.grid(alpha=0.3)
        axes.legend(fontsize=7)
    return figure
