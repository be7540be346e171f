"""Fit a ridge regression, and let held-out rows choose its strength and say whether it helps."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Self, TypeAlias

import numpy as np

from quadpca._data.parallel import serial_blas
from quadpca._data.rows import Rows
from quadpca._data.types import FLOAT64, Array, DType
from quadpca._linalg.choosing import first_near_best
from quadpca._linalg.lift import Lift
from quadpca._linalg.outliers import is_inlier
from quadpca._linalg.ridge import Pairs, System, build_system
from quadpca._linalg.spectrum import SolverPrecision
from quadpca._linalg.subspace import squared_norms

HeldOut: TypeAlias = list[tuple[Array, Array]]  # the inputs Z and the targets E of each split

# A gain under this share of the held-out error is worth neither another solve nor a decoder.
_LEAST_GAIN = 2e-3
# A system of this order is solved in a millisecond, so its search can afford to start from a grid.
# That guards against a local minimum.
_CHEAP_SIZE = 250
_MOST_SOLVES = 14
_SERIAL_SIZE = 1000  # in smaller solves, SciPy's BLAS threads mostly wait for NumPy's to go idle
# The error is flat near the best strength, so one split with so many held-out values can choose
# the strength for all.
_DECIDING_VALUES = 100_000


def is_clear_gain(before: Array, after: Array, cost: float = 1.0) -> bool:
    """Return whether held-out rows' errors fell by more than chance, and by enough to matter.

    A decoder that has `cost` times the usual size must gain that many times as much.
    """
    least = _LEAST_GAIN * max(cost, 1) * before.mean()
    return first_near_best([before, after], standard_errors=2, slack=least) == 1


@dataclass(frozen=True)
class TrainTestSplit:
    """Pairs to fit on, and the inputs Z and targets E of held-out rows."""

    train: Pairs
    Z: Array
    E: Array

    @classmethod
    def of(cls, train: Pairs, test: Rows) -> Self:
        return cls(train, *train.of(test))


@dataclass(frozen=True)
class RidgeFit:
    """How one strength fared on the held-out rows of some splits."""

    alpha: float
    coefficients: Array  # those of the first split
    errors: Array  # the squared error of each held-out row
    error: float  # what the search minimises: their sum, or their geometric mean times their number
    step: float  # the Gauss–Newton step in ln α
    expected_gain: float  # the fall in `error` that this step predicts

    @property
    def is_improvable(self) -> bool:
        return self.expected_gain > _LEAST_GAIN * self.error


class Regression:
    """A ridge regression fitted on each split, with its own lift, and judged on the held-out rows.

    Unless `alpha` is given, it is the strength with the least sum of errors, or with the least
    geometric mean if `geometric` is set. Held-out rows whose inputs are outliers have no say,
    because the guard will switch the decoder off for such rows.

    Attributes
    ----------
    alpha
        The strength in use.
    baseline_errors, errors
        Each inlier's squared error when 0 is predicted, and when the regression predicts.
    ratios
        The second over the first, for every held-out row. It is 1 for an outlier.
    helps
        Whether the errors have clearly fallen.
    """

    def __init__(
        self,
        splits: list[TrainTestSplit],
        lifts: Sequence[Lift],
        dtype: DType,
        alpha: float | None = None,
        geometric: bool = False,
    ) -> None:
        inliers = is_inlier(np.concatenate([squared_norms(split.Z) for split in splits]))
        masks = np.split(inliers, np.cumsum([len(split.Z) for split in splits])[:-1])
        held_out = [(s.Z[mask], s.E[mask]) for s, mask in zip(splits, masks, strict=True)]
        for precision in SolverPrecision.ladder(dtype):
            self._systems = [
                build_system(lift, split.train, precision)
                for lift, split in zip(lifts, splits, strict=True)
            ]
            if fit := _fit_if_precise(self._systems, held_out, alpha, geometric):
                break
        assert fit is not None  # the last precision always answers
        self.alpha = fit.alpha
        self._coefficients = fit.coefficients

        before, after = np.concatenate([squared_norms(E) for _, E in held_out]), fit.errors
        self.baseline_errors, self.errors = before, after
        self.ratios = np.ones(len(inliers))
        self.ratios[inliers] = np.divide(after, before, out=np.ones_like(after), where=before > 0)
        self.helps = is_clear_gain(before, after)

    def first_fit(self) -> tuple[Lift, Array]:
        """Return the lift and the weights of the first split, just as they were judged."""
        system = self._systems[0]
        return system.lift, system.weights(self._coefficients)

    def extend(self, pairs: Pairs) -> tuple[Lift, Array]:
        """Add `pairs` to the first split's training rows, and return its lift and new weights."""
        system = self._systems[0]
        system.absorb(pairs)
        return system.lift, system.weights_at(self.alpha)

    def refit(self, lift: Lift, pairs: Pairs) -> Array:
        """Return the weights for other pairs, at the chosen strength. This frees the splits."""
        precision = self._systems[0].precision
        self._systems.clear()
        return build_system(lift, pairs, precision).weights_at(self.alpha)


