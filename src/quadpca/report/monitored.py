"""Any fitted model, with a monitor over it. Reports and plots read a monitor's parts only here."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from quadpca._data.rows import Rows
from quadpca._data.types import Array
from quadpca._interface import FittedModel, describe
from quadpca.monitor.cleaning import summarise
from quadpca.monitor.monitor import Monitor
from quadpca.monitor.verdicts import Verdicts


class MonitoredModel:
    """A model's description, and the monitor that `Monitor.from_model` makes of it."""

    def __init__(self, model: FittedModel, false_alarm_rate: float | None = None) -> None:
        self.description = describe(model)
        self.monitor = Monitor.from_model(model, false_alarm_rate)
        self.detector = self.monitor._detector
        self.manifold = self.detector.modes[0].manifold  # the commonest mode's; it takes `windows`

    @property
    def column_names(self) -> list[str] | None:
        """A name for each column at each lag, or None if the model was fitted without names."""
        names = self.description.feature_names
        if names is None:
            return None
        lags = range(1, self.detector.lags + 1)
        return names + [f"{name} (lag {lag})" for lag in lags for name in names]

    def set_aside_reasons(self, names: list[str] | None) -> list[str]:
        """`Monitor.set_aside_reasons_`, with these names for the columns."""
        return summarise(self.monitor._findings, names)[1]

    def readings(self, X: Any) -> Rows:
        """The columns of X that the model uses, in their own units. Gaps are NaN."""
        return self.detector.columns.rows(self.monitor._rows(X))

    def windows(self, X: Any) -> Rows:
        """The `readings` as the manifolds take them: preprocessed, and beside their lags."""
        return self.monitor._windows(X)

    def verdicts(self, X: Any) -> Iterator[Verdicts]:
        """Yield the verdicts on the rows of X, a block at a time."""
        return self.monitor._verdicts(X)

    def contributions(self, X: Any, numbers: Array, statistic: str = "alarm") -> Array:
        """`Monitor.contributions(X, statistic)[numbers]`, without the work for the other rows."""
        parts, start = np.empty((len(numbers), self.description.n_features)), 0
        for block in self.verdicts(X):
            in_block = (start <= numbers) & (numbers < start + len(block.modes))
            if in_block.any():
                parts[in_block] = block.contributions(statistic, numbers[in_block] - start)
            start += len(block.modes)
            if start > numbers.max(initial=0):
                break
        return parts

    def dominant_column(self, names: list[str] | None = None) -> str | None:
        """A sentence that names the column which holds most of the variance, if one does."""
        subspace = self.manifold.subspace
        shares = subspace.variances @ subspace.components**2 / (subspace.total_variance or 1)
        shares = self.detector.widen(shares)
        column = int(np.argmax(shares))
        # One of two columns always holds half, so "most" is halfway from an even share to all.
        most = (1 + 1 / subspace.d) / 2
        if subspace.scale is not None or subspace.d == 1 or shares[column] <= most:
            return None
        names = names or self.column_names
        name = repr(names[column]) if names else column
        return (
            f"Column {name} holds {shares[column]:.0%} of the variance, "
            "so the model sees little of the others."
        )
