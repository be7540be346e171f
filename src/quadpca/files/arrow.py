"""Read Parquet and Arrow files."""

import json
from collections.abc import Callable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from quadpca.files.limits import check_unpacked_size
from quadpca.files.options import Options
from quadpca.files.tables.arrays import column_kind
from quadpca.files.tables.table import Block, ColumnKind, RawTable

_BATCH_VALUES = 2**24  # 64 MB of float32. At half that, a wide file takes a tenth longer.


def read_parquet(path: Path, options: Options) -> RawTable | None:
    import pyarrow.parquet

    metadata = pyarrow.parquet.read_metadata(path)
    groups = list(map(metadata.row_group, range(metadata.num_row_groups)))
    check_unpacked_size(sum(group.total_byte_size for group in groups))
    first = next((group for group in groups if group.num_rows), None)
    if first is None:
        return None
    n_values = sum(first.column(i).num_values for i in range(first.num_columns))
    batch_rows = _BATCH_VALUES * first.num_rows // max(n_values, 1) + 1

    def batches() -> Iterator[Any]:
        # With these settings Arrow streams a row group, and does not hold all of it in memory.
        settings = {"metadata": metadata, "buffer_size": 2**20, "pre_buffer": False}
        with pyarrow.parquet.ParquetFile(path, **settings) as file:
            yield from file.iter_batches(batch_rows)

    return _as_table(batches(), lambda: metadata.num_rows)


def read_arrow(path: Path, options: Options) -> RawTable | None:
    """Read Arrow's file format (Feather), or the stream format that Hugging Face's datasets use."""

    def batches() -> Iterator[Any]:
        source = pa.memory_map(str(path))
        if source.read_at(min(6, source.size()), 0) == b"ARROW1":
            file = pa.ipc.open_file(source)
            return map(file.get_batch, range(file.num_record_batches))
        return iter(pa.ipc.open_stream(source))

    return _as_table(map(_validated, batches()), lambda: sum(map(len, batches())))


def _as_table(batches: Iterator[Any], count_rows: Callable[[], int]) -> RawTable | None:
    first = next(filter(len, batches), None)
    if first is None:
        return None
    names, classes = first.schema.names, _class_label_columns(first.schema)
    kinds: list[ColumnKind] = [
        "other" if name in classes else column_kind(column)
        for name, column in zip(names, first.columns, strict=True)
    ]
    pandas_index = (first.schema.pandas_metadata or {}).get("index_columns", [])
    index = [names.index(name) for name in pandas_index if name in names]
    name, numbers = _named_range_index(pandas_index)
    # Other tools copy a RangeIndex even when they drop rows, so its length must be checked.
    has_range_index = name is not None and name not in names and len(numbers) == count_rows()
    if has_range_index:
        index.append(len(names))
        names.append(str(name))
        kinds.append("numbers")

    def blocks() -> Iterator[Block]:
        start = 0
        for batch in chain([first], batches):
            rows = np.arange(start, start + len(batch))
            ids = [pa.array(numbers.start + numbers.step * rows)] if has_range_index else []
            yield Block(batch.columns + ids, rows)
            start += len(batch)

    return RawTable(names, kinds, blocks(), typed=True, index=index, schema=first.schema)


def _named_range_index(pandas_index: list[Any]) -> tuple[Any, range]:
    """Return the name and the values of a RangeIndex, which pandas stores only as its bounds."""
    for entry in pandas_index:
        if isinstance(entry, dict):
            return entry["name"], range(entry["start"], entry["stop"], entry["step"])
    return None, range(0)


def _class_label_columns(schema: Any) -> set[str]:
    """Return the columns of Hugging Face's type ClassLabel, which are stored as numbers."""
    metadata = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    features = metadata.get("info", {}).get("features") or {}
    return {
        name
        for name, feature in features.items()
        if isinstance(feature, dict) and feature.get("_type") == "ClassLabel"
    }


def _validated(batch: Any) -> Any:
    batch.validate(full=True)  # otherwise Arrow trusts the file's offsets, and may crash
    return batch
