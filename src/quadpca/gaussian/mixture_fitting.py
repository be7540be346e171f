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
from quadpca.gaussian.counts import held_out_losses, likeliest_truncation
from quadpca.gaussian.em import Stopping
from quadpca.gaussian.fitting import calibrate_gaussian, fit_gaussian, sample_with_groups
from quadpca.gaussian.mixture import Mixture
from quadpca.gaussian.starts import SPARE_ROWS, MixtureSample

MOST_MIXTURES = 32
# The numbers of Gaussians that are tried. Among many, one more makes too little difference to test.
_COUNTS = (1, 2, 3, 4, 5, 6, 7, 8, 12, 16, 24, 32, 48, 64, 96, 128)
_PATIENCE = 2  # the search ends when this many counts in a row fail, as one may have a poor start
_RANKING = Stopping(max_iter=30, tol=1e-3)  # mixtures differ by far more than later steps would add
_HELD_OUT_ROWS = 300  # a Gaussian that is worth having shows its gain on this few
_ROWS_PER_COMPONENT = 4  # for a Gaussian of average size, so that smaller ones have enough too


@dataclass(frozen=True)
class MixtureFit:
    """What a `MixturePCA` stores."""

    mixture: Annotated[Mixture, Key("mixture")]
    calibrations: Annotated[list[Calibration], Key("held_out")]  # of each Gaussian's own rows
    log_likelihoods: Annotated[Array, Key("log_likelihoods")]  # of each EM iteration


def fit_mixture(
    rows: Rows,
    n_mixtures: int | None,
    n_components: float | None,
    groups: Array | None,
    stopping: Stopping,
    seed: int,
    most: int = MOST_MIXTURES,
) -> MixtureFit:
    """Fit a mixture. A size that is None is chosen on held-out rows, up to `most` Gaussians."""
    X, groups = sample_with_groups(rows, groups, seed)
    # One Gaussian supplies the first q and the starts' fills, for which a loose fit will do.
    loosely = Stopping(max_iter=1000, tol=1e-2)
    single = fit_gaussian(Rows(X, allow_nan=True), n_components, groups, loosely, seed).gaussian
    sample = MixtureSample.of(X, single, seed)
    # d − 1 components give a Gaussian any covariance, and leave it an axis to measure its noise on.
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


def _choose_size(
    sample: MixtureSample, counts: list[int], q: int, may_lower_q: bool, groups: Array | None
) -> Mixture | None:
    """The smallest mixture that no larger one clearly beats, as fitted without one fold.

    It is None if there are too few rows to hold any out. `counts` are the numbers of Gaussians to
    try. More Gaussians need no more components each, so each count starts from the last one's q.
    """
    # A group may be unlike all the others, so each group is held out in its turn.
    least = _HELD_OUT_ROWS if groups is None else sample.rows.n
    held_out = choose_held_out(sample.rows, None, groups, least, sample.seed)
    trains = [sample.take(np.delete(np.arange(sample.rows.n), fold)) for fold in held_out]
    n_distinct = min((len(train.distinct) for train in trains), default=0)
    if n_distinct < q + 2:
        return None
    tests = [sample.rows.take(fold) for fold in held_out]
    fits: list[Mixture | None] = [None] * len(trains)
    candidates: list[Mixture] = []
    candidate_losses: list[Array] = []
    best = 0
    for count in counts:
        if may_lower_q and count > 1:
            q = max(min(q, n_distinct // count // _ROWS_PER_COMPONENT), 1)
        if candidates and n_distinct < count * (q + SPARE_ROWS):
            break
        latest = [
            train.settle(train.rows, train.start(count, q, earlier), _RANKING)[0]
            for train, earlier in zip(trains, fits, strict=True)
        ]
        if may_lower_q:
            q, losses = likeliest_truncation(latest, tests)
        else:
            losses = held_out_losses(latest, tests)
        if groups is not None:  # a group's rows are alike, so each group counts as one observation
            _, members = np.unique(groups[np.concatenate(held_out)], return_inverse=True)
            losses = np.bincount(members, losses)
        fits = list(latest)
        candidates.append(max(latest, key=len).leading(q))
        candidate_losses.append(losses)
        best = first_near_best(candidate_losses)
        if len(candidates) - 1 - best >= _PATIENCE:
            break
    return candidates[best]


def _in_order(mixture: Mixture, q: int) -> Mixture:
    """The same mixture as users see it, with the commonest Gaussian first.

    Each W is padded with zeros to q columns, which lie along the Gaussian's principal axes.
    """
    padding = ((0, 0), (0, q - mixture.q))
    padded = tuple(replace(each, W=np.pad(each.W, padding)) for each in mixture.gaussians)
    return Mixture(mixture.shares, padded).leading(q).only(np.argsort(-mixture.shares))


def _subgroups(groups: Array | None, chosen: Array) -> Array | None:
    """The groups of the `chosen` rows, or None if they are all in one, which cannot be held out."""
    return groups[chosen] if groups is not None and np.ptp(groups[chosen]) else None
