"""Move arrays to and from a torch device. Between the two moves, code uses the array API.

That code's only departure from the standard is `out=`, which NumPy and torch both take. A device of
None means NumPy, and then nothing is moved or copied.
"""

import dataclasses
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeVar

import numpy as np

from quadpca._data.extras import require
from quadpca._data.types import Array, DType

Tree = TypeVar("Tree")  # a dataclass, whose fields may be dataclasses too


def namespace(array: Any) -> Any:
    """The module of array-API functions for an array or a tensor."""
    if isinstance(array, np.ndarray):
        return np
    return require("array_api_compat", "gpu").array_namespace(array)


def resolve_device(device: object) -> str | None:
    """The device's full name. A bare "cuda" would mean another card in each worker thread."""
    if device is None:
        return None
    torch = require("torch", "gpu")
    try:
        return str(torch.empty(1, dtype=torch.float64, device=device).device)
    except (RuntimeError, AssertionError, TypeError) as error:
        raise ValueError(
            f"`device={device!r}` cannot be used ({error}). Give None for NumPy, or a torch device "
            'that this machine has and that has float64, such as "cuda". Apple\'s "mps" has not.'
        ) from None


def full_precision(device: str | None) -> AbstractContextManager[object]:
    """Suspend any `torch.autocast` of the caller's, which would round products to 16 bits."""
    if device is None:
        return nullcontext()
    return require("torch", "gpu").autocast(device.partition(":")[0], enabled=False)


def to_device(array: Array, device: Any, dtype: DType | None = None) -> Any:
    if device is None:
        return array if dtype is None else array.astype(dtype, copy=False)
    # A copy on the host, since torch takes neither read-only arrays nor negative strides.
    return require("torch", "gpu").from_numpy(np.array(array, dtype, order="C")).to(device)


def beside(array: Array, other: Any, dtype: DType | None = None) -> Any:
    """`array`, moved to the device that `other` is on."""
    return to_device(array, None if isinstance(other, np.ndarray) else other.device, dtype)


def cast(array: Any, dtype: DType) -> Any:
    """An array, a sparse matrix or a tensor as `dtype`. It is not copied if it has that type."""
    if hasattr(array, "astype"):
        return array.astype(dtype, copy=False)
    xp = namespace(array)
    return xp.astype(array, getattr(xp, dtype.name), copy=False)


def float_of(array: Any) -> DType:
    """The NumPy dtype of an array or a tensor that holds float32 or float64."""
    return np.dtype(f"f{array.itemsize}")


def to_host(array: Any) -> Array:
    return array.numpy(force=True) if hasattr(array, "requires_grad") else array


def placed(tree: Tree, device: Any, dtype: DType) -> Tree:
    """A copy of the dataclass with its arrays on `device`, in types at least as wide as `dtype`."""
    if device is None:
        return tree
    return with_arrays(
        tree, lambda _, array: to_device(array, device, np.result_type(array, dtype))
    )


def with_arrays(tree: Tree, change: Callable[[str, Array], Any], path: str = "") -> Tree:
    """A copy of the dataclass in which each array is replaced by `change(its path, the array)`."""
    if isinstance(tree, np.ndarray):
        return change(path, tree)
    if not dataclasses.is_dataclass(tree) or isinstance(tree, type):
        return tree
    values = {
        field.name: with_arrays(getattr(tree, field.name), change, f"{path}/{field.name}")
        for field in dataclasses.fields(tree)
    }
    return dataclasses.replace(tree, **values)
