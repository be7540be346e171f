"""Control charts: alarms, T² and SPE, and the blame. Import them from `quadpca.plots`."""

import warnings
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from quadpca._data.checks import check_choice
from quadpca._data.extras import require
from quadpca._data.inputs import row_labels
from quadpca._data.rows import spans
from quadpca._data.types import Array
from quadpca._interface import FittedModel
from quadpca.monitor.verdicts import STATISTICS
from quadpca.report import canvas
from quadpca.report.canvas import DOTS, LIMIT, MOST_POINTS, OURS, PCA, WARNING, Figure, plural
from quadpca.report.monitored import MonitoredModel

_MOST_BARS = 200  # more bars would be a pixel or two wide, so they are drawn as a filled area
_MARKERS = "v^s"  # the largest contributions are each marked with one of these, and named


def statistics_over_time(model: FittedModel, X: Any, times: ArrayLike | None = None) -> Figure:
    """T² and SPE of each row in turn, with the alarms marked and counted.

    If the alarms do not come from these two alone, a last panel shows `Monitor.excess`, which
    raises them. A long series is thinned to the highest row of each short run, so no peak is lost.

    Parameters
    ----------
    model : Monitor, or any other fitted model or index
    X : array or data frame of shape (n, d)
    times : array of shape (n,), optional
        Numbers or dates. The default is the rows' ids if they are dates, or else row numbers.

    Returns
    -------
    figure : matplotlib.figure.Figure
    """
    monitored = MonitoredModel(model)
    t2, spe, excess = _statistics(monitored, X)
    n = len(excess)
    times = row_times(X) if times is None else times
    places = np.arange(n) if times is None else np.asarray(times)
    if places.shape != (n,):
        raise ValueError(f"times has shape {places.shape}, but X has {n} rows. Give one to each.")
    detector = monitored.detector
    charts = list(zip(_axis_names(monitored), (t2, spe), detector.limits, strict=True))
    if np.isinf(detector.limits[1]):  # there is no SPE
        del charts[1]
    if detector.per_sensor or detector.consecutive > 1:
        charts = [(name, series, None) for name, series, _ in charts]
        charts.append(("times the limit", np.where(np.isnan(t2), np.nan, excess), 1))

    figure, panels = canvas.panels("row" if times is None else "time", "", down=len(charts))
    unread = np.isnan(t2)
    alarms = (excess > 1) & ~unread
    for axes, (name, series, limit) in zip(panels, charts, strict=True):
        heights, shown = canvas.loggable(series), _peaks(series)
        axes.plot(places[shown], heights[shown], c=OURS, lw=0.8)
        if limit is not None:
            axes.axhline(limit, **LIMIT, label=_limit_name(monitored))
        marked = _thinned(alarms, series)
        label = plural(alarms.sum(), "alarm")
        axes.plot(places[marked], heights[marked], ".", c=WARNING, ms=5, label=label)
        if unread.any():
            x, label = places[_thinned(unread, series)], f"{unread.sum():,} with too few readings"
            on_the_axis = {"transform": axes.get_xaxis_transform(), "clip_on": False}
            axes.plot(x, np.zeros(len(x)), "|", c=PCA, label=label, **on_the_axis)
        axes.set(yscale="log", ylabel=name)
    if places.dtype.kind == "M":
        concise = require("matplotlib.dates", "report").ConciseDateFormatter
        panels[-1].xaxis.set_major_formatter(concise(panels[-1].xaxis.get_major_locator()))
    canvas.legend(panels[-1])
    return figure


