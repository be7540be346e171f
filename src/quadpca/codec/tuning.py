"""Settle on held-out rows how the codes are scored in a search."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from quadpca._data.types import FLOAT32, Array
from quadpca._linalg.choosing import first_near_best
from quadpca._linalg.neighbours import top_k
from quadpca._linalg.subspace import squared_norms
from quadpca.codec.frame import Frame
from quadpca.codec.sample import TrainingSet
from quadpca.codec.scheme import Parts, Scheme, Tuning

# The first of each suits most data, so another must beat it by more than noise.
_BOOST_POWERS = (0.4, 0.0, 0.2, 0.6, 0.9)  # of the boost that would make the residual unbiased
_LENGTH_POWERS = (1.0, 0.8, 0.6, 0.4)
_QUERIES = 4000
_JUDGED = 5  # neighbours of each query, among the few held-out rows


def tune(scheme: Scheme, sample: TrainingSet, order: Array, parts: Parts) -> Scheme:
    """`parts` are of the held-out rows' codes, and `order` is the scheme's of the sample's axes."""
    rows = sample.test.take(order, axis=1)
    queries = sample.train[:: len(sample.train) // _QUERIES + 1].take(order, axis=1)
    truth = _neighbours(scheme.frame, queries, rows)

    def recalls(option: Scheme) -> Array:
        found = _neighbours(option.frame, queries, option.estimate(parts))
        return np.any(found[:, None] == truth[..., None], axis=2).mean(axis=1)

    personal = (sample.variances / (sample.variances + sample.common))[order[: scheme.coded]]
    tunings = _tunings(rows, parts, personal)
    scheme = replace(scheme, tuning=tunings[0])
    if scheme.frame.metric == "cosine":
        # Decoding shortens a row's offset from the mean, and not the mean. Where the mean is
        # large, dividing by the whole length overdoes the cure and puts badly coded rows first.
        frames = [replace(scheme.frame, power=power) for power in _LENGTH_POWERS]
        scheme = _best([replace(scheme, frame=frame) for frame in frames], recalls)
    scheme = _best([replace(scheme, tuning=tuning) for tuning in tunings], recalls)
    return replace(scheme, frame=scheme.frame.calibrated(rows, scheme.estimate(parts)))


def _tunings(rows: Array, parts: Parts, personal: Array) -> list[Tuning]:
    """Factors by which search might enlarge the decoded residual.

    The least-squares decoder shrinks what is particular to a row towards what its path and the
    predictor expect. That lowers the error, but the particular part is what tells neighbours apart.
    `personal` is the share of a query's energy on each axis that is not common to all queries.
    """
    wanted = rows - parts.centroids - parts.shared - parts.predictions
    kept = np.sum(wanted * parts.residuals, dtype=float) / (squared_norms(wanted).sum() + 1e-30)
    boosts = (1 + (np.clip(kept, 0.5, 1) ** -power - 1) * personal for power in _BOOST_POWERS)
    return [Tuning(boost.astype(FLOAT32)) for boost in boosts]


def _best(options: list[Scheme], recalls: Callable[[Scheme], Array]) -> Scheme:
    return options[first_near_best([-recalls(option) for option in options], standard_errors=2)]


def _neighbours(frame: Frame, queries: Array, Y: Array) -> Array:
    return top_k(queries, lambda V: frame.ranks(V, Y), len(Y), min(_JUDGED, len(Y)))
