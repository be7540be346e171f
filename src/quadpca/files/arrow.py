"""Parquet and Arrow files."""

import json
from collections.abc import Callable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from quadpca.files.options import Options, check_unpacked_size
from quadpca.files.tables.arrays import holds_of
from quadpca.files.tables.table import Block, Holds, RawTable

_BATCH_VALUES = 2**24  # 64 MB of float32. At half that, a wide file takes a tenth longer.


def read_parquet(path: Path, options: Options) -> RawTable | None:
    import pyarrow.parquet

    metadata = pyarrow.parquet.read_metadata(path)
    groups = list(map(metadata.row_group, range(metadata.num_row_groups)))
    check_unpacked_size(sum(group.total_byte_size for group in groups))
    first = next((group for group in groups if group.num_rows), None)
    if first is None:
        return None
    values = sum(first.column(i).num_values for i in range(first.num_columns))

    def batches() -> Iterator[Any]:
        reading = {"metadata": metadata, "buffer_size": 2**20, "pre_buffer": False}
        with pyarrow.parquet.ParquetFile(path, **reading) as file:
            yield from file.iter_batches(max(_BATCH_VALUES * first.num_rows // max(values, 1), 16))

    return _table(batches(), lambda: metadata.num_rows)


def read_arrow(path: Path, options: Options) -> RawTable | None:
    """The file format (Feather), or the stream format that Hugging Face datasets use."""

    def batches() -> Iterator[Any]:
        source = pa.memory_map(str(path))
        if source.read_at(min(6, source.size()), 0) == b"ARROW1":
            file = pa.ipc.open_file(source)
            return map(file.get_batch, range(file.num_record_batches))
        return iter(pa.ipc.open_stream(source))

    return _table(map(_validated, batches()), lambda: sum(map(len, batches())))


def _table(batches: Iterator[Any], count_rows: Callable[[], int]) -> RawTable | None:
    first = next(filter(len, batches), None)
    if first is None:
        return None
    names, classes = first.schema.names, _class_labels(first.schema)
    columns = zip(names, first.columns, strict=True)
    holds: list[Holds] = [
        "other" if name in classes else holds_of(cells) for name, cells in columns
    ]
    stated = (first.schema.pandas_metadata or {}).get("index_columns", [])
    index = [names.index(name) for name in stated if name in names]
    # pandas stores a RangeIndex as its bounds. Other tools keep those when they drop rows.
    ranges = [entry for entry in stated if isinstance(entry, dict) and entry["name"] is not None]
    numbers = [range(entry["start"], entry["stop"], entry["step"]) for entry in ranges]
    if numbers and len(numbers[0]) == count_rows() and ranges[0]["name"] not in names:
        index.append(len(names))
        names.append(str(ranges[0]["name"]))
        holds.append("numbers")
    else:
        numbers = []

    def blocks() -> Iterator[Block]:
        start = 0
        for batch in chain([first], batches):
            places = np.arange(start, start + len(batch))
            counted = [pa.array(each.start + each.step * places) for each in numbers]
            yield Block(batch.columns + counted, places)
            start += len(batch)

    place = "row {} (counting from 0)"
    return RawTable(names, holds, blocks(), True, index, place, schema=first.schema)


def _class_labels(schema: Any) -> set[str]:
    """The columns that Hugging Face's `datasets` calls classes. It stores them as numbers."""
    stated = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    features = stated.get("info", {}).get("features") or {}
    return {
        name
        for name, feature in features.items()
        if isinstance(feature, dict) and feature.get("_type") == "ClassLabel"
    }


def _validated(batch: Any) -> Any:
    batch.validate(full=True)  # Arrow trusts a file's offsets otherwise
    return batch
