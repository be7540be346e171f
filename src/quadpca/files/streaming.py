"""Read a text table from standard input, one line at a time as it arrives."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np
import pyarrow as pa

from quadpca._data.types import Array
from quadpca.files.options import Options
from quadpca.files.tables.arrays import as_labels
from quadpca.files.tables.cells import LIST, NUMBER, matches
from quadpca.files.tables.delimited import choose_dialect
from quadpca.files.tables.head import Head, read_head
from quadpca.files.tables.parsing import Dialect
from quadpca.files.tables.roles import find_candidates
from quadpca.files.tables.rows import convert_block
from quadpca.files.tables.table import HEAD_LINES, RawTable
from quadpca.files.tables.text import Chunk


@dataclass(frozen=True)
class StreamedRow:
    line: int
    id: str | None
    values: Array  # NaN for a gap, so all NaN for a line of only delimiters
    problem: str | None = None  # why the line could not be read; it then has no values


def stream_rows(lines: Iterable[str], options: Options) -> Iterator[StreamedRow]:
    """Yield each row as soon as its line comes. The first row of numbers decides the columns."""
    texts = (line.lstrip("\ufeff").rstrip("\r\n").encode() + b"\n" for line in lines)
    chunks = (Chunk(text, number) for number, text in enumerate(texts, 1))
    try:
        yield from _rows(chunks, options)
    except ValueError as error:
        raise ValueError(f"Cannot read standard input: {error}") from None


def _rows(chunks: Iterator[Chunk], options: Options) -> Iterator[StreamedRow]:
    if (start := _read_to_first_row(chunks, options)) is None:
        return
    dialect, head, first_chunks = start
    width = len(head.kinds)
    table = RawTable(head.names, head.kinds, iter(()), decimal=head.decimal)
    candidates = find_candidates(table, dialect.block(first_chunks[-1], width), options)
    candidates = replace(candidates, labels=[])  # a label stays one, whatever it holds later
    header = {chunk.text for chunk in first_chunks[: head.first_row - 1]}

    for chunk in chain(first_chunks[head.first_row - 1 :], chunks):
        if not chunk.text.strip(b" \n"):
            continue
        row_id = None
        try:
            if chunk.text in header:
                raise ValueError(
                    f"line {chunk.first_line} repeats the header. Send the header only once."
                )
            block = dialect.block(chunk, width)
            ids = (as_labels([block.columns[i]], typed=False)[0] for i in candidates.ids)
            row_id = next((str(each.as_py()) for each in ids), "") or None
            _, values, counts = convert_block(table, candidates, options, block)
            if counts.errors:
                raise ValueError(counts.errors[min(counts.errors)])
            if np.isinf(values).any():
                raise ValueError(f"line {chunk.first_line} has an infinite value.")
        except ValueError as error:
            yield StreamedRow(chunk.first_line, row_id, np.empty(0), str(error))
        else:
            yield StreamedRow(chunk.first_line, row_id, values[0])


def _read_to_first_row(
    chunks: Iterator[Chunk], options: Options
) -> tuple[Dialect, Head, list[Chunk]] | None:
    """Read up to the first row of numbers. Return the layout and the lines read, or None."""
    layout, read = None, []
    for chunk in chunks:
        read.append(chunk)
        dialect = choose_dialect(chunk, options)
        if not (latest := dialect.lines(chunk, 1)):
            continue
        lines = dialect.lines(Chunk(b"".join(each.text for each in read), 1), len(read))
        # `read_head` takes the later half of its lines to be rows, so the latest one is repeated.
        head = read_head(lines + latest * len(lines), options)
        if head.first_row <= chunk.first_line:
            layout = dialect, head, read
            if _has_values(latest[0].cells, dialect, options) or len(read) > HEAD_LINES:
                break
    return layout


def _has_values(cells: list[str], dialect: Dialect, options: Options) -> bool:
    """Whether a line is a row. Between spaces it needs two numbers, as "Line 2" is a title."""
    numbers, lists = (matches(pa.array(cells), pattern).sum() for pattern in (NUMBER, LIST))
    is_wide_enough = len(cells) >= len(options.expected or ())
    return bool(lists or (is_wide_enough and numbers > (dialect.delimiter == b" ")))
