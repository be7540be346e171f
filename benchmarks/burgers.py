"""Snapshots of the two-dimensional Burgers case of Barnett, Farhat and Maday (2023).

On [0, 100]², in 100 × 100 cells, from u = v = 1:

    uₜ + (u²/2)ₓ + (uv/2)ᵧ = 0.02·exp(μ₂x)        vₜ + (uv/2)ₓ + (v²/2)ᵧ = 0

Differences are first-order backward. The only flux that enters is u's, μ₁²/2, at x = 0.
"""

from itertools import product

import numba
import numpy as np

from benchmarks.datasets import cached

CELLS, STEPS, DT = 100, 500, 0.05
TRAINING = list(product((4.25, 4.875, 5.5), (0.015, 0.0225, 0.03)))
TEST = 4.56, 0.019


def snapshots():
    """The training rows (4,509 × 20,000), the run of each, and the run at the test parameters."""
    train = cached("burgers-train", lambda: np.vstack([solve(*mu) for mu in TRAINING]))
    runs = np.repeat(np.arange(len(TRAINING)), STEPS + 1)
    return train, runs, cached("burgers-test", lambda: solve(*TEST))


@numba.njit
def solve(mu_1, mu_2):
    """Trapezoidal steps. A cell depends only on its left and lower neighbours, so one sweep of
    2 × 2 Newton solves is a whole step."""
    states = np.ones((STEPS + 1, 2, CELLS, CELLS))
    h = DT / 2  # the cells are 1 wide
    for step in range(STEPS):
        old, new = states[step], states[step + 1]
        for y in range(CELLS):
            for x in range(CELLS):
                u, v = old[0, y, x], old[1, y, x]
                known_u = u - h * u * (u + v) / 2 + DT * 0.02 * np.exp(mu_2 * (x + 0.5))
                known_v = v - h * v * (u + v) / 2
                for state in (old, new):
                    if x:
                        known_u += h * state[0, y, x - 1] ** 2 / 2
                        known_v += h * state[0, y, x - 1] * state[1, y, x - 1] / 2
                    else:
                        known_u += h * mu_1**2 / 2
                    if y:
                        known_u += h * state[0, y - 1, x] * state[1, y - 1, x] / 2
                        known_v += h * state[1, y - 1, x] ** 2 / 2
                for _ in range(5):
                    miss_u = u + h * u * (u + v) / 2 - known_u
                    miss_v = v + h * v * (u + v) / 2 - known_v
                    a, b = 1 + h * (u + v / 2), h * u / 2
                    c, d = h * v / 2, 1 + h * (v + u / 2)
                    u -= (d * miss_u - b * miss_v) / (a * d - b * c)
                    v -= (a * miss_v - c * miss_u) / (a * d - b * c)
                new[0, y, x], new[1, y, x] = u, v
    return states.reshape(STEPS + 1, -1)