def try_strength(
    systems: list[System], held_out: HeldOut, alpha: float, geometric: bool = False
) -> RidgeFit:
    """Solve each system at α, measure it on its held-out rows, and work out the next step."""
    solutions, terms = [], []
    for system, (Z, E) in zip(systems, held_out, strict=True):
        with serial_blas() if 0 < system.size <= _SERIAL_SIZE else nullcontext():
            coefficients, find_slope = system.solve(alpha)
            slope = find_slope()
        del find_slope  # this frees the factor, so that the design matrix adds nothing to the peak
        design = system.design(Z)
        misses = E - design @ coefficients
        change = design @ slope  # how the predictions change with ln α
        solutions.append(coefficients)
        # Each row's error, and its two terms of the Gauss–Newton step
        terms.append([squared_norms(misses), np.vecdot(misses, change), np.vecdot(change, change)])
    errors, pulls, curvatures = np.hstack(terms)
    weights = np.ones(len(errors))
    if geometric and errors.any():  # the geometric mean changes as this weighted sum does
        sizes = np.maximum(errors, np.finfo(FLOAT64).eps * errors.mean())
        weights = np.exp(np.log(sizes).mean()) / sizes
    pull, curvature = float(weights @ pulls), float(weights @ curvatures)
    step = pull / curvature if curvature else 0.0
    return RidgeFit(alpha, solutions[0], errors, float(weights @ errors), step, step * pull)


def best_strength(
    systems: list[System], held_out: HeldOut, least: float, geometric: bool = False
) -> RidgeFit:
    """Minimise the held-out error over α ≥ `least`, with as few factorisations as possible.

    A Cholesky factor gives the predictions' slope in α for one more back-substitution. The slope
    says which way to go, how far, and whether to bother, so on embeddings, where α near the
    number of features is best, the first factorisation is often the last.
    """
    low = least
    high = 100 * max(system.trace for system in systems)  # by here the weights have vanished
    starts = [max(systems[0].lift.usual_alpha, low)]
    if max(system.size for system in systems) <= _CHEAP_SIZE:  # one start to each hundredfold
        starts += np.geomspace(low, high, int(np.log10(high / low) / 2) + 2).tolist()
    fits = (try_strength(systems, held_out, alpha, geometric) for alpha in starts)
    best = latest = min(fits, key=lambda fit: fit.error)
    tried = {best.alpha}
    for _ in range(_MOST_SOLVES):
        # Each solve closes the bracket from one side. A step changes α at most a hundredfold.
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
        latest = try_strength(systems, held_out, float(alpha), geometric)
        tried.add(latest.alpha)
        best = min(best, latest, key=lambda fit: fit.error)
    return best


def _fit_if_precise(
    systems: list[System], held_out: HeldOut, alpha: float | None, geometric: bool
) -> RidgeFit | None:
    """Return the fit on every split at `alpha`, or at the best strength if that is None.

    The result is None if that strength is too weak for the systems' precision.
    """
    is_most_precise = systems[0].precision is SolverPrecision.ORTHOGONAL
    floor = max(system.weakest_alpha for system in systems)
    deciding = 1 if held_out[0][1].size >= _DECIDING_VALUES else len(systems)
    try:
        if alpha is None:
            least = max(floor, systems[0].lift.least_ridge * systems[0].trace)
            best = best_strength(systems[:deciding], held_out[:deciding], least, geometric)
            stopped_by_rounding = best.alpha < 2 * floor and best.step < 0 and best.is_improvable
            if stopped_by_rounding and not is_most_precise:
                return None
            if deciding == len(systems):
                return best
            alpha = best.alpha
        if alpha < floor and not is_most_precise:
            return None
        return try_strength(systems, held_out, alpha)
    except np.linalg.LinAlgError:
        if is_most_precise:
            raise
        return None
