"""The report's plots, for notebooks. Each returns a Matplotlib figure, and none touches pyplot."""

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
    "guard_comparison",
    "loadings",
    "scores",
    "worst_rows",
]
