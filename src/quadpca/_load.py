"""A saved file back to its class."""

from typing import Any

import quadpca
from quadpca.files.atomic import PathLike
from quadpca.files.model_file import read_model

_KINDS = ("QuadraticPCA", "ProbabilisticPCA", "Codec")


def load(path: PathLike) -> Any:
    """Read a model written by `save`. The file holds arrays and JSON: loading runs no code."""
    file = read_model(path)
    if file.kind not in _KINDS:
        raise ValueError(f"{path} holds a {file.kind}, which this quadpca lacks. Upgrade quadpca.")
    return getattr(quadpca, file.kind)._from_state(file.state)
