"""Read text tables: CSV, TSV, columns padded with spaces, and word vectors."""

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
from quadpca.files.limits import MOST_COMMENT_LINES, check_table_width
from quadpca.files.options import Options
from quadpca.files.tables.cells import classify, count_kinds, matches
from quadpca.files.tables.head import Head, later_half, read_head
from quadpca.files.tables.parsing import Dialect, Line
from quadpca.files.tables.table import HEAD_LINES, Block, RawTable, map_ahead
from quadpca.files.tables.text import CHUNK_BYTES, Chunk, read_chunks

# The head is parsed once for each possible delimiter, so a wide table gives it fewer lines: those
# in its first bytes, but enough for several rows below a title, a header and units.
HEAD_BYTES = 2**15
LEAST_HEAD_LINES = 24
_CHUNK_BYTES_PER_COLUMN = 2**9  # so that a chunk of a very wide table still has dozens of rows


def read_delimited(path: Path, options: Options, quoted: bool = True) -> RawTable | None:
    start = _first_lines(path, options.encoding, quoted)
    dialect = choose_dialect(start, options, quoted)
    lines = _head_lines(dialect, start)
    if not lines:
        return None
    head = read_head(lines, options)
    width = len(head.kinds)
    size = max(CHUNK_BYTES, width * _CHUNK_BYTES_PER_COLUMN)
    body = read_chunks(path, options.encoding, size, head.first_row, quoted)
    floats: set[int] = set()
    blocks = map_ahead(lambda chunk: dialect.block(chunk, width, set(floats), head.decimal), body)
    return replace(text_table(head, blocks, dialect.delimiter), float_columns=floats)


def read_word_vectors(path: Path, options: Options) -> RawTable | None:
    """Read word2vec, fastText or GloVe text. Each line is a word, even a quote, and its numbers."""
    options = replace(options, header=False, delimiter=" ", decimal=".")
    table = read_delimited(path, options, quoted=False)
    return table and replace(table, index=[0])


def text_table(head: Head, blocks: Iterable[Block], delimiter: bytes = b"") -> RawTable:
    """Return a table that drops its blank lines, empty lines and remarks, and records them."""
    lines = defaultdict(list, head.lines)

    def rows() -> Iterator[Block]:
        for block in blocks:
            is_empty, chunk = _are_empty(block.columns), block.chunk
            for number in block.line_numbers[is_empty].tolist():
                text = chunk.lines[number - chunk.first_line] if chunk else b""
                lines["empty" if text.strip(b" ") else "blank"].append(number)
            is_remark = _are_remarks(block, head.date_column)
            lines["remark"].extend(block.line_numbers[is_remark].tolist())
            yield block.without(is_empty | is_remark)

    return RawTable(
        head.names,
        head.kinds,
        rows(),
        lines=lines,
        delimiter=delimiter.decode(),
        decimal=head.decimal,
    )


def choose_dialect(start: Chunk, options: Options, quoted: bool = True) -> Dialect:
    """Choose the delimiter that splits typical lines into equal rows with the fewest words."""
    if options.delimiter:
        return Dialect(options.delimiter.encode(), quoted)
    marks = [mark for mark in (b"\t", b";", b"|", b",", b" ") if mark in start.text]
    # The tab is always a candidate, as it leaves a table of one column whole.
    dialects = [Dialect(mark, quoted) for mark in dict.fromkeys([b"\t", *marks])]
    if len(dialects) == 1:
        return dialects[0]
    merits = {dialect: _merit(dialect, start, options) for dialect in dialects}
    if not any(gives_rows for gives_rows, _, _ in merits.values()):
        # The right delimiter may have failed by giving too many cells. If so, name that limit.
        check_table_width(1 + max(map(start.lines[-1].count, marks)))
    return max(dialects, key=merits.__getitem__)


def _merit(dialect: Dialect, start: Chunk, options: Options) -> tuple[bool, bool, float]:
    """Return whether a dialect gives rows, whether it leaves few words, and its share of values."""
    try:
        lines = _head_lines(dialect, start)
    except ValueError:
        return False, False, 0
    rows = [line.cells for line in lines[later_half(lines)]] or [[""]]
    widths = list(map(len, rows))
    first_cells = pa.array([cell for cells in rows for cell in cells[:50]])  # only for speed
    gaps, numbers, lists, statuses, words = count_kinds(classify(first_cells, options.na))
    # A whole list must outweigh the numbers that a comma would split it into.
    values = gaps + numbers + statuses + 100 * lists
    widths_agree = 2 * widths.count(mode(widths)) > len(widths)
    gives_rows = widths_agree and values > 0 and (mode(widths) > 1 or lists > 0)
    has_few_words = 4 * values >= words
    if dialect.delimiter == b" ":  # spaces also occur inside labels and between thousands
        has_few_words = not words and b"\t" not in start.text
    return gives_rows, has_few_words, values / (values + words)


def _first_lines(path: Path, encoding: str, quoted: bool) -> Chunk:
    """Read past any comments, until there are enough lines to work out the layout from."""
    text, n_filled = b"", 0
    with closing(read_chunks(path, encoding, HEAD_BYTES, quoted=quoted)) as chunks:
        while n_filled < LEAST_HEAD_LINES + _comment_lines(text) and (chunk := next(chunks, None)):
            text += chunk.text
            n_filled += sum(bool(line.strip(b" \t,;|")) for line in chunk.lines)
    return Chunk(text, 1)


def _head_lines(dialect: Dialect, start: Chunk) -> list[Line]:
    return dialect.lines(start, HEAD_LINES + _comment_lines(start.text))


def _comment_lines(text: bytes) -> int:
    """Count the leading lines that begin with # or are blank, up to the limit."""
    comments = re.match(rb"((#.*)?\n){0,%d}" % MOST_COMMENT_LINES, text)
    return comments[0].count(b"\n") if comments else 0


def _are_empty(columns: list[Any]) -> Array:
    """Return a mask of the lines that have nothing in any of these columns.

    Commas and semicolons count as nothing. A spreadsheet that is saved again with another
    delimiter keeps the old one as text in its lines of padding.
    """
    is_empty = np.ones(len(columns[0]), bool)
    for column in columns:
        is_empty &= np.asarray(column.is_null()) | matches(column, "[,;]*")
        if not is_empty.any():
            break
    return is_empty


def _are_remarks(block: Block, date_column: int | None) -> Array:
    """Return a mask of the lines that have a phrase in place of the date, and nothing else."""
    others = [column for j, column in enumerate(block.columns) if j != date_column]
    if date_column is None or not others or not (is_alone := _are_empty(others)).any():
        return np.zeros(len(block), bool)
    return is_alone & matches(block.columns[date_column], r"[^\d\s].*")
