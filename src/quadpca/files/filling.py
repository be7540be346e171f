"""Write a table back as it was, with its gaps filled."""

import codecs
import csv
import io
import json
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from quadpca._data.rows import block_rows, spans
from quadpca._data.types import Array
from quadpca._format.atomic import atomic_write
from quadpca.files.formats import DELIMITED, JSON_LINES
from quadpca.files.locations import LocalFile
from quadpca.files.names import Names
from quadpca.files.options import suffix_of
from quadpca.files.tables.arrays import as_text
from quadpca.files.tables.joining import Origin
from quadpca.files.tables.table import Block, RawTable
from quadpca.files.tables.text import open_text
from quadpca.files.vectors import Vectors
from quadpca.files.writing import Labels, check_writable, write_table, write_vectors

Fill = Callable[[slice], Array]  # gives these rows of the table, with no gaps
# A block of the table, its values with the gaps filled, and where the gaps were.
Filled = tuple[RawTable, Block, Array, Array]


def check_fillable(path: Path, vectors: Vectors) -> None:
    if not _keeps_lines(path, vectors):
        check_writable(path)


def write_filled(path: Path, vectors: Vectors, fill: Fill) -> None:
    if vectors._origin is None or path.suffix.lower() == ".npy":
        write_vectors(path, len(vectors), map(fill, _spans(vectors)), Labels.of(vectors))
    elif _keeps_lines(path, vectors):
        _write_lines(path, vectors._origin, _filled_blocks(vectors, fill))
    else:
        _write_columns(path, vectors, _filled_blocks(vectors, fill))


def write_deviations(path: Path, output: Path, vectors: Vectors, deviations: Fill) -> None:
    """Row for row with `output`: where that keeps a line which is no row, this has only gaps."""
    before = _rows_before_other_lines(output, vectors)
    labels = Labels.of(vectors)
    if labels.ids is not None and len(before):
        labels = replace(labels, ids=np.insert(labels.ids.astype(object), before, np.array(None)))
    # Each of those lines goes with the row above it, or with the first row.
    above = np.maximum(before - 1, 0)

    def padded(span: slice) -> Array:
        here = before[(span.start <= above) & (above < span.stop)]
        return np.insert(deviations(span), here - span.start, np.nan, axis=0)

    write_vectors(path, len(vectors) + len(before), map(padded, _spans(vectors)), labels)


def _rows_before_other_lines(output: Path, vectors: Vectors) -> Array:
    """For each empty line, remark or total that `output` keeps, how many rows stand above it."""
    origin: Origin = vectors._origin
    if not _keeps_lines(output, vectors) or origin.options.transpose:
        return np.empty(0, int)
    lines = origin.plan.lines.get(origin.shards[0], {})
    others = sorted(line for role in ("empty", "remark", "total") for line in lines.get(role, ()))
    if not others:
        return np.empty(0, int)
    return np.searchsorted(np.concatenate([block.places for _, block in origin.blocks()]), others)


def _spans(vectors: Vectors) -> list[slice]:
    return spans(len(vectors), 16 * block_rows(vectors.shape[1]))


def _keeps_lines(path: Path, vectors: Vectors) -> bool:
    """Whether the output is the one text file that was read, in the same format."""
    origin, suffix = vectors._origin, path.suffix.lower()
    if origin is None or len(origin.shards) > 1 or suffix != suffix_of(Path(origin.shards[0])):
        return False
    is_plain = suffix in DELIMITED and not origin.shortlist.is_list
    return is_plain or (suffix in JSON_LINES and origin.shortlist.typed)


def _filled_blocks(vectors: Vectors, fill: Fill) -> Iterator[Filled]:
    origin: Origin = vectors._origin
    turned = _turned_back(vectors, fill) if origin.options.transpose else None
    start = 0
    for table, block in origin.blocks():
        span = slice(start, start + len(block))
        start = span.stop
        if turned is not None:
            yield table, block, turned[0][span], turned[1][span]
        else:
            values = vectors[span]
            gaps = np.isnan(values)
            yield table, block, np.where(gaps, fill(span), values) if gaps.any() else values, gaps


def _turned_back(vectors: Vectors, fill: Fill) -> tuple[Array, Array]:
    """The filled values and the gaps of a transposed table, as its file has them."""
    origin: Origin = vectors._origin
    observed = vectors[:]
    order: Any = slice(None)
    if vectors.columns is not None:  # a model may have put them in its own order
        names = list(map(str, origin.labels(origin.plan.named("id")[0])))
        order = np.argsort(Names(names, len(names)).match(vectors.columns))
        if len(order) < len(names):
            raise ValueError(f"{vectors.name} has rows that the model lacks. Remove them first.")
    return fill(slice(0, len(vectors))).T[order], np.isnan(observed).T[order]


