"""Plots of a model and its rows. Import them from `quadpca.plots`."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.stats import chi2

from quadpca._data.rows import Rows
from quadpca._data.types import Array
from quadpca._interface import FittedModel
from quadpca._linalg.subspace import Subspace
from quadpca.monitor.series import picked
from quadpca.quadratic.manifold import Manifold
from quadpca.report import canvas
from quadpca.report.canvas import DOTS, LIMIT, MOST_POINTS, OURS, PCA, WARNING, Figure
from quadpca.report.charts import row_name
from quadpca.report.monitored import MonitoredModel

_MOST_CLASSES = 10  # the colours in Matplotlib's cycle
_INSIDE = 0.95  # the share of Gaussian scores that the ellipse holds


def scores(model: FittedModel, X: Any, labels: ArrayLike | None = None, legend: str = "") -> Figure:
    """The first score against the second and the third, with the ellipse of Hotelling's T².

    The ellipse would hold 95% of Gaussian scores. A bend in the cloud is what the quadratic can
    use. A model with several modes is drawn on the axes of its commonest.

    Parameters
    ----------
    model : any fitted model or index
    X : array or data frame of shape (n, d)
    labels : array of shape (n,), optional
        Classes or numbers to colour the rows by. The default is their modes, if there are several.
    legend : str
        What the labels are.

    Returns
    -------
    figure : matplotlib.figure.Figure
    """
    monitored = MonitoredModel(model)
    rows, subspace = monitored.windows(X), monitored.manifold.subspace
    if labels is None and monitored.monitor.n_modes_ > 1:
        labels, legend = monitored.monitor.modes(X), "mode"
    if labels is not None and np.shape(labels) != (rows.n,):
        raise ValueError(
            f"labels has shape {np.shape(labels)}, but X has {rows.n} rows. Give one to each row."
        )
    shown = rows.sample_numbers(MOST_POINTS)
    T = monitored.manifold.scores(picked(rows, shown))
    colouring = list(_colours(None if labels is None else np.asarray(labels)[shown]))

    figure, panels = canvas.panels(_axis_name(subspace, 0), "row", 1 + (subspace.q > 2))
    for j, axes in enumerate(panels, 1):
        heights = T[:, j] if j < subspace.q else shown
        for which, style in colouring:
            dots = axes.scatter(T[which, 0], heights[which], **DOTS | style)
        if j < subspace.q:
            axes.set_ylabel(_axis_name(subspace, j))
            angles = np.linspace(0, 2 * np.pi, 200)
            width, height = np.sqrt(chi2.ppf(_INSIDE, 2) * subspace.variances[[0, j]])
            axes.plot(width * np.cos(angles), height * np.sin(angles), **LIMIT)
        else:
            for side in (-1, 1):
                axes.axvline(side * np.sqrt(chi2.ppf(_INSIDE, 1) * subspace.variances[0]), **LIMIT)
    if dots.get_array() is not None:
        figure.colorbar(dots, ax=panels).set_label(legend, parse_math=False)
    elif labels is not None:
        canvas.legend(panels[0], beside=True, heading=legend)
    return figure


def loadings(model: FittedModel, count: int = 3, columns: Sequence[str] | None = None) -> Figure:
    """The first few components, column by column.

    Parameters
    ----------
    model : any fitted model or index
    count : int
        How many components to draw.
    columns : list of str, optional
        The columns' names. The default is those that the model was fitted with.

    Returns
    -------
    figure : matplotlib.figure.Figure
    """
    monitored = MonitoredModel(model)
    subspace = monitored.manifold.subspace
    figure, (axes,) = canvas.panels("column", "loading")
    for j, loading in enumerate(monitored.detector.widen(subspace.components[:count])):
        axes.plot(loading, lw=1.2, label=f"component {j + 1} ({_share(subspace, j)})")
    canvas.name_columns(axes, monitored.column_names if columns is None else columns)
    canvas.legend(axes)
    return figure


def worst_rows(
    model: FittedModel,
    X: Any,
    count: int = 3,
    labels: Any = None,
    columns: Sequence[str] | None = None,
) -> Figure:
    """The rows that the model rebuilds worst, each beside its reconstruction and PCA's.

    To the right are the residuals. Rows are drawn as the model sees them: preprocessed, and
    standardised if it scales columns.

    Parameters
    ----------
    model : any fitted model or index
    X : array or data frame of shape (n, d)
    count : int
        How many rows to draw.
    labels : sequence of length n, optional
        The rows' names. The default is their ids, or their positions.
    columns : list of str, optional
        The columns' names. The default is those that the model was fitted with.

    Returns
    -------
    figure : matplotlib.figure.Figure
    """
    monitored = MonitoredModel(model)
    rows = monitored.windows(X)
    errors, manifolds = np.empty(rows.n), np.empty(rows.n, object)
    for manifold, numbers in _by_mode(monitored, rows):
        errors[numbers] = manifold.errors(picked(rows, numbers)).guarded
        manifolds[numbers] = manifold
    worst = np.argsort(-errors)[:count]

    unit = "value" if monitored.manifold.subspace.scale is None else "standardised value"
    figure, panels = canvas.panels("column", unit, across=2, down=len(worst))
    for left, right, row in zip(panels[::2], panels[1::2], worst, strict=True):
        versions = _beside_reconstructions(manifolds[row], rows.take(np.array([row])))
        seen, pca, ours = monitored.detector.widen(versions, np.nan)
        left.plot(seen, c="black", lw=1.6, label="row")
        decoders = [("PCA", PCA, pca)]
        if monitored.manifold.decoder is not None:
            decoders.append(("quadratic", OURS, ours))
        for name, colour, rebuilt in decoders:
            left.plot(rebuilt, c=colour, lw=1, label=name)
            right.plot(seen - rebuilt, c=colour, lw=1)
        right.set_ylabel("residual")
        canvas.title(left, row_name(X, row) if labels is None else str(np.asarray(labels)[row]))
    for axes in panels[-2:]:
        canvas.name_columns(axes, monitored.column_names if columns is None else columns, most=8)
    canvas.legend(panels[0])
    return figure


def guard_comparison(model: FittedModel, X: Any) -> Figure:
    """Each row's error over PCA's, with and without the guard, against the row's T².

    Parameters
    ----------
    model : any fitted model or index
    X : array or data frame of shape (n, d)

    Returns
    -------
    figure : matplotlib.figure.Figure
    """
    monitored = MonitoredModel(model)
    rows = monitored.windows(X).random_subset(MOST_POINTS)
    t2, errors = np.empty(rows.n), np.empty((3, rows.n))
    for manifold, numbers in _by_mode(monitored, rows):
        in_mode = picked(rows, numbers)
        by_decoder = manifold.errors(in_mode)
        t2[numbers] = manifold.subspace.t2(manifold.scores(in_mode))
        errors[:, numbers] = by_decoder.pca, by_decoder.unguarded, by_decoder.guarded
    pca, unguarded, guarded = errors

    figure, (axes,) = canvas.panels("Hotelling's T²", "squared error ÷ PCA's")
    for name, colour, ours in (("unguarded", WARNING, unguarded), ("guarded", OURS, guarded)):
        ratios = np.divide(ours, pca, out=np.ones(rows.n), where=pca > 0)
        axes.scatter(canvas.loggable(t2), canvas.loggable(ratios), c=colour, label=name, **DOTS)
    axes.axhline(1, c=PCA, lw=1, label="PCA")
    axes.set(xscale="log", yscale="log")
    canvas.legend(axes)
    return figure


def _by_mode(monitored: MonitoredModel, rows: Rows) -> Iterator[tuple[Manifold, Array]]:
    """Yield each mode's manifold, with the numbers of the rows that are judged in that mode."""
    detector = monitored.detector
    blocks = rows.map(lambda X: detector.judge(X, alarms_only=True)[0], detector.block_rows)
    modes = np.maximum(np.concatenate(list(blocks)), 0)  # an unreadable row goes with mode 0
    for mode in np.unique(modes):
        yield detector.modes[mode].manifold, np.flatnonzero(modes == mode)


