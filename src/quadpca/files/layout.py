"""Work out from a table's first lines where its data starts and what its columns are."""

import math
import re
from collections import Counter
from typing import Literal

import numpy as np

from quadpca._data.types import Array
from quadpca.files.cells import Layout, Line, kind_of
from quadpca.files.columns import Column, is_axis, select
from quadpca.files.options import Options

_GROUPED = re.compile(r"[-+−]?[1-9]\d{0,2}[.,]\d{3}")
_NUMBER_LIKE = re.compile(r"[(<>]?[-+−]?[$€£]? ?\d[\d.,' \xa0\u202f]*[ \xa0]?[%$€£)-]?")
_DATE = re.compile(r"\d+[.]\d\d?[.]\d\d(\d\d)?|\d{4}[.]\d\d?[.]\d\d?")


def find_layout(lines: list[Line], options: Options) -> Layout:
    """From the first lines that are not blank."""
    if not lines:
        raise ValueError("it has no rows.")
    width = Counter(len(cells) for _, cells in reversed(lines[len(lines) // 2 :])).most_common(1)[
        0
    ][0]
    kinds = [[kind_of(cell) for cell in cells] for _, cells in lines]
    usual = max(map(_value_count, kinds[len(kinds) // 2 :]))
    if not usual:
        raise ValueError("it has no rows of numbers. Check --delimiter and --encoding.")
    # Titles and notes have words and hardly a number; a row of data may have gaps, but has no
    # words where the later rows have numbers.
    numeric = [i for i in range(width) if any(row[i : i + 1] == ["number"] for row in kinds[-9:])]

    def is_data(row: list[str]) -> bool:
        words = sum(row[i : i + 1] == ["text"] for i in numeric)
        only_gaps = len(row) == width and "text" not in row
        return (
            only_gaps
            or 2 * _value_count(row) > usual
            or (len(row) == width and _value_count(row) > 1 and not words)
        )

    start = next(i for i, row in enumerate(kinds) if is_data(row))
    decimal = options.decimal or _decimal_mark(lines[start:])
    above = [cells for _, cells in lines[:start] if _could_name(cells, width)]
    names = above[0] if above and options.header is not False else None
    if options.header is False and above:
        raise ValueError(f"it has words above line {lines[start][0]}. Drop --no-header.")
    if names is None and options.header is not False and len(lines) > start + 1:
        body = _columns(lines[start + 1 :], None, width)
        if options.header or _is_header(lines[start], body, options):
            names, start = lines[start][1], start + 1
    if names is not None:  # R leaves out the name of its row names
        pad = [""] * (width - len(names))
        names = [*names, *pad] if not lines[-1][1][-1].strip() else [*pad, *names]
    table = _columns(lines[start:], names, width)
    return Layout(lines[start][0], width, decimal, select(table, options))


def _value_count(kinds: list[str]) -> int:
    return kinds.count("number") + 1000 * kinds.count("list")


def _could_name(cells: list[str], width: int) -> bool:
    """Whether a row of words is a header, and not a title."""
    named = sum(bool(cell.strip()) for cell in cells)
    return width - 1 <= len(cells) <= width + 1 and (2 * named > width or named == width - 1 > 1)


def _decimal_mark(lines: list[Line]) -> str:
    numbers = [
        (n, c) for n, cells in lines for c in map(str.strip, cells) if kind_of(c) == "number"
    ]
    commas = [(n, cell) for n, cell in numbers if "," in cell]
    if commas and all(_GROUPED.fullmatch(cell) for _, cell in commas):
        raise ValueError(
            f"the comma of {commas[0][1]!r} on line {commas[0][0]} may mark decimals or thousands. "
            "Give --decimal , if it is decimals; otherwise save it without thousands separators."
        )
    return (
        "," if len(commas) > sum("." in cell for _, cell in numbers[-len(numbers) // 2 :]) else "."
    )


def _columns(lines: list[Line], names: list[str] | None, width: int) -> list[Column]:
    table = []
    for i in range(width):
        cells = [row[i].strip() for _, row in lines if i < len(row)]
        kinds = [kind_of(cell) for cell in cells]
        # "12%" and "1,234.5" are not labels, and one typing slip does not make a column text:
        # such columns count as numbers, so that reading them names the cell.
        amounts = sum(bool(_NUMBER_LIKE.fullmatch(c) and not _DATE.fullmatch(c)) for c in cells)
        numbers, words = kinds.count("number"), kinds.count("text")
        kind: Literal["number", "list", "text", "empty"] = "text" if words else "empty"
        if kinds.count("list") > words:
            kind = "list"
        elif (numbers and numbers >= words) or 2 * amounts > len(cells):
            kind = "number"
        sample = [
            _lenient(c) if k == "number" else math.nan for c, k in zip(cells, kinds, strict=True)
        ]
        table.append(Column(None if names is None else names[i].strip(), kind, np.array(sample)))
    return table


def _lenient(cell: str) -> float:
    return float(cell.strip().replace(",", ".").replace("−", "-"))


def _is_header(line: Line, body: list[Column], options: Options) -> bool:
    """Whether a first row that is mostly numbers names the columns. Raises if that is unclear."""
    number, cells = line
    cells = [""] * (len(body) - len(cells)) + cells
    kinds = [kind_of(cell) for cell in cells]
    numeric = [i for i, column in enumerate(body) if column.kind == "number"]
    both = [i for i in numeric if kinds[i] == "number" and np.isfinite(body[i].sample).any()]
    if len(both) < 2:
        return len(line[1]) < len(body)
    first = np.array([_lenient(cells[i]) for i in both])
    rest = np.column_stack([body[i].sample[: min(len(c.sample) for c in body)] for i in both])
    rest = np.where(np.isfinite(rest), rest, np.nanmedian(np.where(np.isinf(rest), 0, rest)))
    low, high = rest.min(axis=0), rest.max(axis=0)
    room = 3 * (high - low) if len(rest) > 3 else 3 * (high.max() - low.min())
    far = np.mean((first < low - room) | (first > high + room)) > 0.6

    def is_even(row: Array) -> bool:
        return is_axis(row) and bool(np.ptp(np.diff(row)) <= 0.05 * abs(row[1] - row[0]))

    even = is_even(first) and not any(map(is_even, rest[:3]))
    texts = [cells[i].strip() for i in both]
    counts = any(texts == [str(j + base) for j in range(len(both))] for base in (0, 1))
    blank_corner = not cells[0].strip() and _is_label_column(body[0])
    worded = blank_corner or any(kinds[i] == "text" for i in numeric)
    if counts and (worded or np.any(rest % 1)):  # what pandas writes for unnamed columns
        return True
    if (is_axis(first) and far) or (even and (worded or body[0].kind == "text")):
        return True
    if options.expected and {cell.strip() for cell in cells} >= set(options.expected):
        return True
    if far or even or worded or counts:
        raise ValueError(
            f"line {number}, which begins {cells[:4]}, may be a header or a row of data. "
            "Say which with --header or --no-header."
        )
    return False


def _is_label_column(column: Column) -> bool:
    return column.kind == "text" or bool(
        np.isfinite(column.sample).all() and not np.any(column.sample % 1)
    )
