"""Fit a quadratic to pairs (z, e), with its strength and its worth judged on held-out rows."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from quadpca._data.types import Array, DType
from quadpca._linalg.choosing import first_near_best
from quadpca._linalg.lift import Lift
from quadpca._linalg.ridge import Pairs, System, build_system
from quadpca._linalg.spectrum import Precision
from quadpca._linalg.strength import Attempt, Search
from quadpca._linalg.subspace import squared_norms


@dataclass(frozen=True)
class Trial:
    """Rows to fit on, and held-out inputs Z and targets E."""

    train: Pairs
    Z: Array
    E: Array

    @classmethod
    def of(cls, train: Pairs, test: Array) -> Self:
        return cls(train, *train.on_host().prepare(test))


class Regression:
    """The outcome of the trials: a strength `alpha`, and each held-out row's error `ratios`."""

    def __init__(
        self,
        trials: list[Trial],
        make_lift: Callable[[Pairs], Lift],
        dtype: DType,
        alpha: float | None = None,
    ) -> None:
        self._make_lift = make_lift
        # The guards will switch the quadratic off on a wild row, so it has no say in the ridge.
        t2 = [squared_norms(trial.Z) for trial in trials]
        wild = 4 * np.quantile(np.concatenate(t2), 0.99, method="lower")
        tame = [values <= wild for values in t2]
        tests = [(t.Z[keep], t.E[keep]) for t, keep in zip(trials, tame, strict=True)]
        lifts = [make_lift(trial.train) for trial in trials]
        for precision in Precision.ladder(dtype):
            self._systems = [
                build_system(lift, trial.train, precision)
                for lift, trial in zip(lifts, trials, strict=True)
            ]
            attempt = _attempt(Search(self._systems, tests), alpha, precision)
            if attempt is not None:
                break
        assert attempt is not None  # the last precision always answers
        self.alpha, self._coefficients = attempt.alpha, attempt.coefficients

        before = np.concatenate([squared_norms(E) for _, E in tests])
        after = np.concatenate(
            [squared_norms(E - R) for (_, E), R in zip(tests, attempt.predictions, strict=True)]
        )
        self.ratios = np.ones(sum(map(len, tame)))
        self.ratios[np.concatenate(tame)] = np.divide(
            after, before, out=np.ones_like(after), where=before > 0
        )
        self.helps = bool(first_near_best([before, after], 2, slack=0.002 * before.mean()))

    def first_fit(self) -> tuple[Lift, Array]:
        """The lift and weights of the first trial, as they were judged."""
        return self._systems[0].lift, self._systems[0].weights(self._coefficients[0])

    def extend(self, pairs: Pairs) -> tuple[Lift, Array]:
        """Those of the first trial with more rows added."""
        self._systems[0].absorb(pairs)
        return _solve_at(self._systems[0], self.alpha)

    def refit(self, pairs: Pairs) -> tuple[Lift, Array]:
        """Those of other rows, at the chosen strength."""
        precision = self._systems[0].precision
        self._systems.clear()
        return _solve_at(build_system(self._make_lift(pairs), pairs, precision), self.alpha)


def _solve_at(system: System, alpha: float) -> tuple[Lift, Array]:
    return system.lift, system.weights(system.solve(alpha)[0])


def _attempt(search: Search, alpha: float | None, precision: Precision) -> Attempt | None:
    """The best strength, or the given one; None where that needs more precision."""
    last = precision is Precision.ORTHOGONAL
    try:
        if alpha is not None:
            return search.attempt(alpha) if last or alpha >= search.floor else None
        best = search.best()
    except np.linalg.LinAlgError:
        if last:
            raise
        return None
    return best if last or not search.wants_precision(best) else None
