"""What a column's readings say by themselves: which fills are impossible, and which are codes."""

from functools import reduce

import numpy as np

from quadpca._data.rows import Rows
from quadpca._data.types import Array
from quadpca.imputation.imputer import LEAST_CELLS

_PILED_UP = 5  # equal readings that mark a limit; rounding or a repeated row gives two or three
_FAR_SPANS = 100  # one value this far beyond the others decides its column's variance


class _Extreme:
    """The least or the greatest reading of each column. It is NaN if the column has none."""

    def __init__(self, rows: Rows, pick: np.ufunc) -> None:
        """`pick` is `np.fmin` or `np.fmax`."""
        self.value = reduce(pick, rows.map(pick.reduce))
        self.count = np.zeros(rows.d, int)  # of the readings that have this value
        self.runner_up = np.full(rows.d, np.nan)  # the nearest reading that has another value
        for block in rows.map(np.asarray):
            is_extreme = block == self.value
            self.count += is_extreme.sum(axis=0)
            self.runner_up = pick(self.runner_up, pick.reduce(np.where(is_extreme, np.nan, block)))


class Readings:
    """How many readings each column of a table has, and what the most extreme ones are."""

    def __init__(self, rows: Rows) -> None:
        self.n_gaps: Array = rows.sum(lambda block: np.isnan(block).sum(axis=0))
        self._counts = rows.n - self.n_gaps
        self._least, self._most = _Extreme(rows, np.fmin), _Extreme(rows, np.fmax)

    def limits(self, least_readings: float) -> tuple[Array, Array]:
        """The lower and the upper limit of each column's fills, which are infinite if it has none.

        Zero is a limit if no reading crosses it. So is an extreme at which readings pile up, as
        they do where a sensor saturates. Any other extreme is only the largest value seen so far:
        a gap in the strongest of some spectra truly lies above all its column's readings. A column
        with fewer than `least_readings` has no limits.
        """
        least, most = self._least, self._most
        lower = np.select([least.count >= _PILED_UP, least.value >= 0], [least.value, 0], -np.inf)
        upper = np.select([most.count >= _PILED_UP, most.value <= 0], [most.value, 0], np.inf)
        has_limits = self._counts >= least_readings
        return np.where(has_limits, lower, -np.inf), np.where(has_limits, upper, np.inf)

    def likely_code(self) -> tuple[int, float] | None:
        """The number of a column with gaps, and a value in it that lies far beyond all its others.

        Such a value is usually a code for a failed reading, such as −9999.
        """
        is_tested = (self.n_gaps > 0) & (self._counts >= LEAST_CELLS)
        for extreme, opposite in ((self._least, self._most), (self._most, self._least)):
            distance = np.abs(extreme.value - extreme.runner_up)
            span = np.abs(extreme.runner_up - opposite.value)  # of all the other readings
            is_far = is_tested & (span > 0) & (distance > _FAR_SPANS * span)
            if is_far.any():
                column = int(is_far.argmax())
                return column, float(extreme.value[column])
        return None


def varies(X: Array) -> Array:
    """Whether each column has two different readings."""
    return np.fmax.reduce(X) > np.fmin.reduce(X)


def column_spreads(X: Array) -> Array:
    """The standard deviation of each column's readings, or 1 if they do not vary."""
    return np.where(varies(X), np.ma.masked_invalid(X).std(axis=0).filled(1), 1)
