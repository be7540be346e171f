"""CSV, TSV, columns padded with spaces, and word vectors."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from statistics import mode
from typing import Any

import numpy as np
import pyarrow as pa

from quadpca._data.types import Array
from quadpca.files.options import Options, check_table_width
from quadpca.files.tables.cells import Content, classify, matches
from quadpca.files.tables.head import Head, later_half, read_head
from quadpca.files.tables.parsing import Dialect, Line
from quadpca.files.tables.table import Block, RawTable, map_ahead
from quadpca.files.tables.text import CHUNK_BYTES, Chunk, chunks

HEAD_LINES = 200
LEAST_HEAD_LINES = 24  # however long they are
_HEAD_BYTES = 2**15
_MOST_COMMENTS = 2000  # lines above a table, which do not count as its head
_CHUNK_BYTES_A_COLUMN = 2**9  # so that a chunk of a very wide table still has dozens of rows


def read_delimited(path: Path, options: Options, quoted: bool = True) -> RawTable | None:
    start = _first_lines(path, options.encoding, quoted)
    dialect = choose_dialect(start, options, quoted)
    lines = _head_lines(dialect, start)
    if not lines:
        return None
    head = read_head(lines, options)
    width = len(head.holds)
    size = max(CHUNK_BYTES, width * _CHUNK_BYTES_A_COLUMN)
    body = chunks(path, options.encoding, size, head.end, quoted)
    floats: set[int] = set()
    blocks = map_ahead(lambda chunk: dialect.block(chunk, width, set(floats), head.decimal), body)
    return replace(text_table(head, blocks, dialect.delimiter), only_numbers=floats)


def read_word_vectors(path: Path, options: Options) -> RawTable | None:
    """word2vec, fastText and GloVe: a word, which may be anything, and then its numbers."""
    settled = replace(options, header=False, delimiter=" ", decimal=".")
    table = read_delimited(path, settled, quoted=False)
    return table and replace(table, index=[0])


def text_table(head: Head, blocks: Iterable[Block], delimiter: bytes = b"") -> RawTable:
    """Lines that are no rows are noted and taken out as the blocks are read."""
    lines = defaultdict(list, head.lines)

    def rows() -> Iterator[Block]:
        for block in blocks:
            unfilled = _unfilled(block.columns)
            for number in block.places[unfilled].tolist():
                text = block.chunk.lines[number - block.chunk.first] if block.chunk else b""
                lines["empty" if text.strip(b" ") else "blank"].append(number)
            remarks = _remarks(block, head.dates)
            lines["remark"].extend(block.places[remarks].tolist())
            yield block.without(unfilled | remarks)

    return RawTable(
        head.names,
        head.holds,
        rows(),
        lines=lines,
        delimiter=delimiter.decode(),
        decimal=head.decimal,
    )


def choose_dialect(start: Chunk, options: Options, quoted: bool = True) -> Dialect:
    """With the delimiter that cuts the later lines into equal rows with the fewest words."""

    def merit(dialect: Dialect) -> tuple[bool, bool, float]:
        try:
            lines = _head_lines(dialect, start)
        except ValueError:
            return False, False, 0
        rows = [line.cells for line in lines[later_half(lines)]] or [[""]]
        widths = list(map(len, rows))
        cells = pa.array([cell for cells in rows for cell in cells[:50]])
        gaps, numbers, lists, statuses, words = np.bincount(
            classify(cells, options.na), minlength=len(Content)
        )
        values = gaps + numbers + statuses + 100 * lists  # a list outweighs its own numbers
        is_even = widths.count(mode(widths)) > 0.6 * len(widths)
        fits = is_even and values > 0 and (mode(widths) > 1 or lists > 0)
        is_likely = 4 * values >= words
        if dialect.delimiter == b" ":  # spaces also stand inside labels and between thousands
            is_likely = not words and b"\t" not in start.text
        return fits, is_likely, values / (values + words)

    if options.delimiter:
        return Dialect(options.delimiter.encode(), quoted)
    marks = [mark for mark in (b"\t", b";", b"|", b",", b" ") if mark in start.text]
    dialects = [Dialect(mark, quoted) for mark in dict.fromkeys([b"\t", *marks])]
    if len(dialects) == 1:
        return dialects[0]
    merits = {dialect: merit(dialect) for dialect in dialects}
    if not any(fits for fits, _, _ in merits.values()):  # the right one may give too many cells
        check_table_width(1 + max(map(start.lines[-1].count, marks)))
    return max(dialects, key=merits.__getitem__)


def _head_lines(dialect: Dialect, start: Chunk) -> list[Line]:
    return dialect.lines(start, HEAD_LINES + _comments(start.text))


def _comments(text: bytes) -> int:
    """How many of the first lines begin with # or are blank, up to the limit."""
    comments = re.match(rb"((#.*)?\n){0,%d}" % _MOST_COMMENTS, text)
    return comments[0].count(b"\n") if comments else 0


def _unfilled(columns: list[Any]) -> Array:
    """Which lines have nothing in any of these columns.

    A file that was saved again with another delimiter has the old one in its cells of padding.
    """
    unfilled = np.ones(len(columns[0]), bool)
    for column in columns:
        unfilled &= np.asarray(column.is_null()) | matches(column, "[,;]*")
        if not unfilled.any():
            break
    return unfilled


def _remarks(block: Block, dates: int | None) -> Array:
    """Which lines have a phrase where rows have a date, and nothing else."""
    others = [column for j, column in enumerate(block.columns) if j != dates]
    if dates is None or not others or not (alone := _unfilled(others)).any():
        return np.zeros(len(block), bool)
    return alone & matches(block.columns[dates], r"[^\d\s].*")


def _first_lines(path: Path, encoding: str, quoted: bool) -> Chunk:
    text, filled = b"", 0
    with closing(chunks(path, encoding, _HEAD_BYTES, quoted=quoted)) as runs:
        while filled < LEAST_HEAD_LINES + _comments(text) and (chunk := next(runs, None)):
            text += chunk.text
            filled += sum(bool(line.strip(b" \t,;|")) for line in chunk.lines)
    return Chunk(text, 1)
