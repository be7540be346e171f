"""A saved file back to its class."""

from pathlib import Path
from typing import Any

import quadpca
from quadpca._format.atomic import PathLike
from quadpca._format.model_file import read_model

_KINDS = ("QuadraticPCA", "ProbabilisticPCA", "MixturePCA", "Codec", "Monitor")


def load(path: PathLike) -> Any:
    """Read a model written by `save`, or open an index. Both are arrays and JSON: no code runs."""
    if Path(path).is_dir():
        return quadpca.Index.open(path)
    file = read_model(path)
    if file.kind not in _KINDS:
        raise ValueError(f"{path} holds a {file.kind}, which this quadpca lacks. Upgrade quadpca.")
    return getattr(quadpca, file.kind)._from_file(file)
