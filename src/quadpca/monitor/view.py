"""Any fitted model as reports and plots see it. Nothing above this module reads private parts."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from quadpca._data.rows import Rows
from quadpca._data.types import Array
from quadpca.monitor.cleaning import summarise
from quadpca.monitor.detector import Detector
from quadpca.monitor.monitor import Monitor
from quadpca.monitor.series import picked
from quadpca.monitor.verdicts import Verdicts, Watch
from quadpca.quadratic.manifold import Manifold
from quadpca.quadratic.preprocessing import Preprocessing


@dataclass(frozen=True)
class View:
    """A model's surface, the rows as that surface takes them, and its alarms."""

    model: Any  # of an index, its codec
    monitor: Monitor  # over the model

    @classmethod
    def of(cls, model: Any, false_alarm_rate: float | None = None) -> Self:
        """From any fitted estimator, codec or index. The rate defaults to a monitor's own."""
        model = getattr(model, "codec", model)
        return cls(model, Monitor.from_model(model, false_alarm_rate))

    @property
    def detector(self) -> Detector:
        """Every mode's surface and limits."""
        return self.monitor._detector

    @property
    def manifold(self) -> Manifold:
        """The surface, which takes what `rows` gives. Of several modes, the commonest one's."""
        return self.detector.modes[0].manifold

    @property
    def preprocessing(self) -> Preprocessing:
        """The steps that `rows` applies."""
        return self.detector.preprocessing

    @property
    def columns(self) -> list[str] | None:
        """A name for each column at each lag, used or not, if the model was fitted with names."""
        names = self.monitor._names
        if names is None:
            return None
        lags = range(1, self.detector.lags + 1)
        return names + [f"{name} (lag {lag})" for lag in lags for name in names]

    def reasons(self, names: list[str] | None) -> list[str]:
        """`Monitor.set_aside_reasons_`, for columns with these names."""
        return summarise(self.monitor._findings, names)[1]

    def rows(self, X: Any) -> Rows:
        """The used columns of X, checked, preprocessed and lagged. Gaps are still NaN."""
        return self.monitor._windows(X)

    def verdicts(self, X: Any) -> Iterator[Verdicts]:
        """On the rows of X, a block at a time."""
        return Watch(self.detector).follow(self.rows(X))

    def blame(self, X: Any, numbers: Array, statistic: str = "alarm") -> Array:
        """`Monitor.contributions` of the rows at `numbers` alone, each with its past."""
        parts, start = np.empty((len(numbers), self.monitor.n_features_in_)), 0
        for block in self.verdicts(X):
            here = (start <= numbers) & (numbers < start + len(block.modes))
            if here.any():
                parts[here] = block.contributions(statistic, numbers[here] - start)
            start += len(block.modes)
            if start > numbers.max(initial=0):
                break
        return parts

    def sample(self, X: Any, count: int) -> Array:
        """The used columns of at most `count` rows of X, in their own units."""
        return self.detector.columns.narrow(self.monitor._rows(X).sample(count))

    def missing_share(self, X: Any) -> float:
        """The share of gaps among the cells in the used columns of X."""
        rows = self.detector.columns.rows(self.monitor._rows(X))
        return int(rows.sum(lambda block: np.isnan(block).sum())) / (rows.n * rows.d)

    def gains(self, X: Any, mode: int, numbers: Array, count: int) -> tuple[Array, Array]:
        """The share of a row's error that a mode's quadratic removes, if it has one.

        First for at most `count` of the rows of X at `numbers`, then for the fit's held-out rows.
        """
        manifold = self.detector.modes[mode].manifold
        numbers = numbers[:: len(numbers) // count + 1]
        none = np.empty(0), np.empty(0)
        if len(numbers) and hasattr(self.model, "_prediction_errors"):  # a codec has its own
            sample = self.monitor._rows(X).take(numbers)
            whole = sample[~np.isnan(sample).any(axis=1)]
            errors = self.model._prediction_errors(Rows(whole), count) if len(whole) else None
            held_out = self.model.calibration_
        elif len(numbers) and manifold.decoder is not None:
            found = manifold.errors(picked(self.rows(X), numbers))
            errors = found.pca, found.unguarded
            held_out = manifold.calibration
        else:
            return none
        return _gains(*errors or none), _gains(held_out.spe, held_out.decoded_spe)

    def dominant_column(self, names: list[str] | None = None) -> str | None:
        """A sentence that names the column with most of the variance, if one has."""
        subspace = self.manifold.subspace
        shares = subspace.variances @ subspace.components**2 / (subspace.total_variance or 1)
        shares = self.detector.widen(shares)
        column = int(np.argmax(shares))
        # Halfway from an even share to all of it, since one of two columns always has half.
        if subspace.scale is not None or shares[column] <= (1 + 1 / subspace.d) / 2 + 1e-6:
            return None
        names = names or self.columns
        name = repr(names[column]) if names else column
        return (
            f"Column {name} holds {shares[column]:.0%} of the variance, "
            "so the model sees little of the others."
        )


def _gains(before: Array, after: Array) -> Array:
    """At least 0: where the quadratic would do harm, the guard turns it off."""
    return 1 - np.divide(after, before, out=np.ones(len(after)), where=after < before)
