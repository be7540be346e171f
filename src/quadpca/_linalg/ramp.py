"""The shape of every guard: a gain that moves from 0 to 1 without a jump."""

from typing import Any

from quadpca._data.devices import namespace
from quadpca._data.types import Array


def ramp(values: Array, zero_at: Any, one_at: Any) -> Array:
    """Linear between those two values, and constant beyond them. It may rise or fall."""
    return namespace(values).clip((values - zero_at) / (one_at - zero_at), 0, 1)
