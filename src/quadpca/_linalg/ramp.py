"""The shape of each of the guard's tests: a gain that moves between 0 and 1 without a jump."""

from typing import Any

from quadpca._data.devices import namespace
from quadpca._data.types import Array


def ramp(values: Array, zero_at: Any, one_at: Any) -> Array:
    """Return 0 at `zero_at`, 1 at `one_at`, a line between them, and a constant beyond each."""
    return namespace(values).clip((values - zero_at) / (one_at - zero_at), 0, 1)
