"""The fit of a mixture: its size on held-out rows, a start on a sample, then EM on every row."""

from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np

from quadpca._data.rows import Rows
from quadpca._data.types import Array
from quadpca._format.schema import Key
from quadpca._linalg.calibration import Calibration
from quadpca._linalg.choosing import first_near_best
from quadpca._linalg.folds import choose_held_out
from quadpca.gaussian.counts import ROUGHLY, held_out_losses, likeliest_truncation
from quadpca.gaussian.distribution import Gaussian
from quadpca.gaussian.em import Stopping
from quadpca.gaussian.fitting import (
    calibrate_gaussian,
    fit_gaussian,
    sample_with_groups,
)
from quadpca.gaussian.mixture import Mixture
from quadpca.gaussian.starts import SPARE_ROWS, Sample

MOST_MIXTURES = 32
_COUNTS = (1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 16, 20, 24, 32, 48, 64, 96, 128)
_PATIENCE = 2  # counts that must fail in a row, since one may fail by a poor start
_HELD_OUT = 300  # rows; a Gaussian worth having gains enough on each to show in so few
_ROWS_PER_COMPONENT = 4  # of a Gaussian of average size; smaller ones need room too


@dataclass(frozen=True)
class MixtureFit:
    mixture: Annotated[Mixture, Key("mixture")]
    calibrations: Annotated[list[Calibration], Key("held_out")]  # of each Gaussian's own rows
    log_likelihoods: Annotated[Array, Key("log_likelihoods")]  # of each EM iteration


@dataclass(frozen=True)
class Candidate:
    """A size of mixture, as it fared on held-out rows."""

    mixture: Mixture  # fitted without one of the folds
    losses: Array  # of each held-out row, or group


def fit_mixture(
    rows: Rows,
    n_mixtures: int | None,
    n_components: float | None,
    groups: Array | None,
    *,
    most: int = MOST_MIXTURES,
    max_iter: int = 1000,
    tol: float = 1e-3,
    seed: int = 0,
) -> MixtureFit:
    """A count of None is chosen on held-out rows, with at `most` so many Gaussians."""
    stopping = Stopping(max_iter, tol)
    X, groups = sample_with_groups(rows, groups, seed)
    single = _single_gaussian(X, n_components, groups, seed)
    sample = Sample.of(X, single, seed)
    # With d − 1 components a Gaussian can have any covariance, and it still has noise to measure.
    q = max(min(single.q, rows.d - 1), 1)

    count, chosen = n_mixtures or 1, None
    if n_mixtures is None or n_components is None:
        counts = [n_mixtures] if n_mixtures else [*(k for k in _COUNTS if k < most), most]
        chosen = _choose_size(sample, counts, q, n_components is None, groups)
    if chosen is not None:
        count, q = n_mixtures or len(chosen), chosen.q

    mixture, log_likelihoods = sample.settle(rows, sample.start(count, q, chosen), stopping)
    stopping.warn_if_cut_short(log_likelihoods)
    mixture = _in_order(mixture, q if n_components is None else single.q)

    labels = sample.labels(mixture)
    calibrations = [
        calibrate_gaussian(gaussian, X[labels == k], _subgroups(groups, labels == k), seed)
        for k, gaussian in enumerate(mixture.gaussians)
    ]
    return MixtureFit(mixture, calibrations, log_likelihoods)


def _single_gaussian(
    X: Array, n_components: float | None, groups: Array | None, seed: int
) -> Gaussian:
    """It gives only a first q and the starts' fills, so a loose fit will do."""
    rows = Rows(X, allow_nan=True)
    return fit_gaussian(rows, n_components, groups, max_iter=1000, tol=1e-2, seed=seed).gaussian


def _choose_size(
    sample: Sample, counts: list[int], q: int, may_lower_q: bool, groups: Array | None
) -> Mixture | None:
    """The smallest mixture that no larger one clearly beats, or None with no row to hold out.

    More Gaussians need no more components each, so each count starts from the last one's q.
    """
    # A group may be unlike all others, so every one of them takes its turn.
    least = _HELD_OUT if groups is None else sample.rows.n
    held_out = choose_held_out(sample.rows, None, groups, least, sample.seed)
    trains = [sample.take(np.delete(np.arange(sample.rows.n), fold)) for fold in held_out]
    n_distinct = min((len(train.distinct) for train in trains), default=0)
    if n_distinct < q + 2:
        return None
    tests = [sample.rows.take(fold) for fold in held_out]
    fits: list[Mixture | None] = [None] * len(trains)
    candidates: list[Candidate] = []
    best = 0
    for count in counts:
        if may_lower_q and count > 1:
            q = max(min(q, n_distinct // count // _ROWS_PER_COMPONENT), 1)
        if candidates and n_distinct < count * (q + SPARE_ROWS):
            break
        latest = [
            train.settle(train.rows, train.start(count, q, earlier), ROUGHLY)[0]
            for train, earlier in zip(trains, fits, strict=True)
        ]
        if may_lower_q:
            q, losses = likeliest_truncation(latest, tests)
        else:
            losses = held_out_losses(latest, tests)
        if groups is not None:  # a group's rows are alike, so only groups count as evidence
            _, members = np.unique(groups[np.concatenate(held_out)], return_inverse=True)
            losses = np.bincount(members, losses)
        fits = list(latest)
        candidates.append(Candidate(max(latest, key=len).leading(q), losses))
        best = first_near_best([candidate.losses for candidate in candidates])
        if len(candidates) - 1 - best >= _PATIENCE:
            break
    return candidates[best].mixture


def _in_order(mixture: Mixture, q: int) -> Mixture:
    """The commonest Gaussian first, each along its principal axes, with q columns in W."""
    padding = ((0, 0), (0, q - mixture.q))
    padded = tuple(replace(each, W=np.pad(each.W, padding)) for each in mixture.gaussians)
    return Mixture(mixture.shares, padded).leading(q).only(np.argsort(-mixture.shares))


def _subgroups(groups: Array | None, chosen: Array) -> Array | None:
    """The groups of some rows, or None if there are too few to hold one out."""
    return groups[chosen] if groups is not None and np.ptp(groups[chosen]) else None
