"""Read JSON Lines. Each line is an object, or a bare list of numbers."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial, reduce
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from quadpca._data.types import Array
from quadpca.files.options import Options
from quadpca.files.tables.arrays import column_kind
from quadpca.files.tables.delimited import read_delimited
from quadpca.files.tables.table import Block, ColumnKind, LateColumns, RawTable, map_ahead
from quadpca.files.tables.text import Chunk, read_chunks

# A field of mixed kinds counts as the last of these that it has. A word among numbers is then an
# error that names its line, and does not make the field a label.
_PRECEDENCE: list[ColumnKind] = ["nothing", "other", "text", "numbers", "lists"]


@dataclass(frozen=True)
class _ParsedChunk:
    columns: dict[str, Any]  # an Arrow array for each field
    kinds: dict[str, ColumnKind]
    line_numbers: Array
    chunk: Chunk


def read_jsonl(path: Path, options: Options) -> RawTable | None:
    """The first chunk decides the columns, unless `options.late_columns` is set."""
    chunks = read_chunks(path, options.encoding)
    if (first_chunk := next(chunks, None)) is None:
        return None
    if re.match(rb"\s*\[ *[^{\s]", first_chunk.text):  # bare lists are a table of one column
        return read_delimited(path, replace(options, delimiter="\t", header=False))
    parse = partial(_parse, date_fields=set())
    kinds: dict[str, ColumnKind] = {}
    if options.late_columns:
        kinds = reduce(_merge_kinds, map_ahead(parse, read_chunks(path, options.encoding)), kinds)
    parsed_chunks = map_ahead(parse, chain([first_chunk], chunks))
    first = next(parsed_chunks)
    kinds = _merge_kinds(kinds, first)

    def blocks() -> Iterator[Block]:
        for parsed in chain([first], parsed_chunks):
            if _merge_kinds(kinds, parsed) != kinds:
                raise LateColumns
            absent = pa.nulls(len(parsed.line_numbers))
            columns = [parsed.columns.get(name, absent) for name in kinds]
            yield Block(columns, parsed.line_numbers, parsed.chunk)

    return RawTable(list(kinds), list(kinds.values()), blocks(), typed=True)


def _merge_kinds(kinds: dict[str, ColumnKind], parsed: _ParsedChunk) -> dict[str, ColumnKind]:
    return kinds | {
        name: max(kind, kinds.get(name, kind), key=_PRECEDENCE.index)
        for name, kind in parsed.kinds.items()
    }


def _parse(chunk: Chunk, date_fields: set[str]) -> _ParsedChunk:
    """Try Arrow, which is quick. Python also takes NaN and mixed types, and can name a bad line."""
    with suppress(pa.ArrowException):
        columns = _parse_with_arrow(chunk, date_fields)
        lengths = set(map(len, columns.values()))
        line_numbers = chunk.first_line + np.arange(chunk.n_lines)
        if lengths != {len(line_numbers)}:  # Arrow skips blank lines
            line_numbers = line_numbers[[bool(line.strip()) for line in chunk.lines]]
        if lengths == {len(line_numbers)}:
            kinds = {name: column_kind(column) for name, column in columns.items()}
            return _ParsedChunk(columns, kinds, line_numbers, chunk)
    return _parse_with_python(chunk)


def _parse_with_arrow(chunk: Chunk, date_fields: set[str]) -> dict[str, Any]:
    """Return each field's column.

    Arrow turns text that looks like dates into timestamps. Such a field is parsed again as text,
    and added to `date_fields` so that later chunks are parsed only once.
    """

    def read() -> Any:
        as_text = pa.schema([(name, pa.string()) for name in list(date_fields)])
        return pyarrow.json.read_json(
            pa.py_buffer(chunk.text),
            pyarrow.json.ReadOptions(use_threads=False, block_size=len(chunk.text) + 1),
            pyarrow.json.ParseOptions(explicit_schema=as_text),
        )

    table = read()
    if dates := {field.name for field in table.schema if pa.types.is_timestamp(field.type)}:
        date_fields |= dates
        table = read().select(table.column_names)
    floats = (column for column in table.columns if column.type == pa.float64())
    if any(pc.max(column).as_py() >= 2**63 for column in floats):
        raise pa.ArrowInvalid("an integer beyond int64 was read as a float, and may be an id")
    batch = table.combine_chunks().to_batches()[:1]
    return dict(zip(table.column_names, batch[0].columns, strict=True)) if batch else {}


def _parse_with_python(chunk: Chunk) -> _ParsedChunk:
    numbered = enumerate(chunk.lines, chunk.first_line)
    records = {number: _parse_line(number, line) for number, line in numbered if line.strip()}
    columns, kinds = {}, {}
    for name in dict.fromkeys(chain.from_iterable(records.values())):
        cells = [record.get(name) for record in records.values()]
        try:
            columns[name] = pa.array(cells)
            kinds[name] = column_kind(columns[name])
        except (pa.ArrowException, OverflowError):  # mixed types, which are kept as text
            text = [c if c is None or isinstance(c, str) else json.dumps(c) for c in cells]
            columns[name] = pa.array(text)
            kinds[name] = "numbers" if {int, float} & set(map(type, cells)) else "other"
            if column_kind(columns[name]) == "lists":
                kinds[name] = "lists"
    return _ParsedChunk(columns, kinds, np.array(list(records), int), chunk)


def _parse_line(number: int, line: bytes) -> dict[str, Any]:
    try:
        if isinstance(record := json.loads(line), dict):
            return record
        cause = f"it is a {type(record).__name__}"
    except (json.JSONDecodeError, RecursionError) as error:
        cause = getattr(error, "msg", "it is nested too deeply")
    raise ValueError(
        f"line {number} is not one JSON object ({cause}). Write a whole record on each line."
    )
