"""What a user can say about a file, and the limits on what a file may claim."""

import math
import shutil
import tempfile
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import Any, Self, TypeAlias

import numpy as np

from quadpca._data.rows import float_type
from quadpca._data.types import Array, DType

MOST_COLUMNS = 2**24  # of a binary file
MOST_TABLE_COLUMNS = 2**17
MOST_LINE_BYTES = 2**24
MOST_VALUES = 2**44
USUAL_KEYS = ("train", "X", "embeddings", "embedding", "vectors", "vector", "emb")


Columns: TypeAlias = str | Sequence[str | int]


@dataclass(frozen=True)
class Options:
    """See `read_vectors`. Its sequences are tuples here, so that options can be a cache's key."""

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
    usual_key: str | None = None  # the HDF5 data set to prefer, such as "test" for queries

    @classmethod
    def of(cls, **given: Any) -> Self:
        """From arguments as users write them, where None means the default."""
        given = {name: value for name, value in given.items() if value is not None}
        for name in given.keys() & {"columns", "leave_out"}:
            if not isinstance(given[name], str):
                given[name] = tuple(np.atleast_1d(np.array(given[name], object)).tolist())
        for name in given.keys() & {"na", "expected"}:
            given[name] = tuple(map(str, np.atleast_1d(np.array(given[name], object))))
        if given.get("delimiter") == "\\t":
            given["delimiter"] = "\t"
        if len(given.get("delimiter", ",").encode()) != 1:
            raise ValueError(f"`delimiter` is {given['delimiter']!r}. Give one ASCII character.")
        if given.get("decimal", ".") not in (".", ","):
            raise ValueError(f'`decimal` is {given["decimal"]!r}. Give "." or ",".')
        return cls(**given)

    def arguments(self) -> dict[str, Any]:
        """Those that differ from the default, as JSON has them."""
        given = {f.name: v for f in fields(self) if (v := getattr(self, f.name)) != f.default}
        return {name: list(v) if isinstance(v, tuple) else v for name, v in given.items()}

    @cached_property
    def gap_codes(self) -> list[float]:
        """The numbers in `na`."""
        codes = []
        for word in self.na:
            with suppress(ValueError):
                codes.append(float(word.replace(",", ".")))
        return codes

    def with_gaps(self, values: Array) -> Array:
        """With NaN for each of `gap_codes`."""
        return with_gaps(values, self.gap_codes)


def with_gaps(values: Array, gap_codes: Sequence[float]) -> Array:
    """With NaN for each code, as it would be stored in the type of `values`."""
    if not gap_codes:
        return values
    with np.errstate(over="ignore"):
        codes = np.array(gap_codes, values.dtype if values.dtype.kind == "f" else float)
    return np.where(np.isin(values, codes), np.nan, values.astype(float_type(values.dtype)))


def check_table_width(width: int) -> None:
    if width > MOST_TABLE_COLUMNS:
        raise ValueError(
            f"it has {width:,} columns, and the limit for a table is {MOST_TABLE_COLUMNS:,}. "
            "Use a list column, or .npy."
        )


def check_array(shape: tuple[int, ...], dtype: DType) -> None:
    """Refuse what is not a matrix of numbers, or is past the limits, before any of it is read."""
    if dtype.kind not in "fiub" or len(shape) not in (1, 2):
        raise ValueError(
            f"it holds an array of shape {shape} and type {dtype}. "
            "Give real numbers, with one vector to a row."
        )
    if min(shape) < 0 or not 0 < shape[-1] <= MOST_COLUMNS or math.prod(shape) > MOST_VALUES:
        raise ValueError(
            f"it claims the shape {shape}, and the limits are 1 to {MOST_COLUMNS:,} columns and "
            f"{MOST_VALUES:,} values. Check that it is whole and that its ending names its format."
        )


def check_unpacked_size(n_bytes: int) -> None:
    free = shutil.disk_usage(tempfile.gettempdir()).free
    if n_bytes > free:
        raise ValueError(
            f"it claims to unpack to {n_bytes / 1e9:,.1f} GB, and the temporary folder has "
            f"{free / 1e9:,.1f} GB free. Point TMPDIR at a larger disk, or save it as .npy."
        )


def choose_key(candidates: Iterable[str], key: str | None, usual: Sequence[str] = ()) -> str:
    """The one array or sheet to read."""
    names = list(candidates)
    if key is None:
        likely = names if len(names) == 1 else [name for name in names if name in usual]
        if len(likely) == 1:
            return likely[0]
    elif key in names:
        return key
    cause = "has no single candidate" if key is None else f"has nothing named {key!r}"
    raise ValueError(f"it {cause}; it holds {names[:20]}. Choose one with `key`.")


def suffix_of(path: Path) -> str:
    """In lower case, and looking past .gz."""
    return Path(path.name.lower().removesuffix(".gz")).suffix
