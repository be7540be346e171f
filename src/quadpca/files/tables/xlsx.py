"""Excel workbooks."""

import zipfile
from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from quadpca._data.extras import require
from quadpca._data.rows import block_rows
from quadpca.files.options import Options, check_unpacked_size, choose_key
from quadpca.files.tables.delimited import HEAD_LINES, LEAST_HEAD_LINES, text_table
from quadpca.files.tables.head import read_head
from quadpca.files.tables.parsing import Line, wrong_width
from quadpca.files.tables.table import Block, RawTable

_Row = tuple[int, Sequence[Any]]  # its number from 1, and its cells

_HEAD_CELLS = 2**13  # about as many as the head of a text table has


def read_xlsx(path: Path, options: Options) -> RawTable | None:
    rows = _rows(path, options.key)
    first = list(islice(rows, HEAD_LINES))
    filled = [row for row in first if _is_filled(row[1])]
    if not filled:
        return None
    width = max(len(cells) for _, cells in filled)
    filled = filled[: max(_HEAD_CELLS // width, LEAST_HEAD_LINES)]
    head = read_head([Line(row[0], _text(_padded(row, width))) for row in filled], options)

    def blocks() -> Iterator[Block]:
        body = chain(first[head.end - 1 :], rows)
        while run := list(islice(body, block_rows(width))):
            columns = zip(*(_padded(row, width) for row in run), strict=True)
            yield Block(list(map(_to_arrow, columns)), np.array([number for number, _ in run]))

    return text_table(head, blocks())


def _rows(path: Path, key: str | None) -> Iterator[_Row]:
    openpyxl = require("openpyxl", "xlsx")
    with zipfile.ZipFile(path) as archive:
        check_unpacked_size(sum(member.file_size for member in archive.infolist()))
    with closing(openpyxl.load_workbook(path, read_only=True, data_only=True)) as book:
        for sheet in book.worksheets:
            sheet.reset_dimensions()  # some writers store wrong ones, which would cut rows off
        used = book.sheetnames
        if key is None and len(used) > 1:
            used = [sheet.title for sheet in book.worksheets if _has_numbers(sheet)] or used
        yield from enumerate(book[choose_key(used, key)].values, 1)


def _padded(row: _Row, width: int) -> list[Any]:
    """A worksheet leaves out the empty cells that end a row."""
    number, cells = row
    if _is_filled(cells[width:]):
        raise wrong_width(number, len(cells), width)
    return [*cells[:width], *[None] * (width - len(cells))]


def _is_filled(cells: Sequence[Any]) -> bool:
    return any(cell is not None and str(cell).strip() for cell in cells)


def _to_arrow(cells: Sequence[Any]) -> Any:
    """Floats, which are slow to print, stay floats."""
    types = set(map(type, cells))
    if float in types and types <= {float, int, type(None)}:
        return pa.array(np.array(cells, float), from_pandas=True)
    return pa.array(_text(cells))


def _text(cells: Sequence[Any]) -> list[str]:
    return ["" if cell is None else str(cell) for cell in cells]


def _has_numbers(sheet: Any) -> bool:
    """Unlike a sheet of notes."""
    rows = islice(sheet.values, HEAD_LINES)
    return any(sum(isinstance(cell, int | float) for cell in row) > 1 for row in rows)
