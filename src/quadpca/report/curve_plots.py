"""Plots of quality against size. Import them from `quadpca.plots`."""

from typing import TYPE_CHECKING

import numpy as np

from quadpca.quadratic.validation import CrossValidation, ErrorCurve
from quadpca.report import canvas
from quadpca.report.canvas import EXACT, OURS, PCA, PCA_LINE, Figure, loggable

if TYPE_CHECKING:
    from quadpca.report.evaluation import Evaluation

_OTHER_COLOURS = ("#7db7e8", "#c2410c", "#15803d", "#7e22ce", "#a16207")
_HIGH_Q2 = 0.99  # above this, only an axis that stretches towards 1 can show the differences


def error_against_components(curve: ErrorCurve) -> Figure:
    """The error of PCA and of the quadratic, on training rows and on held-out rows.

    Parameters
    ----------
    curve : ErrorCurve
        From `error_curve`.

    Returns
    -------
    figure : matplotlib.figure.Figure
    """
    figure, (axes,) = canvas.panels("components", "squared error ÷ variance")
    for name, look, training, held_out in (
        ("PCA", PCA_LINE, curve.pca_training, curve.pca_held_out),
        ("quadratic", {"c": OURS}, curve.quadratic_training, curve.quadratic_held_out),
    ):
        for part, values, style in (("held-out", held_out, "o-"), ("training", training, ":")):
            axes.plot(curve.components, loggable(values), style, **look, label=f"{name}, {part}")
    axes.set(xscale="log", yscale="log")
    errors = np.concatenate([line.get_ydata() for line in axes.lines])
    if errors.min() < EXACT < errors.max():  # rounding would take up most of the axis
        axes.set_ylim(errors[errors > EXACT].min() / 10, 2 * errors.max())
    canvas.ticks_at(axes, curve.components)
    canvas.legend(axes)
    return figure


def q2_against_components(validation: CrossValidation) -> Figure:
    """R² and Q² of PCA and of the quadratic, with a ring at the count that each would choose.

    R² always rises. Q² is for cells that the fit has not seen, and stops where components no
    longer help. When it passes 0.99, the axis stretches towards 1.

    Parameters
    ----------
    validation : CrossValidation
        From `quadpca.cross_validate`.

    Returns
    -------
    figure : matplotlib.figure.Figure
    """
    figure, (axes,) = canvas.panels("components", "share of the variance explained")
    counts, linear = validation.components, validation.q2_linear
    for name, look, r2, q2, best in (
        ("PCA", PCA_LINE, validation.r2_linear, linear, validation.best_linear),
        (
            "quadratic",
            {"c": OURS},
            validation.r2_quadratic,
            validation.q2_quadratic,
            validation.best_quadratic,
        ),
    ):
        axes.plot(counts, q2, "o-", **look, label=f"{name}, Q²")
        axes.plot(counts, r2, ":", **look, label=f"{name}, R²")
        axes.plot(best, q2[counts == best], "o", ms=16, mfc="none", c=look["c"])
    if linear.max() > _HIGH_Q2 and linear.min() > 0:
        axes.set_yscale("logit")
        axes.yaxis.set_major_formatter(lambda share, _: f"{share:.12g}")
        axes.tick_params(axis="y", which="minor", left=False, labelleft=False)
    axes.set_xscale("log" if np.any(np.diff(counts) > 1) else "linear")
    canvas.ticks_at(axes, counts)
    canvas.legend(axes)
    return figure


def error_against_bytes(evaluation: "Evaluation") -> Figure:
    """The error and the recall of each way to store a vector.

    Parameters
    ----------
    evaluation : Evaluation
        From `quadpca.evaluate`.

    Returns
    -------
    figure : matplotlib.figure.Figure
    """
    figure, (left, right) = canvas.panels("bytes a vector", "squared error ÷ variance", across=2)
    lossy = [result for result in evaluation.results if result.method != "exact"]
    colours = {"quadpca": OURS, "PCA": PCA}
    for method in dict.fromkeys(result.method for result in lossy):
        colour = colours.setdefault(method, _OTHER_COLOURS[len(colours) % len(_OTHER_COLOURS)])
        points = [(r.n_bytes, r.error, r.recall) for r in lossy if r.method == method]
        sizes, errors, recalls = np.transpose(points)
        style = "o-" if len(points) > 1 else "D"
        left.loglog(sizes, loggable(errors), style, c=colour, label=method)
        right.semilogx(sizes, recalls, style, c=colour)
    right.set_ylabel("recall@10")
    for axes in (left, right):
        axes.set_xscale("log", base=2)
        axes.xaxis.set_major_formatter("{x:.0f}")
    canvas.legend(left, beside=True)
    return figure