def _write_lines(path: Path, origin: Origin, blocks: Iterator[Filled]) -> None:
    """Every line without a gap is copied."""
    source = LocalFile(origin.shards[0])
    encoding = origin.options.encoding.removesuffix("-sig")  # a byte-order mark is copied too
    first = next(blocks)
    assert first[1].chunk is not None
    with open_text(source.path, encoding) as file:
        head = "".join(islice(file, first[1].chunk.first - 1))
        file.readline()
        newline = "\r\n" if file.newlines == "\r\n" else "\n"
    mend = _json_lines if path.suffix.lower() in JSON_LINES else _delimited_lines
    with atomic_write(path) as binary:
        output = codecs.getwriter(encoding)(binary)
        output.write(head.replace("\n", newline))
        for table, block, values, gaps in chain([first], blocks):
            assert block.chunk is not None
            lines = [line.decode() + "\n" for line in block.chunk.lines]
            whole = np.count_nonzero(gaps, axis=1) == 0
            gappy = block.without(whole)
            places = gappy.places - block.chunk.first
            mend(lines, places, table, gappy, origin, np.where(gaps, values, np.nan)[~whole])
            output.write("".join(lines).replace("\n", newline))


def _delimited_lines(
    lines: list[str], places: Array, table: RawTable, block: Block, origin: Origin, fills: Array
) -> None:
    rows = zip(*(column.fill_null("").to_pylist() for column in block.columns), strict=True)
    for place, cells, row in zip(places, map(list, rows), fills, strict=True):
        for j in np.flatnonzero(~np.isnan(row)):
            cells[origin.plan.values[j]] = str(row[j]).replace(".", table.decimal)
        csv.writer(text := io.StringIO(), delimiter=table.delimiter, lineterminator="\n").writerow(
            cells
        )
        spanned = text.getvalue().count("\n")
        lines[place : place + spanned] = [text.getvalue()] + [""] * (spanned - 1)


def _json_lines(
    lines: list[str], places: Array, table: RawTable, block: Block, origin: Origin, fills: Array
) -> None:
    fields = [(table.names or [])[i] for i in origin.plan.values]
    for place, row in zip(places, fills, strict=True):
        record = json.loads(lines[place])
        cells = record[fields[0]] if origin.shortlist.is_list else record
        if isinstance(cells, str):
            raise ValueError(
                "Lists that are written as text can be filled only into Parquet or CSV."
            )
        for j in np.flatnonzero(~np.isnan(row)):
            cells[j if origin.shortlist.is_list else fields[j]] = float(row[j])
        lines[place] = json.dumps(record, ensure_ascii=False) + "\n"


def _write_columns(path: Path, vectors: Vectors, blocks: Iterator[Filled]) -> None:
    """Parquet and Arrow keep their types, but that whole numbers with gaps become floats."""
    origin: Origin = vectors._origin
    plan, is_list = origin.plan, origin.shortlist.is_list
    if len(plan.columns) > origin.shortlist.names.width:
        raise ValueError(f"The shards of {vectors.name} differ in their columns. Fill each alone.")
    first = next(blocks)
    schema = first[0].schema
    has_gaps = np.any([np.isnan(batch).any(axis=0) for batch in vectors.batches()], axis=0)
    if is_list or origin.options.transpose:
        has_gaps = np.full(len(plan.values), has_gaps.any())
    rewritten = {i: j for j, i in enumerate(plan.values) if has_gaps[j] or schema is None}
    names = first[0].names or [
        "id" if role == "id" else f"x{i}" for i, role in enumerate(plan.roles)
    ]
    metadata = None
    if schema is not None and path.suffix.lower() == ".parquet" and len(origin.shards) == 1:
        names = schema.names  # a RangeIndex stays in the metadata
        metadata = _pandas_metadata(schema, [names[i] for i in rewritten])

    def column(i: int, block: Block, values: Array, start: int) -> Any:
        original = block.columns[i]
        if i in rewritten:
            if pa.types.is_integer(original.type) and np.any(abs(values[:, rewritten[i]]) >= 2**53):
                raise ValueError(
                    f"Filling {names[i]!r} would turn its whole numbers into floats, and round the "
                    "largest. If they are ids or times, name the column in `leave_out`."
                )
            filled = values if is_list else values[:, rewritten[i]]
            is_single = schema is not None and schema.types[i] == pa.float32()
            return filled.astype(np.float32) if is_single else filled
        if schema is not None:
            return original.cast(first[1].columns[i].type)
        if plan.roles[i] == "id" and vectors.ids is not None and not origin.options.transpose:
            return vectors.ids[start : start + len(block)]
        return pc.cast(as_text(original), pa.string())

    def parts() -> Iterator[list[tuple[str, Any]]]:
        start = 0
        for _, block, values, _ in chain([first], blocks):
            yield [(name, column(i, block, values, start)) for i, name in enumerate(names)]
            start += len(block)

    write_table(path, parts(), metadata)


def _pandas_metadata(schema: Any, retyped: list[str]) -> dict[str, str] | None:
    """Without the columns that pandas would turn back into integers."""
    if (stated := schema.pandas_metadata) is None:
        return None
    columns = [column for column in stated["columns"] if column["name"] not in retyped]
    return {"pandas": json.dumps(stated | {"columns": columns})}
