"""Fit a quadratic to pairs (z, e), with its strength and its worth judged on held-out rows."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Self

import numpy as np

from quadpca._data.parallel import serial_blas
from quadpca._data.rows import Rows
from quadpca._data.types import FLOAT64, Array, DType
from quadpca._linalg.choosing import first_near_best
from quadpca._linalg.lift import Lift
from quadpca._linalg.outliers import is_inlier
from quadpca._linalg.ridge import Pairs, System, build_system
from quadpca._linalg.spectrum import Precision
from quadpca._linalg.subspace import squared_norms

_WORTHWHILE = 2e-3  # of the held-out error: a smaller gain pays for no solve, and for no decoder
_CHEAP_SIZE = 250  # a system this small is solved in a millisecond, so try a grid first
_MOST_SOLVES = 14
_SERIAL_SIZE = 1000  # in smaller solves, SciPy's BLAS threads mostly wait for NumPy's to go idle
# The error is flat near the best strength, so a fold with this much in it can choose for all.
_DECIDING_ROWS = 150
_DECIDING_VALUES = 100_000


def is_clear_gain(before: Array, after: Array, cost: float = 1.0) -> bool:
    """Whether held-out rows' errors fell by more than chance, and by enough to be worth it."""
    return (
        first_near_best([before, after], 2, slack=_WORTHWHILE * max(cost, 1) * before.mean()) == 1
    )


@dataclass(frozen=True)
class TrainTestSplit:
    """Rows to fit on, and held-out inputs Z and targets E."""

    train: Pairs
    Z: Array
    E: Array

    @classmethod
    def of(cls, train: Pairs, test: Rows) -> Self:
        return cls(train, *train.of(test))


@dataclass(frozen=True)
class RidgeFit:
    """One strength, tried on some trials."""

    alpha: float
    coefficients: Array  # of the first trial
    errors: Array  # of each held-out row
    error: float  # what is minimised: their sum, or their geometric mean times their number
    step: float  # the Gauss–Newton change of ln α
    promise: float  # the fall in error that this step predicts

    @property
    def is_improvable(self) -> bool:
        return self.promise > _WORTHWHILE * self.error


class Regression:
    """The outcome of the trials: a strength `alpha`, each held-out row's error over what it was
    before (`ratios`), and whether the quadratic clearly `helps`."""

    def __init__(
        self,
        trials: list[TrainTestSplit],
        lifts: Sequence[Lift],
        dtype: DType,
        alpha: float | None = None,
        by_ratio: bool = False,
    ) -> None:
        """`by_ratio` chooses the strength by the geometric mean of the errors, not their sum."""
        # The guards switch the quadratic off at outliers, so those should have no say in it.
        tame = is_inlier(np.concatenate([squared_norms(trial.Z) for trial in trials]))
        masks = np.split(tame, np.cumsum([len(trial.Z) for trial in trials])[:-1])
        tests = [(t.Z[mask], t.E[mask]) for t, mask in zip(trials, masks, strict=True)]
        for precision in Precision.ladder(dtype):
            self._systems = [
                build_system(lift, trial.train, precision)
                for lift, trial in zip(lifts, trials, strict=True)
            ]
            if attempt := _settle(self._systems, tests, alpha, by_ratio):
                break
        assert attempt is not None  # the last precision always answers
        self.alpha = attempt.alpha
        self._coefficients = attempt.coefficients

        before = np.concatenate([squared_norms(E) for _, E in tests])
        after = attempt.errors
        self.ratios = np.ones(len(tame))
        self.ratios[tame] = np.divide(after, before, out=np.ones_like(after), where=before > 0)
        self.helps = is_clear_gain(before, after)
        self.errors_before, self.errors = before, after  # of the rows that are not wild

    def pays_for(self, cost: float) -> bool:
        """Whether it `helps` by enough for a decoder that costs so many times the usual."""
        return is_clear_gain(self.errors_before, self.errors, cost)

    def first_fit(self) -> tuple[Lift, Array]:
        """The lift and weights of the first trial, as they were judged."""
        system = self._systems[0]
        return system.lift, system.weights(self._coefficients)

    def extend(self, pairs: Pairs) -> tuple[Lift, Array]:
        """Those of the first trial with more rows added."""
        system = self._systems[0]
        system.absorb(pairs)
        return system.lift, system.weights_at(self.alpha)

    def refit(self, lift: Lift, pairs: Pairs) -> Array:
        """The weights for other rows, at the chosen strength."""
        precision = self._systems[0].precision
        self._systems.clear()
        return build_system(lift, pairs, precision).weights_at(self.alpha)


