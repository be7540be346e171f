"""JSON Lines: an object, or a bare list of numbers, to a line."""

import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.json

from quadpca.files.arrow import BLOCK_BYTES, read_batches
from quadpca.files.columns import is_id_name
from quadpca.files.delimited import first_lines, read_delimited, text_lines
from quadpca.files.options import Options
from quadpca.files.vectors import Piece


def read_jsonl(path: Path, options: Options) -> Iterator[Piece]:
    records = [_parse(*line) for line in enumerate(first_lines(path, options.encoding)[:30], 1)]
    if any(isinstance(record, list) for record in records):
        yield from read_delimited(path, replace(options, delimiter="\t"))
        return
    # Left to itself, Arrow would take a first vector of zeros for integers, and dates for times.
    fields: dict[str, Any] = {}
    for record in records:
        for name, value in record.items() if isinstance(record, dict) else ():
            if (kind := _type_of(name, value)) is not None:
                fields.setdefault(name, kind)
    reading = pyarrow.json.ReadOptions(block_size=BLOCK_BYTES)
    parsing = pyarrow.json.ParseOptions(
        explicit_schema=pa.schema(fields), unexpected_field_behavior="ignore"
    )
    try:
        yield from read_batches(pyarrow.json.open_json(path, reading, parsing), options)
    except pa.ArrowInvalid:
        for line in enumerate(text_lines(path, options.encoding), 1):
            _parse(*line)  # Arrow's row numbers start again in each block
        raise


def _parse(number: int, line: str) -> Any:
    try:
        return json.loads(line) if line.strip() else None
    except (json.JSONDecodeError, RecursionError) as error:
        raise ValueError(
            f"line {number} is not one JSON value ({error}). Write a whole record on each line."
        ) from None


def _type_of(name: str, value: Any) -> Any:
    if isinstance(value, list):
        return pa.list_(pa.float64()) if value and isinstance(value[0], int | float) else None
    if type(value) is int and is_id_name(name):
        return pa.int64()  # as floats, long ids would lose digits
    return {str: pa.string(), int: pa.float64(), float: pa.float64()}.get(type(value))
