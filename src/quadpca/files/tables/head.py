"""Give each of a table's first lines its role: title, header, units or row.

The header is the line that names most of the columns of numbers. The lines above it are titles.
The lines below it are rows, except for any lines of units that come first.
"""

import re
from dataclasses import dataclass
from statistics import mode

import numpy as np
import pyarrow as pa

from quadpca._data.types import Array
from quadpca.files.limits import check_table_width
from quadpca.files.names import Names
from quadpca.files.options import Options
from quadpca.files.tables.arrays import is_monotonic
from quadpca.files.tables.cells import DATE, CellKind, classify, count_kinds, matches, parse_numbers
from quadpca.files.tables.parsing import Line
from quadpca.files.tables.table import ColumnKind

_MAYBE_THOUSANDS = re.compile(r"[-+−]?[1-9]\d{0,2}[.,]\d{3}")
_LIMIT_LABEL = re.compile(
    r"(min|max)(imum)?:?|(low|lower|high|upper) limit:?|[lu][sc]l:?|zero:?|span:?"
)
_UNITS_LABEL = re.compile(r"-?|\[?units?\]?:?")
# Anything in brackets, or a unit that every column of a table often shares.
_UNIT = re.compile(
    r"[\[(].*[\])]|\S*[%/°µ]\S*|a\.?u\.?|abs(orbance)?|counts?|deg ?[cf]|pp[mb]|db|"
    r"[kcmun]?([gmsvakwl]|pa|hz|bar|mol)",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Head:
    """What the first lines of a text table or a sheet say about it."""

    names: list[str] | None
    kinds: list[ColumnKind]
    decimal: str
    lines: dict[str, list[int]]  # the numbers of the lines above the rows, by role
    first_row: int  # the number of the line that follows those
    date_column: int | None  # the first column of dates or times


def read_head(lines: list[Line], options: Options) -> Head:
    """Work out a table's layout from its first lines that are not empty."""
    grid = _Grid(lines, options)
    header = None if options.header is False else grid.find_header()
    if header is None:
        n_titles = n_above = grid.count_titles()
    else:
        n_titles, n_above = header, header + 1
        while grid.is_units(n_above):
            n_above += 1
    numbers = [line.number for line in lines[:n_above]]
    covered = {line.number + i for line in lines[:n_above] for i in range(line.span)}
    first_row = max(covered, default=0) + 1
    roles = {
        "title": numbers[:n_titles],
        "header": numbers[n_titles:][:1],
        "units": numbers[n_titles:][1:],
        "blank": sorted(set(range(1, first_row)) - covered),
    }
    names = None if header is None else grid.cells[header].tolist()
    decimal = options.decimal or grid.decimal_mark(n_above)
    kinds = list(map(_guess_column_kind, grid.kinds[n_above:].T))
    return Head(names, kinds, decimal, roles, first_row, grid.date_column)


def later_half(lines: list[Line]) -> slice:
    """Return the later half of the lines below any comments. Those are taken to be typical rows."""
    return slice((_count_comments(lines) + len(lines)) // 2, None)


def _count_comments(lines: list[Line]) -> int:
    """Count the leading lines that begin with #. If all do, they are rows whose ids begin so."""
    return next((i for i, line in enumerate(lines) if not line.cells[0].startswith("#")), 0)


class _Grid:
    """The first lines, cut or padded to a typical row's width. Methods number them from 0."""

    def __init__(self, lines: list[Line], options: Options) -> None:
        self.lines, self.options = lines, options
        typical = later_half(lines)
        self.width = mode(len(line.cells) for line in lines[typical])
        check_table_width(self.width)
        self.width_errors = np.array([abs(len(line.cells) - self.width) for line in lines])
        ends_empty = not any(line.cells[-1].strip() for line in lines[typical])
        self.cells = np.array([self._aligned(line.cells, ends_empty) for line in lines], object)

        # Masks of the cells.
        self.kinds = classify(pa.array(self.cells.ravel()), options.na).reshape(self.cells.shape)
        self.is_word = self.kinds == CellKind.WORD
        self.is_value = np.isin(self.kinds, (CellKind.NUMBER, CellKind.LIST))

        # Masks of the columns. If none has a number yet, the empty ones, or all, count as numeric.
        self.textual = self.is_word[typical].sum(axis=0) > self.is_value[typical].sum(axis=0)
        choices = self.is_value.any(axis=0) & ~self.textual, ~self.textual, self.textual
        self.numeric = next(choice for choice in choices if choice.any())
        labels = np.flatnonzero(self.textual).tolist()
        dated = (j for j in labels if matches(pa.array(self.cells[typical, j]), DATE).mean() > 0.5)
        self.date_column = next(dated, None)

        # Find the first line that has over half as many numbers as a row. A header of words must
        # be above it. Numbers in a comment count only if the comment has a row's width.
        counts = self.is_value[:, self.numeric].sum(axis=1)
        comments = slice(_count_comments(lines))
        counts[comments] *= self.width_errors[comments] == 0
        self.first_numbers = int(np.argmax(np.append(2 * counts > counts[typical].max(), True)))

    def _aligned(self, cells: list[str], ends_empty: bool) -> list[str]:
        """Return a line's cells at the grid's width. `ends_empty`: rows end in a delimiter."""
        cells = [cell.strip() for cell in cells]
        if len(cells) == self.width + 1 and cells[0] == "#":  # as numpy.savetxt writes a header
            return cells[1:]
        if len(cells) == self.width - 1 and not ends_empty:  # R leaves its row names unnamed
            return ["", *cells]
        return (cells + [""] * self.width)[: self.width]

    def find_header(self) -> int | None:
        """Return the line that names most numeric columns, in words or else in numbers."""

        def merit(i: int) -> tuple[int, bool, bool]:
            """Prefer more distinct names, then a row's width, then a line that is no comment."""
            names = self.cells[i, self.numeric & ~self.is_value[i] & (self.cells[i] != "")]
            n_names = len(set(names)) if self.is_word[i, self.numeric].any() else 0
            is_comment = self.cells[i, 0].startswith("# ")
            has_width = not self.width_errors[i]
            return len(names) if self.options.header else n_names, has_width, not is_comment

        candidates = np.flatnonzero(self.width_errors[: self.first_numbers] <= 1).tolist()
        if candidates:
            best = max(candidates, key=merit)
            has_unnamed_index = self.numeric[0] and not self.cells[best, 0]  # as pandas writes it
            if 2 * merit(best)[0] > self.numeric.sum() - has_unnamed_index:
                return best
        if self.first_numbers == len(self.lines):
            return 0 if self.options.header else None
        is_header = self.options.header or self._numbers_are_names(self.first_numbers)
        return self.first_numbers if is_header else None

    def count_titles(self) -> int:
        """Without a header, titles are the leading lines of another width or of one phrase."""
        has_one_cell = (self.cells != "").sum(axis=1) == 1
        is_phrase = has_one_cell & self.is_word[:, self.numeric].any(axis=1)
        is_title = ((self.width_errors > 0) | is_phrase)[: self.first_numbers]
        return int(np.argmin(np.append(is_title, False)))

    def is_units(self, i: int) -> bool:
        """Whether a line below the header gives units, and is not a row of failed readings.

        Units do not recur further down, and have no date or id beside them. Above dated rows, a
        line of each column's limits counts as units too. Raises ValueError if it is unclear.
        """
        if i + 1 >= len(self.lines):
            return False
        label = "".join(self.cells[i, self.textual]).lower()
        if self.date_column is not None and _LIMIT_LABEL.fullmatch(label):
            return True
        if self.is_value[i].any() or CellKind.STATUS in self.kinds[i] or re.search(r"\d", label):
            return False
        units = self.cells[i, self.numeric & self.is_word[i]]
        recurring = set(units) & set(self.cells[i + 1 :, self.numeric].flat)
        if 2 * len(units) < self.numeric.sum() or recurring:
            return False
        if len(set(units)) > 1:
            return True
        # The same word in every column could be a status. A row would also have its date or label.
        if self.textual.any():
            lacks_date = self.date_column is not None and label != units[0].lower()
            return lacks_date or bool(_UNITS_LABEL.fullmatch(label))
        if _UNIT.fullmatch(units[0]):
            return True
        raise ValueError(
            f"line {self.lines[i].number} has {units[0]!r} in place of numbers. If it is a gap, "
            f'give `na="{units[0]}"`. If it is a unit, put it in brackets or remove that line.'
        )

    def decimal_mark(self, start: int) -> str:
        """Return the decimal mark of the lines from `start` on. Raises ValueError if unclear."""
        is_number = self.kinds[start:] == CellKind.NUMBER
        numbers = self.cells[start:][is_number].tolist()
        commas = [cell for cell in numbers if "," in cell]
        if commas and all(map(_MAYBE_THOUSANDS.fullmatch, commas)):
            line = self.lines[start + np.argwhere(is_number)[numbers.index(commas[0]), 0]]
            raise ValueError(
                f"the comma of {commas[0]!r} on line {line.number} may mark decimals or thousands. "
                'Give `decimal=","` if it is decimals; otherwise save it without separators.'
            )
        return "," if 2 * len(commas) > sum("." in cell for cell in numbers) else "."

    def _numbers_are_names(self, i: int) -> bool:
        """Whether a line of numbers, such as wavelengths, is the header.

        Two signs of a header together make it one. One sign alone raises ValueError, so that the
        user decides.
        """
        cells = self.cells[i].tolist()
        expected = self.options.expected
        if self.is_units(i + 1) or (expected and all(map(Names(cells, self.width).find, expected))):
            return True
        text = pa.array([cell.replace(",", ".") for cell in self.cells[i:].flat])
        values = parse_numbers(text, ".", self.options.na)[0].reshape(-1, self.width)
        known = np.isfinite(values)
        compared = self.numeric & known[0] & known[1:].any(axis=0)
        if compared.sum() < 2:
            return False
        line, rows = values[0, compared], np.where(known, values, np.nan)[1:, compared]

        is_far = _is_far_from(rows, line)
        is_even = _has_equal_steps(line) and not any(map(_has_equal_steps, rows[:3]))
        names = self.cells[i, compared].tolist()
        # pandas names unnamed columns 0, 1, 2, …, and other tools 1, 2, 3, …
        counts_up = any(names == list(map(str, range(base, base + len(names)))) for base in (0, 1))
        has_index = self.textual[0] or (known[1:, 0].all() and not np.any(values[1:, 0] % 1))
        has_name = (has_index and not cells[0]) or self.is_word[i, self.numeric].any()

        if counts_up and (has_name or np.any(rows % 1 > 0)):
            return True
        if (is_far and is_monotonic(line)) or (is_even and (has_name or self.textual[0])):
            return True
        if is_far or is_even or has_name or counts_up:
            raise ValueError(
                f"line {self.lines[i].number}, which begins {cells[:4]}, may be a header or a row "
                "of data. Say which with `header=True` or `header=False`."
            )
        return False


def _is_far_from(rows: Array, line: Array) -> bool:
    """Whether most of a line's values lie over three ranges beyond those of the rows below it."""
    low, high = np.nanmin(rows, axis=0), np.nanmax(rows, axis=0)
    # Three rows or fewer say too little of each column's range, so the whole table's stands in.
    room = 3 * (high - low) if len(rows) > 3 else 3 * (high.max() - low.min())
    # A bare majority is too little, as sensors move together. In short extracts of a turbine's
    # log, it flags over twice as many ordinary rows.
    return bool(np.mean((line < low - room) | (line > high + room)) > 0.6)


def _has_equal_steps(row: Array) -> bool:
    """Whether the values are evenly spaced, allowing 5% of a step for rounding."""
    return is_monotonic(row) and bool(np.ptp(np.diff(row)) <= 0.05 * abs(row[1] - row[0]))


def _guess_column_kind(cell_kinds: Array) -> ColumnKind:
    _, numbers, lists, statuses, words = count_kinds(cell_kinds)
    if lists > words:
        return "lists"
    return "words" if words + statuses > numbers else "numbers" if numbers else "nothing"
