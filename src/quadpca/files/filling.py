"""Write data back as it was read, with its gaps filled.

A text file that is written in its own format keeps every line that has no gap. Any other table is
written column by column, with its labels. An array is written as bare values.
"""

import codecs
import csv
import io
import json
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from quadpca._data.rows import spans
from quadpca._data.types import Array
from quadpca._format.atomic import atomic_write
from quadpca.files.formats import DELIMITED, JSON_LINES
from quadpca.files.locations import LocalFile, suffix_of
from quadpca.files.names import Names
from quadpca.files.tables.arrays import as_text
from quadpca.files.tables.joining import SourceTable
from quadpca.files.tables.table import Block, RawTable
from quadpca.files.tables.text import open_text
from quadpca.files.vectors import Vectors, batch_rows
from quadpca.files.writing import Labels, check_writable, write_table, write_vectors

RowsInSpan = Callable[[slice], Array]  # returns a value for every cell of these rows


class _FilledBlock(NamedTuple):
    table: RawTable
    block: Block
    span: slice  # its place among the table's rows
    values: Array  # with the gaps filled
    gaps: Array  # a mask of where they were


def check_fillable(path: Path, vectors: Vectors) -> None:
    """Refuse an output that `write_filled` could not write, before any model is fitted."""
    if not _keeps_lines(path, vectors):
        check_writable(path)


def write_filled(path: Path, vectors: Vectors, fill: RowsInSpan) -> None:
    if vectors._source_table is None or path.suffix.lower() == ".npy":
        write_vectors(path, len(vectors), map(fill, _batches(vectors)), Labels.of(vectors))
    elif _keeps_lines(path, vectors):
        _write_lines(path, vectors._source_table, _filled_blocks(vectors, fill))
    else:
        _write_columns(path, vectors, _filled_blocks(vectors, fill))


def write_deviations(path: Path, output: Path, vectors: Vectors, deviations: RowsInSpan) -> None:
    """Write the fills' deviations so that they line up with the filled `output`.

    Where that keeps an empty line, a remark or a total, this gets a row of gaps.
    """
    inserts = _rows_above_other_lines(output, vectors)
    labels = Labels.of(vectors)
    if labels.ids is not None and len(inserts):
        labels = replace(labels, ids=np.insert(labels.ids.astype(object), inserts, np.array(None)))
    # Each row of gaps is written in the batch of the row above it, or else in the first batch.
    row_above = np.maximum(inserts - 1, 0)

    def padded(span: slice) -> Array:
        in_batch = inserts[(span.start <= row_above) & (row_above < span.stop)]
        return np.insert(deviations(span), in_batch - span.start, np.nan, axis=0)

    write_vectors(path, len(vectors) + len(inserts), map(padded, _batches(vectors)), labels)


def _rows_above_other_lines(output: Path, vectors: Vectors) -> Array:
    """For each empty line, remark or total that `output` keeps, count the rows above it."""
    source: SourceTable = vectors._source_table
    if not _keeps_lines(output, vectors) or source.options.transpose:
        return np.empty(0, int)
    lines = source.plan.lines.get(next(iter(source.shards)), {})
    others = sorted(line for role in ("empty", "remark", "total") for line in lines.get(role, ()))
    if not others:
        return np.empty(0, int)
    rows = np.concatenate([block.line_numbers for _, block in source.blocks()])
    return np.searchsorted(rows, others)


def _batches(vectors: Vectors) -> list[slice]:
    return spans(len(vectors), batch_rows(vectors.shape[1]))


def _keeps_lines(path: Path, vectors: Vectors) -> bool:
    """Whether the input is one text file, of the output's format, whose lines can be edited."""
    source: SourceTable | None = vectors._source_table
    suffix = path.suffix.lower()
    if source is None or list(map(suffix_of, source.shards)) != [suffix]:
        return False
    if suffix in DELIMITED:
        return not source.candidates.is_list
    return suffix in JSON_LINES and source.candidates.typed


def _filled_blocks(vectors: Vectors, fill: RowsInSpan) -> Iterator[_FilledBlock]:
    source: SourceTable = vectors._source_table
    transposed = _fill_transposed(vectors, fill) if source.options.transpose else None
    start = 0
    for table, block in source.blocks():
        span = slice(start, start + len(block))
        start = span.stop
        if transposed is not None:
            values, gaps = (matrix[span] for matrix in transposed)
        else:
            values = vectors[span]
            gaps = np.isnan(values)
            if gaps.any():
                values = np.where(gaps, fill(span), values)
        yield _FilledBlock(table, block, span, values, gaps)


def _fill_transposed(vectors: Vectors, fill: RowsInSpan) -> tuple[Array, Array]:
    """Return the filled values and the mask of gaps, turned back to the layout of the file."""
    source: SourceTable = vectors._source_table
    order: Any = slice(None)
    if vectors.columns is not None:  # a model may have put the file's rows in its own order
        names = list(map(str, source.labels(source.plan.named("id")[0])))
        order = np.argsort(Names(names, len(names)).match(vectors.columns))
        if len(order) < len(names):
            raise ValueError(f"{vectors.name} has rows that the model lacks. Remove them first.")
    return fill(slice(0, len(vectors))).T[order], np.isnan(vectors[:]).T[order]


