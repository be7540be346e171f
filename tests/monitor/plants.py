"""Histories with planted faults and modes."""

import numpy as np

from tests.data import low_rank

SHIFT = 6 * np.random.default_rng(1).standard_normal(12)


def alarms(monitor, X):
    return np.mean(monitor.predict(X) == -1)


def moved(X, column, size):
    return X + size * np.eye(X.shape[1])[column]


def campaigns(n, seed=0):
    """The rows of two modes; the second is rarer, elsewhere, and twice as spread."""
    return low_rank(n, seed=seed), 2 * low_rank(n // 2, seed=seed + 100) + SHIFT
