"""Choose the ridge strength on held-out rows, with as few factorisations as possible."""

from contextlib import nullcontext
from dataclasses import dataclass

import numpy as np

from quadpca._data.parallel import serial_blas
from quadpca._data.types import FLOAT64, Array
from quadpca._linalg.ridge import System

_WORTHWHILE = 2e-3  # of the held-out error: a smaller gain does not pay for another solve
_CHEAP_SIZE = 250
_MOST_SOLVES = 14
_SERIAL_SIZE = 1000  # in smaller solves, SciPy's BLAS threads mostly wait for NumPy's to go idle


@dataclass(frozen=True)
class Attempt:
    """One strength, tried on every fold."""

    alpha: float
    coefficients: list[Array]
    predictions: list[Array]
    error: float
    step: float  # the Gauss–Newton change of ln α
    promise: float  # the fall in error that this step predicts


class Search:
    """Minimise the held-out error over α.

    A Cholesky factor gives the predictions' slope in α for one more back-substitution. The slope
    says which way to go, how far, and whether to bother, so on embeddings, where α near the
    number of features is best, the first factorisation is often the last.
    """

    def __init__(self, systems: list[System], tests: list[tuple[Array, Array]]) -> None:
        self._systems = systems
        self._tests = tests
        self.floor = max(system.weakest_alpha for system in systems)
        self._ceiling = 100 * max(system.trace for system in systems)

    def attempt(self, alpha: float) -> Attempt:
        solutions, predictions, sums = [], [], np.zeros(3)
        for system, (Z, E) in zip(self._systems, self._tests, strict=True):
            with serial_blas() if 0 < system.size <= _SERIAL_SIZE else nullcontext():
                coefficients, slope = system.solve(alpha)
            design = system.design(Z)  # after the solve, so as not to add to its peak of memory
            prediction, change = design @ coefficients, design @ slope
            miss = E - prediction
            sums += _dot(miss, miss), _dot(miss, change), _dot(change, change)
            solutions.append(coefficients)
            predictions.append(prediction)
        error, pull, curvature = map(float, sums)
        step = pull / curvature if curvature else 0.0
        return Attempt(alpha, solutions, predictions, error, step, step * pull)

    def best(self) -> Attempt:
        low, high = self.floor, self._ceiling
        starts = [max(float(self._systems[0].lift.size), low)]
        if max(system.size for system in self._systems) <= _CHEAP_SIZE:
            starts += np.geomspace(low, high, int(np.log10(high / low) / 2) + 2).tolist()
        best = latest = min(map(self.attempt, starts), key=lambda attempt: attempt.error)
        tried = {best.alpha}
        for _ in range(_MOST_SOLVES):
            if latest.step > 0:
                low = latest.alpha
                alpha = min(low * min(1 + latest.step, 100), high)
            else:
                high = latest.alpha
                alpha = max(high * max(1 + latest.step, np.exp(2 * latest.step) / 2, 0.01), low)
            if best.promise <= _WORTHWHILE * best.error or high < 1.5 * low:
                break
            if alpha in tried:
                alpha = np.sqrt(low * high)
            latest = self.attempt(float(alpha))
            tried.add(latest.alpha)
            best = min(best, latest, key=lambda attempt: attempt.error)
        return best

    def wants_precision(self, best: Attempt) -> bool:
        """Whether the error was still falling where rounding stopped the search."""
        at_floor = best.alpha < 2 * self.floor and best.step < 0
        return at_floor and best.promise > _WORTHWHILE * best.error


def _dot(A: Array, B: Array) -> float:
    return float(np.vecdot(A, B).sum(dtype=FLOAT64))