def try_strength(
    systems: list[System],
    tests: list[tuple[Array, Array]],
    alpha: float,
    by_ratio: bool = False,
    is_final: bool = False,
) -> RidgeFit:
    """A final attempt does not work out which way to go next."""
    solutions, terms = [], []
    for system, (Z, E) in zip(systems, tests, strict=True):
        with serial_blas() if 0 < system.size <= _SERIAL_SIZE else nullcontext():
            coefficients, find_slope = system.solve(alpha)
            slope = None if is_final else find_slope()
        del find_slope  # and with it the factor, so that the design adds nothing to the peak
        design = system.design(Z)
        miss = E - design @ coefficients
        change = np.zeros_like(miss[:, :1]) if slope is None else design @ slope
        pulls = np.zeros(len(miss)) if slope is None else np.vecdot(miss, change)
        solutions.append(coefficients)
        terms.append([squared_norms(miss), pulls, np.vecdot(change, change)])
    errors, pulls, curvatures = np.hstack(terms)
    weights = np.ones(len(errors))
    if by_ratio and errors.any():  # the geometric mean changes as this weighted sum does
        sizes = np.maximum(errors, np.finfo(FLOAT64).eps * errors.mean())
        weights = np.exp(np.log(sizes).mean()) / sizes
    pull, curvature = float(weights @ pulls), float(weights @ curvatures)
    step = pull / curvature if curvature else 0.0
    return RidgeFit(alpha, solutions[0], errors, float(weights @ errors), step, step * pull)


def best_strength(
    systems: list[System], tests: list[tuple[Array, Array]], least: float, by_ratio: bool = False
) -> RidgeFit:
    """Minimise the held-out error over α, with as few factorisations as possible.

    A Cholesky factor gives the predictions' slope in α for one more back-substitution. The slope
    says which way to go, how far, and whether to bother, so on embeddings, where α near the
    number of features is best, the first factorisation is often the last.
    """
    low = least
    high = 100 * max(system.trace for system in systems)  # by here the weights have vanished
    starts = [max(systems[0].lift.usual_alpha, low)]
    if max(system.size for system in systems) <= _CHEAP_SIZE:
        starts += np.geomspace(low, high, int(np.log10(high / low) / 2) + 2).tolist()
    attempts = (try_strength(systems, tests, alpha, by_ratio) for alpha in starts)
    best = latest = min(attempts, key=lambda attempt: attempt.error)
    tried = {best.alpha}
    for _ in range(_MOST_SOLVES):
        # Each attempt closes the bracket from one side. A step changes α at most a hundredfold.
        if latest.step > 0:
            low = latest.alpha
            alpha = min(low * min(1 + latest.step, 100), high)
        else:
            high = latest.alpha
            alpha = max(high * max(1 + latest.step, np.exp(2 * latest.step) / 2, 0.01), low)
        if not best.is_improvable or high < 1.5 * low:
            break
        if alpha in tried:
            alpha = np.sqrt(low * high)
        latest = try_strength(systems, tests, float(alpha), by_ratio)
        tried.add(latest.alpha)
        best = min(best, latest, key=lambda attempt: attempt.error)
    return best


def _settle(
    systems: list[System], tests: list[tuple[Array, Array]], alpha: float | None, by_ratio: bool
) -> RidgeFit | None:
    """The best strength, or the given one, on every trial; None where that needs more precision."""
    is_last = systems[0].precision is Precision.ORTHOGONAL
    floor = max(system.weakest_alpha for system in systems)
    first_targets = tests[0][1]
    is_enough = len(first_targets) >= _DECIDING_ROWS and first_targets.size >= _DECIDING_VALUES
    deciding = 1 if is_enough else len(systems)
    try:
        if alpha is None:
            least = max(floor, systems[0].lift.least_ridge * systems[0].trace)
            best = best_strength(systems[:deciding], tests[:deciding], least, by_ratio)
            stopped_by_rounding = best.alpha < 2 * floor and best.step < 0 and best.is_improvable
            if stopped_by_rounding and not is_last:
                return None
            if deciding == len(systems):
                return best
            alpha = best.alpha
        if alpha < floor and not is_last:
            return None
        return try_strength(systems, tests, alpha, is_final=True)
    except np.linalg.LinAlgError:
        if is_last:
            raise
        return None
