"""Convert Arrow columns to numbers, vectors, ids and text."""

import uuid
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from quadpca._data.rows import float_type
from quadpca._data.types import Array
from quadpca.files.tables.cells import CALL, END_OF_CALL, LIST, matches, parse_numbers
from quadpca.files.tables.table import ColumnKind

_INTEGER = r"(0|-?[1-9]\d{0,18})(\.0)?"
_SPARK_VECTOR = ["type", "size", "indices", "values"]
_VIEWS = {"string_view": pa.large_string(), "binary_view": pa.large_binary()}
_MONGO_ID = pa.struct({"$oid": pa.string()})
_UUID = pa.binary(16)


def unwrapped(column: Any) -> Any:
    """Return the column's plain values, without views, dictionaries or extension types."""
    column = without_views(column)
    if isinstance(column, pa.DictionaryArray):
        return unwrapped(column.dictionary_decode())
    return unwrapped(column.storage) if isinstance(column, pa.ExtensionArray) else column


def without_views(column: Any) -> Any:
    """Convert the view types in which Polars stores text, as few of Arrow's functions take them."""
    if isinstance(column, pa.DictionaryArray) and str(column.type.value_type) in _VIEWS:
        words = without_views(column.dictionary)
        return pa.DictionaryArray.from_arrays(column.indices, words, ordered=column.type.ordered)
    return column.cast(_VIEWS[str(column.type)]) if str(column.type) in _VIEWS else column


def column_kind(column: Any) -> ColumnKind:
    """Return the kind of a typed column, from its type and, for text, from its first cells."""
    column = unwrapped(column[:20])
    type_ = column.type
    if _is_number(type_):
        return "numbers"
    if pa.types.is_null(type_):
        return "nothing"
    if is_text(column):  # pgvector exports its vectors as text
        return "lists" if 2 * matches(column, LIST).sum() > len(column.drop_null()) else "text"
    if _is_spark_vector(type_) or (hasattr(type_, "value_type") and _is_number(type_.value_type)):
        return "lists"
    return "text" if pa.types.is_temporal(type_) or type_ == _UUID else "other"


def is_text(column: Any) -> bool:
    return column.type in (pa.string(), pa.large_string())


def as_numbers(columns: list[Any], decimal: str, na: Sequence[str]) -> tuple[Array, Array]:
    """Return a matrix with one row for each column, and a mask of the cells that hold words."""
    if len({column.type for column in columns}) > 1:
        rows, masks = zip(*(as_numbers([column], decimal, na) for column in columns), strict=True)
        return np.vstack(rows), np.vstack(masks)
    shape = len(columns), len(columns[0])
    if columns[0].type != unwrapped(columns[0]).type:
        columns = list(map(unwrapped, columns))
    if is_text(columns[0]):
        values, is_word = parse_numbers(pa.concat_arrays(columns), decimal, na)
        return np.array(values).reshape(shape), is_word.reshape(shape)
    return _stack_as_floats(columns), np.zeros(shape, bool)


def as_lists(column: Any) -> tuple[Any, Array]:
    """Return the items of all the lists in one array, and each list's length, or -1 for null."""
    column = unwrapped(column)
    if _is_spark_vector(column.type):
        column = _spark_vectors_as_lists(column)
    elif is_text(column):
        column = _split_printed_lists(column)
    elif not hasattr(column.type, "value_type"):
        column = pa.nulls(len(column), pa.list_(pa.float32()))
    return column.flatten(), np.asarray(pc.list_value_length(column).fill_null(-1))


def as_labels(parts: list[Any], typed: bool, padding: str = " \t") -> Any:
    """Join the parts of a column into one Arrow array of integers, or of text with "" for a gap.

    Unless the table is `typed`, `padding` is trimmed, and text becomes integers if all of it spells
    them. "007" stays text.
    """
    parts = [_integers_or_text(unwrapped(part)) for part in parts]
    if all(pa.types.is_integer(part.type) for part in parts):
        joined = np.concatenate([np.asarray(part) for part in parts])
        if joined.dtype.kind in "iu":  # NumPy joins int64 and uint64 as floats
            return pa.array(joined)
    text = pa.concat_arrays([part.cast(pa.large_string()).fill_null("") for part in parts])
    if typed:
        return text
    text = pc.ascii_trim(text, padding)
    if matches(text[:1], _INTEGER).all() and matches(text, _INTEGER).all():
        with suppress(pa.ArrowInvalid):
            return pc.replace_substring(text, ".0", "").cast(pa.int64())
    return text


