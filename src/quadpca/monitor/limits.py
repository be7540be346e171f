"""Control limits for T² and SPE, from held-out rows or from the textbooks."""

from dataclasses import dataclass
from typing import Annotated, Self

import numpy as np

from quadpca._data.types import Array
from quadpca._format.schema import Key
from quadpca._linalg.calibration import Calibration
from quadpca._linalg.runs import autocorrelation_time
from quadpca._linalg.subspace import Subspace, squared_norms
from quadpca.monitor.series import smooth
from quadpca.quadratic.manifold import Manifold

_TAIL_SHARE = 0.02  # of the values, to which an exponential is fitted
_LEAST_TAIL = 10  # values past a quantile, for it to be known to about a third
_TINY = 1e-300  # a limit is a divisor


@dataclass(frozen=True)
class Textbook:
    """What a textbook's formulas need to know of the training rows."""

    formula: Annotated[str, Key("formula")]  # for SPE: "box" or "jackson-mudholkar"
    n: Annotated[int, Key("n_rows")]
    # for Box, the mean and variance of their SPE; for the other, the discarded eigenvalues
    basis: Annotated[Array, Key("basis")]

    def limits(self, q: int, d: int, rate: float) -> tuple[float, float]:
        if q < d:
            rate /= 2
        of_spe = _box_limit if self.formula == "box" else _jackson_mudholkar_limit
        return _f_limit(self.n, q, rate), of_spe(self.basis, rate)


@dataclass(frozen=True)
class Limits:
    """The values above which T² and SPE raise an alarm."""

    t2: Annotated[float, Key("t2")]
    spe: Annotated[float, Key("spe")]  # infinite if no axis is left for SPE
    usual: Annotated[Array, Key("usual")]  # (2,) where the moving averages of T² and SPE start
    textbook: Annotated[Textbook | None, Key("textbook")] = None  # None: from held-out rows

    @classmethod
    def at_rate(
        cls, manifold: Manifold, rate: float, smoothing: float, textbook: Textbook | None = None
    ) -> Self:
        """Limits that a share `rate` of familiar rows exceeds, in either statistic."""
        subspace, usual = manifold.subspace, np.zeros(2)
        rounding = _rounding_spe(subspace)
        if textbook is not None:
            t2, spe = textbook.limits(subspace.q, subspace.d, rate)
        else:
            series = _held_out_series(manifold.calibration)
            usual = np.median(series, axis=1)
            series = smooth(series.T, smoothing, usual)[0].T
            if series[1].max() > rounding:
                t2, spe = _held_out_limits(list(series), rate)
            else:  # SPE at the level of rounding is no alarm, and leaves the whole rate to T²
                t2, spe = _held_out_limits([series[0]], rate)[0], rounding
        spe = max(spe, rounding) if subspace.q < subspace.d else np.inf
        return cls(max(t2, _TINY), spe, usual, textbook)


def _held_out_series(held_out: Calibration) -> Array:
    if len(held_out.t2) < 2:
        return np.zeros((2, 2))
    return np.array([held_out.t2, held_out.decoded_spe])


def _rounding_spe(subspace: Subspace) -> float:
    """More than rounding can give a row that lies exactly on the plane."""
    origin = subspace.standardise(np.zeros((1, subspace.d)))
    size = subspace.total_variance + squared_norms(origin)[0]
    return float(size * (30 * np.finfo(subspace.components.dtype).eps) ** 2) + _TINY


def _held_out_limits(statistics: list[Array], rate: float) -> list[float]:
    """Limits, at equal tail shares, that a share `rate` of the rows exceeds in any statistic."""
    n = len(statistics[0])
    share = rate / len(statistics)
    if rate * n >= _LEAST_TAIL:  # enough alarms to see how far the statistics raise the same ones
        places = np.min([np.argsort(np.argsort(-values)) + 1 for values in statistics], axis=0)
        share = np.clip(np.quantile(places, rate, method="weibull") / (n + 1), share, rate)
    return [upper_quantile(values, share) for values in statistics]


def upper_quantile(values: Array, share: float) -> float:
    """The value that a new row exceeds with probability `share`, on average over samples.

    Where the sample does not reach that far, an exponential is fitted to its tail.
    """
    n, span = len(values), autocorrelation_time(np.argsort(np.argsort(values))[:, None])
    # Of k independent values, a new one exceeds the r-th largest with probability r / (k + 1).
    if share * (n / span + 1) >= max(1, min(span - 1, 3)):
        return float(np.quantile(values, 1 - share + (span - 1) / (2 * n), method="weibull"))
    count = max(min(int(max(_TAIL_SHARE * n, 2 * _LEAST_TAIL * span)), n // 2), 1)
    tail, independent = np.sort(values)[-count - 1 :], max(count / span, 2)
    # This is the predictive quantile, which allows for the tail's own mean being an estimate.
    reach = independent * (((count + 1) / (n + 1) / share) ** (1 / independent) - 1)
    return float(tail[0] + np.mean(tail[1:] - tail[0]) * reach)


def _f_limit(n: int, q: int, rate: float) -> float:
    """For the T² of a new row, if rows are independent and Gaussian."""
    from scipy.special import fdtri

    return (
        float(q * (n - 1) * (n + 1) / (n * (n - q)) * fdtri(q, n - q, 1 - rate))
        if n > q
        else np.inf
    )


def _box_limit(moments: Array, rate: float) -> float:
    """For SPE: a scaled χ² with the mean and variance in `moments` (Box, 1954)."""
    from scipy.special import chdtri

    mean, variance = moments
    return float(variance / (2 * mean) * chdtri(2 * mean**2 / variance, rate) if variance else mean)


def _jackson_mudholkar_limit(discarded: Array, rate: float) -> float:
    """For SPE, from the discarded eigenvalues (Jackson and Mudholkar, 1979)."""
    from scipy.special import ndtri

    unit = discarded.max(initial=0)
    if not unit:
        return 0.0
    first, second, third = (np.sum((discarded / unit) ** power) for power in (1, 2, 3))
    h = 1 - 2 * first * third / (3 * second**2)
    # h keeps its sign: when it is negative, the transformation reverses the tails.
    base = 1 + ndtri(1 - rate) * h * np.sqrt(2 * second) / first + second * h * (h - 1) / first**2
    return float(unit * first * base ** (1 / h)) if base > 0 and h else np.inf
