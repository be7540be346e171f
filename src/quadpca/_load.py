"""A saved file back to its class."""

from importlib import import_module
from pathlib import Path
from typing import Any

from quadpca._format.atomic import PathLike
from quadpca._format.model_file import ModelFile, read_model

# Only the kind that is read is imported.
_MODULES = {
    "QuadraticPCA": "quadpca.quadratic.estimator",
    "ProbabilisticPCA": "quadpca.gaussian.probabilistic",
    "MixturePCA": "quadpca.gaussian.mixture_pca",
    "Codec": "quadpca.codec.codec",
    "Monitor": "quadpca.monitor.monitor",
}


def load(path: PathLike) -> Any:
    """Read a model written by `save`, or open an index. Both are arrays and JSON: no code runs."""
    if Path(path).is_dir():
        from quadpca.index.index import Index

        return Index.open(path)
    file = read_model(path)
    if file.kind not in _MODULES:
        raise ValueError(f"{path} holds a {file.kind}, which this quadpca lacks. Upgrade quadpca.")
    return model_in(file)


def model_in(file: ModelFile) -> Any:
    return getattr(import_module(_MODULES[file.kind]), file.kind)._from_file(file)
