"""Users' arrays, tensors and data frames on the way in, and frames again on the way out."""

import sys
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from quadpca._data.dask_arrays import is_dask
from quadpca._data.rows import Rows
from quadpca._data.types import Array, Matrix

Input: TypeAlias = ArrayLike | Matrix | Rows


def as_rows(
    X: Any, width: int | None = None, name: str = "X", columns: list[str] | None = None
) -> Rows:
    """Rows from anything that NumPy converts, or that is read by slicing. A vector is one row."""
    if isinstance(X, Rows):
        return X
    source = X
    if type(X) is not np.ndarray:
        if columns and (given := column_names(X)) and given != columns:
            raise ValueError(
                f"The columns of {name} are not those of the fit, in the same order. "
                "Select the model's feature_names_in_."
            )
        name = X.name if isinstance(getattr(X, "name", None), str) and is_lazy(X) else name
        source = X if is_lazy(X) else np.asarray(from_torch(X))
        if getattr(X, "distributed", None) is not None and is_lazy(X):
            source = X.distributed
        if is_dask(source) and np.isnan(source.shape[0]):
            source = source.compute_chunk_sizes()
    if len(source.shape) == 1:
        source = source[None]
    if len(source.shape) != 2 or source.dtype.kind not in "fiub":
        raise ValueError(
            f"{name} has shape {source.shape} and type {source.dtype}. "
            "Give real numbers, with one vector to a row."
        )
    if width not in (None, source.shape[1]):
        raise ValueError(
            f"{name} has {source.shape[1]} columns, but the model was fitted on {width}. "
            "Give the columns that it was fitted on."
        )
    return Rows(source, name=name)


def is_vector(X: Any) -> bool:
    return (getattr(X, "ndim", None) or np.ndim(X)) == 1


def is_lazy(X: Any) -> bool:
    """Whether X is a matrix that is read as it is sliced, as are `Vectors` and HDF5 data sets."""
    return (
        not isinstance(X, np.ndarray)
        and isinstance(getattr(X, "dtype", None), np.dtype)
        and len(getattr(X, "shape", ())) == 2
        and not hasattr(X, "toarray")  # sparse
    )


def from_torch(X: Any) -> Any:
    """A tensor as an array; anything else as it is."""
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(X, torch.Tensor):
        return X
    return (X.float() if X.dtype == torch.bfloat16 else X).numpy(force=True)


def column_names(X: Any) -> list[str] | None:
    """Those of a data frame, if they are all text."""
    names = getattr(X, "columns", None)
    names = [] if names is None else list(names)
    return names if names and all(isinstance(name, str) for name in names) else None


def row_labels(X: Any) -> Array | None:
    """The ids of `Vectors`, or the index of a pandas frame."""
    return np.asarray(X.index) if _library(X) == "pandas" else getattr(X, "ids", None)


def like(X: Any, values: Array, columns: Sequence[str] | Callable[[], Any] | None = None) -> Any:
    """`values` with the row labels of X, if that is a data frame. The columns default to X's."""
    library = _library(X)
    if library not in ("pandas", "polars"):
        return values
    names = list(X.columns if columns is None else columns() if callable(columns) else columns)
    if library == "polars":
        return type(X)(values, schema=names or None, orient="row")
    return type(X)(values, index=X.index, columns=names or None, copy=False)


def _library(X: Any) -> str | None:
    return type(X).__module__.partition(".")[0] if hasattr(X, "columns") else None
