"""The types in which originals are kept. An index uses the smallest that is exact enough."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from quadpca._data.rows import Rows, float_type
from quadpca._data.types import FLOAT32, FLOAT64, Array, DType

KeepOriginals: TypeAlias = bool | Literal["float16", "int8"]


@dataclass(frozen=True)
class RowType:
    """How a row is stored: as plain values of `dtype` or, if `scaled`, as int8 with a scale.

    A scaled row ends in two more int8, m and e, and its values are multiplied by m·2ᵉ. The products
    are exact in float32, and the reranker finds the scale in the same memory as the row.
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
        """Return X as it is stored. Values out of range come out wrong, so ask `holds` first."""
        with np.errstate(all="ignore"):
            if self.scaled:
                scales = np.abs(X).max(axis=1, keepdims=True) / np.iinfo(np.int8).max
                # m has six bits, and is rounded up so that no value clips.
                fractions, exponents = np.frexp(scales)
                m, e = np.ceil(2**6 * fractions), exponents - 6
                X = np.hstack([X / np.ldexp(np.maximum(m, 1), e), m, e], dtype=X.dtype)
            return np.ascontiguousarray(X if self.dtype.kind == "f" else np.rint(X), self.dtype)

    def decode(self, stored: Array) -> Array:
        """Return stored rows as floats, so that arithmetic on them cannot wrap around."""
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
# For each `keep_originals`: the types to try in turn, and the error that is tolerated, as a share
# of a row's largest value. That is twice the rounding error of the first type.
_EXACT = _FLOATS, 0.0
_ROUNDED: dict[KeepOriginals, tuple[list[RowType], float]] = {
    "float16": (_FLOATS, 2.0**-10),
    "int8": ([RowType(np.dtype(np.int8), scaled=True), *_FLOATS[1:]], 2.0**-7),
}
ROUNDINGS = tuple(_ROUNDED)


def first_type(rows: Rows, setting: KeepOriginals) -> RowType:
    """Return the type of the rows as they were given, unless `setting` asks for a smaller one."""
    given = rows.source.dtype.newbyteorder("=")
    if given.kind == "b":
        given = np.dtype(np.uint8)
    elif given.itemsize >= FLOAT64.itemsize:  # every row is read as float64 at most
        given = FLOAT64
    if setting in _ROUNDED and given.itemsize > np.dtype(str(setting)).itemsize:
        types, _ = _ROUNDED[setting]
        return types[0]
    return RowType(given)


def type_to_hold(present: RowType, old: Rows, new: Rows, setting: KeepOriginals) -> RowType:
    """Return the `present` type if it holds the `new` rows, or the first that holds all rows."""
    types, tolerance = _ROUNDED.get(setting, _EXACT)
    if present.holds(new, tolerance):
        return present
    return next(one for one in types if one.holds(new, tolerance) and one.holds(old, tolerance))
