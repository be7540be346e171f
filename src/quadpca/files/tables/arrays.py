"""Arrow arrays as numbers, vectors and ids."""

import uuid
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from quadpca._data.rows import float_type
from quadpca._data.types import Array
from quadpca.files.tables.cells import CALL, END_OF_CALL, LIST, matches, to_numbers
from quadpca.files.tables.table import Holds

_INTEGER = r"(0|-?[1-9]\d{0,18})(\.0)?"
_SPARK_VECTOR = ["type", "size", "indices", "values"]
_VIEWS = {"string_view": pa.large_string(), "binary_view": pa.large_binary()}
_MONGO_ID = pa.struct({"$oid": pa.string()})


def unwrapped(column: Any) -> Any:
    """Without the encodings that do not change what it holds."""
    column = without_views(column)
    if isinstance(column, pa.DictionaryArray):
        return unwrapped(column.dictionary_decode())
    return unwrapped(column.storage) if isinstance(column, pa.ExtensionArray) else column


def without_views(column: Any) -> Any:
    """Polars stores text as views, which few of Arrow's functions take."""
    if isinstance(column, pa.DictionaryArray) and str(column.type.value_type) in _VIEWS:
        words = without_views(column.dictionary)
        return pa.DictionaryArray.from_arrays(column.indices, words, ordered=column.type.ordered)
    return column.cast(_VIEWS[str(column.type)]) if str(column.type) in _VIEWS else column


def holds_of(column: Any) -> Holds:
    column = unwrapped(column[:20])
    kind = column.type
    if _is_number(kind):
        return "numbers"
    if pa.types.is_null(kind):
        return "nothing"
    if is_text(column):  # as pgvector's are, once exported
        return "lists" if 2 * matches(column, LIST).sum() > len(column.drop_null()) else "text"
    if _is_spark_vector(kind) or (hasattr(kind, "value_type") and _is_number(kind.value_type)):
        return "lists"
    return "text" if pa.types.is_temporal(kind) or kind == pa.binary(16) else "other"


def is_text(column: Any) -> bool:
    return column.type in (pa.string(), pa.large_string())


def as_numbers(columns: list[Any], decimal: str, na: Sequence[str]) -> tuple[Array, Array]:
    """The columns as the rows of a matrix, and which of its cells hold words."""
    if len({column.type for column in columns}) > 1:
        found, words = zip(*(as_numbers([column], decimal, na) for column in columns), strict=True)
        return np.vstack(found), np.vstack(words)
    shape = len(columns), len(columns[0])
    if columns[0].type != unwrapped(columns[0]).type:
        columns = list(map(unwrapped, columns))
    if is_text(columns[0]):
        values, is_word = to_numbers(pa.concat_arrays(columns), decimal, na)
        return np.array(values).reshape(shape), is_word.reshape(shape)
    return _floats(columns), np.zeros(shape, bool)


def as_lists(column: Any) -> tuple[Any, Array]:
    """The items of all the lists in one array, and the length of each list: -1 for null."""
    column = unwrapped(column)
    if _is_spark_vector(column.type):
        column = _dense(column)
    elif is_text(column):  # as JSON, pgvector, PostgreSQL, NumPy and PyTorch print them
        text = pc.utf8_trim_whitespace(column)
        if pc.any(pc.or_(pc.ends_with(text, ")"), pc.ends_with(text, ")]"))).as_py():
            text = pc.replace_substring_regex(text, r"^\((.*)\)$", r"[\1]")  # a tuple
            text = pc.replace_substring_regex(text, f"{CALL}|{END_OF_CALL}", "")
        closed = pc.if_else(pc.or_(pc.ends_with(text, "]"), pc.ends_with(text, "}")), text, None)
        inner = pc.utf8_trim(pc.replace_substring(closed, ",", " "), "[]{} \n")
        column = pc.ascii_split_whitespace(inner)
    elif not hasattr(column.type, "value_type"):
        column = pa.nulls(len(column), pa.list_(pa.float32()))
    return column.flatten(), np.asarray(pc.list_value_length(column).fill_null(-1))


