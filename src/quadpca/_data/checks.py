"""Checks of users' settings. Each error gives the value, the bound and the remedy."""

from numbers import Integral, Real
from typing import Any

import numpy as np

from quadpca._data.rows import Rows
from quadpca._data.types import Array

MOST_CHOSEN = 64  # components, unless more are asked for: a decoder of so many fits in seconds


def check_n_components(n_components: object, rows: Rows) -> None:
    if n_components is None or _is_share(n_components):
        return
    if not is_count(n_components):
        raise ValueError(
            f"`n_components={n_components!r}` is not valid. Give a whole number from 1 or "
            "a share of the variance between 0 and 1, or leave it out to have it chosen."
        )
    if n_components > min(rows.n, rows.d):  # type: ignore[operator]
        raise ValueError(
            f"`n_components={n_components}` is more than X can give: with n_samples={rows.n} and "
            f"n_features={rows.d}, the most is {min(rows.n, rows.d)}. Lower `n_components`."
        )


def count_components(n_components: Any, variances: Array) -> int:
    """A count as it is; for a share, the fewest components that hold that much of the variance."""
    if n_components is None:
        return min(count_components(0.9, variances), MOST_CHOSEN)
    if not _is_share(n_components):
        return int(n_components)
    kept = np.cumsum(variances)
    return min(int(np.sum(kept < n_components * kept[-1])) + 1, len(variances))


def check_choice(name: str, value: object, choices: tuple[object, ...]) -> None:
    if value not in choices:
        raise ValueError(f"`{name}={value!r}` is not valid. Use one of {choices}.")


def check_count(name: str, value: object) -> None:
    if not is_count(value):
        raise ValueError(f"`{name}={value!r}` is not valid. Give a whole number from 1.")


def check_seed(random_state: object) -> int:
    """The seed of every draw in one fit. As in scikit-learn, None gives a fresh one each time."""
    if isinstance(random_state, Integral) and int(random_state) >= 0:
        return int(random_state)
    if isinstance(random_state, np.random.RandomState | np.random.Generator):
        return int.from_bytes(random_state.bytes(4), "little")
    if random_state is None:
        return int(np.random.randint(2**31))  # noqa: NPY002  `np.random.seed` governs it
    raise ValueError(
        f"`random_state={random_state!r}` is not valid. "
        "Give a whole number from 0, a NumPy generator, or None for a fresh seed."
    )


def check_vector(name: str, value: Any, d: int, positive: bool) -> Array | None:
    if value is None:
        return None
    vector = np.array(value, float)
    if vector.shape != (d,) or not np.isfinite(vector).all() or (positive and vector.min() <= 0):
        raise ValueError(
            f"`{name}` is not valid: it has shape {vector.shape}. "
            f"Give one finite{', positive' * positive} number for each of the {d} columns."
        )
    return vector


def is_count(value: object) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= 1


def _is_share(value: object) -> bool:
    return isinstance(value, Real) and 0 < float(value) < 1
