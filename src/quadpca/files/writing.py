"""Write rows as .npy, Parquet, CSV or TSV."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, Self, TypeAlias

import numpy as np

from quadpca._data.types import Array
from quadpca._format.atomic import atomic_write
from quadpca.files.npy import write_npy
from quadpca.files.vectors import Vectors

# A batch of a table's rows: the name of each column, with a NumPy or Arrow array.
NamedColumns: TypeAlias = list[tuple[str, Any]]

TABLES = (".parquet", ".csv", ".tsv")
_FORMULA = re.compile(r"\s*[-=+@]|[\t\r]")
_PLAIN_NUMBER = re.compile(r"-[\d.]+")


@dataclass(frozen=True)
class Labels:
    """The column names and ids to write beside the values. A .npy file has no room for them."""

    columns: Sequence[str] | None = None
    ids: Array | None = None
    id_name: str | None = None

    @classmethod
    def of(cls, vectors: Vectors) -> Self:
        return cls(vectors.columns, vectors.ids, vectors.id_name)

    def with_ids(self, parts: Iterable[NamedColumns]) -> Iterator[NamedColumns]:
        """Yield each part with the ids of its rows, if there are any, as its first column."""
        start = 0
        for part in parts:
            _, first_column = part[0]
            stop = start + len(first_column)
            ids = [] if self.ids is None else [(self.id_name or "id", self.ids[start:stop])]
            yield [*ids, *part]
            start = stop


def check_writable(path: Path, suffixes: Sequence[str] = (".npy", *TABLES)) -> None:
    if path.suffix.lower() not in suffixes:
        raise ValueError(f"Cannot tell what to write to {path}. End it in one of {suffixes}.")


def write_vectors(path: Path, n: int, parts: Iterable[Array], labels: Labels) -> None:
    """Write `n` rows that come in parts. In Parquet, unnamed columns become one of lists."""
    check_writable(path)
    parts = iter(parts)
    first = next(parts)
    if path.suffix.lower() == ".npy":
        write_npy(path, first.dtype, (n, first.shape[1]), chain([first], parts))
        return

    def columns(part: Array) -> NamedColumns:
        if labels.columns is None and path.suffix.lower() == ".parquet":
            return [("vector", part)]
        names = labels.columns or [f"x{j}" for j in range(part.shape[1])]
        return list(zip(names, np.ascontiguousarray(part.T), strict=True))

    write_table(path, labels.with_ids(map(columns, chain([first], parts))))


def write_table(
    path: Path, parts: Iterable[NamedColumns], metadata: dict[str, str] | None = None
) -> None:
    """Write the parts as they come. A column that is a matrix is written as lists."""
    import pyarrow as pa
    import pyarrow.csv
    import pyarrow.parquet

    from quadpca.files.tables.arrays import as_text, without_views

    check_writable(path, TABLES)
    is_parquet = path.suffix.lower() == ".parquet"
    escape = str if is_parquet else escape_formula

    def to_arrow(values: Any) -> Any:
        if isinstance(values, np.ndarray) and values.ndim == 2:
            column = pa.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1])
        elif isinstance(values, np.ndarray) and values.dtype.kind in "OU":
            column = pa.array([None if cell is None else str(cell) for cell in values], pa.string())
        else:
            column = without_views(values) if isinstance(values, pa.Array) else pa.array(values)
        if is_parquet or pa.types.is_primitive(column.type) or pa.types.is_decimal(column.type):
            return column
        cells = as_text(column).to_pylist()
        return pa.array([cell and escape_formula(cell) for cell in cells], pa.string())

    tables = (
        pa.table([to_arrow(values) for _, values in part], [escape(name) for name, _ in part])
        for part in parts
    )
    first = next(tables)
    with atomic_write(path) as file:
        if is_parquet:
            schema = first.schema.with_metadata(metadata or {})
            writer = pyarrow.parquet.ParquetWriter(file, schema, use_dictionary=False)
        else:
            style = pyarrow.csv.WriteOptions(
                delimiter="," if path.suffix.lower() == ".csv" else "\t"
            )
            writer = pyarrow.csv.CSVWriter(file, first.schema, write_options=style)
        with writer:
            for table in chain([first], tables):
                writer.write_table(table)


def escape_formula(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would otherwise run as a formula."""
    return f"'{text}" if _is_formula(text) else str(text)


def unescape_formula(text: str) -> str:
    return text.removeprefix("'") if _is_formula(text) else text


def _is_formula(text: str) -> bool:
    """Looks past leading apostrophes, so that text which has its own survives a round trip."""
    bare = text.lstrip("'")
    return bool(_FORMULA.match(bare) and not _PLAIN_NUMBER.fullmatch(bare))
