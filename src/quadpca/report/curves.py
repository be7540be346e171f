"""Error against the number of components, on training rows and on held-out rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from quadpca._data.progress import track
from quadpca._data.rows import Rows
from quadpca._data.types import Array
from quadpca._linalg.subspace import squared_norms
from quadpca.quadratic.estimator import QuadraticPCA

_COUNTS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64)
_MEASURED_ROWS = 5000


@dataclass(frozen=True)
class ErrorCurve:
    """Squared errors as shares of the variance, one for each of `models`."""

    models: list[QuadraticPCA]
    components: Array
    pca_training: Array
    quadratic_training: Array
    pca_held_out: Array
    quadratic_held_out: Array


def error_curve(
    train: Any,
    test: Any,
    components: Sequence[int] | None = None,
    groups: Array | None = None,
    **settings: Any,
) -> ErrorCurve:
    """Fit a `QuadraticPCA` with these `settings` at each count, and measure it on both parts.

    The quadratic is measured from the scores alone, so that it has exactly PCA's bytes.
    """
    most = max(min(len(train) // 2, train.shape[1] - 1), 1)
    counts = sorted(components or [q for q in _COUNTS if q <= most])
    models, rows = [], []
    for q in track(counts, "components", len(counts)):
        models.append(QuadraticPCA(q, **settings).fit(train, groups=groups))
        parts = [row_errors(models[-1], X[:: len(X) // _MEASURED_ROWS + 1]) for X in (train, test)]
        rows.append(
            [
                p[name].sum() / (p["mean"].sum() or 1)
                for p in parts
                for name in ("PCA", "scores only")
            ]
        )
    return ErrorCurve(models, np.array(counts), *np.transpose(rows))


def row_errors(model: QuadraticPCA, X: Any) -> dict[str, Array]:
    """Each row's squared error under each decoder, over its observed cells, in scaled units."""
    manifold, rows = model._as_manifold(), model._rows(X)
    T, gains = manifold.encode(rows)
    seen = manifold.preprocessing(rows.read())
    unit = 1 if model.scale_ is None else model.scale_

    def errors(rebuilt: Array) -> Array:
        return squared_norms(np.where(np.isnan(seen), 0, (seen - rebuilt) / unit))

    decoders = {"PCA": 0 * gains, "unguarded": 0 * gains + 1, "scores only": None, "guarded": gains}
    by_decoder = {name: errors(manifold.decode(Rows(T), g)) for name, g in decoders.items()}
    return {"mean": errors(model.mean_), **by_decoder}
