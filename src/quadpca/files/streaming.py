"""Read a text table line by line, as it arrives."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np
import pyarrow as pa

from quadpca._data.types import Array
from quadpca.files.options import Options
from quadpca.files.tables.arrays import as_labels
from quadpca.files.tables.cells import LIST, NUMBER, matches
from quadpca.files.tables.delimited import HEAD_LINES, choose_dialect
from quadpca.files.tables.head import Head, read_head
from quadpca.files.tables.parsing import Dialect
from quadpca.files.tables.roles import make_shortlist
from quadpca.files.tables.rows import to_vectors
from quadpca.files.tables.table import RawTable
from quadpca.files.tables.text import Chunk

_SOURCE = "standard input"


@dataclass(frozen=True)
class StreamedRow:
    line: int
    id: str | None
    values: Array  # NaN for a gap, so all NaN for a line of only delimiters
    problem: str | None = None  # why the line could not be read; it then has no values


def stream_rows(lines: Iterable[str], options: Options) -> Iterator[StreamedRow]:
    """Each row as soon as its line comes. The first row of numbers settles the columns' roles."""
    texts = (line.lstrip("\ufeff").rstrip("\r\n").encode() + b"\n" for line in lines)
    chunks = (Chunk(text, number) for number, text in enumerate(texts, 1))
    waiting: list[Chunk] = []
    try:
        if (start := _start(chunks, waiting, options)) is None:
            return
        dialect, head = start
        table = RawTable(head.names, head.holds, iter(()), decimal=head.decimal)
        shortlist = make_shortlist(table, dialect.block(waiting[-1], len(head.holds)), options)
        shortlist = replace(shortlist, watched=[])
        width = len(head.holds)
        for chunk in chain(waiting[head.end - 1 :], chunks):
            if not chunk.text.strip(b" \n"):
                continue
            name = None
            try:
                block = dialect.block(chunk, width)
                ids = (as_labels([block.columns[i]], typed=False)[0] for i in shortlist.ids)
                name = next((str(each.as_py()) for each in ids), "") or None
                _, values, tally = to_vectors(table, shortlist, options, block)
                if tally.faults:
                    raise ValueError(tally.faults[min(tally.faults)])
                if np.isinf(values).any():
                    raise ValueError(f"line {chunk.first} has an infinite value.")
            except ValueError as error:
                yield StreamedRow(chunk.first, name, np.empty(0), str(error))
            else:
                yield StreamedRow(chunk.first, name, values[0])
    except ValueError as error:
        raise ValueError(f"Cannot read {_SOURCE}: {error}") from None


def _start(
    chunks: Iterator[Chunk], waiting: list[Chunk], options: Options
) -> tuple[Dialect, Head] | None:
    """Move lines to `waiting` until the last is a row of numbers, or there are no more."""
    found = None
    for chunk in chunks:
        waiting.append(chunk)
        dialect = choose_dialect(chunk, options)
        if not (last := dialect.lines(chunk, 1)):
            continue
        lines = dialect.lines(Chunk(b"".join(each.text for each in waiting), 1), len(waiting))
        # `read_head` learns what a row is like from the later half of its lines.
        head = read_head(lines + last * len(lines), options)
        if head.end <= chunk.first:
            found = dialect, head
            if _has_values(last[0].cells, dialect, options) or len(waiting) > HEAD_LINES:
                break
    return found


def _has_values(cells: list[str], dialect: Dialect, options: Options) -> bool:
    """Spaces also cut a title such as "Line 2", so between spaces one number is not enough."""
    numbers, lists = (matches(pa.array(cells), pattern).sum() for pattern in (NUMBER, LIST))
    is_whole = len(cells) >= len(options.expected or ())
    return bool(lists or (is_whole and numbers > (dialect.delimiter == b" ")))
