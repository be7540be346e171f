"""Pick the model that fills a table's gaps best."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from quadpca._data.inputs import as_rows
from quadpca._data.rows import Rows
from quadpca._data.types import Array
from quadpca.gaussian.fitting import column_means
from quadpca.gaussian.probabilistic import ProbabilisticPCA
from quadpca.quadratic.estimator import QuadraticPCA

_SAMPLE_VALUES = 2**22
_HIDDEN_SHARE = 0.1
_MOST_CURVED = 24


@dataclass(frozen=True)
class Imputer:
    fill: Callable[[Array], Any]
    method: str
    components: int


def saved_imputer(model: Any, X: Any) -> Imputer:
    if not isinstance(model, QuadraticPCA | ProbabilisticPCA):
        raise ValueError(f"A {type(model).__name__} cannot impute. Use `quadpca fit --components`.")
    as_rows(X, model.n_features_in_)
    model.__dict__.pop("feature_names_in_", None)  # matched already, and batches have none
    return Imputer(model.impute, type(model).__name__, model.n_components_)


def choose_imputer(X: Any, n_components: int | None, scale: bool) -> Imputer:
    """Probabilistic PCA, or a quadratic model if that predicts cells hidden from both fits better.

    A curve needs fewer components than the plane that holds it, so smaller counts are tried too.
    """
    rows = replace(as_rows(X), allow_nan=True)
    means, _ = column_means(rows)
    data = rows.sample(max(_SAMPLE_VALUES // rows.d, 2000)).astype(float)
    data[0] = np.where(np.isnan(data).all(axis=0), means, data[0])
    spread = np.nanstd(data, axis=0)
    unit = np.where(spread > 0, spread, 1) if scale else 1
    data /= unit
    hidden = np.random.default_rng(0).random(data.shape) < _HIDDEN_SHARE
    hidden[np.argmax(~np.isnan(data), axis=0), np.arange(rows.d)] = False  # empty no column
    fewer = np.where(hidden, np.nan, data)

    best: Any = ProbabilisticPCA(n_components, tol=1e-3).fit(fewer)
    counts = {n_components or max(best.n_components_ // part, 1) for part in (1, 2, 4)}
    rivals = [
        QuadraticPCA(q).fit(fewer) for q in sorted(counts) if q <= _MOST_CURVED and q < rows.d
    ]
    candidates = [best, *(rival for rival in rivals if rival.curve_fills_gaps_)]
    best = min(candidates, key=lambda model: np.nansum((model.impute(fewer) - data) ** 2))
    best.set_params(n_components=best.n_components_).fit(data)

    def fill(batch: Array) -> Array:
        block = Rows(batch, allow_nan=True).read()
        return np.where(np.isnan(block), best.impute(block / unit) * unit, block).astype(
            block.dtype
        )

    return Imputer(fill, type(best).__name__, best.n_components_)
