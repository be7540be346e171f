"""Give each of a table's first lines its role: title, header, units or row.

The header is the line that names most of the columns of numbers. What stands above it is a title,
and what stands below it is a row, unless it is units.
"""

import re
from dataclasses import dataclass
from statistics import mode

import numpy as np
import pyarrow as pa

from quadpca._data.types import Array
from quadpca.files.names import Names
from quadpca.files.options import Options, check_table_width
from quadpca.files.tables.cells import DATE, Content, classify, matches, to_numbers
from quadpca.files.tables.parsing import Line
from quadpca.files.tables.roles import is_axis
from quadpca.files.tables.table import Holds

_GROUPED = re.compile(r"[-+−]?[1-9]\d{0,2}[.,]\d{3}")
_LIMIT = re.compile(r"(min|max)(imum)?:?|(low|lower|high|upper) limit:?|[lu][sc]l:?|zero:?|span:?")
_UNITS_LABEL = re.compile(r"-?|\[?units?\]?:?")
# Those that a whole table is often measured in. Any unit may stand in brackets.
_UNIT = re.compile(
    r"[\[(].*[\])]|\S*[%/°µ]\S*|a\.?u\.?|abs(orbance)?|counts?|deg ?[cf]|pp[mb]|db|"
    r"[kcmun]?([gmsvakwl]|pa|hz|bar|mol)",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Head:
    names: list[str] | None
    holds: list[Holds]
    decimal: str
    lines: dict[str, list[int]]  # the numbers of those above the rows, by role
    end: int  # the number of the first line after those
    dates: int | None  # the first column of dates or times


def read_head(lines: list[Line], options: Options) -> Head:
    """From the first lines that have anything in them."""
    grid = _Grid(lines, options)
    header = None if options.header is False else grid.header()
    start = titles = grid.titles() if header is None else header
    if header is not None:
        start += 1
        while grid.is_units(start):
            start += 1
    numbers = [line.number for line in lines[:start]]
    covered = {line.number + i for line in lines[:start] for i in range(line.span)}
    end = max(covered, default=0) + 1
    roles = {
        "title": numbers[:titles],
        "header": numbers[titles:][:1],
        "units": numbers[titles:][1:],
        "blank": sorted(set(range(1, end)) - covered),
    }
    names = None if header is None else grid.cells[header].tolist()
    decimal = options.decimal or grid.decimal_mark(start)
    holds = list(map(_holds, grid.content[start:].T))
    return Head(names, holds, decimal, roles, end, grid.dates)


def later_half(lines: list[Line]) -> slice:
    """The lines that show what a row looks like: the later half of those below any comments."""
    comments = _leading_comments(lines)
    return slice((comments + len(lines)) // 2, None)


def _leading_comments(lines: list[Line]) -> int:
    """None if every line begins with #, as then the rows' ids do."""
    return next((i for i, line in enumerate(lines) if not line.cells[0].startswith("#")), 0)


class _Grid:
    """The lines, cut or padded to one width."""

    def __init__(self, lines: list[Line], options: Options) -> None:
        self.lines, self.options = lines, options
        later = later_half(lines)
        self.width = mode(len(line.cells) for line in lines[later])
        check_table_width(self.width)
        self.misfit = np.array([abs(len(line.cells) - self.width) for line in lines])
        ends_empty = not any(line.cells[-1].strip() for line in lines[later])
        self.cells = np.array([self._aligned(line.cells, ends_empty) for line in lines], object)
        self.content = classify(pa.array(self.cells.ravel()), options.na).reshape(self.cells.shape)
        self.is_word = self.content == Content.WORD
        self.is_value = np.isin(self.content, (Content.NUMBER, Content.LIST))

        self.textual = self.is_word[later].sum(axis=0) > self.is_value[later].sum(axis=0)
        labels = np.flatnonzero(self.textual).tolist()
        dated = (j for j in labels if matches(pa.array(self.cells[later, j]), DATE).mean() > 0.5)
        self.dates = next(dated, None)
        choices = self.is_value.any(axis=0) & ~self.textual, ~self.textual, self.textual
        self.numeric = next(choice for choice in choices if choice.any())
        counts = self.is_value[:, self.numeric].sum(axis=1)
        comments = slice(_leading_comments(lines))
        counts[comments] *= self.misfit[comments] == 0
        # The first line with over half of a row's numbers, which no title or header of words has.
        self.full = int(np.argmax(np.append(2 * counts > counts[later].max(), True)))

    def _aligned(self, cells: list[str], ends_empty: bool) -> list[str]:
        cells = [cell.strip() for cell in cells]
        if len(cells) == self.width + 1 and cells[0] == "#":  # as numpy.savetxt writes a header
            return cells[1:]
        if len(cells) == self.width - 1 and not ends_empty:  # R leaves its row names unnamed
            return ["", *cells]
        return (cells + [""] * self.width)[: self.width]

    def header(self) -> int | None:
        def merit(i: int) -> tuple[int, bool, bool]:
            names = self.cells[i, self.numeric & ~self.is_value[i] & (self.cells[i] != "")]
            named = len(set(names)) * self.is_word[i, self.numeric].any()
            is_comment = self.cells[i, 0].startswith("# ")
            return len(names) if self.options.header else named, not self.misfit[i], not is_comment

        best = max(np.flatnonzero(self.misfit[: self.full] <= 1).tolist(), key=merit, default=None)
        if best is not None:
            has_unnamed_index = self.numeric[0] and not self.cells[best, 0]  # as pandas writes it
            if 2 * merit(best)[0] > self.numeric.sum() - has_unnamed_index:
                return best
        if self.full == len(self.lines):
            return 0 if self.options.header else None
        return self.full if self.options.header or self._numbers_are_names(self.full) else None

    def titles(self) -> int:
        """How many lines stand above a table without a header: other widths, or a lone phrase."""
        lone = ((self.cells != "").sum(axis=1) == 1) & self.is_word[:, self.numeric].any(axis=1)
        return int(np.argmin(np.append(((self.misfit > 0) | lone)[: self.full], False)))

    def is_units(self, i: int) -> bool:
        """Unlike a row of status words, units come once, and with no date or id beside them.

        Above dated rows, a line of each column's limits counts as units too. Raises if unclear.
        """
        if i + 1 >= len(self.lines):
            return False
        label = "".join(self.cells[i, self.textual]).lower()
        if self.dates is not None and _LIMIT.fullmatch(label):
            return True
        if self.is_value[i].any() or Content.STATUS in self.content[i] or re.search(r"\d", label):
            return False
        units = self.cells[i, self.numeric & self.is_word[i]]
        recur = set(units) & set(self.cells[i + 1 :, self.numeric].flat)
        if 2 * len(units) < self.numeric.sum() or recur:
            return False
        if len(set(units)) > 1:
            return True
        # One word in every column is as likely a status, unless the line lacks the rows' label.
        if self.textual.any():
            lacks_date = self.dates is not None and label != units[0].lower()
            return lacks_date or bool(_UNITS_LABEL.fullmatch(label))
        if _UNIT.fullmatch(units[0]):
            return True
        raise ValueError(
            f"line {self.lines[i].number} has {units[0]!r} in place of numbers. If it is a gap, "
            f'give `na="{units[0]}"`. If it is a unit, put it in brackets or remove that line.'
        )

    def decimal_mark(self, start: int) -> str:
        is_number = self.content[start:] == Content.NUMBER
        numbers = self.cells[start:][is_number].tolist()
        commas = [cell for cell in numbers if "," in cell]
        if commas and all(map(_GROUPED.fullmatch, commas)):
            line = self.lines[start + np.argwhere(is_number)[numbers.index(commas[0]), 0]]
            raise ValueError(
                f"the comma of {commas[0]!r} on line {line.number} may mark decimals or thousands. "
                'Give `decimal=","` if it is decimals; otherwise save it without separators.'
            )
        return "," if 2 * len(commas) > sum("." in cell for cell in numbers) else "."

    def _numbers_are_names(self, i: int) -> bool:
        """Whether a line of numbers, such as wavelengths, is the header. Raises if unclear."""
        cells = self.cells[i].tolist()
        expected = self.options.expected
        if self.is_units(i + 1) or (expected and all(map(Names(cells, self.width).find, expected))):
            return True
        text = pa.array([cell.replace(",", ".") for cell in self.cells[i:].flat])
        values = to_numbers(text, ".", self.options.na)[0].reshape(-1, self.width)
        known = np.isfinite(values)
        both = self.numeric & known[0] & known[1:].any(axis=0)
        if both.sum() < 2:
            return False
        first, rest = values[0, both], np.where(known, values, np.nan)[1:, both]
        low, high = np.nanmin(rest, axis=0), np.nanmax(rest, axis=0)
        room = 3 * (high - low) if len(rest) > 3 else 3 * (high.max() - low.min())
        far = np.mean((first < low - room) | (first > high + room)) > 0.6
        even = _is_even(first) and not any(map(_is_even, rest[:3]))
        names = self.cells[i, both].tolist()
        counts = any(names == list(map(str, range(base, base + len(names)))) for base in (0, 1))
        has_index = self.textual[0] or (known[1:, 0].all() and not np.any(values[1:, 0] % 1))
        worded = (has_index and not cells[0]) or self.is_word[i, self.numeric].any()
        if counts and (worded or np.any(rest % 1 > 0)):  # what pandas writes for unnamed columns
            return True
        if (is_axis(first) and far) or (even and (worded or self.textual[0])):
            return True
        if far or even or worded or counts:
            raise ValueError(
                f"line {self.lines[i].number}, which begins {cells[:4]}, may be a header or a row "
                "of data. Say which with `header=True` or `header=False`."
            )
        return False


def _is_even(row: Array) -> bool:
    """Whether the steps are equal, but for rounding."""
    return is_axis(row) and bool(np.ptp(np.diff(row)) <= 0.05 * abs(row[1] - row[0]))


def _holds(column: Array) -> Holds:
    _, numbers, lists, statuses, words = np.bincount(column, minlength=len(Content))
    if lists > words:
        return "lists"
    return "words" if words + statuses > numbers else "numbers" if numbers else "nothing"
