"""PCA with a guarded quadratic decoder.

Names are imported on first use, so that the command starts without any numerical library.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from quadpca import plots
    from quadpca._linalg.calibration import Calibration
    from quadpca._load import load
    from quadpca.codec.codec import Codec
    from quadpca.files.reading import read_vectors
    from quadpca.files.tables.plan import LeftOutWarning, TablePlan
    from quadpca.files.vectors import Vectors
    from quadpca.gaussian.mixture_pca import MixturePCA
    from quadpca.gaussian.probabilistic import ProbabilisticPCA
    from quadpca.index.filters import Filter
    from quadpca.index.index import Index
    from quadpca.index.stats import IndexStats
    from quadpca.monitor.monitor import Monitor
    from quadpca.monitor.stream import Status, Stream
    from quadpca.quadratic.estimator import QuadraticPCA
    from quadpca.quadratic.polynomial import Polynomial
    from quadpca.quadratic.validation import CrossValidation, cross_validate
    from quadpca.report.drift import Drift, StrangeRow, check
    from quadpca.report.evaluation import Evaluation, Result, evaluate

__version__ = "0.3.0"
__all__ = [
    "Calibration",
    "Codec",
    "CrossValidation",
    "Drift",
    "Evaluation",
    "Filter",
    "Index",
    "IndexStats",
    "LeftOutWarning",
    "MixturePCA",
    "Monitor",
    "Polynomial",
    "ProbabilisticPCA",
    "QuadraticPCA",
    "Result",
    "Status",
    "StrangeRow",
    "Stream",
    "TablePlan",
    "Vectors",
    "check",
    "cross_validate",
    "evaluate",
    "load",
    "plots",
    "read_vectors",
]

_HOMES = {
    "Calibration": "_linalg.calibration",
    "Codec": "codec.codec",
    "CrossValidation": "quadratic.validation",
    "Drift": "report.drift",
    "Evaluation": "report.evaluation",
    "Filter": "index.filters",
    "Index": "index.index",
    "IndexStats": "index.stats",
    "LeftOutWarning": "files.tables.plan",
    "MixturePCA": "gaussian.mixture_pca",
    "Monitor": "monitor.monitor",
    "Polynomial": "quadratic.polynomial",
    "ProbabilisticPCA": "gaussian.probabilistic",
    "QuadraticPCA": "quadratic.estimator",
    "Result": "report.evaluation",
    "Status": "monitor.stream",
    "StrangeRow": "report.drift",
    "Stream": "monitor.stream",
    "TablePlan": "files.tables.plan",
    "Vectors": "files.vectors",
    "check": "report.drift",
    "cross_validate": "quadratic.validation",
    "evaluate": "report.evaluation",
    "load": "_load",
    "read_vectors": "files.reading",
}

if not TYPE_CHECKING:  # or a type checker would accept any name

    def __getattr__(name: str) -> object:
        if name == "plots":
            return import_module("quadpca.plots")
        if name not in _HOMES:
            raise AttributeError(f"module 'quadpca' has no attribute {name!r}")
        return getattr(import_module(f"quadpca.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
