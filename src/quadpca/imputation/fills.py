"""What `quadpca impute` writes: fills from a gap's own row and its neighbours, within limits."""

from functools import lru_cache
from typing import Any, Self

import numpy as np

from quadpca._data.rows import Rows, block_rows
from quadpca._data.types import Array, Matrix
from quadpca.imputation.choosing import choose_imputer, saved_imputer
from quadpca.imputation.imputer import LEAST_CELLS, Imputer
from quadpca.imputation.readings import Readings
from quadpca.imputation.series import STRETCH_ROWS, SeriesImputer

_MARGIN_ROWS = 256  # read on each side of a window, so that its first and last rows have neighbours


class Fills:
    """A table's rows with their gaps filled. Each window of rows is filled when it is asked for.

    The windows are fixed, so a fill does not depend on which rows are asked for with it. Fills are
    clipped to their column's limits, if it has at least `least_readings`.
    """

    def __init__(
        self, X: Matrix, imputer: Imputer, series: SeriesImputer | None, least_readings: float
    ) -> None:
        self.imputer, self.series = imputer, series
        self._rows = rows = Rows(X, allow_nan=True)
        self.readings = Readings(rows)
        self._limits = self.readings.limits(least_readings)
        self._window_rows = block_rows(rows.d, least=64) if series is None else STRETCH_ROWS
        self._window = lru_cache(1)(self._solve)
        self._clipped: dict[int, int] = {}  # the count for each window, by its first row

    @classmethod
    def fit(
        cls,
        X: Matrix,
        n_components: int | None = None,
        scale: bool | None = None,
        *,
        neighbours: bool = True,
        clip: bool = True,
    ) -> Self:
        """Fills from models that are fitted to X itself."""
        imputer = choose_imputer(X, n_components, scale)
        series = SeriesImputer.fit(Rows(X, allow_nan=True)) if neighbours else None
        return cls(X, imputer, series, 1 if clip else np.inf)

    @classmethod
    def by_model(cls, X: Matrix, model: Any, *, clip: bool = True) -> Self:
        """Fills from a saved model. X may be a handful of rows, which are too few to set limits."""
        return cls(X, saved_imputer(model, X), None, LEAST_CELLS if clip else np.inf)

    @property
    def clipped(self) -> int:
        """How many of the fills so far were moved to a limit of their column."""
        return sum(self._clipped.values())

    def values(self, span: slice = slice(None)) -> Array:
        return self._read(span, deviations=False)

    def deviations(self, span: slice = slice(None)) -> Array:
        """The standard deviation of each fill's error, and 0 for a reading."""
        return self._read(span, deviations=True)

    def _read(self, span: slice, deviations: bool) -> Array:
        start, stop, _ = span.indices(self._rows.n)
        first = start - start % self._window_rows
        windows = [self._window(at, deviations) for at in range(first, stop, self._window_rows)]
        return np.vstack(windows)[start - first : stop - first]

    def _solve(self, start: int, wants_deviations: bool) -> Array:
        """The filled rows of the window that begins at `start`, or else their deviations."""
        X = self._rows.read(slice(start, start + self._window_rows))
        gaps = np.isnan(X)
        values = self.imputer.fill(X)
        deviations = self.imputer.deviations(X) if wants_deviations or self.series else None
        if self.series and deviations is not None and gaps.any():
            before = min(start, _MARGIN_ROWS)
            context = self._rows.read(slice(start - before, start + len(X) + _MARGIN_ROWS))
            window = slice(before, before + len(X))
            by_series = (each[window][gaps] for each in self.series.predict(context))
            values[gaps], deviations[gaps] = _blend(values[gaps], deviations[gaps], *by_series)

        clipped = np.clip(values, *self._limits).astype(X.dtype)
        self._clipped[start] = int(np.count_nonzero(clipped != values))
        if deviations is None or not wants_deviations:
            return clipped
        return np.hypot(deviations, clipped - values)  # a clipped fill was off by at least that far


def _blend(
    fills: Array, deviations: Array, other_fills: Array, other_deviations: Array
) -> tuple[Array, Array]:
    """The mean of two fills of each gap, weighted by their inverse variances, and its deviation.

    Both fills draw on the rest of the row, so their errors are far from independent. The deviation
    is therefore the same weighted mean of their deviations, which is an upper bound.
    """
    with np.errstate(all="ignore"):
        share = np.nan_to_num(1 / (1 + (other_deviations / deviations) ** 2))
    # The other deviation is infinite in a column that the series model leaves out.
    difference = np.where(share > 0, other_deviations, 0) - deviations
    return fills + share * (other_fills - fills), deviations + share * difference
