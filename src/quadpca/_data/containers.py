"""Convert the containers that NumPy and scikit-learn would misread into ones that they read."""

import sys
from typing import Any

import numpy as np

from quadpca._data.rows import float_type, unmasked
from quadpca._data.types import Array

_SEQUENCES = (list, tuple, np.ndarray)


def library_of(X: object) -> str:
    """The package that defines X's type, which is found without importing any."""
    return type(X).__module__.partition(".")[0]


def unwrapped(X: Any, name: str = "X") -> Any:
    """X as plain numbers, with NaN wherever it marks a value as missing.

    A column that has a vector in each cell becomes a matrix, and a tensor becomes an array. A frame
    with a number in each cell stays a frame, and so keeps its names.
    """
    if holds_lists(X):
        return _spread(X, name)
    if times := _time_columns(X):
        raise ValueError(
            f"{name} has dates or durations in the columns {times}. "
            "Leave those out, or convert them to numbers."
        )
    if library_of(X) == "torch" or hasattr(X, "requires_grad"):
        if X.requires_grad and sys.modules["torch"].is_grad_enabled():
            raise ValueError(
                f"{name} is a tensor that requires gradients, which this call would cut off. "
                f"Give {name}.detach(), or keep the gradients with QuadraticPCA's to_torch()."
            )
        return (X.float() if "bfloat16" in str(X.dtype) else X).numpy(force=True)
    if library_of(X) == "pandas":
        return _plain_columns(X)
    if isinstance(X, list | tuple) and any(map(np.ma.isMaskedArray, X)):
        X = np.ma.stack(X)
    return unmasked(X)


def holds_lists(X: Any) -> bool:
    """Whether X is a column, or a table with a column, that has a whole vector in each cell."""
    return any(map(_is_list_column, _possible_list_columns(X)))


def _possible_list_columns(X: Any) -> list[Any]:
    """The columns of X whose type allows a list in a cell. X may itself be one column."""
    library = library_of(X)
    if library == "pandas" and X.ndim == 2:
        return [X.iloc[:, j] for j, dtype in enumerate(X.dtypes) if dtype.kind == "O"]
    if library == "polars" and hasattr(X, "get_columns"):
        return [X.to_series(j) for j, dtype in enumerate(X.dtypes) if dtype.is_nested()]
    if library == "pyarrow" and hasattr(X, "columns"):
        return X.columns
    is_objects = isinstance(X, np.ndarray) and X.ndim == 1 and X.dtype == object
    return [X] if is_objects or library in ("pandas", "polars", "pyarrow") else []


def _time_columns(X: Any) -> list[Any]:
    """The names of a pandas frame's date and duration columns, which NumPy cannot convert."""
    if library_of(X) != "pandas" or X.ndim != 2:
        return []
    return [name for name, dtype in X.dtypes.items() if dtype.kind in "mM"]


def _is_list_column(column: Any) -> bool:
    if library_of(column) == "pyarrow":
        return getattr(column.type, "storage_type", column.type).num_fields == 1
    if library_of(column) == "polars":
        return hasattr(column, "dtype") and column.dtype.is_nested()
    if column.dtype.kind != "O":
        return False
    present = (cell for cell in column if isinstance(cell, (*_SEQUENCES, str)))
    return isinstance(next(present, None), _SEQUENCES)


def _spread(X: Any, name: str) -> Array:
    """X's column of vectors as a matrix. A missing vector becomes a row of NaN."""
    column = next(filter(_is_list_column, _possible_list_columns(X)))
    if hasattr(X, "columns") and len(X.columns) > 1:
        raise ValueError(
            f"{name} has a column of vectors beside other columns. Give that column alone."
        )
    cells = np.asarray(column)
    if cells.ndim == 2:
        return cells
    is_present = np.array([isinstance(cell, _SEQUENCES) for cell in cells])
    lengths = sorted(set(map(len, cells[is_present])))
    if len(lengths) != 1:
        raise ValueError(
            f"The vectors in {name} have {len(lengths)} different lengths ({lengths[:5]}). "
            "Give vectors of one length."
        )
    values = np.stack(list(cells[is_present]))
    if is_present.all() and values.dtype != object:
        return values
    filled = np.full((len(cells), lengths[0]), np.nan, float_type(values.dtype))
    filled[is_present] = values
    return filled


def _plain_columns(X: Any) -> Any:
    """A pandas object with its nullable, Arrow-backed or mixed numbers in one NumPy type."""
    dtypes = set(X.dtypes) if X.ndim == 2 else {X.dtype}
    is_plain = len(dtypes) == 1 and all(isinstance(dtype, np.dtype) for dtype in dtypes)
    held = [getattr(dtype, "numpy_dtype", dtype) for dtype in dtypes]
    are_numbers = held and all(isinstance(one, np.dtype) and one.kind in "fiub" for one in held)
    if is_plain or not are_numbers:
        return X
    values = X.to_numpy(float_type(np.result_type(*held)), na_value=np.nan)
    return type(X)(values, X.index, X.columns, copy=False) if X.ndim == 2 else values
