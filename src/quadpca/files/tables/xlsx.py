"""Read Excel workbooks. A sheet's lines get their roles as those of a text table do."""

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
from quadpca.files.limits import check_unpacked_size
from quadpca.files.options import Options, choose_key
from quadpca.files.tables.delimited import HEAD_BYTES, LEAST_HEAD_LINES, text_table
from quadpca.files.tables.head import read_head
from quadpca.files.tables.parsing import Line, wrong_width
from quadpca.files.tables.table import HEAD_LINES, Block, RawTable

_SheetRow = tuple[int, Sequence[Any]]  # a row's number from 1, and its cells


def read_xlsx(path: Path, options: Options) -> RawTable | None:
    rows = _sheet_rows(path, options.key)
    first_rows = list(islice(rows, HEAD_LINES))
    filled = [(number, cells) for number, cells in first_rows if _is_filled(cells)]
    if not filled:
        return None
    width = max(len(cells) for _, cells in filled)
    # As many lines as the head of a text table would have, at four bytes to a cell.
    filled = filled[: max(HEAD_BYTES // (4 * width), LEAST_HEAD_LINES)]
    lines = [Line(number, _as_text(_padded(number, cells, width))) for number, cells in filled]
    head = read_head(lines, options)

    def blocks() -> Iterator[Block]:
        body = chain(first_rows[head.first_row - 1 :], rows)
        while run := list(islice(body, block_rows(width))):
            columns = zip(*(_padded(number, cells, width) for number, cells in run), strict=True)
            yield Block(list(map(_as_column, columns)), np.array([number for number, _ in run]))

    return text_table(head, blocks())


def _sheet_rows(path: Path, key: str | None) -> Iterator[_SheetRow]:
    """Yield the rows of the sheet named `key`, or else of the one sheet that has numbers."""
    openpyxl = require("openpyxl", "xlsx")
    with zipfile.ZipFile(path) as archive:
        check_unpacked_size(sum(member.file_size for member in archive.infolist()))
    with closing(openpyxl.load_workbook(path, read_only=True, data_only=True)) as book:
        for sheet in book.worksheets:
            sheet.reset_dimensions()  # some writers store wrong ones, which would cut rows off
        names = book.sheetnames
        if key is None and len(names) > 1:
            names = [sheet.title for sheet in book.worksheets if _has_numbers(sheet)] or names
        yield from enumerate(book[choose_key(names, key)].values, 1)


def _has_numbers(sheet: Any) -> bool:
    """Whether one of the first rows has two numbers, which a sheet of notes has not."""
    rows = islice(sheet.values, HEAD_LINES)
    return any(sum(isinstance(cell, int | float) for cell in row) > 1 for row in rows)


def _padded(number: int, cells: Sequence[Any], width: int) -> list[Any]:
    """Return exactly `width` cells. A worksheet leaves out the empty cells that end a row."""
    if _is_filled(cells[width:]):
        raise wrong_width(number, len(cells), width)
    return [*cells[:width], *[None] * (width - len(cells))]


def _is_filled(cells: Sequence[Any]) -> bool:
    return any(cell is not None and str(cell).strip() for cell in cells)


def _as_column(cells: Sequence[Any]) -> Any:
    """Return an Arrow column of text, or of floats if it holds those: they are slow to print."""
    types = set(map(type, cells))
    if float in types and types <= {float, int, type(None)}:
        return pa.array(np.array(cells, float), from_pandas=True)
    return pa.array(_as_text(cells))


def _as_text(cells: Sequence[Any]) -> list[str]:
    return ["" if cell is None else str(cell) for cell in cells]
