"""The role of every line and column of a table."""

from dataclasses import dataclass

MOST_LISTED = 20  # a note counts further lines or columns without naming them
_SKIPPED = {
    "title": "title",
    "units": "units",
    "total": "totals",
    "remark": "remarks",
    "empty": "nothing but delimiters",
}


class LeftOutWarning(UserWarning):
    """`read_vectors` left out some lines or columns that it was not told to leave out."""


@dataclass(frozen=True)
class TablePlan:
    """What became of each line and column of a table. `Vectors.plan` is one.

    Attributes
    ----------
    columns : list of str
        Every column's name, or its position if it has no name of its own.
    roles : list of str
        For each column, "value", "id", "label", or "empty" if it holds nothing.
    values : list of int
        The positions of the value columns, in the order of the vector.
    lines : dict
        For each text file or sheet, the numbers, from 1, of the lines that are not rows, by role:
        "title", "header", "units", "total", "remark", "blank", or "empty" for a line of only
        delimiters.
    delimiter, decimal : str
        The delimiter and the decimal mark of a text table.
    """

    columns: list[str]
    roles: list[str]
    values: list[int]
    lines: dict[str, dict[str, list[int]]]
    delimiter: str
    decimal: str

    def named(self, *roles: str) -> list[str]:
        """Return the names of the columns that have one of these roles."""
        return [name for name, role in zip(self.columns, self.roles, strict=True) if role in roles]

    def count(self, role: str) -> int:
        """Return how many lines have this role."""
        return sum(len(lines.get(role, ())) for lines in self.lines.values())

    def skipped(self) -> list[str]:
        """Describe the lines that were left out, with one phrase for each role."""
        phrases = []
        for role, what in _SKIPPED.items():
            numbers = [number for lines in self.lines.values() for number in lines.get(role, ())]
            if len(numbers) > MOST_LISTED or (numbers and len(self.lines) > 1):
                phrases.append(f"{len(numbers):,} lines ({what})")
            elif numbers:
                lines = "lines" if len(numbers) > 1 else "line"
                phrases.append(f"{lines} {', '.join(map(str, numbers))} ({what})")
        return phrases
