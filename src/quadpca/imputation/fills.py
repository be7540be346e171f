"""What `quadpca impute` writes: fills from a gap's own row and its neighbours, kept in range."""

from functools import lru_cache
from typing import Any, NamedTuple, Self

import numpy as np

from quadpca._data.rows import Rows, block_rows
from quadpca._data.types import Array, Matrix
from quadpca.imputation.imputers import Imputer, choose_imputer, saved_imputer
from quadpca.imputation.series import STRETCH_ROWS, SeriesImputer

_MARGIN_ROWS = 256  # read on each side of a window, so that its first and last rows have neighbours
# A saved model may be given a handful of rows. A value falls outside the range of n others with
# probability 2 / (n + 1), so the range of so few is no bound.
_LEAST_READINGS = 20


class _Window(NamedTuple):
    values: Array
    deviations: Array | None  # unless nobody needs them


class Fills:
    """A table's rows with their gaps filled, worked out a window at a time as they are asked for.

    The windows are fixed, so a fill does not depend on which rows are asked for with it. A column's
    fills stay within the range of its readings if it has `least_readings` of them.
    """

    def __init__(
        self, X: Matrix, imputer: Imputer, series: SeriesImputer | None, least_readings: float
    ) -> None:
        self.imputer, self.series = imputer, series
        self._rows = rows = Rows(X, allow_nan=True)
        self._window_rows = block_rows(rows.d, least=64) if series is None else STRETCH_ROWS
        self._window = lru_cache(1)(self._solve)
        self._clipped: dict[int, int] = {}  # by window

        readings, least, most = np.zeros(rows.d, int), np.full(rows.d, np.nan), np.nan
        for block in rows.map(np.asarray):
            readings += np.count_nonzero(~np.isnan(block), axis=0)
            least = np.fmin(least, np.fmin.reduce(block))
            most = np.fmax(most, np.fmax.reduce(block))
        self._least = np.where(readings >= least_readings, least, -np.inf)
        self._most = np.where(readings >= least_readings, most, np.inf)
        self.filled = int(rows.n * rows.d - readings.sum())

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
        imputer = choose_imputer(X, n_components, scale)
        series = SeriesImputer.fit(Rows(X, allow_nan=True)) if neighbours else None
        return cls(X, imputer, series, 1 if clip else np.inf)

    @classmethod
    def by_model(cls, X: Matrix, model: Any, *, clip: bool = True) -> Self:
        return cls(X, saved_imputer(model, X), None, _LEAST_READINGS if clip else np.inf)

    @property
    def clipped(self) -> int:
        """How many of the fills so far were moved into their column's range."""
        return sum(self._clipped.values())

    def values(self, span: slice = slice(None)) -> Array:
        return self._read(span, deviations=False)

    def deviations(self, span: slice = slice(None)) -> Array:
        """The standard deviation of each fill's error, and 0 for a reading."""
        return self._read(span, deviations=True)

    def _read(self, span: slice, deviations: bool) -> Array:
        start, stop, _ = span.indices(self._rows.n)
        first = start - start % self._window_rows
        windows = (self._window(at, deviations) for at in range(first, stop, self._window_rows))
        parts: list[Any] = [each.deviations if deviations else each.values for each in windows]
        return np.vstack(parts)[start - first : stop - first]

    def _solve(self, start: int, with_deviations: bool) -> _Window:
        X = self._rows.read(slice(start, start + self._window_rows))
        gaps = np.isnan(X)
        values = self.imputer.fill(X)
        deviations = self.imputer.deviations(X) if with_deviations or self.series else None
        if self.series and deviations is not None and gaps.any():
            first = max(start - _MARGIN_ROWS, 0)
            context = self._rows.read(slice(first, start + len(X) + _MARGIN_ROWS))
            others = (
                each[start - first :][: len(X)][gaps] for each in self.series.predict(context)
            )
            values[gaps], deviations[gaps] = _blend(values[gaps], deviations[gaps], *others)

        in_range = np.clip(values, self._least, self._most).astype(X.dtype)
        self._clipped[start] = int(np.count_nonzero(in_range != values))
        if deviations is not None:  # to the model, the distance that a fill was moved is an error
            deviations = np.hypot(deviations, in_range - values)
        return _Window(in_range, deviations)


def _blend(
    fills: Array, deviations: Array, other_fills: Array, other_deviations: Array
) -> tuple[Array, Array]:
    """Two fills of the same gaps, weighted by the inverse of their variances.

    Both know the rest of the row, so their errors are far from independent. The blend's deviation
    is taken as the same weighted mean of theirs, which is an upper bound.
    """
    with np.errstate(all="ignore"):
        share = np.nan_to_num(1 / (1 + (other_deviations / deviations) ** 2))
    gains = np.where(share > 0, other_deviations, 0) - deviations
    return fills + share * (other_fills - fills), deviations + share * gains
