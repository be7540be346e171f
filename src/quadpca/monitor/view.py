"""Any fitted model as reports and plots see it. Nothing above this module reads private parts."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from quadpca._data.rows import Rows
from quadpca.monitor.monitor import Monitor
from quadpca.quadratic.manifold import Manifold
from quadpca.quadratic.preprocessing import NO_PREPROCESSING, Preprocessing


@dataclass(frozen=True)
class View:
    """A model's surface, the rows as that surface takes them, and its alarms."""

    monitor: Monitor  # the model itself, or a monitor over it

    @classmethod
    def of(cls, model: Any) -> Self:
        """From any fitted estimator, codec or index."""
        return cls(model if isinstance(model, Monitor) else Monitor.from_model(model))

    @property
    def manifold(self) -> Manifold:
        """The surface, which takes what `rows` gives. Of several modes, the commonest one's."""
        self.monitor._require_fit()
        return replace(self.monitor._manifold, preprocessing=NO_PREPROCESSING)

    @property
    def preprocessing(self) -> Preprocessing:
        """The steps that `rows` applies."""
        return self.monitor._manifold.preprocessing

    @property
    def columns(self) -> list[str] | None:
        """A name for each column of `rows`, if the model was fitted with names."""
        names = self.monitor._names
        if names is None:
            return None
        lags = range(1, self.monitor.lags + 1)
        return names + [f"{name} (lag {lag})" for lag in lags for name in names]

    def rows(self, X: Any) -> Rows:
        """X, checked, preprocessed and lagged. Gaps are still NaN."""
        return self.monitor._seen(self.monitor._rows(X))[0]

    def dominant_column(self) -> str | None:
        """A sentence that names the column with most of the variance, if one has."""
        subspace = self.manifold.subspace
        shares = subspace.variances @ subspace.components**2 / (subspace.total_variance or 1)
        column = int(np.argmax(shares))
        # Halfway from an even share to all of it, since one of two columns always has half.
        if subspace.scale is not None or shares[column] <= (1 + 1 / subspace.d) / 2 + 1e-6:
            return None
        name = repr(self.columns[column]) if self.columns else column
        return (
            f"Column {name} holds {shares[column]:.0%} of the variance, "
            "so the model sees little of the others."
        )
