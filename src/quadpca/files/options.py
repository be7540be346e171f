"""What a user can say about how to read a file."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, Self, TypeAlias

import numpy as np

from quadpca._data.rows import float_type
from quadpca._data.types import Array

# If a file holds several arrays and just one has such a name, that one is the data.
USUAL_KEYS = ("train", "X", "embeddings", "embedding", "vectors", "vector", "emb")

Columns: TypeAlias = str | Sequence[str | int]


@dataclass(frozen=True)
class Options:
    """The arguments of `read_vectors`. Sequences are held as tuples, so that this is hashable."""

    columns: Columns | None = None
    leave_out: Columns = ()
    id_column: str | int | None = None
    na: Sequence[str] = ()
    header: bool | None = None
    transpose: bool = False
    key: str | None = None
    delimiter: str | None = None
    decimal: str | None = None
    encoding: str = "utf-8-sig"
    expected: Sequence[str] | None = None
    # These two are set by quadpca, not by users.
    usual_key: str | None = None  # the HDF5 data set to prefer, such as "test" for queries
    late_columns: bool = False  # whether to search all of a JSON Lines file for its fields

    @classmethod
    def of(cls, **given: Any) -> Self:
        """Check and convert arguments as users write them. None stands for the default."""
        given = {name: value for name, value in given.items() if value is not None}
        for name in given.keys() & {"columns", "leave_out"}:
            if not isinstance(given[name], str):
                given[name] = tuple(np.atleast_1d(np.array(given[name], object)).tolist())
        for name in given.keys() & {"na", "expected"}:
            given[name] = tuple(map(str, np.atleast_1d(np.array(given[name], object))))
        if given.get("delimiter") == "\\t":  # as it is typed in a shell
            given["delimiter"] = "\t"
        if len(given.get("delimiter", ",").encode()) != 1:
            raise ValueError(f"`delimiter` is {given['delimiter']!r}. Give one ASCII character.")
        if given.get("decimal", ".") not in (".", ","):
            raise ValueError(f'`decimal` is {given["decimal"]!r}. Give "." or ",".')
        return cls(**given)

    def changed(self, **changes: Any) -> Self:
        return self.of(**self.arguments() | changes)

    def arguments(self) -> dict[str, Any]:
        """Return the options that differ from their defaults, in a form that JSON can hold."""
        given = {f.name: v for f in fields(self) if (v := getattr(self, f.name)) != f.default}
        return {name: list(v) if isinstance(v, tuple) else v for name, v in given.items()}

    @cached_property
    def gap_codes(self) -> list[float]:
        """The items of `na` that are numbers."""
        codes = []
        for word in self.na:
            with suppress(ValueError):
                codes.append(float(word.replace(",", ".")))
        return codes


def with_gaps(values: Array, gap_codes: Sequence[float]) -> Array:
    """Return the values with NaN for each code. The codes are first rounded to the values' type."""
    if not gap_codes:
        return values
    with np.errstate(over="ignore"):
        codes = np.array(gap_codes, values.dtype if values.dtype.kind == "f" else float)
    return np.where(np.isin(values, codes), np.nan, values.astype(float_type(values.dtype)))


def choose_key(candidates: Iterable[str], key: str | None, usual: Sequence[str] = ()) -> str:
    """Return the array or sheet to read: `key`, the only one, or the only one in `usual`."""
    names = list(candidates)
    if key is None:
        likely = names if len(names) == 1 else [name for name in names if name in usual]
        if len(likely) == 1:
            return likely[0]
    elif key in names:
        return key
    cause = "has no single candidate" if key is None else f"has nothing named {key!r}"
    raise ValueError(f"it {cause}; it holds {names[:20]}. Choose one with `key`.")
