"""Rows of text cells, as in CSV files and worksheets, to numbers."""

import math
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice

import numpy as np

from quadpca._data.rows import block_rows
from quadpca._data.types import Array
from quadpca.files.columns import Selection
from quadpca.files.vectors import Piece

Line = tuple[int, list[str]]  # its number from 1, and its cells

GAPS = {"", "na", "nan", "n/a", "#n/a", "null", "none", "?", "\\n", "<na>"}
_NUMBER = re.compile(r"[-+−]?((\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?|inf(inity)?)", re.I)
_LIST = re.compile(r"[\[{]\s*[-+.\d][-+.,\de\s]*[\]}]", re.I)


@dataclass(frozen=True)
class Layout:
    first_line: int  # of the data
    width: int
    decimal: str
    selection: Selection


def kind_of(cell: str) -> str:
    cell = cell.strip()
    if _NUMBER.fullmatch(cell):
        return "number"
    return "empty" if cell.lower() in GAPS else "list" if _LIST.fullmatch(cell) else "text"


def filled(lines: Iterable[Line]) -> Iterator[Line]:
    return (line for line in lines if any(cell.strip() for cell in line[1]))


def read_lines(lines: Iterable[Line], layout: Layout, skip: int = 0) -> Iterator[Piece]:
    """The rows from `layout.first_line` on, less the first `skip`."""
    selection = layout.selection
    data = islice((line for line in filled(lines) if line[0] >= layout.first_line), skip, None)
    width = None
    while batch := list(islice(data, 256 if selection.is_list else block_rows(8 * layout.width))):
        rows = [_row(line, layout) for line in batch]
        width = width or len(rows[0])
        for (number, _), row in zip(batch, rows, strict=True):
            if len(row) != width:
                raise ValueError(
                    f"the list on line {number} has {len(row)} values, but those before it have "
                    f"{width}. Mend or remove that row."
                )
        ids = None if selection.id is None else [cells[selection.id].strip() for _, cells in batch]
        yield piece(np.array(rows), None if ids is None else np.array(ids, object), selection)


def piece(values: Array, ids: Array | None, selection: Selection) -> Piece:
    return Piece(values, selection.names, ids, selection.id_name, selection.ignored)


def parse_list(cell: str) -> list[float]:
    """As JSON, pgvector, PostgreSQL and NumPy print them."""
    return list(map(float, cell.strip()[1:-1].replace(",", " ").split()))


def _row(line: Line, layout: Layout) -> list[float]:
    number, cells = line
    if len(cells) < layout.width or any(cell.strip() for cell in cells[layout.width :]):
        raise ValueError(
            f"line {number} has {len(cells)} cells, but the other rows have {layout.width}. "
            "Mend or remove that line."
        )
    if layout.decimal == "." and not layout.selection.is_list:
        chosen = [cells[i] for i in layout.selection.values]
        if "_" not in "".join(chosen):  # which float() would pass over
            with suppress(ValueError):  # a gap, or a fault to name
                return list(map(float, chosen))
    row: list[float] = []
    for i in layout.selection.values:
        try:
            if layout.selection.is_list:
                if cells[i].strip()[-1:] not in ("]", "}"):
                    raise ValueError
                return parse_list(cells[i])
            row.append(_number(cells[i], layout.decimal))
        except ValueError:
            wanted = "a list of numbers" if layout.selection.is_list else "a plain number"
            raise ValueError(
                f"line {number}, column {i} (from 0) has {cells[i][:40]!r}, which is not {wanted} "
                f"with the decimal mark {layout.decimal!r}. Mend it, give --decimal, or leave the "
                "column out with --columns."
            ) from None
    return row


def _number(cell: str, decimal: str) -> float:
    if cell.strip().lower() in GAPS:
        return math.nan
    if "_" in cell or ("." if decimal == "," else ",") in cell:
        raise ValueError
    return float(cell.replace(",", ".").replace("−", "-"))
