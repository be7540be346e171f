"""Error against the number of components, on training rows and on held-out rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from quadpca._data.progress import track
from quadpca._data.types import Array
from quadpca.quadratic.estimator import QuadraticPCA
from quadpca.quadratic.manifold import RowErrors
from quadpca.report.monitored import MonitoredModel

EXACT = 1e-12  # of the variance: an error below this is rounding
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
    components: Sequence[int] | Array | None = None,
    groups: Array | None = None,
    **settings: Any,
) -> ErrorCurve:
    """Fit a `QuadraticPCA` at each count, and measure it on training and on held-out rows.

    The quadratic is measured from the scores alone, so that it has exactly PCA's bytes.

    Parameters
    ----------
    train, test : arrays or data frames with the same columns
    components : sequence of int, optional
        The counts to try. The default is a ladder from 1 to 64, as far as `train` allows.
    groups : array of shape (len(train),), optional
        As in `QuadraticPCA.fit`.
    **settings
        For `QuadraticPCA`, such as `scale=True`.

    Returns
    -------
    curve : ErrorCurve
        For `error_against_components`.
    """
    most = max(min(len(train) // 2, train.shape[1] - 1), 1)
    if components is None:
        components = [q for q in _COUNTS if q <= most]
    counts = np.unique(components).tolist()
    if not counts:
        raise ValueError("`components` is empty. Give at least one count, or leave it out.")
    models = [
        QuadraticPCA(q, **settings).fit(train, groups=groups)
        for q in track(counts, "components", len(counts))
    ]
    training, held_out = ([_shares(model, X) for model in models] for X in (train, test))
    return ErrorCurve(models, np.array(counts), *np.transpose(training), *np.transpose(held_out))


def row_errors(model: QuadraticPCA, X: Any) -> RowErrors:
    """Those of a sample of the rows that is large enough for their sums."""
    monitored = MonitoredModel.of(model)
    return monitored.manifold.errors(monitored.windows(X).drawn(_MEASURED_ROWS))


def _shares(model: QuadraticPCA, X: Any) -> Array:
    errors = row_errors(model, X)
    return np.array([errors.pca.sum(), errors.scores_only.sum()]) / (errors.mean.sum() or 1)
