"""Excel workbooks."""

import zipfile
from collections.abc import Iterator
from contextlib import closing
from itertools import chain, islice
from pathlib import Path
from typing import Any

from quadpca._data.extras import require
from quadpca.files.cells import filled, read_lines
from quadpca.files.layout import find_layout
from quadpca.files.options import Options, check_unpacked_size, choose_key
from quadpca.files.vectors import Piece


def read_xlsx(path: Path, options: Options) -> Iterator[Piece]:
    openpyxl = require("openpyxl", "xlsx")
    with zipfile.ZipFile(path) as archive:
        check_unpacked_size(sum(member.file_size for member in archive.infolist()))
    with closing(openpyxl.load_workbook(path, read_only=True, data_only=True)) as book:
        for sheet in book.worksheets:
            sheet.reset_dimensions()  # some writers store wrong ones, which would cut rows off
        used = book.sheetnames
        if options.key is None and len(used) > 1:
            used = [sheet.title for sheet in book.worksheets if _has_numbers(sheet)] or used
        rows = enumerate(book[choose_key(used, options.key)].values, 1)
        lines = filled((n, ["" if cell is None else str(cell) for cell in row]) for n, row in rows)
        sample = list(islice(lines, 40))
        # A worksheet leaves out the empty cells that end a row.
        width = max((len(cells) for _, cells in sample), default=0)
        padded = ((n, cells + [""] * (width - len(cells))) for n, cells in chain(sample, lines))
        sample = list(islice(padded, len(sample)))
        yield from read_lines(chain(sample, padded), find_layout(sample, options))


def _has_numbers(sheet: Any) -> bool:
    """Unlike a sheet of notes."""
    rows = islice(sheet.values, 100)
    return any(sum(isinstance(cell, int | float) for cell in row) > 1 for row in rows)
