"""PCA with a guarded quadratic decoder.

Names are imported on first use, so that the command starts without any numerical library.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from quadpca import plots as plots
    from quadpca._linalg.calibration import Calibration as Calibration
    from quadpca._load import load as load
    from quadpca.codec.codec import Codec as Codec
    from quadpca.files.reading import read_vectors as read_vectors
    from quadpca.files.tables.plan import LeftOutWarning as LeftOutWarning
    from quadpca.files.tables.plan import TablePlan as TablePlan
    from quadpca.files.vectors import Vectors as Vectors
    from quadpca.gaussian.mixture_pca import MixturePCA as MixturePCA
    from quadpca.gaussian.probabilistic import ProbabilisticPCA as ProbabilisticPCA
    from quadpca.index.filters import Filter as Filter
    from quadpca.index.index import Index as Index
    from quadpca.index.stats import IndexStats as IndexStats
    from quadpca.monitor.monitor import Monitor as Monitor
    from quadpca.monitor.stream import Status as Status
    from quadpca.monitor.stream import Stream as Stream
    from quadpca.quadratic.estimator import QuadraticPCA as QuadraticPCA
    from quadpca.quadratic.polynomial import Polynomial as Polynomial
    from quadpca.quadratic.validation import CrossValidation as CrossValidation
    from quadpca.quadratic.validation import cross_validate as cross_validate
    from quadpca.report.drift import Drift as Drift
    from quadpca.report.drift import StrangeRow as StrangeRow
    from quadpca.report.drift import check as check
    from quadpca.report.evaluation import Evaluation as Evaluation
    from quadpca.report.evaluation import Result as Result
    from quadpca.report.evaluation import evaluate as evaluate

__version__ = "0.3.0"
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

if not TYPE_CHECKING:  # a type checker reads the imports above, or it would accept any name
    __all__ = [*_HOMES, "plots"]

    def __getattr__(name: str) -> object:
        if name == "plots":
            return import_module("quadpca.plots")
        if name not in _HOMES:
            raise AttributeError(f"module 'quadpca' has no attribute {name!r}")
        return getattr(import_module(f"quadpca.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
