"""Excel workbooks."""

import zipfile
from collections.abc import Iterator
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
from quadpca.files.tables.table import Block, Table

_HEAD_CELLS = 2**13  # about as many as the head of a text table has


def read_xlsx(path: Path, options: Options) -> Table | None:
    lines = _lines(path, options.key)
    first = list(islice(lines, HEAD_LINES))
    filled = [line for line in first if "".join(line.cells).strip()]
    if not filled:
        return None
    width = max(len(line.cells) for line in filled)
    filled = filled[: max(_HEAD_CELLS // width, LEAST_HEAD_LINES)]
    head = read_head([Line(line.number, _padded(line, width)) for line in filled], options)

    def blocks() -> Iterator[Block]:
        rows = chain(first[head.end - 1 :], lines)
        while run := list(islice(rows, block_rows(width))):
            columns = zip(*(_padded(line, width) for line in run), strict=True)
            yield Block(list(map(pa.array, columns)), np.array([line.number for line in run]))

    return text_table(head, blocks())


def _lines(path: Path, key: str | None) -> Iterator[Line]:
    openpyxl = require("openpyxl", "xlsx")
    with zipfile.ZipFile(path) as archive:
        check_unpacked_size(sum(member.file_size for member in archive.infolist()))
    with closing(openpyxl.load_workbook(path, read_only=True, data_only=True)) as book:
        for sheet in book.worksheets:
            sheet.reset_dimensions()  # some writers store wrong ones, which would cut rows off
        used = book.sheetnames
        if key is None and len(used) > 1:
            used = [sheet.title for sheet in book.worksheets if _has_numbers(sheet)] or used
        for number, row in enumerate(book[choose_key(used, key)].values, 1):
            yield Line(number, ["" if cell is None else str(cell) for cell in row])


def _padded(line: Line, width: int) -> list[str]:
    """A worksheet leaves out the empty cells that end a row."""
    if "".join(line.cells[width:]).strip():
        raise wrong_width(line.number, len(line.cells), width)
    return line.cells[:width] + [""] * (width - len(line.cells))


def _has_numbers(sheet: Any) -> bool:
    """Unlike a sheet of notes."""
    rows = islice(sheet.values, HEAD_LINES)
    return any(sum(isinstance(cell, int | float) for cell in row) > 1 for row in rows)
