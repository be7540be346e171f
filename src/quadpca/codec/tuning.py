"""Settle on held-out rows how the codes are searched."""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

import numpy as np

from quadpca._data.types import FLOAT32, Array
from quadpca._linalg.neighbours import top_k
from quadpca._linalg.subspace import squared_norms
from quadpca.codec.encoder import Coded
from quadpca.codec.frame import Frame
from quadpca.codec.scheme import Scheme, Tuning

Option = TypeVar("Option")

_BOOST_POWERS = (0.6, 0.0, 0.3, 0.9)  # of the boost that would make the residual unbiased
_LENGTH_POWERS = (1.0, 0.8, 0.6, 0.4)
_JUDGED = 5  # neighbours of each query, by which settings are chosen
_DEPTHS = np.array([100, 30, 10, 3, 1])
_MISSED = 0.005  # of a query's neighbours may lie outside the clusters that it probes
_MARGIN = 1.25  # real queries tend to be less like the rows than held-out rows are


def tune(
    scheme: Scheme, train: Array, labels: Array, test: Array, coded: Coded, personal: Array
) -> Scheme:
    """`personal` is the share of a query's energy on each axis that is not the common mean's."""
    frame, queries, k = scheme.frame, train[:: len(train) // 5000 + 1], min(_JUDGED, len(test))
    truth = _neighbours(frame, queries, test, k)

    def recalls(frame: Frame, boost: Array) -> Array:
        estimate = coded.centroids + coded.shared + coded.predictions
        estimate[:, : len(boost)] += coded.residuals[:, : len(boost)] * boost
        found = _neighbours(frame, queries, estimate, k)
        return np.sum(found[:, None] == truth[..., None], axis=(1, 2)) / k

    boosts = _boosts(test, coded, personal)
    if frame.metric == "cosine":
        # Decoding shortens a row's offset from the mean, and not the mean. Where the mean is
        # large, dividing by the whole length overdoes the cure and puts badly coded rows first.
        frames = [replace(frame, power=power) for power in _LENGTH_POWERS]
        frame, _ = _best(frames, lambda frame: recalls(frame, boosts[0]))
    boost, recall = _best(boosts, lambda boost: recalls(frame, boost))

    # Coarse codes would often have ranked a neighbour in a far cluster too low anyway.
    missed, step = _MISSED / max(recall, 0.65), len(train) // 60_000 + 1
    sample = train[::step], labels[::step]
    reaches = _reaches(frame, scheme.centroids[:-1], *sample, test[:1000], missed)
    tuning = Tuning(*(values.astype(FLOAT32) for values in (boost, *reaches)))
    return replace(scheme, frame=frame, tuning=tuning)


def _boosts(rows: Array, coded: Coded, personal: Array) -> list[Array]:
    """Factors by which search might enlarge the decoded residual.

    The least-squares decoder shrinks what is particular to a row towards what its cluster and the
    predictor expect. That lowers the error, but the particular part is what tells neighbours apart.
    """
    wanted = rows - coded.centroids - coded.shared - coded.predictions
    kept = np.sum(wanted * coded.residuals, dtype=float) / (squared_norms(wanted).sum() + 1e-30)
    return [1 + (np.clip(kept, 0.5, 1) ** -power - 1) * personal for power in _BOOST_POWERS]


def _best(options: list[Option], recalls: Callable[[Option], Array]) -> tuple[Option, float]:
    """With its recall. The first suits most data, so another must beat it by more than noise."""
    found = np.array([recalls(option) for option in options])
    lead = found - found[0]
    best = np.argmax(lead.mean(axis=1) - 2 * lead.std(axis=1) / np.sqrt(lead.shape[1]))
    return options[best], found[best].mean()


def _reaches(
    frame: Frame, centroids: Array, base: Array, labels: Array, queries: Array, missed: float
) -> tuple[Array, Array]:
    depths = _DEPTHS[len(base) > _DEPTHS]
    # Where the clusters of a query's neighbours, nearest first, stand in its probing order.
    standing = np.argsort(_neighbours(frame, queries, centroids, len(centroids)))
    found = np.take_along_axis(standing, labels[_neighbours(frame, queries, base, depths[0])], 1)
    needed = np.array([np.quantile(found[:, :depth], 1 - missed) + 1 for depth in depths])
    return len(base) / depths, np.minimum(_MARGIN * needed / len(centroids), 1)


def _neighbours(frame: Frame, queries: Array, Y: Array, k: int) -> Array:
    """The k nearest rows, nearest first, for queries and rows in the frame's coordinates."""
    return top_k(queries, lambda V: frame.ranks(V, Y), len(Y), k)
