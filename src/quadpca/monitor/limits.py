"""Control limits for T² and SPE, from held-out rows or from the textbooks' formulas."""

from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np

from quadpca._data.types import Array
from quadpca._format.schema import Key
from quadpca._linalg.runs import autocorrelation_time
from quadpca._linalg.subspace import Subspace, squared_norms
from quadpca.monitor.series import smooth
from quadpca.quadratic.manifold import Manifold

_TAIL_SHARE = 0.02  # where a sample is too small, an exponential is fitted to this share of it
_LEAST_TAIL = 10  # with this many values beyond a quantile, its share is known to about a third


@dataclass(frozen=True)
class TextbookFormula:
    """A formula for the limits, and what it needs to know of the training rows."""

    name: Annotated[str, Key("formula")]  # that of SPE's limit: "box" or "jackson-mudholkar"
    n: Annotated[int, Key("n_rows")]
    # For Box, the mean and variance of SPE. For Jackson and Mudholkar, the discarded eigenvalues.
    basis: Annotated[Array, Key("basis")]

    def limits(self, q: int, d: int, rate: float) -> tuple[float, float]:
        """The limits of T² and SPE, which take half of the rate each if there is an SPE."""
        if q < d:
            rate /= 2
        spe_limit = _box_limit if self.name == "box" else _jackson_mudholkar_limit
        return _f_limit(self.n, q, rate), spe_limit(self.basis, rate)


@dataclass(frozen=True)
class ControlLimits:
    """The values above which T² and SPE raise an alarm."""

    t2: Annotated[float, Key("t2")]
    spe: Annotated[float, Key("spe")]  # infinite if no axis is left for SPE
    usual: Annotated[Array, Key("usual")]  # (2,) where the moving averages of T² and SPE start
    formula: Annotated[TextbookFormula | None, Key("textbook")] = None  # None: from held-out rows

    @classmethod
    def at_rate(
        cls,
        manifold: Manifold,
        rate: float,
        smoothing: float,
        formula: TextbookFormula | None = None,
    ) -> Self:
        """Limits that a share `rate` of familiar rows exceeds, in one statistic or both."""
        subspace, held_out, usual = manifold.subspace, manifold.calibration, np.zeros(2)
        rounding = _rounding_spe(subspace)
        if formula is not None:
            t2, spe = formula.limits(subspace.q, subspace.d, rate)
        elif len(held_out.t2) < 2:
            t2, spe = 0.0, rounding
        else:
            statistics = np.column_stack([held_out.t2, held_out.decoded_spe])
            usual = np.median(statistics, axis=0)
            t2_values, spe_values = smooth(statistics, smoothing, usual)[0].T
            if spe_values.max() > rounding:
                t2, spe = _joint_limits([t2_values, spe_values], rate)
            else:  # an SPE that is only rounding raises no alarm, and leaves the whole rate to T²
                t2, spe = upper_quantile(t2_values, rate), rounding
        spe = max(spe, rounding) if subspace.q < subspace.d else np.inf
        # With only one or two distinct rows, no fold has an axis, and every held-out T² is 0. The
        # limit is then q, which is the mean T² of the training rows.
        return cls(t2 or float(subspace.q), spe, usual, formula)


def _rounding_spe(subspace: Subspace) -> float:
    """An SPE safely above what rounding gives to a row that lies exactly on the plane."""
    origin = subspace.standardise(np.zeros((1, subspace.d)))
    squared_size = subspace.total_variance + squared_norms(origin)[0]
    rounding = squared_size * (30 * np.finfo(subspace.components.dtype).eps) ** 2
    return float(rounding) or 1e-300  # SPE is divided by its limit


def _joint_limits(statistics: list[Array], rate: float) -> list[float]:
    """A limit for each statistic, such that a share `rate` of the rows exceeds at least one.

    Each statistic gets the same share of its own tail. If they never raise the same alarms, that is
    an even part of the rate. It is more if there are enough alarms to show that they often do.
    """
    n = len(statistics[0])
    share = rate / len(statistics)
    if rate * n >= _LEAST_TAIL:
        worst_ranks = np.min([np.argsort(np.argsort(-values)) + 1 for values in statistics], axis=0)
        share = np.clip(np.quantile(worst_ranks, rate, method="weibull") / (n + 1), share, rate)
    return [upper_quantile(values, share) for values in statistics]


def upper_quantile(values: Array, share: float) -> float:
    """The value that a new row exceeds with probability `share`, on average over samples.

    `values` are in time order. If neighbours are alike, `span` of them count as one.
    """
    n, span = len(values), autocorrelation_time(np.argsort(np.argsort(values))[:, None])
    # Of k independent values, a new one exceeds the r-th largest with probability r / (k + 1).
    # That needs r ≥ 1, and for a series r up to 3. Stored models get their limits from this rule
    # when they are loaded or checked, so changing it would change their alarms.
    if share * (n / span + 1) >= np.clip(span - 1, 1, 3):
        return float(np.quantile(values, 1 - share + (span - 1) / (2 * n), method="weibull"))

    # The sample does not reach that far, so an exponential is fitted to its `count` largest values.
    count = max(min(int(max(_TAIL_SHARE * n, 2 * _LEAST_TAIL * span)), n // 2), 1)
    tail, independent = np.sort(values)[-count - 1 :], max(count / span, 2)
    # This is the predictive quantile, which allows for the tail's own mean being an estimate.
    reach = independent * (((count + 1) / (n + 1) / share) ** (1 / independent) - 1)
    return float(tail[0] + np.mean(tail[1:] - tail[0]) * reach)


def _f_limit(n: int, q: int, rate: float) -> float:
    """The limit for the T² of a new row, if rows are independent and Gaussian."""
    from scipy.special import fdtri

    if n <= q:
        return np.inf
    return float(q * (n - 1) * (n + 1) / (n * (n - q)) * fdtri(q, n - q, 1 - rate))


def _box_limit(moments: Array, rate: float) -> float:
    """The limit for SPE under a scaled χ² with this mean and variance (Box, 1954)."""
    from scipy.special import chdtri

    mean, variance = moments
    return float(variance / (2 * mean) * chdtri(2 * mean**2 / variance, rate) if variance else mean)


def _jackson_mudholkar_limit(discarded: Array, rate: float) -> float:
    """The limit for SPE from the discarded eigenvalues (Jackson and Mudholkar, 1979)."""
    from scipy.special import ndtri

    unit = discarded.max(initial=0)
    if not unit:
        return 0.0
    first, second, third = (np.sum((discarded / unit) ** power) for power in (1, 2, 3))
    h = 1 - 2 * first * third / (3 * second**2)
    # h keeps its sign: when it is negative, the transformation reverses the tails.
    base = 1 + ndtri(1 - rate) * h * np.sqrt(2 * second) / first + second * h * (h - 1) / first**2
    return float(unit * first * base ** (1 / h)) if base > 0 and h else np.inf
