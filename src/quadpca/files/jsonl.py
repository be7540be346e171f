"""JSON Lines: an object, or a bare list of numbers, to a line."""

import json
import re
from collections.abc import Iterable, Iterator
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
from quadpca.files.tables.arrays import holds_of
from quadpca.files.tables.delimited import read_delimited
from quadpca.files.tables.table import Block, Holds, Outgrown, RawTable, map_ahead
from quadpca.files.tables.text import Chunk, chunks

# A field of mixed types holds the last of these that it has. Reading it then names the odd cell.
_PRECEDENCE: list[Holds] = ["nothing", "other", "text", "numbers", "lists"]


@dataclass(frozen=True)
class _Records:
    fields: dict[str, Any]
    holds: dict[str, Holds]
    lines: Array
    chunk: Chunk


def read_jsonl(path: Path, options: Options) -> RawTable | None:
    texts = chunks(path, options.encoding)
    first = next(texts, None)
    if first is None:
        return None
    if re.match(rb"\s*\[ *[^{\s]", first.text):
        return read_delimited(path, replace(options, delimiter="\t", header=False))
    parse = partial(_parse, dates=set())

    def table(holds: dict[str, Holds], runs: Iterable[_Records]) -> RawTable:
        def blocks() -> Iterator[Block]:
            for run in runs:
                if _merged(holds, run) != holds:
                    whole = reduce(_merged, map_ahead(parse, chunks(path, options.encoding)), holds)
                    raise Outgrown(table(whole, map_ahead(parse, chunks(path, options.encoding))))
                absent = pa.nulls(len(run.lines))
                yield Block([run.fields.get(name, absent) for name in holds], run.lines, run.chunk)

        return RawTable(list(holds), list(holds.values()), blocks(), typed=True)

    runs = map_ahead(parse, chain([first], texts))
    start = next(runs)
    return table(start.holds, chain([start], runs))


def _merged(holds: dict[str, Holds], run: _Records) -> dict[str, Holds]:
    return holds | {
        name: max(found, holds.get(name, found), key=_PRECEDENCE.index)
        for name, found in run.holds.items()
    }


def _parse(chunk: Chunk, dates: set[str]) -> _Records:
    """By Arrow, which is quick, or by Python, which takes NaN and mixed types and names a line."""
    with suppress(pa.ArrowException):
        fields = _by_arrow(chunk, dates)
        lines = chunk.first + np.arange(chunk.length)
        if {len(column) for column in fields.values()} != {len(lines)}:
            lines = lines[[bool(line.strip()) for line in chunk.lines]]
        if {len(column) for column in fields.values()} == {len(lines)}:
            return _Records(fields, {name: holds_of(c) for name, c in fields.items()}, lines, chunk)
    return _by_python(chunk)


def _by_arrow(chunk: Chunk, dates: set[str]) -> dict[str, Any]:
    """Arrow takes text like a date for one, unless told. `dates` collects such fields."""

    def read() -> Any:
        as_text = pa.schema([(name, pa.string()) for name in list(dates)])
        return pyarrow.json.read_json(
            pa.py_buffer(chunk.text),
            pyarrow.json.ReadOptions(use_threads=False, block_size=len(chunk.text) + 1),
            pyarrow.json.ParseOptions(explicit_schema=as_text),
        )

    table = read()
    if found := {field.name for field in table.schema if pa.types.is_timestamp(field.type)}:
        dates |= found
        table = read().select(table.column_names)
    floats = (column for column in table.columns if column.type == pa.float64())
    if any(pc.max(column).as_py() >= 2**63 for column in floats):
        raise pa.ArrowInvalid("a long id may have lost digits")
    batch = table.combine_chunks().to_batches()[:1]
    return dict(zip(table.column_names, batch[0].columns, strict=True)) if batch else {}


def _by_python(chunk: Chunk) -> _Records:
    numbered = enumerate(chunk.lines, chunk.first)
    records = {number: _record(number, line) for number, line in numbered if line.strip()}
    fields, holds = {}, {}
    for name in dict.fromkeys(chain.from_iterable(records.values())):
        cells = [record.get(name) for record in records.values()]
        try:
            fields[name] = pa.array(cells)
            holds[name] = holds_of(fields[name])
        except (pa.ArrowException, OverflowError):
            text = [c if c is None or isinstance(c, str) else json.dumps(c) for c in cells]
            fields[name] = pa.array(text)
            holds[name] = "numbers" if {int, float} & set(map(type, cells)) else "other"
            if holds_of(fields[name]) == "lists":
                holds[name] = "lists"
    return _Records(fields, holds, np.array(list(records), int), chunk)


def _record(number: int, line: bytes) -> dict[str, Any]:
    try:
        if isinstance(record := json.loads(line), dict):
            return record
        cause = f"it is a {type(record).__name__}"
    except (json.JSONDecodeError, RecursionError) as error:
        cause = getattr(error, "msg", "it is nested too deeply")
    raise ValueError(
        f"line {number} is not one JSON object ({cause}). Write a whole record on each line."
    )
