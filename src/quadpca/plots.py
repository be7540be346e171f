"""The report's plots, for notebooks. Each plot is a Matplotlib figure, made without pyplot.

Examples
--------
>>> from sklearn.datasets import load_wine
>>> from quadpca import Monitor, plots
>>> wines, cultivars = load_wine(return_X_y=True, as_frame=True)
>>> figure = plots.scores(Monitor(3, n_modes=1).fit(wines), wines, cultivars, "cultivar")
>>> figure.axes[0].get_xlabel()
'score 1 (36.2% of variance)'
"""

from quadpca.quadratic.validation import ErrorCurve, error_curve
from quadpca.report.charts import contributions, control_chart, statistics_over_time
from quadpca.report.curve_plots import (
    error_against_bytes,
    error_against_components,
    q2_against_components,
)
from quadpca.report.model_plots import guard_comparison, loadings, scores, worst_rows

__all__ = [
    "ErrorCurve",
    "contributions",
    "control_chart",
    "error_against_bytes",
    "error_against_components",
    "error_curve",
    "guard_comparison",
    "loadings",
    "q2_against_components",
    "scores",
    "statistics_over_time",
    "worst_rows",
]