def control_chart(model: FittedModel, X: Any, other: Any = None) -> Figure:
    """T² against SPE, with the alarms marked and counted.

    A row far to the right has unusual scores, and a row far up does not fit the model. The limits
    of T² and SPE are drawn if they are what raises an alarm.

    Parameters
    ----------
    model : Monitor, or any other fitted model or index
    X : array or data frame of shape (n, d)
    other : array or data frame of shape (m, d), optional
        More rows, drawn in another colour.

    Returns
    -------
    figure : matplotlib.figure.Figure
    """
    monitored = MonitoredModel(model)
    figure, (axes,) = canvas.panels(*_axis_names(monitored))
    t2, spe, excess = _statistics(monitored, X)
    alarms = (excess > 1) & ~np.isnan(t2)
    clouds = [("familiar", OURS, t2[excess <= 1], spe[excess <= 1])]
    clouds.append((plural(alarms.sum(), "alarm"), WARNING, t2[alarms], spe[alarms]))
    if other is not None:
        other_t2, other_spe, _ = _statistics(monitored, other)
        clouds.insert(0, ("other data", PCA, other_t2, other_spe))
    for label, colour, x, y in clouds:
        # An even sample shows the cloud. The highest rows are added, so that none is missed.
        even = np.arange(0, len(x), len(x) // MOST_POINTS + 1)
        highest = [np.argsort(-each)[: MOST_POINTS // 20] for each in (x, y)]
        shown = np.unique(np.concatenate([even, *highest]))
        axes.scatter(
            *(canvas.loggable(each[shown]) for each in (x, y)), c=colour, label=label, **DOTS
        )
    if not monitored.detector.per_sensor:
        axes.axvline(monitored.monitor.t2_limit_, **LIMIT, label=_limit_name(monitored))
        if np.isfinite(monitored.monitor.spe_limit_):
            axes.axhline(monitored.monitor.spe_limit_, **LIMIT)
    axes.set(xscale="log", yscale="log")
    canvas.legend(axes)
    return figure


def contributions(
    model: FittedModel,
    X: Any,
    row: int | None = None,
    statistic: Literal["alarm", "t2", "spe"] = "alarm",
    label: str | None = None,
    columns: Sequence[str] | None = None,
) -> Figure:
    """Each column's part in one row's statistic, with the largest parts named.

    Parameters
    ----------
    model : Monitor, or any other fitted model or index
    X : array or data frame of shape (n, d)
        The series that holds the row.
    row : int, optional
        Its position in X. The default is the row that is furthest over a limit.
    statistic : "alarm", "t2" or "spe"
        As in `Monitor.contributions`.
    label : str, optional
        The row's name. The default is its id, or its position.
    columns : list of str, optional
        The columns' names. The default is those that the model was fitted with.

    Returns
    -------
    figure : matplotlib.figure.Figure
    """
    check_choice("statistic", statistic, STATISTICS)
    monitored = MonitoredModel(model)
    windows = monitored.windows(X)
    if row is None:
        scores = monitored.monitor.score_samples(X)
        row = int(np.argmin(np.where(np.isfinite(scores), scores, 0)))
    if not -windows.n <= row < windows.n:
        raise ValueError(f"row={row} is not in X. Give a position below {windows.n}.")
    row %= windows.n
    (parts,) = monitored.contributions(X, np.array([row]), statistic)
    shares = 100 * np.nan_to_num(parts / (parts.sum() or 1))
    names = monitored.column_names if columns is None else columns
    names = None if names is None else names[: len(parts)]

    subject = {"alarm": "the alarm", "t2": "T²", "spe": "SPE"}[statistic]
    figure, (axes,) = canvas.panels("column", f"contribution to {subject}, %")
    if len(parts) <= _MOST_BARS:
        axes.bar(range(len(parts)), shares, color=OURS)
    else:
        axes.fill_between(range(len(parts)), shares, color=OURS, step="mid")
    for marker, column in zip(_MARKERS, np.argsort(-shares), strict=False):
        name = f"column {column}" if names is None else canvas.shortened(names[column])
        axes.plot(
            column,
            shares[column],
            marker,
            c=WARNING,
            clip_on=False,
            label=f"{name}: {shares[column]:.0f}%",
        )
    canvas.title(axes, label or row_name(X, row))
    canvas.name_columns(axes, names)
    canvas.legend(axes)
    return figure


def row_name(X: Any, row: int) -> str:
    """The row's id if X has ids, or else its position."""
    ids = row_labels(X)
    if ids is None:
        return f"row {row}"
    return str(ids[row].astype("datetime64[s]") if ids.dtype.kind == "M" else ids[row])


def row_times(X: Any) -> Array | None:
    """The rows' ids as times, or None unless they are times in order. Zones are turned to UTC."""
    ids = row_labels(X)
    if ids is None or ids.dtype.kind not in "MOUT":
        return None
    try:
        with warnings.catch_warnings(action="ignore"):  # NumPy warns that it drops the zones
            times = np.array(ids.astype(object) if ids.dtype.kind == "T" else ids, "datetime64")
    except (ValueError, TypeError):
        return None
    # NumPy reads any four digits as a year, and such ids are more likely to be plain numbers.
    return times if times.dtype != "datetime64[Y]" and np.all(times[1:] >= times[:-1]) else None


def _statistics(monitored: MonitoredModel, X: Any) -> Array:
    """(3, n): each row's T², SPE and excess."""
    blocks = monitored.verdicts(X)
    return np.hstack([np.vstack([block.averages[:, :2].T, block.excess]) for block in blocks])


def _thinned(mask: Array, series: Array) -> Array:
    """The positions of the rows in `mask`, or of their peaks if they are too many to draw."""
    numbers = np.flatnonzero(mask)
    return numbers[_peaks(series[numbers])] if len(numbers) else numbers


def _peaks(series: Array) -> Array:
    """Cut the series into at most MOST_POINTS runs. Returns the position of each run's peak."""
    heights = np.where(np.isnan(series), -1, series)
    runs = spans(len(series), -(-len(series) // MOST_POINTS))
    return np.array([run.start + heights[run].argmax() for run in runs])


def _axis_names(monitored: MonitoredModel) -> tuple[str, str]:
    unit = " ÷ limit" if monitored.monitor.n_modes_ > 1 else ""
    return f"Hotelling's T²{unit}", f"SPE{unit}"


def _limit_name(monitored: MonitoredModel) -> str:
    return f"limit, for {100 * monitored.detector.false_alarm_rate:.3g}% false alarms"
