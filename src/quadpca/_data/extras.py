"""Import an optional dependency, or say how to install it."""

from importlib import import_module
from typing import Any


def require(module: str, extra: str) -> Any:
    try:
        return import_module(module)
    except ModuleNotFoundError as error:
        raise ImportError(
            f"This needs {error.name}, which is not installed. "
            f'In the folder that you installed quadpca from, run: pip install ".[{extra}]"'
        ) from None
