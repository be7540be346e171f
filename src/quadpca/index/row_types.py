"""How a kept original is written: in the narrowest type that is as exact as the user asked."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from quadpca._data.rows import Rows, float_type
from quadpca._data.types import FLOAT32, FLOAT64, Array, DType

KeepOriginals: TypeAlias = bool | Literal["float16", "int8"]

_MOST_INT8 = 127


@dataclass(frozen=True)
class RowType:
    """Plain values of `dtype`; or, if `scaled`, int8 values and then their scale.

    The scale m·2ᵉ is two more int8, m and e. Values are then exact in float32, and the reranker
    reads a row and its scale together.
    """

    dtype: DType
    scaled: bool = False

    @property
    def name(self) -> str:
        return "scaled int8" if self.scaled else self.dtype.name

    @property
    def extra_columns(self) -> int:
        return 2 * self.scaled

    def encode(self, X: Array) -> Array:
        """What does not fit the type comes out wrong, so ask `holds` first."""
        with np.errstate(all="ignore"):
            if self.scaled:
                fractions, exponents = np.frexp(np.abs(X).max(axis=1, keepdims=True) / _MOST_INT8)
                m, e = np.ceil(64 * fractions), exponents - 6  # rounded up, so that no value clips
                X = np.hstack([X / np.ldexp(np.maximum(m, 1), e), m, e], dtype=X.dtype)
            return np.ascontiguousarray(X if self.dtype.kind == "f" else np.rint(X), self.dtype)

    def decode(self, stored: Array) -> Array:
        """As floats, so that arithmetic on them cannot wrap around."""
        values = np.asarray(stored, float_type(self.dtype))
        if not self.scaled:
            return values
        with np.errstate(over="ignore"):
            return np.ldexp(values[..., :-2] * values[..., -2:-1], stored[..., -1:])

    def holds(self, rows: Rows, tolerance: float) -> bool:
        """Whether no value would move by more than `tolerance` times the largest in its row."""

        def holds_block(X: Array) -> bool:
            with np.errstate(over="ignore"):
                errors = np.abs(self.decode(self.encode(X)) - X).max(axis=1)
            return bool(np.all(errors <= tolerance * np.abs(X).max(axis=1)))

        is_exact = not self.scaled and np.can_cast(rows.source.dtype, self.dtype)
        return is_exact or all(rows.map(holds_block))


_FLOATS = [RowType(np.dtype(np.float16)), RowType(FLOAT32), RowType(FLOAT64)]
# For each setting: the types to widen through, and the tolerance, which is twice their rounding.
_EXACT = _FLOATS, 0.0
_ROUNDED: dict[KeepOriginals, tuple[list[RowType], float]] = {
    "float16": (_FLOATS, 2.0**-10),
    "int8": ([RowType(np.dtype(np.int8), scaled=True), *_FLOATS[1:]], 2.0**-7),
}
ROUNDINGS = tuple(_ROUNDED)


def first_type(rows: Rows, setting: KeepOriginals) -> RowType:
    """The type in which the rows came, unless the setting asks for a smaller one."""
    came = rows.source.dtype.newbyteorder("=")
    if came.kind == "b":
        came = np.dtype(np.uint8)
    elif came.itemsize >= FLOAT64.itemsize:  # every row is read as float64 at most
        came = FLOAT64
    if setting in _ROUNDED and came.itemsize > np.dtype(str(setting)).itemsize:
        return _ROUNDED[setting][0][0]
    return RowType(came)


def type_to_hold(present: RowType, old: Rows, new: Rows, setting: KeepOriginals) -> RowType:
    """The `present` type of the `old` rows if it holds the `new`; or the first that holds both."""
    wider, tolerance = _ROUNDED.get(setting, _EXACT)
    if present.holds(new, tolerance):
        return present
    return next(one for one in wider if one.holds(new, tolerance) and one.holds(old, tolerance))
