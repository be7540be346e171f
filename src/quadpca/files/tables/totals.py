"""Find a table's lines of totals.

Such a line has a label like "Sum" or "Max", and its values are that statistic of the rows above it.
The label alone is not enough, because Max is also a name.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from quadpca._data.types import Array
from quadpca.files.tables.cells import matches
from quadpca.files.tables.table import Block

_LABELS = {
    "sum or mean": r"(grand |sub-?)?totals?|sum|mean|average|avg",
    "minimum": r"min(imum)?",
    "maximum": r"max(imum)?",
    "deviation": r"sd|std|st(d|andard)?\.? ?dev(iation)?\.?",
    "count": r"count",
    "median": r"median",
}
_ANY_LABEL = f"({'|'.join(_LABELS.values())}):?"
_RELATIVE_TOLERANCE = 0.01  # a spreadsheet adds up exact values, but saves them rounded


class TotalsFinder:
    """Keeps running statistics of one file, whose blocks it must be given in order."""

    def __init__(self, label_columns: Iterable[int]) -> None:
        self._label_columns = set(label_columns)
        self._all_rows = _ColumnStatistics()
        self._section = _ColumnStatistics()  # the rows that a subtotal would cover
        self._follows_total = False

    @np.errstate(all="ignore")
    def find(self, block: Block, values: Array, columns_with_words: Iterable[int]) -> Array:
        """Return a mask of the block's lines that are totals. `values` holds their numbers."""
        columns = [block.columns[i] for i in self._label_columns.union(columns_with_words)]
        has_label = np.array([matches(column, _ANY_LABEL) for column in columns])
        is_total: Array = has_label.sum(axis=0) > 0
        start = 0
        for row in np.flatnonzero(is_total).tolist():
            self._add_rows(values[start:row])
            label = columns[has_label[:, row].argmax()][row].as_py()
            is_total[row] = self._agrees(label.strip().rstrip(":").lower(), values[row])
            self._follows_total = bool(is_total[row])
            start = row + is_total[row]
        self._add_rows(values[start:])
        return is_total

    def _add_rows(self, rows: Array) -> None:
        if not len(rows):
            return
        if self._follows_total:
            self._section = _ColumnStatistics()
        self._follows_total = False
        if np.size(self._all_rows.count) in (1, rows.shape[1]):  # the caller refuses other widths
            statistics = _ColumnStatistics.of(rows)
            self._all_rows += statistics
            self._section += statistics

    def _agrees(self, label: str, row: Array) -> bool:
        """Whether the row holds what its label says, for all the rows above or for the section."""
        name = next(name for name, pattern in _LABELS.items() if re.fullmatch(pattern, label))
        if name == "median":  # checking it would mean holding every row
            return self._follows_total
        is_stated = np.nan_to_num(row) != 0
        if np.max(self._all_rows.count) < 2 or not is_stated.any():
            return False
        candidates = self._all_rows.values_of(name) + self._section.values_of(name)
        agreements = [np.abs(row - candidate) <= _tolerance(row) for candidate in candidates]
        if name in ("minimum", "maximum"):  # any row may hold some extremes, so all must agree
            return any(agrees[~np.isnan(row)].all() for agrees in agreements)
        # Half of the cells do not agree by chance, and the others may be ratios or the like.
        return any(agrees[is_stated].mean() > 0.5 for agrees in agreements)


def _tolerance(row: Array) -> Array:
    """Return how far rounding may have moved each value: 1%, or half of its last decimal place."""
    decimals = sum(np.round(row, places) != row for places in range(np.finfo(float).precision))
    return np.maximum(_RELATIVE_TOLERANCE * np.abs(row), 0.5 * 10.0**-decimals)


@dataclass(frozen=True)
class _ColumnStatistics:
    """Statistics of each column of some rows, ignoring gaps. The defaults stand for no rows."""

    count: Any = 0
    total: Any = 0
    squares: Any = 0
    minimum: Any = np.nan
    maximum: Any = np.nan

    @classmethod
    def of(cls, rows: Array) -> "_ColumnStatistics":
        known = ~np.isnan(rows)
        filled = np.where(known, rows, 0)
        sums = known.sum(axis=0), filled.sum(axis=0), np.einsum("ij,ij->j", filled, filled)
        return cls(*sums, np.fmin.reduce(rows), np.fmax.reduce(rows))

    def __add__(self, other: "_ColumnStatistics") -> "_ColumnStatistics":
        sums = self.count + other.count, self.total + other.total, self.squares + other.squares
        extremes = np.fmin(self.minimum, other.minimum), np.fmax(self.maximum, other.maximum)
        return _ColumnStatistics(*sums, *extremes)

    def values_of(self, name: str) -> list[Any]:
        """Return each row of values that a line with this kind of label could hold."""
        mean = np.divide(self.total, self.count)
        scatter = self.squares - mean * self.total
        return {
            "sum or mean": [self.total, mean],
            "minimum": [self.minimum],
            "maximum": [self.maximum],
            "deviation": [np.sqrt(scatter / (self.count - ddof)) for ddof in (0, 1)],
            "count": [self.count],
        }[name]
