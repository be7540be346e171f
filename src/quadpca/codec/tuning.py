"""Settle on held-out rows how the codes are searched."""

import numpy as np

from quadpca._core.rows import Rows, block_rows
from quadpca._core.subspace import squared_norms
from quadpca._core.types import FLOAT32, Array
from quadpca.codec.encoder import Coded
from quadpca.codec.scheme import Scheme, Tuning

_POWERS = (0.8, 0.0, 0.4, 1.2)  # of the boost that would make the residual unbiased
_DEPTHS = np.array([100, 30, 10, 3, 1])
_COVERED = 0.995
_MARGIN = 1.25  # real queries tend to be less like the rows than held-out rows are


def tune(
    scheme: Scheme, train: Array, labels: Array, test: Array, coded: Coded, personal: Array
) -> Tuning:
    """`personal` is the share of a query's energy on each axis that is not the common mean's."""
    boost = _boost(scheme, train[:: len(train) // 8000 + 1], test, coded, personal)
    step = len(train) // 60_000 + 1
    densities, reaches = _reaches(scheme, train[::step], labels[::step], test[:1000])
    return Tuning(*(values.astype(FLOAT32) for values in (boost, densities, reaches)))


def _boost(scheme: Scheme, queries: Array, base: Array, coded: Coded, personal: Array) -> Array:
    """How much to enlarge the decoded residual in search.

    The least-squares decoder shrinks what is particular to a row towards what its cluster and the
    predictor expect. That lowers the error, but the particular part is what tells neighbours apart.
    """
    wanted = base - coded.centroids - coded.predictions
    kept = np.sum(wanted * coded.residuals, dtype=float) / (squared_norms(wanted).sum() + 1e-30)
    boosts = [1 + (np.clip(kept, 0.5, 1) ** -power - 1) * personal for power in _POWERS]

    def best_rows(Y: Array) -> Array:
        found = Rows(queries).map(lambda V: _ranks(scheme, V, Y).argmax(axis=1), block_rows(len(Y)))
        return np.concatenate(list(found))

    truth, hits = best_rows(base), []
    for boost in boosts:
        estimate = coded.centroids + coded.predictions
        estimate[:, : scheme.coded] += coded.residuals[:, : scheme.coded] * boost
        hits.append(best_rows(estimate) == truth)
    # The first suits most data, so another must beat it clearly.
    lead = np.array(hits, float) - hits[0]
    return boosts[np.argmax(lead.mean(axis=1) - 3 * lead.std(axis=1) / np.sqrt(len(truth)))]


def _reaches(scheme: Scheme, base: Array, labels: Array, queries: Array) -> tuple[Array, Array]:
    depths, centroids = _DEPTHS[len(base) > _DEPTHS], scheme.centroids[:-1]

    def places(V: Array) -> Array:
        """Where the clusters of a query's neighbours, nearest first, stand in its probing order."""
        ranks = _ranks(scheme, V, base)
        top = np.argpartition(ranks, -depths[0], axis=1)[:, -depths[0] :]
        top = np.take_along_axis(top, np.argsort(-np.take_along_axis(ranks, top, 1)), 1)
        standing = np.argsort(np.argsort(-_ranks(scheme, V, centroids)))
        return np.take_along_axis(standing, labels[top], 1)

    found = np.vstack(list(Rows(queries).map(places, 250)))
    needed = np.array([np.quantile(found[:, :depth], _COVERED) + 1 for depth in depths])
    return len(base) / depths, np.minimum(_MARGIN * needed / len(centroids), 1)


def _ranks(scheme: Scheme, queries: Array, Y: Array) -> Array:
    """Larger is nearer, for queries and rows that are both in the frame's coordinates."""
    frame = scheme.frame
    if frame.metric == "l2":
        return frame.with_terms(queries @ Y.T, frame.row_terms(Y))
    V, offsets, _ = frame.queries(frame.restore(queries))
    return frame.with_terms(V @ Y.T + offsets[:, None], frame.row_terms(Y))
