"""Find the lines that are labelled as, and are, the sum or the mean of the rows above."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from quadpca._data.types import Array
from quadpca.files.tables.cells import matches
from quadpca.files.tables.table import Block

_LABEL = r"((grand |sub-?)?totals?|sum|mean|average):?"
_ROUNDING = 0.01


class Totals:
    """Takes the blocks of one file in order."""

    def __init__(self, label_columns: Iterable[int]) -> None:
        self._label_columns = set(label_columns)
        # By column: of all the rows so far, and of those since the last total.
        self._sums: Any = np.zeros((2, 1))
        self._counts: Any = np.zeros((2, 1))

    @np.errstate(all="ignore")
    def find(self, block: Block, values: Array, worded_columns: Iterable[int]) -> Array:
        columns = self._label_columns.union(worded_columns)
        is_total = np.any([matches(block.columns[i], _LABEL) for i in columns], axis=0)
        start = 0
        for row in np.flatnonzero(is_total).tolist():
            self._add(values[start:row])
            is_total[row] = self._agrees(values[row])
            start = row + is_total[row]
            if is_total[row]:
                self._sums[1] = self._counts[1] = 0
        self._add(values[start:])
        return is_total

    def _add(self, rows: Array) -> None:
        known = ~np.isnan(rows)
        if self._sums.shape[1] in (1, rows.shape[1]):  # lists of another length are refused later
            self._sums = self._sums + np.where(known, rows, 0).sum(axis=0)
            self._counts = self._counts + known.sum(axis=0)

    def _agrees(self, row: Array) -> bool:
        stated = np.nan_to_num(row) != 0
        candidates = np.vstack([self._sums, self._sums / self._counts])
        close = np.isclose(row, candidates, _ROUNDING)[:, stated].sum(axis=1)
        return bool(self._counts[0].max(initial=0) > 1 and 2 * close.max() > stated.sum())
