"""Control limits for T² and SPE, from held-out rows or from the textbooks."""

import numpy as np

from quadpca._data.types import Array
from quadpca.monitor.series import memory_span

_TAIL_SHARE, _LEAST_TAIL = 0.02, 10


def held_out_limits(statistics: list[Array], rate: float) -> list[float]:
    """Limits, at equal tail shares, that a share `rate` of the rows exceeds in any statistic."""
    n = len(statistics[0])
    share = rate / len(statistics)
    if rate * n >= _LEAST_TAIL:  # enough alarms to see how far the statistics raise the same ones
        places = np.min([np.argsort(np.argsort(-values)) + 1 for values in statistics], axis=0)
        share = np.clip(np.quantile(places, rate, method="weibull") / (n + 1), share, rate)
    return [_upper_quantile(values, share) for values in statistics]


def _upper_quantile(values: Array, share: float) -> float:
    """The value that a new row exceeds with probability `share`, on average over samples.

    Where the sample does not reach that far, an exponential is fitted to its tail.
    """
    n, span = len(values), memory_span(np.argsort(np.argsort(values))[:, None])
    # Of k independent values, a new one exceeds the r-th largest with probability r / (k + 1).
    if share * (n / span + 1) >= max(1, min(span - 1, 3)):
        return float(np.quantile(values, 1 - share + (span - 1) / (2 * n), method="weibull"))
    count = max(min(int(max(_TAIL_SHARE * n, 2 * _LEAST_TAIL * span)), n // 2), 1)
    tail, independent = np.sort(values)[-count - 1 :], max(count / span, 2)
    # This is the predictive quantile, which allows for the tail's own mean being an estimate.
    reach = independent * (((count + 1) / (n + 1) / share) ** (1 / independent) - 1)
    return float(tail[0] + np.mean(tail[1:] - tail[0]) * reach)


def f_limit(n: int, q: int, rate: float) -> float:
    """For the T² of a new row, if rows are independent and Gaussian."""
    from scipy.special import fdtri

    return (
        float(q * (n - 1) * (n + 1) / (n * (n - q)) * fdtri(q, n - q, 1 - rate))
        if n > q
        else np.inf
    )


def box_limit(moments: Array, rate: float) -> float:
    """For SPE: a scaled χ² with the mean and variance in `moments` (Box, 1954)."""
    from scipy.special import chdtri

    mean, variance = moments
    return float(variance / (2 * mean) * chdtri(2 * mean**2 / variance, rate) if variance else mean)


def jackson_mudholkar_limit(discarded: Array, rate: float) -> float:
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