def _write_lines(path: Path, source: SourceTable, blocks: Iterator[_FilledBlock]) -> None:
    """Copy the source's lines, with their encoding and line ends, and rewrite those with gaps."""
    original = LocalFile(next(iter(source.shards)))
    encoding = source.options.encoding.removesuffix("-sig")  # a byte-order mark is copied too
    first = next(blocks)
    assert first.block.chunk is not None
    with open_text(original.path, encoding) as file:
        head = "".join(islice(file, first.block.chunk.first_line - 1))
        file.readline()  # so that a file without a head also shows its line end
        newline = "\r\n" if file.newlines == "\r\n" else "\n"
    with atomic_write(path) as binary:
        output = codecs.getwriter(encoding)(binary)
        output.write(head.replace("\n", newline))
        for table, block, _, values, gaps in chain([first], blocks):
            assert block.chunk is not None
            lines = [line.decode() + "\n" for line in block.chunk.lines]
            is_complete = np.count_nonzero(gaps, axis=1) == 0
            incomplete = block.without(is_complete)
            places = incomplete.line_numbers - block.chunk.first_line
            fills = np.where(gaps, values, np.nan)[~is_complete]
            if path.suffix.lower() in JSON_LINES:
                _fill_json_lines(lines, places, fills, table, source)
            else:
                _fill_delimited_lines(lines, places, fills, table, source, incomplete)
            output.write("".join(lines).replace("\n", newline))


def _fill_delimited_lines(
    lines: list[str],
    places: Array,
    fills: Array,
    table: RawTable,
    source: SourceTable,
    block: Block,
) -> None:
    """Rewrite `lines` at `places`, whose cells `block` holds. `fills` is NaN but for the gaps."""
    rows = zip(*(column.fill_null("").to_pylist() for column in block.columns), strict=True)
    for place, cells, row in zip(places, map(list, rows), fills, strict=True):
        for j in np.flatnonzero(~np.isnan(row)):
            cells[source.plan.values[j]] = str(row[j]).replace(".", table.decimal)
        text = io.StringIO()
        csv.writer(text, delimiter=table.delimiter, lineterminator="\n").writerow(cells)
        span = text.getvalue().count("\n")  # a quoted cell may hold line breaks
        lines[place : place + span] = [text.getvalue()] + [""] * (span - 1)


def _fill_json_lines(
    lines: list[str], places: Array, fills: Array, table: RawTable, source: SourceTable
) -> None:
    """Rewrite `lines` at `places`. `fills` is NaN but for the gaps."""
    fields = [(table.names or [])[i] for i in source.plan.values]
    is_list = source.candidates.is_list
    for place, row in zip(places, fills, strict=True):
        record = json.loads(lines[place])
        cells = record[fields[0]] if is_list else record
        if isinstance(cells, str):
            raise ValueError(
                "Lists that are written as text can be filled only into Parquet or CSV."
            )
        for j in np.flatnonzero(~np.isnan(row)):
            cells[j if is_list else fields[j]] = float(row[j])
        lines[place] = json.dumps(record, ensure_ascii=False) + "\n"


def _write_columns(path: Path, vectors: Vectors, blocks: Iterator[_FilledBlock]) -> None:
    """Write every column. Typed ones keep their type, except that integers with gaps turn float."""
    source: SourceTable = vectors._source_table
    plan, is_list = source.plan, source.candidates.is_list
    if len(plan.columns) > source.candidates.names.width:
        raise ValueError(f"The shards of {vectors.name} differ in their columns. Fill each alone.")
    first = next(blocks)
    schema = first.table.schema
    has_gaps = np.any([np.isnan(batch).any(axis=0) for batch in vectors.batches()], axis=0)
    if is_list or source.options.transpose:
        has_gaps = np.full(len(plan.values), has_gaps.any())
    # The columns to write from the filled values: each one's place there, by its place in the file.
    rewritten = {i: j for j, i in enumerate(plan.values) if has_gaps[j] or schema is None}
    names = first.table.names or [
        "id" if role == "id" else f"x{i}" for i, role in enumerate(plan.roles)
    ]
    metadata = None
    if schema is not None and path.suffix.lower() == ".parquet" and len(source.shards) == 1:
        names = schema.names  # without pandas' RangeIndex, which stays in the metadata
        metadata = _pandas_metadata(schema, [names[i] for i in rewritten])

    def column(i: int, block: Block, values: Array, span: slice) -> Any:
        original = block.columns[i]
        if i in rewritten:
            if pa.types.is_integer(original.type) and np.any(abs(values[:, rewritten[i]]) >= 2**53):
                raise ValueError(
                    f"Filling {names[i]!r} would turn its whole numbers into floats, and round the "
                    "largest. If they are ids or times, name the column in `leave_out`."
                )
            filled = values if is_list else values[:, rewritten[i]]
            is_float32 = schema is not None and schema.types[i] == pa.float32()
            return filled.astype(np.float32) if is_float32 else filled
        if schema is not None:
            return original.cast(first.block.columns[i].type)
        if plan.roles[i] == "id" and vectors.ids is not None and not source.options.transpose:
            return vectors.ids[span]
        return pc.cast(as_text(original), pa.string())

    batches = (
        [(name, column(i, block, values, span)) for i, name in enumerate(names)]
        for _, block, span, values, _ in chain([first], blocks)
    )
    write_table(path, batches, metadata)


def _pandas_metadata(schema: Any, rewritten: list[str]) -> dict[str, str] | None:
    """Return pandas' metadata without these columns, which it would turn back into integers."""
    if (metadata := schema.pandas_metadata) is None:
        return None
    columns = [column for column in metadata["columns"] if column["name"] not in rewritten]
    return {"pandas": json.dumps(metadata | {"columns": columns})}
