"""Checks of users' settings. Each error gives the value, the bound and the remedy."""

from numbers import Integral, Real
from typing import Any

import numpy as np

from quadpca._data.rows import Rows
from quadpca._data.types import Array

# The most components that a model chooses for itself. A decoder of this many fits in seconds.
MOST_CHOSEN = 64


def check_n_components(n_components: object, rows: Rows, names: tuple[str, ...] = ()) -> None:
    """Accept None, a share, a count that the rows can give, or one of the words in `names`."""
    if n_components is None or _is_share(n_components) or n_components in names:
        return
    if not is_count(n_components):
        raise ValueError(
            f"`n_components={n_components!r}` is not valid. Give a whole number from 1 or "
            f"a share of the variance between 0 and 1{''.join(f', or {x!r}' for x in names)}."
        )
    if n_components > min(rows.n, rows.d):  # type: ignore[operator]
        raise ValueError(
            f"`n_components={n_components}` is more than X can give: with n_samples={rows.n} and "
            f"n_features={rows.d}, the most is {min(rows.n, rows.d)}. Lower `n_components`."
        )


def check_several_rows(rows: Rows) -> None:
    if rows.n < 2:
        raise ValueError(f"X has {rows.n} sample, and a fit needs at least 2. Give more rows.")


def count_components(n_components: Any, variances: Array) -> int:
    """The number of components that `n_components` asks for.

    A share gives the fewest that hold that much of the variance. None stands for 90%, up to
    `MOST_CHOSEN` components.
    """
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
    """The seed for all the draws of one fit. As in scikit-learn, None gives a fresh one."""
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


def check_vector(name: str, value: Any, size: int, each: str, used: Array | None = None) -> Array:
    """`value` as a vector of `size` finite floats. `each` is "row" or "column", for the messages.

    If `used` is given, only the entries with those numbers need be finite.
    """
    vector = np.array(value, float)
    if vector.shape != (size,):
        raise ValueError(
            f"`{name}` has shape {vector.shape}. Give one number for each of the {size} {each}s."
        )
    must_be_finite = True if used is None else np.isin(np.arange(size), used)
    _refuse_first(name, vector, ~np.isfinite(vector) & must_be_finite, each, "Give finite numbers.")
    return vector


def check_weights(name: str, value: Any, size: int, each: str) -> Array:
    """As `check_vector`, for weights: none may be negative, and one must be positive."""
    weights = check_vector(name, value, size, each)
    remedy = "No weight may be negative: if that is only rounding, clip the weights at 0."
    _refuse_first(name, weights, weights < 0, each, remedy)
    if not weights.any():
        raise ValueError(f"Every weight in `{name}` is zero. Give at least one that is positive.")
    return weights


def _refuse_first(name: str, vector: Array, bad: Array, each: str, remedy: str) -> None:
    if bad.any():
        place = np.argmax(bad)
        raise ValueError(f"`{name}` is {vector[place]:g} at {each} {place}. {remedy}")


def is_count(value: object) -> bool:
    """Whether `value` is a whole number from 1."""
    return isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= 1


def _is_share(value: object) -> bool:
    return isinstance(value, Real) and 0 < float(value) < 1
