"""Judge rows as they arrive, with the memory that a series needs."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np

from quadpca._data.checks import check_choice
from quadpca._data.inputs import as_rows, is_vector, like
from quadpca._data.rows import Rows
from quadpca._data.types import FLOAT32, FLOAT64, Array
from quadpca.monitor.detector import Detector, preprocess
from quadpca.monitor.verdicts import STATISTICS, SeriesJudge


@dataclass(frozen=True)
class Status:
    """What `Stream.update` found: plain values for one row, and arrays for a batch.

    Attributes
    ----------
    t2, spe : float or array
        As `Monitor.statistics` gives them; NaN for a row with too few readings.
    mode : int or array
        As `Monitor.modes` gives it.
    excess : float or array
        As `Monitor.excess` gives it.
    alarm : bool or array
        Whether `excess` is above 1.
    """

    t2: float | Array
    spe: float | Array
    mode: int | Array
    excess: float | Array
    alarm: bool | Array
    _explain: Callable[[str], Array] = field(repr=False, compare=False)

    def contributions(self, statistic: Literal["alarm", "t2", "spe"] = "alarm") -> Array:
        """Each column's part in the statistic, as `Monitor.contributions` gives it.

        Parameters
        ----------
        statistic : "alarm", "t2" or "spe"

        Returns
        -------
        parts : array of shape (d,) for one row; array or data frame of shape (n, d) for a batch
        """
        check_choice("statistic", statistic, STATISTICS)
        return self._explain(statistic)


class Stream:
    """One series of rows under watch. `Monitor.stream` starts one.

    However the rows are cut into updates, the results are those of one call on all of them, up to
    rounding. A stream keeps the monitor as it was at the start, and serves one thread at a time.
    """

    def __init__(self, detector: Detector, d: int, names: list[str] | None) -> None:
        self._detector = detector
        self._names = names
        self._d = d
        self._past = np.full((detector.lags, detector.d), np.nan)  # the latest rows, oldest first
        self._judge = SeriesJudge(detector)

    def update(self, X: Any) -> Status:
        """Judge the next row, or the next batch of rows. An update that raises changes nothing.

        Parameters
        ----------
        X : array (d,), Series or dict; or array or frame (n, d)
            A Series or dict is matched to the fit's columns by name, and its other entries are
            ignored. NaN or None is a missing reading.

        Returns
        -------
        Status
        """
        is_one_row = isinstance(X, Mapping) or is_vector(X)
        detector = self._detector
        block = self._one_row(X) if is_one_row else self._batch(X)
        windows = self._advance(preprocess(detector.columns.narrow(block), detector.preprocessing))
        if is_one_row:
            row = self._judge.advance(windows, *detector.judge(windows))
            (t2, spe), excess = row.averages[0, :2].tolist(), row.excess.item()
            mode = row.modes.item()
            return Status(t2, spe, mode, excess, excess > 1, lambda of: row.contributions(of)[0])

        blocks = list(self._judge.follow(Rows(windows, allow_nan=True)))

        def explain(statistic: str) -> Array:
            return like(X, np.vstack([block.contributions(statistic) for block in blocks]))

        t2, spe = np.vstack([block.averages[:, :2] for block in blocks]).T
        modes = np.concatenate([block.modes for block in blocks])
        excess = np.concatenate([block.excess for block in blocks])
        return Status(t2, spe, modes, excess, excess > 1, explain)

    def _advance(self, block: Array) -> Array:
        """The windows that end in these rows. The last rows are kept as the next update's past.

        The windows are a copy, so a `Status` stays true if the caller reuses its buffer.
        """
        series = np.concatenate([self._past, block], dtype=block.dtype)
        lags, n = self._detector.lags, len(block)
        if not lags:
            return series
        self._past = series[n:].copy()
        return np.concatenate([series[lags - lag :][:n] for lag in range(lags + 1)], axis=1)

    def _batch(self, X: Any) -> Array:
        rows = as_rows(X, self._d, columns=self._names)
        if not rows.n:
            raise ValueError("X has no rows. Give at least one.")
        return replace(rows, allow_nan=True).read()

    def _one_row(self, row: Any) -> Array:
        is_series = hasattr(row, "to_dict") and hasattr(row, "index")
        if isinstance(row, Mapping):
            row = self._in_order(row)
        elif is_series and self._names:
            labels, row = row.index.tolist(), row.to_numpy()
            if labels != self._names:
                row = self._in_order(dict(zip(labels, row.tolist(), strict=True)))
        try:
            values = np.asarray(row)
            if values.dtype == object:  # pandas' NA cannot be converted to a float
                values = np.array([None if type(v).__name__ == "NAType" else v for v in values])
            values = values if values.dtype == FLOAT32 else values.astype(FLOAT64)
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"X has a value that is not a number ({error}). "
                "Give None or NaN for a missing reading."
            ) from None
        if values.shape != (self._d,):
            raise ValueError(
                f"X has {values.size} values, but the monitor was fitted on {self._d} columns. "
                "Give the columns that it was fitted on."
            )
        return Rows(values[None], allow_nan=True).read()

    def _in_order(self, row: Mapping[str, Any]) -> list[Any]:
        """The entries for the fit's columns, in the fit's order."""
        if self._names is None:
            raise ValueError(
                "X is a dict, but the monitor was fitted without column names. "
                "Give an array, or fit on a data frame."
            )
        try:
            return [row[name] for name in self._names]
        except KeyError as error:
            raise ValueError(
                f"X has no entry {error}. Give every column of the fit, "
                "with None or NaN for a missing reading."
            ) from None
