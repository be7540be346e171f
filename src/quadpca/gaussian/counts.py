"""Choose the number of components by the likelihood of held-out rows."""

import numpy as np

from quadpca._data.rows import Rows
from quadpca._data.types import FLOAT64, Array
from quadpca._linalg.choosing import first_near_best
from quadpca._linalg.folds import LEAST_HELD_OUT, Fold, choose_held_out
from quadpca._linalg.spectrum import Spectrum
from quadpca._linalg.subspace import squared_norms
from quadpca.gaussian.distribution import least_noise
from quadpca.gaussian.em import Stopping, converge, starting_point
from quadpca.gaussian.mixture import Mixture

ROUGHLY = Stopping(max_iter=30, tol=1e-3)  # enough to rank fits, whose gaps are far wider
_FIRST_TRY = 8
_ROOM = 0.8  # a best count past this share of those tried may have better ones beyond it
_HIDDEN = 0.05  # of the cells: so few that the rows stay like those to be filled
_CLEARLY_LESS = 0.1  # of the squared error of fills; on digits, chance moves it by half of that


def likeliest_count(folds: list[Fold], d: int) -> int:
    """Every q at once: along the principal axes, the likelihood is a running sum."""
    most = min((min(fold.spectrum.rows.n - 2, d - 1) for fold in folds), default=0)
    if most < 2:
        return 1
    return first_near_best(np.vstack([_losses(fold, most, d) for fold in folds]).T) + 1


def _losses(fold: Fold, most: int, d: int) -> Array:
    """−2 × each held-out row's log-likelihood, but for a constant, at each q from 1 to `most`."""
    variances = fold.spectrum.variances
    floor = max(least_noise(variances[0]), fold.spectrum.noise_floor)
    n_discarded = d - np.arange(1, most + 1)
    noise = np.maximum(_sums_after(variances)[:most] / n_discarded, floor)
    kept = np.maximum(variances[:most], floor)
    T, E = fold.subspace(most).split(fold.test.astype(FLOAT64))
    residuals = _sums_after(np.column_stack([T**2, squared_norms(E)]))
    inside = np.cumsum(T**2 / kept + np.log(kept), axis=1)
    return inside + residuals / noise + n_discarded * np.log(noise)


def _sums_after(values: Array) -> Array:
    """For each entry of a row but the last, the sum of those after it, with nothing cancelled."""
    return np.cumsum(values[..., :0:-1], axis=-1)[..., ::-1]


def likeliest_count_with_gaps(X: Array, start: Spectrum, groups: Array | None, seed: int) -> int:
    """Fit generously, score each truncation on held-out rows, and widen until one is enough."""
    held_out = choose_held_out(start.rows, start.subspace(1), groups, seed=seed)
    if not held_out:
        return 1
    train = Rows(np.delete(X, held_out[0], axis=0), allow_nan=True)
    test = X[held_out[0][:LEAST_HELD_OUT]]
    limit = max(min(train.n - 2, most_with_gaps(X)), 1)
    most = min(_FIRST_TRY, limit)
    while True:
        fitted, _ = converge(train, Mixture.of(starting_point(start, most)), ROUGHLY)
        best, _ = likeliest_truncation([fitted], [test])
        if best < _ROOM * most or most == limit:
            break
        most = min(2 * most, limit)
    safe = _safe_with_gaps(X)
    return best if best <= safe else _better_filler(fitted, (safe, best), test, seed)


def _better_filler(fitted: Mixture, counts: tuple[int, int], test: Array, seed: int) -> int:
    """The first count, unless the second fills hidden cells clearly better.

    A law that EM has invented raises the likelihood even of held-out rows, but not their fills.
    """
    hidden = np.where(np.random.default_rng(seed).random(test.shape) < _HIDDEN, np.nan, test)
    fills = [fitted.leading(q).impute(hidden) for q in counts]
    errors = np.nansum((np.array(fills) - test) ** 2, axis=2)
    return counts[first_near_best(errors, slack=_CLEARLY_LESS * errors[0].mean())]


def most_with_gaps(X: Array) -> int:
    """The most components that rows with these gaps can pin down.

    With more, EM gains likelihood by inventing laws over many columns, which only complete rows
    could refute. On digits with 20% of cells missing, q = 48 fills worse than the column means.
    """
    d, usual = X.shape[1], np.isnan(X).sum() / len(X)
    return max(min(int(d - 3 * usual), d - 1), _safe_with_gaps(X))


def _safe_with_gaps(X: Array) -> int:
    """Half of a row's observed cells, unless enough rows are complete to refute any law."""
    d = X.shape[1]
    n_gaps = np.isnan(X).sum(axis=1)
    return d - 1 if np.sum(n_gaps == 0) >= 2 * d else max(int((d - n_gaps.mean()) / 2), 1)


def likeliest_truncation(fits: list[Mixture], tests: list[Array]) -> tuple[int, Array]:
    """How many components of these fits to keep, and then the loss of each of their test rows."""
    counts = np.unique(np.geomspace(1, fits[0].q, 48).round()).astype(int)  # all up to a dozen
    losses = [held_out_losses([fit.leading(q) for fit in fits], tests) for q in counts]
    best = first_near_best(losses)
    return int(counts[best]), losses[best]


def held_out_losses(fits: list[Mixture], tests: list[Array]) -> Array:
    """Minus the log-likelihood of each fit's test rows, fold after fold."""
    return -np.concatenate(list(map(Mixture.log_likelihoods, fits, tests)))
