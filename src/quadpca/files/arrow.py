"""Parquet and Arrow files, and any Arrow record batch to vectors."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from quadpca._data.rows import float_type
from quadpca._data.types import Array
from quadpca.files.cells import kind_of, piece
from quadpca.files.columns import Column, Selection, select
from quadpca.files.options import Options, check_unpacked_size
from quadpca.files.vectors import Piece

BLOCK_BYTES = 2**24
_BATCH_VALUES = 2**23


def read_parquet(path: Path, options: Options) -> Iterator[Piece]:
    import pyarrow.parquet

    with pyarrow.parquet.ParquetFile(path, buffer_size=2**20, pre_buffer=False) as file:
        groups = [file.metadata.row_group(i) for i in range(file.num_row_groups)]
        check_unpacked_size(sum(group.total_byte_size for group in groups))
        first = next((group for group in groups if group.num_rows), None)
        if first is not None:
            values = sum(first.column(i).num_values for i in range(first.num_columns))
            yield from read_batches(
                file.iter_batches(max(_BATCH_VALUES * first.num_rows // max(values, 1), 16)),
                options,
            )


def read_arrow(path: Path, options: Options) -> Iterator[Piece]:
    """The file format (Feather), or the stream format that Hugging Face datasets use."""
    source = pa.memory_map(str(path))
    if source.read_at(min(6, source.size()), 0) == b"ARROW1":
        file = pa.ipc.open_file(source)
        batches = map(file.get_batch, range(file.num_record_batches))
    else:
        batches = pa.ipc.open_stream(source)
    yield from read_batches(map(_validated, batches), options)


def read_batches(batches: Iterable[Any], options: Options) -> Iterator[Piece]:
    selection, start, width = None, 0, None
    for batch in filter(len, batches):
        selection = selection or select(list(map(_describe, batch.schema.names, batch)), options)
        found = to_piece(batch, selection, start, width)
        start, width = start + len(batch), found.values.shape[1]
        yield found


def to_piece(batch: Any, selection: Selection, start: int, width: int | None = None) -> Piece:
    """`start` is the number of the batch's first row, and `width` that of the rows before it."""
    if selection.is_list:
        values = _from_lists(batch[selection.values[0]], start, width)
    else:
        columns = [_to_numpy(batch[i]) for i in selection.values]
        dtype = float_type(np.result_type(*{column.dtype for column in columns}))
        values = np.array(columns, dtype).T
    ids = None
    if selection.id is not None:
        column = batch[selection.id]
        if column.null_count or not pa.types.is_integer(column.type):
            column = pc.utf8_trim_whitespace(pc.fill_null(column.cast(pa.string()), ""))
        ids = column.to_numpy(zero_copy_only=False).copy()
    return piece(values, ids, selection)


def _from_lists(column: Any, start: int, width: int | None) -> Array:
    if _is_text(column.type):
        inner = pc.utf8_trim(pc.replace_substring(column.cast(pa.string()), ",", " "), "[]{} \n")
        column = pc.ascii_split_whitespace(inner)
    lengths = pc.fill_null(pc.list_value_length(column), 0).to_numpy()
    width = width or int(np.median(lengths)) or int(lengths.max())
    if not width or np.any(lengths != width):
        row = int(np.argmax(lengths != width))
        found = f"has {lengths[row]} values" if column[row].is_valid else "is null"
        raise ValueError(
            f"row {start + row} (counting from 0) {found}, where the others have {width} values. "
            "Mend or remove that row."
        )
    return _to_numpy(column.flatten()).reshape(-1, width)


def _to_numpy(column: Any) -> Array:
    """With NaN for null."""
    if not (pa.types.is_floating(column.type) or pa.types.is_integer(column.type)):
        column = column.cast(pa.float64())
    return column.to_numpy(zero_copy_only=False)


def _describe(name: str, column: Any) -> Column:
    if _is_number(column.type):
        return Column(name, "number", _to_numpy(column.slice(0, 200)).astype(float))
    is_list = not pa.types.is_dictionary(column.type) and hasattr(column.type, "value_type")
    if is_list and _is_number(column.type.value_type):
        return Column(name, "list", np.empty(0))
    if _is_text(column.type):
        kinds = {kind_of(cell) for cell in column[:20].drop_null().to_pylist()}
        return Column(name, "list" if kinds == {"list"} else "text", np.empty(0))
    nested = pa.types.is_nested(column.type) or pa.types.is_binary(column.type)
    return Column("" if nested else name, "empty" if nested else "text", np.empty(0))


def _is_number(kind: Any) -> bool:
    return pa.types.is_floating(kind) or pa.types.is_integer(kind) or pa.types.is_decimal(kind)


def _is_text(kind: Any) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def _validated(batch: Any) -> Any:
    batch.validate(full=True)  # Arrow trusts a file's offsets otherwise
    return batch