def as_labels(parts: list[Any], typed: bool, padding: str = " \t") -> Any:
    """One Arrow array of integers if every part holds those, or else of text, with "" for a gap.

    In a text table, `padding` is dropped and what spells integers is integers. "007" stays text.
    """
    parts = [_integers_or_text(unwrapped(part)) for part in parts]
    if all(pa.types.is_integer(part.type) for part in parts):
        joined = np.concatenate([np.asarray(part) for part in parts])
        if joined.dtype.kind in "iu":  # signed and unsigned together are not
            return pa.array(joined)
    text = pa.concat_arrays([part.cast(pa.large_string()).fill_null("") for part in parts])
    if typed:
        return text
    text = pc.ascii_trim(text, padding)
    if matches(text[:1], _INTEGER).all() and matches(text, _INTEGER).all():
        with suppress(pa.ArrowInvalid):
            return pc.replace_substring(text, ".0", "").cast(pa.int64())
    return text


def first_repeat(labels: Any) -> int | None:
    """The first row whose label is missing, or is that of an earlier row."""
    is_first = np.ones(len(labels), bool)
    if not pc.all(pc.less(labels[:-1], labels[1:])).as_py():  # sorted ids need no hash table
        codes = np.asarray(labels.dictionary_encode().indices)  # numbered as they first appear
        is_first = codes == np.arange(len(labels))
    if is_text(labels):
        is_first &= np.asarray(pc.not_equal(labels, ""))
    return None if is_first.all() else int(np.argmin(is_first))


def is_distinct(column: Any) -> bool:
    return first_repeat(as_labels([column], typed=True)) is None


def _integers_or_text(column: Any) -> Any:
    if column.type == _MONGO_ID:
        return column.flatten()[0]
    if pa.types.is_floating(column.type) or pa.types.is_decimal(column.type):
        with suppress(pa.ArrowInvalid):  # unless all are whole
            column = column.cast(pa.int64())
    if pa.types.is_integer(column.type) and not column.null_count:
        return column
    return as_text(column)


def as_text(column: Any) -> Any:
    """Any column as strings. 16 bytes are a UUID, and other bytes are UTF-8 or else hexadecimal."""
    column = unwrapped(column)
    if column.type == pa.binary(16):
        return pa.array(
            [cell and str(uuid.UUID(bytes=cell)) for cell in column.to_pylist()], pa.string()
        )
    try:
        return column.cast(pa.large_string())
    except pa.ArrowException:
        cells = (cell.hex() if isinstance(cell, bytes) else cell for cell in column.to_pylist())
        return pa.array([None if cell is None else str(cell) for cell in cells], pa.string())


def _floats(columns: list[Any]) -> Array:
    """Columns of one type as the rows of a matrix, with NaN for null."""
    kind = columns[0].type
    if not (_is_number(kind) or pa.types.is_boolean(kind) or pa.types.is_null(kind)):
        raise ValueError(
            f"a column holds {kind}, not one number a row. Leave it out with `columns`."
        )
    if not (pa.types.is_floating(kind) or pa.types.is_integer(kind)):
        wide = pa.float64() if pa.types.is_decimal(kind) else pa.float32()
        columns = [column.cast(wide) for column in columns]
    rows = [column.to_numpy(zero_copy_only=False) for column in columns]
    values = np.array(rows) if len(rows) > 1 else rows[0][None]  # lists' items need no copy
    return values.astype(float_type(values.dtype), copy=False)


def _dense(vectors: Any) -> Any:
    """Spark ML stores a vector's values, and for a sparse one also its size and their indices."""
    _, sizes, indices, values = (pc.struct_field(vectors, name) for name in _SPARK_VECTOR)
    if indices.null_count == len(indices):
        return values
    lengths = np.asarray(pc.coalesce(sizes, pc.list_value_length(values)).fill_null(0), np.int64)
    offsets = np.append(0, np.cumsum(lengths))
    rows = np.asarray(pc.list_parent_indices(values))
    within = np.arange(len(rows)) - np.searchsorted(rows, rows)
    within[np.asarray(indices.is_valid())[rows]] = indices.flatten()
    dense = np.zeros(offsets[-1])
    dense[offsets[rows] + within] = values.flatten()
    return pa.LargeListArray.from_arrays(offsets, dense, mask=vectors.is_null())


def _is_number(kind: Any) -> bool:
    return pa.types.is_floating(kind) or pa.types.is_integer(kind) or pa.types.is_decimal(kind)


def _is_spark_vector(kind: Any) -> bool:
    return pa.types.is_struct(kind) and {field.name for field in kind} == set(_SPARK_VECTOR)