def _beside_reconstructions(manifold: Manifold, X: Array) -> Array:
    """(3, d): the one row of X, PCA's reconstruction of it, and the guarded quadratic's."""
    T, gains = manifold.encode(Rows(X, allow_nan=True))
    versions = np.vstack([X, manifold.decode(Rows(T), 0 * gains), manifold.decode(Rows(T), gains)])
    return versions if manifold.subspace.scale is None else manifold.subspace.standardise(versions)


def _axis_name(subspace: Subspace, j: int) -> str:
    return f"score {j + 1} ({_share(subspace, j)} of variance)"


def _share(subspace: Subspace, j: int) -> str:
    percent = 100 * subspace.variances[j] / (subspace.total_variance or 1)
    return f"{percent:.1f}%" if percent >= 1 else f"{percent:.2g}%"


def _colours(labels: Array | None) -> Iterator[tuple[Array | slice, dict[str, Any]]]:
    """Yield sets of rows, each with its style.

    Many different numbers get a colour scale. Otherwise each of the commonest labels has a colour.
    """
    if labels is None:
        yield slice(None), {"c": OURS}
        return
    texts = np.array([str(label) for label in labels])
    names, classes, counts = np.unique(texts, return_inverse=True, return_counts=True)
    if len(names) > _MOST_CLASSES and (numbers := _as_numbers(texts)) is not None:
        yield np.isnan(numbers), {"c": "lightgrey"}
        yield slice(None), {"c": numbers, "alpha": 0.9}
        return
    commonest = np.sort(np.argsort(-counts, kind="stable")[:_MOST_CLASSES])
    if len(names) > _MOST_CLASSES:
        yield ~np.isin(classes, commonest), {"c": "lightgrey", "label": " others"}
    for place, k in enumerate(commonest):
        # Without the space, Matplotlib would leave a label such as "_x" out of the legend.
        yield classes == k, {"c": f"C{place}", "label": f" {canvas.shortened(names[k])}"}


def _as_numbers(texts: Array) -> Array | None:
    """The labels as numbers, or None. A file's labels come as text even if they are numbers."""
    try:
        return np.array([float(text.replace(",", ".") or "nan") for text in texts])
    except ValueError:
        return None