def as_text(column: Any) -> Any:
    """Return any column as strings. 16 bytes are a UUID; other bytes are UTF-8, or else hex."""
    column = unwrapped(column)
    if column.type == _UUID:
        cells = [cell and str(uuid.UUID(bytes=cell)) for cell in column.to_pylist()]
        return pa.array(cells, pa.string())
    try:
        return column.cast(pa.large_string())
    except pa.ArrowException:
        cells = [cell.hex() if isinstance(cell, bytes) else cell for cell in column.to_pylist()]
        return pa.array([None if cell is None else str(cell) for cell in cells], pa.string())


def first_repeat(labels: Any) -> int | None:
    """Return the first row whose label is empty or repeats an earlier one, or None."""
    is_first = np.ones(len(labels), bool)
    if not pc.all(pc.less(labels[:-1], labels[1:])).as_py():  # sorted ids need no hash table
        codes = np.asarray(labels.dictionary_encode().indices)  # numbered as they first appear
        is_first = codes == np.arange(len(labels))
    if is_text(labels):
        is_first &= np.asarray(pc.not_equal(labels, ""))
    return None if is_first.all() else int(np.argmin(is_first))


def is_monotonic(values: Array) -> bool:
    """Whether three or more values only rise or only fall, as wavelengths and row numbers do."""
    steps = np.diff(values)
    return len(values) > 2 and bool(np.all(steps > 0) or np.all(steps < 0))


def _integers_or_text(column: Any) -> Any:
    if column.type == _MONGO_ID:
        return column.flatten()[0]
    if pa.types.is_floating(column.type) or pa.types.is_decimal(column.type):
        with suppress(pa.ArrowInvalid):  # the cast fails if any value has a fraction
            column = column.cast(pa.int64())
    if pa.types.is_integer(column.type) and not column.null_count:
        return column
    return as_text(column)


def _stack_as_floats(columns: list[Any]) -> Array:
    """Return columns of one type as the rows of a matrix, with NaN for null."""
    type_ = columns[0].type
    if not (_is_number(type_) or pa.types.is_boolean(type_) or pa.types.is_null(type_)):
        raise ValueError(
            f"a column holds {type_}, not one number a row. Leave it out with `columns`."
        )
    if not (pa.types.is_floating(type_) or pa.types.is_integer(type_)):
        floats = pa.float64() if pa.types.is_decimal(type_) else pa.float32()
        columns = [column.cast(floats) for column in columns]
    rows = [column.to_numpy(zero_copy_only=False) for column in columns]
    values = np.array(rows) if len(rows) > 1 else rows[0][None]  # a lone column is not copied
    return values.astype(float_type(values.dtype), copy=False)


def _split_printed_lists(column: Any) -> Any:
    """Split lists as JSON, PostgreSQL, NumPy and PyTorch print them. An unclosed one is null."""
    text = pc.utf8_trim_whitespace(column)
    if pc.any(pc.or_(pc.ends_with(text, ")"), pc.ends_with(text, ")]"))).as_py():
        text = pc.replace_substring_regex(text, r"^\((.*)\)$", r"[\1]")  # a tuple
        text = pc.replace_substring_regex(text, f"{CALL}|{END_OF_CALL}", "")
    closed = pc.if_else(pc.or_(pc.ends_with(text, "]"), pc.ends_with(text, "}")), text, None)
    items = pc.utf8_trim(pc.replace_substring(closed, ",", " "), "[]{} \n")
    return pc.ascii_split_whitespace(items)


def _spark_vectors_as_lists(vectors: Any) -> Any:
    """Spark ML stores a vector's values, and for a sparse one also its size and their indices."""
    _, sizes, indices, values = (pc.struct_field(vectors, name) for name in _SPARK_VECTOR)
    if indices.null_count == len(indices):
        return values
    lengths = np.asarray(pc.coalesce(sizes, pc.list_value_length(values)).fill_null(0), np.int64)
    offsets = np.append(0, np.cumsum(lengths))
    # The row and the column of each stored value. Those of a dense vector are columns 0, 1, 2, …
    rows = np.asarray(pc.list_parent_indices(values))
    columns = np.arange(len(rows)) - np.searchsorted(rows, rows)
    columns[np.asarray(indices.is_valid())[rows]] = indices.flatten()
    dense = np.zeros(offsets[-1])
    dense[offsets[rows] + columns] = values.flatten()
    return pa.LargeListArray.from_arrays(offsets, dense, mask=vectors.is_null())


def _is_number(type_: Any) -> bool:
    return pa.types.is_floating(type_) or pa.types.is_integer(type_) or pa.types.is_decimal(type_)


def _is_spark_vector(type_: Any) -> bool:
    return pa.types.is_struct(type_) and {field.name for field in type_} == set(_SPARK_VECTOR)
