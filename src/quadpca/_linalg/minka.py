"""The number of components with the most Bayesian evidence (Minka, 2000)."""

import numpy as np
from scipy.special import gammaln

from quadpca._data.types import Array


def likeliest_rank(variances: Array, n: float) -> int:
    """Return the q from 1 to d − 1 for which probabilistic PCA has the most evidence.

    The evidence is by Laplace's approximation. `variances` are those of all d axes, largest
    first, from n rows.
    """
    d = len(variances)
    if d < 2 or not variances[0]:
        return 1
    # Equal variances would make the Hessian singular, so those lost in rounding are set apart.
    least = np.finfo(float).eps * np.linspace(2, 1, d)
    values = np.maximum(variances / variances[0], least)
    q = np.arange(1, d)
    noise = np.cumsum(values[:0:-1])[::-1] / (d - q)
    n_angles = d * q - q * (q + 1) / 2
    halves = (d - q + 1) / 2
    prior = np.cumsum(gammaln(halves) - halves * np.log(np.pi) - np.log(2))
    fit = -n / 2 * (np.cumsum(np.log(values[:-1])) + (d - q) * np.log(noise))

    # ln |Hessian| has a term for each kept axis i and each later axis j, kept or not.
    gaps = np.array([_log_sum(values[i] - values[i + 1 :]) for i in range(d - 1)])
    kept = np.array([_log_sum(1 / values[j] - 1 / values[:j]) for j in range(d - 1)])
    discarded = np.array([_log_sum(1 / noise[k - 1] - 1 / values[:k]) for k in q])
    hessian = np.cumsum(gaps + kept) + (d - q) * discarded + n_angles * np.log(n)

    evidence = prior + fit + (n_angles + q) / 2 * np.log(2 * np.pi) - (hessian + q * np.log(n)) / 2
    return int(q[np.argmax(np.where(values[:-1] > least[:-1], evidence, -np.inf))])


def _log_sum(factors: Array) -> float:
    return float(np.log(np.maximum(factors, np.finfo(float).tiny)).sum())
