"""Find the lines that are labelled as, and are, a statistic of the rows above."""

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
    "least": r"min(imum)?",
    "most": r"max(imum)?",
    "deviation": r"sd|std|st(d|andard)?\.? ?dev(iation)?\.?",
    "count": r"count",
    "median": r"median",
}
_ANY_LABEL = f"({'|'.join(_LABELS.values())}):?"
_ROUNDING = 0.01
_MOST_DECIMALS = 12


class TotalsFinder:
    """Takes the blocks of one file in order."""

    def __init__(self, label_columns: Iterable[int]) -> None:
        self._label_columns = set(label_columns)
        self._all = _Summary()
        self._section = _Summary()  # the rows that the next total follows
        self._follows_total = False

    @np.errstate(all="ignore")
    def find(self, block: Block, values: Array, worded_columns: Iterable[int]) -> Array:
        columns = [block.columns[i] for i in self._label_columns.union(worded_columns)]
        labelled = np.array([matches(column, _ANY_LABEL) for column in columns])
        is_total: Array = labelled.sum(axis=0) > 0
        start = 0
        for row in np.flatnonzero(is_total).tolist():
            self._add(values[start:row])
            label = columns[labelled[:, row].argmax()][row].as_py()
            is_total[row] = self._agrees(label.strip().rstrip(":").lower(), values[row])
            self._follows_total = bool(is_total[row])
            start = row + is_total[row]
        self._add(values[start:])
        return is_total

    def _add(self, rows: Array) -> None:
        if not len(rows):
            return
        if self._follows_total:
            self._section = _Summary()
        self._follows_total = False
        if np.size(self._all.count) in (1, rows.shape[1]):  # lists of another length are refused
            part = _Summary.of(rows)
            self._all += part
            self._section += part

    def _agrees(self, label: str, row: Array) -> bool:
        kind = next(kind for kind, pattern in _LABELS.items() if re.fullmatch(pattern, label))
        if kind == "median":  # which cannot be checked without holding every row
            return self._follows_total
        stated = np.nan_to_num(row) != 0
        if np.max(self._all.count) < 2 or not stated.any():
            return False
        candidates = self._all.candidates(kind) + self._section.candidates(kind)
        agreements = [np.abs(row - each) <= _tolerance(row) for each in candidates]
        if kind in ("least", "most"):  # any row may hold some of the extremes, and Max is a name
            return any(agrees[~np.isnan(row)].all() for agrees in agreements)
        # No row is a sum by chance, and a line of totals may have a ratio among them.
        return any(agrees[stated].mean() > 0.5 for agrees in agreements)


def _tolerance(row: Array) -> Array:
    """How far rounding may have moved each value: by 1%, or by half of its last decimal place."""
    decimals = sum(np.round(row, places) != row for places in range(_MOST_DECIMALS))
    return np.maximum(_ROUNDING * np.abs(row), 0.5 * 10.0**-decimals)


@dataclass(frozen=True)
class _Summary:
    """Of some rows, by column."""

    count: Any = 0
    total: Any = 0
    squares: Any = 0
    least: Any = np.nan
    most: Any = np.nan

    @classmethod
    def of(cls, rows: Array) -> "_Summary":
        known = ~np.isnan(rows)
        filled = np.where(known, rows, 0)
        sums = known.sum(axis=0), filled.sum(axis=0), np.einsum("ij,ij->j", filled, filled)
        return cls(*sums, np.fmin.reduce(rows), np.fmax.reduce(rows))

    def __add__(self, other: "_Summary") -> "_Summary":
        sums = self.count + other.count, self.total + other.total, self.squares + other.squares
        return _Summary(*sums, np.fmin(self.least, other.least), np.fmax(self.most, other.most))

    def candidates(self, kind: str) -> list[Any]:
        mean = np.divide(self.total, self.count)
        scatter = self.squares - mean * self.total
        return {
            "sum or mean": [self.total, mean],
            "least": [self.least],
            "most": [self.most],
            "deviation": [np.sqrt(scatter / (self.count - used)) for used in (0, 1)],
            "count": [self.count],
        }[kind]
