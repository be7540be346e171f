"""Choose, by the recall of held-out rows, how codes are scored in a search."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from quadpca._data.rows import Rows, block_rows
from quadpca._data.types import FLOAT32, Array
from quadpca._linalg.choosing import first_near_best
from quadpca._linalg.subspace import squared_norms
from quadpca.codec.frame import Frame
from quadpca.codec.nearest import least_costs
from quadpca.codec.scheme import Parts, Scheme, Tuning
from quadpca.codec.training_set import SUMMARY_ROWS, TrainingSet

# The first choice in each of these suits most data, so another must beat it by more than noise.
_BOOST_POWERS = (0.4, 0.0, 0.2, 0.6, 0.9)  # 0 leaves the residual as it is, and 1 makes it unbiased
_LENGTH_POWERS = (1.0, 0.8, 0.6, 0.4)  # of a decoded row's length, by which its cosines are divided
_QUERIES = 4000  # training rows that serve as queries
_NEIGHBOURS = 5  # of each query: fewer than a search asks for, since the held-out rows are few


def tune(scheme: Scheme, training: TrainingSet, order: Array, parts: Parts) -> Scheme:
    """The scheme with its boost and its frame's scoring settled.

    `parts` are those of the held-out rows' codes. `order` takes the training set's axes to the
    scheme's order.
    """
    rows = training.test.take(order, axis=1)
    queries = training.train[:: len(training.train) // _QUERIES + 1].take(order, axis=1)
    truth = _neighbours(scheme.frame, queries, rows)

    def recalls(option: Scheme) -> Array:
        hits = _neighbours(option.frame, queries, option.estimate(parts))
        return np.any(hits[:, None] == truth[..., None], axis=2).mean(axis=1)

    particular = (training.variances / (training.variances + training.common))[
        order[: scheme.coded]
    ]
    tunings = _tunings(rows, parts, particular)
    scheme = replace(scheme, tuning=tunings[0])
    if scheme.frame.metric == "cosine":
        # Decoding shortens a row's offset from the mean, but not the mean itself. If the mean is
        # large, dividing by the whole decoded length overcorrects, and puts badly coded rows first.
        frames = [replace(scheme.frame, power=power) for power in _LENGTH_POWERS]
        scheme = _best([replace(scheme, frame=frame) for frame in frames], recalls)
    scheme = _best([replace(scheme, tuning=tuning) for tuning in tunings], recalls)
    estimates = scheme.estimate(parts)[:SUMMARY_ROWS]
    return replace(scheme, frame=scheme.frame.calibrated(rows[:SUMMARY_ROWS], estimates))


def _tunings(rows: Array, parts: Parts, particular: Array) -> list[Tuning]:
    """The factors by which a search might enlarge the decoded residual.

    The least-squares decoder shrinks what is particular to a row towards what its path and the
    predictor expect. That lowers the error, but the particular part is what tells neighbours apart.
    `particular` is the share of a query's energy on each axis that is not common to all queries.
    """
    wanted = rows - parts.centroids - parts.shared - parts.predictions
    shrinkage = np.sum(wanted * parts.residuals, dtype=float) / (
        squared_norms(wanted).sum() + 1e-30
    )
    boosts = (
        1 + (np.clip(shrinkage, 0.5, 1) ** -power - 1) * particular for power in _BOOST_POWERS
    )
    return [Tuning(boost.astype(FLOAT32)) for boost in boosts]


def _best(options: list[Scheme], recalls: Callable[[Scheme], Array]) -> Scheme:
    return options[first_near_best([-recalls(option) for option in options], standard_errors=2)]


def _neighbours(frame: Frame, queries: Array, Y: Array) -> Array:
    """The numbers of the rows of Y that rank highest for each query."""
    count, no_costs = min(_NEIGHBOURS, len(Y)), np.zeros(len(Y), FLOAT32)

    def best(V: Array) -> Array:
        return least_costs(frame.ranks(V, Y).astype(FLOAT32, copy=False), no_costs, count)

    return np.vstack(list(Rows(queries).map(best, block_rows(len(Y), least=1024))))
