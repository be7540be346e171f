"""Choose the number of components by the likelihood of held-out rows."""

from dataclasses import dataclass

import numpy as np

from quadpca._data.rows import Rows
from quadpca._data.sources import dense
from quadpca._data.types import FLOAT64, Array
from quadpca._linalg.choosing import first_near_best
from quadpca._linalg.folds import LEAST_HELD_OUT, Fold, choose_held_out
from quadpca._linalg.spectrum import Spectrum
from quadpca._linalg.subspace import squared_norms
from quadpca.gaussian.distribution import Gaussian, least_noise
from quadpca.gaussian.em import Stopping, condensed, converge, noise_floor, starting_point
from quadpca.gaussian.mixture import Mixture

ROUGHLY = Stopping(max_iter=30, tol=1e-3)  # enough to rank fits, whose gaps are far wider
_HELD_OUT_CELLS = 4000  # with fewer in one fold, more folds are fitted
_PRICE = 0.03  # of the fills' squared error: what twice the components must gain
_LEAST_TRIED = 8  # components: too few of them can fill as badly as one does
_CLOSE = 1 / 8  # of the best count: the error is flat over such a step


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
    T, E = fold.subspace(most).split(dense(fold.test.read()).astype(FLOAT64))
    residuals = _sums_after(np.column_stack([T**2, squared_norms(E)]))
    inside = np.cumsum(T**2 / kept + np.log(kept), axis=1)
    return inside + residuals / noise + n_discarded * np.log(noise)


def _sums_after(values: Array) -> Array:
    """For each entry of a row but the last, the sum of those after it, with nothing cancelled."""
    return np.cumsum(values[..., :0:-1], axis=-1)[..., ::-1]


@dataclass(frozen=True)
class _Candidate:
    fits: list[Gaussian]  # one for each fold
    loss: float  # the squared error of the held-out fills
    widening: float


def best_filler(
    X: Array, start: Spectrum, groups: Array | None, seed: int
) -> tuple[Gaussian, float]:
    """A rough fit with the fewest components that fill held-out cells about as well as any do.

    Each cell of a held-out row is filled from the others. The likelihood of whole rows is no guide:
    with gaps, spurious correlations among many columns raise it without improving the fills.
    `start` is the spectrum of X with its gaps at the columns' means.

    With it comes the factor by which its variances must grow, for 95% intervals to cover so many.
    """
    enough = _HELD_OUT_CELLS * len(X) // np.isfinite(X).sum()
    least = int(max(enough, min(len(X) // 8, LEAST_HELD_OUT), 1))
    held_out = choose_held_out(Rows(X, allow_nan=True), None, groups, least, seed)
    trains = [condensed(Rows(np.delete(X, fold, axis=0), allow_nan=True)) for fold in held_out]
    most = min(len(X) - max(map(len, held_out), default=len(X)) - 2, X.shape[1] - 1)
    if most < 2:
        return starting_point(start, 1), 1.0
    units = 1 if start.scale is None else start.scale
    candidates: dict[int, _Candidate] = {}  # by their count

    def cheapest() -> int:
        return min(candidates, key=lambda q: candidates[q].loss * (1 + _PRICE) ** np.log2(q))

    def best_after_fitting(starts: list[Gaussian]) -> int:
        fits = [
            converge(train, Mixture.of(first), ROUGHLY, noise_floor(start))[0].gaussians[0]
            for first, train in zip(starts, trains, strict=True)
        ]
        tests = [X[fold[:LEAST_HELD_OUT]] for fold in held_out]
        errors, variances = np.concatenate(list(map(Gaussian.leave_one_out, fits, tests)), axis=1)
        widening = max(float(np.nanquantile(errors**2 / variances, 0.95)) / 1.96**2, 1.0)
        candidates[fits[0].q] = _Candidate(fits, float(np.nansum((errors / units) ** 2)), widening)
        return cheapest()

    # Double the count until that stops helping.
    q = best = 0
    while q < min(max(2 * best, _LEAST_TRIED), most):
        q = min(max(2 * q, 1), most)
        best = best_after_fitting([starting_point(start, q)] * len(trains))
    # Too many components can fill well until EM goes further, so the best must hold up then too.
    early = candidates[best]
    best_after_fitting(early.fits)
    candidates[best] = max(early, candidates[best], key=lambda candidate: candidate.loss)
    best = cheapest()

    # Then halve the gaps on both sides of the best. Each count starts from a larger fit, since EM
    # from `start` can miss a weak axis.
    tried = {0, q}
    while True:
        below = max(q for q in tried if q < best)
        above = min((q for q in candidates if q > best), default=best)
        if max(best - below, above - best) <= max(best * _CLOSE, 1):
            return candidates[best].fits[0], candidates[best].widening
        larger, smaller = (best, below) if best - below >= above - best else (above, best)
        tried.add(q := (larger + smaller) // 2)
        best = best_after_fitting([fit.leading(q) for fit in candidates[larger].fits])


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
