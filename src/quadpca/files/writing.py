"""The one way out: rows to .npy, Parquet, CSV or TSV."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, Self

import numpy as np

from quadpca._data.types import Array
from quadpca._format.atomic import atomic_write
from quadpca.files.npy import write_npy
from quadpca.files.vectors import Vectors

TABLES = (".parquet", ".csv", ".tsv")
_FORMULA = re.compile(r"\s*[-=+@]|[\t\r]")
_PLAIN_NUMBER = re.compile(r"-[\d.]+")


@dataclass(frozen=True)
class Labels:
    """What travels with the values. A .npy file has no room for it."""

    columns: Sequence[str] | None = None
    ids: Array | None = None
    id_name: str | None = None

    @classmethod
    def of(cls, vectors: Vectors) -> Self:
        return cls(vectors.columns, vectors.ids, vectors.id_name)


def check_writable(path: Path, suffixes: Sequence[str] = (".npy", *TABLES)) -> None:
    if path.suffix.lower() not in suffixes:
        raise ValueError(f"Cannot tell what to write to {path}. End it in one of {suffixes}.")


def write_vectors(path: Path, n: int, parts: Iterable[Array], labels: Labels) -> None:
    check_writable(path)
    parts = iter(parts)
    first = next(parts)
    if path.suffix.lower() == ".npy":
        write_npy(path, first.dtype, (n, first.shape[1]), chain([first], parts))
        return

    def tables() -> Iterator[list[tuple[str, Array]]]:
        start = 0
        for part in chain([first], parts):
            if labels.columns is None and path.suffix.lower() == ".parquet":
                columns = [("vector", part)]
            else:
                names = labels.columns or [f"x{j}" for j in range(part.shape[1])]
                columns = list(zip(names, np.ascontiguousarray(part.T), strict=True))
            if labels.ids is not None:
                columns.insert(0, (labels.id_name or "id", labels.ids[start : start + len(part)]))
            start += len(part)
            yield columns

    write_table(path, tables())


def write_table(path: Path, parts: Iterable[list[tuple[str, Array]]]) -> None:
    """Each part is a run of rows, as (name, column) pairs. A matrix becomes a list column."""
    import pyarrow as pa
    import pyarrow.csv
    import pyarrow.parquet

    check_writable(path, TABLES)
    is_parquet = path.suffix.lower() == ".parquet"
    protect = str if is_parquet else _as_text

    def to_arrow(values: Array) -> Any:
        if values.ndim == 2:
            return pa.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1])
        return pa.array(list(map(protect, values)) if values.dtype.kind in "OU" else values)

    tables = (
        pa.table([to_arrow(values) for _, values in part], [protect(name) for name, _ in part])
        for part in parts
    )
    first = next(tables)
    with atomic_write(path) as file:
        if is_parquet:
            writer = pyarrow.parquet.ParquetWriter(file, first.schema, use_dictionary=False)
        else:
            style = pyarrow.csv.WriteOptions(
                delimiter="," if path.suffix.lower() == ".csv" else "\t"
            )
            writer = pyarrow.csv.CSVWriter(file, first.schema, write_options=style)
        with writer:
            for table in chain([first], tables):
                writer.write_table(table)


def _as_text(text: str) -> str:
    """A leading apostrophe keeps a spreadsheet from running text as a formula."""
    return f"'{text}" if _FORMULA.match(text) and not _PLAIN_NUMBER.fullmatch(text) else str(text)
