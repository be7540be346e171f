"""Turn users' arrays, tensors and data frames into rows, and turn results back into frames."""

import reprlib
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from quadpca._data.containers import holds_lists, library_of, unwrapped
from quadpca._data.dask_arrays import is_dask
from quadpca._data.rows import Rows, float_type
from quadpca._data.sources import Sparse, dense, is_sparse
from quadpca._data.types import Array, Matrix

Input: TypeAlias = ArrayLike | Matrix | Rows


def as_rows(
    X: Any, width: int | None = None, name: str = "X", columns: list[str] | None = None
) -> Rows:
    """X as `Rows`. It may be anything that NumPy converts, or a matrix that is read by slicing.

    A vector is one row. If `width` is given, X must have that many columns, and its labels must
    agree with `columns`, which are those of the fit. Errors call X by `name`.
    """
    if isinstance(X, Rows):
        return X
    source = X
    if type(X) is not np.ndarray or X.dtype == object:
        if width is not None:
            check_labels(X, columns, name)
        if is_sparse(X) and X.ndim == 2 and X.dtype.kind in "fiub":
            source = Sparse(X, float_type(X.dtype))
        elif is_lazy(X):
            source = _lazy_source(X)
            name = X.name if isinstance(getattr(X, "name", None), str) and not is_dask(X) else name
        else:
            source = np.asarray(dense(unwrapped(X, name)))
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
    """Whether X is a single row. A column with a vector in each cell is not."""
    if type(X) is np.ndarray and X.dtype != object:
        return X.ndim == 1
    return not holds_lists(X) and (getattr(X, "ndim", None) or np.ndim(X)) == 1


def is_lazy(X: Any) -> bool:
    """Whether X is a matrix that is read a part at a time, as are `Vectors` and HDF5 data sets."""
    return _is_dask_frame(X) or (
        not isinstance(X, np.ndarray)
        and isinstance(getattr(X, "dtype", None), np.dtype)
        and len(getattr(X, "shape", ())) == 2
        and not is_sparse(X)
    )


def column_names(X: Any) -> list[str] | None:
    """A table's column labels as text, or None if it has none or they only count from 0."""
    labels = _labels(X)
    return None if labels == _positions(len(labels)) else labels


def check_labels(X: Any, fitted: list[str] | None, name: str = "X") -> None:
    """Refuse a table whose labels show that its columns are not those of the fit.

    They show it if both tables have names and those differ, or if the labels are the same but in
    another order. A table without labels is always accepted.
    """
    is_row = library_of(X) == "pandas" and hasattr(X, "index") and is_vector(X)
    given = [str(label) for label in X.index] if is_row else _labels(X)
    expected = fitted or _positions(len(given))
    are_both_named = fitted and column_names(X)
    if given != expected and (are_both_named or sorted(given) == sorted(expected)):
        raise ValueError(
            f"The columns of {name} are not those of the fit, in the same order: it has "
            f"{reprlib.repr(given)}, and the fit had {reprlib.repr(expected)}. Select those."
        )


def row_labels(X: Any) -> Array | None:
    """The ids of `Vectors`, the index of a pandas frame, or else None."""
    return np.asarray(X.index) if _frame_library(X) == "pandas" else getattr(X, "ids", None)


def like(X: Any, values: Array, columns: Sequence[str] | Callable[[], Any] | None = None) -> Any:
    """`values` as a frame of X's kind and with X's index, or as they are if X is no data frame.

    `columns` are the frame's labels, or a function that returns them. They default to X's.
    """
    library = _frame_library(X)
    if library not in ("pandas", "polars"):
        return values
    if columns is None:
        columns = () if holds_lists(X) else X.columns
    names = list(columns() if callable(columns) else columns) or None
    if library == "polars":
        return type(X)(values, schema=names, orient="row")
    return type(X)(values, index=X.index, columns=names, copy=False)


def _labels(X: Any) -> list[str]:
    labels = getattr(X, "column_names" if library_of(X) == "pyarrow" else "columns", None)
    if labels is None or isinstance(X, Rows) or holds_lists(X):
        return []
    return [str(label) for label in labels]


def _positions(count: int) -> list[str]:
    return [str(position) for position in range(count)]


def _frame_library(X: Any) -> str | None:
    return library_of(X) if hasattr(X, "columns") else None


def _is_dask_frame(X: Any) -> bool:
    return library_of(X) in ("dask", "dask_expr") and hasattr(X, "columns")


def _lazy_source(X: Any) -> Matrix:
    """The matrix to slice for X: its sparse or its Dask form if it has one, or else X itself."""
    if _is_dask_frame(X):
        return _partitions(X)
    if is_sparse(matrix := getattr(X, "sparse", None)):  # `Vectors` of sparse files
        return Sparse(matrix, float_type(X.dtype))
    distributed = getattr(X, "distributed", None)
    source = X if distributed is None else distributed
    return source.compute_chunk_sizes() if is_dask(source) and np.isnan(source.shape[0]) else source


def _partitions(frame: Any) -> Matrix:
    """A Dask frame as a Dask array. The workers convert its partitions."""
    import dask
    import dask.array as da

    first = as_rows(frame.head(1, npartitions=-1))
    convert = dask.delayed(lambda part: np.asarray(as_rows(part).source, first.dtype))
    parts = zip(frame.to_delayed(), frame.map_partitions(len).compute(), strict=True)
    chunks = [da.from_delayed(convert(part), (n, first.d), first.dtype) for part, n in parts if n]
    return da.concatenate(chunks)
