"""Plots of a model and its rows. Import them from `quadpca.plots`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from quadpca._data.extras import require
from quadpca._data.inputs import row_labels
from quadpca._data.rows import Rows
from quadpca._data.types import Array
from quadpca.monitor.monitor import Monitor
from quadpca.quadratic.estimator import QuadraticPCA
from quadpca.report.curves import ErrorCurve, row_errors

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from quadpca.report.evaluation import Evaluation

PCA, OURS, WARNING, FADED = "#6b7280", "#0b6bcb", "#c2410c", "#7db7e8"
_MOST_POINTS = 4000


def error_against_components(curve: ErrorCurve) -> "Figure":
    """PCA and the quadratic, on training rows and on held-out rows."""
    figure, (axes,) = _panels(1, "components", "squared error ÷ variance")
    for name, colour, training, held_out in (
        ("PCA", PCA, curve.pca_training, curve.pca_held_out),
        ("quadratic", OURS, curve.quadratic_training, curve.quadratic_held_out),
    ):
        for part, values, style in (("held-out", held_out, "o-"), ("training", training, ":")):
            axes.loglog(curve.components, values + 1e-32, style, c=colour, label=f"{name}, {part}")
    _ticks_at(axes, curve.components)
    axes.legend()
    return figure


def error_against_bytes(evaluation: "Evaluation") -> "Figure":
    """Held-out error and recall, from `quadpca.evaluate`."""
    figure, (left, right) = _panels(2, "bytes a vector", "squared error ÷ variance")
    for method, colour in (("truncation", FADED), ("PCA", PCA), ("quadpca", OURS)):
        rows = [
            (r.n_bytes, r.error + 1e-32, r.recall) for r in evaluation.results if r.method == method
        ]
        sizes, errors, recalls = zip(*rows, strict=True)
        left.loglog(sizes, errors, "o-", c=colour, label=method)
        right.semilogx(sizes, recalls, "o-", c=colour)
    right.set_ylabel("recall@10")
    for axes in (left, right):
        _ticks_at(axes, sizes)
    left.legend()
    return figure


def scores(model: QuadraticPCA, X: Any) -> "Figure":
    """The first score against the second and the third. A bend is what the quadratic can use."""
    T = model._as_manifold().scores(Rows(model._rows(X).sample(_MOST_POINTS), allow_nan=True))
    figure, panels = _panels(int(np.clip(T.shape[1] - 1, 1, 2)), "score 1", "row")
    for j, axes in enumerate(panels, 1):
        axes.scatter(
            T[:, 0], T[:, j] if j < T.shape[1] else np.arange(len(T)), 8, OURS, alpha=0.5, lw=0
        )
        if j < T.shape[1]:
            axes.set_ylabel(f"score {j + 1}")
    return figure


def loadings(model: QuadraticPCA, count: int = 3, columns: Sequence[str] | None = None) -> "Figure":
    """The first few components, column by column."""
    figure, (axes,) = _panels(1, "column", "loading")
    for j, loading in enumerate(model.components_[:count]):
        share = model.explained_variance_ratio_[j]
        axes.plot(loading, lw=1.2, label=f"component {j + 1} ({share:.1%})")
    _name_columns(axes, columns or model._names)
    axes.legend()
    return figure


def control_chart(model: Any, X: Any, other: Any = None) -> "Figure":
    """T² against SPE, with the limits of a monitor or of any fitted model."""
    monitor = model if isinstance(model, Monitor) else Monitor.from_model(model)
    figure, (axes,) = _panels(1, "Hotelling's T²", "SPE")
    for name, colour, rows in (("other data", WARNING, other), ("rows", OURS, X)):
        if rows is not None:
            t2, spe = (np.clip(values, 1e-32, 1e32) for values in monitor.statistics(rows))
            step = len(t2) // _MOST_POINTS + 1
            axes.scatter(t2[::step], spe[::step], 10, colour, alpha=0.5, lw=0, label=name)
    axes.axvline(
        monitor.t2_limit_, c="black", ls="--", lw=1, label=f"{monitor.false_alarm_rate:.0%} limits"
    )
    if np.isfinite(monitor.spe_limit_):
        axes.axhline(monitor.spe_limit_, c="black", ls="--", lw=1)
    axes.set(xscale="log", yscale="log")
    axes.legend()
    return figure


def worst_rows(
    model: QuadraticPCA,
    X: Any,
    count: int = 3,
    labels: Any = None,
    columns: Sequence[str] | None = None,
) -> "Figure":
    """The rows that the model rebuilds worst, each beside its reconstruction and PCA's."""
    manifold, rows = model._as_manifold(), model._rows(X).read()
    worst = np.argsort(-row_errors(model, X)["guarded"])[:count]
    labels = row_labels(X) if labels is None else labels
    T, gains = manifold.encode(Rows(rows[worst], allow_nan=True))
    pca, ours = (manifold.decode(Rows(T), g) for g in (0 * gains, gains))
    figure, panels = _panels(len(worst), "column", "value", stacked=True)
    for i, (axes, seen) in enumerate(zip(panels, manifold.preprocessing(rows[worst]), strict=True)):
        axes.plot(seen, c="black", lw=1.6, label="row")
        axes.plot(pca[i], c=PCA, lw=1, ls="--", label="PCA")
        axes.plot(ours[i], c=OURS, lw=1, label="quadratic")
        title = f"row {worst[i]}" if labels is None else str(labels[worst[i]])
        axes.set_title(title[:80], loc="left", fontsize=10, parse_math=False)
        _name_columns(axes, columns or model._names)
        axes.label_outer()
    panels[0].legend(ncols=3)
    return figure


