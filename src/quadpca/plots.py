"""The report's plots, for notebooks. Each plot is a Matplotlib figure, made without pyplot."""

from quadpca.report.curves import error_curve
from quadpca.report.plots import (
    control_chart,
    error_against_bytes,
    error_against_components,
    guard_comparison,
    loadings,
    scores,
    worst_rows,
)

__all__ = [
    "control_chart",
    "error_against_bytes",
    "error_against_components",
    "error_curve",
    "guard_comparison",
    "loadings",
    "scores",
    "worst_rows",
]