def guard_comparison(model: QuadraticPCA, X: Any) -> "Figure":
    """Each row's error over PCA's, with and without the guard, against the row's T²."""
    errors = row_errors(model, X)
    manifold, step = model._as_manifold(), len(errors["PCA"]) // _MOST_POINTS + 1
    t2 = manifold.subspace.t2(manifold.scores(model._rows(X)))
    figure, (axes,) = _panels(1, "Hotelling's T²", "squared error ÷ PCA's")
    for name, colour in (("unguarded", WARNING), ("guarded", OURS)):
        ratios = (errors[name] + 1e-300) / (errors["PCA"] + 1e-300)
        axes.scatter(t2[::step] + 1e-32, ratios[::step], 10, colour, alpha=0.5, lw=0, label=name)
    axes.axhline(1, c=PCA, lw=1, label="PCA")
    axes.set(xscale="log", yscale="log")
    axes.legend()
    return figure


def _panels(
    count: int, x_label: str, y_label: str, stacked: bool = False
) -> tuple["Figure", list[Any]]:
    size = (8, 2.1 * count) if stacked else (8, 3.8)
    figure = require("matplotlib.figure", "report").Figure(size, layout="constrained")
    panels = (
        figure.subplots(*((count, 1) if stacked else (1, count)), squeeze=False).ravel().tolist()
    )
    for axes in panels:
        axes.set(xlabel=x_label, ylabel=y_label)
        axes.spines[["top", "right"]].set_visible(False)
        axes.grid(alpha=0.2)
    return figure, panels


def _ticks_at(axes: Any, values: Array | Sequence[int]) -> None:
    axes.set_xticks(values, list(map(str, values)))
    axes.set_xticks([], minor=True)


def _name_columns(axes: Any, names: Sequence[str] | None) -> None:
    if names:
        shown = np.unique(np.linspace(0, len(names) - 1, 12).round().astype(int))
        texts = [names[i][:16] for i in shown]
        slant = {"rotation": 30, "ha": "right"} if max(map(len, texts)) > 7 else {}
        axes.set_xticks(shown, texts, parse_math=False, **slant)
