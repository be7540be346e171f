"""Read and write the file of codes that `quadpca encode` makes (see docs/formats/codes.md).

The file names the model that made it, so that no other model decodes it. A .npy file has the
model's fingerprint in the title of its first field, and a table in the name of its last column.
"""

import ast
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.format import MAGIC_PREFIX

from quadpca._data.sources import Computed
from quadpca._data.types import Array, Matrix
from quadpca._format.gains import GAINS, gain_levels
from quadpca.files.formats import explain_errors, open_file
from quadpca.files.locations import LocalFile
from quadpca.files.npy import map_npy, write_npy
from quadpca.files.options import Options
from quadpca.files.vectors import Spool, Vectors, batch_rows
from quadpca.files.writing import TABLES, Labels, NamedColumns, unescape_formula, write_table

_TITLE = "quadpca codes 1, model "
_TAGGED = re.compile(r"(?P<name>code|gain|byte\d+) \(model (?P<model>\w+)\)")
_SHORT = 12  # how many characters of a fingerprint a table stores, and a message shows


@dataclass(frozen=True)
class Codes:
    """The contents of a file. `values` is a codec's bytes, or scores and then a column of gains."""

    values: Matrix
    model: str
    labels: Labels


def write_codes(path: Path, model: str, n: int, parts: Iterable[Array], labels: Labels) -> None:
    """Write `n` codes that come in parts. `model` is the fingerprint of the model."""
    parts = iter(parts)
    first = next(parts)
    parts = chain([first], parts)
    if path.suffix.lower() in TABLES:
        _write_table(path, f" (model {model[:_SHORT]})", parts, labels)
        return

    width = first.shape[1]
    are_bytes = first.dtype == np.uint8
    fields: list[Any] = [((_TITLE + model, "code"), np.uint8, (width,))]
    if not are_bytes:
        fields = [((_TITLE + model, "scores"), first.dtype, (width - 1,)), ("gain", np.uint8)]
    ids = labels.ids
    if ids is not None:
        ids = ids if ids.dtype.kind in "iu" else np.array([text.encode() for text in ids])
        fields.append(((f"column {labels.id_name or 'id'!a}", "id"), ids.dtype))
    dtype = np.dtype(fields)

    def records() -> Iterator[Array]:
        start = 0
        for part in parts:
            columns = [part] if are_bytes else [part[:, :-1], gain_levels(part[:, -1])]
            if ids is not None:
                columns.append(ids[start : start + len(part)])
            yield np.rec.fromarrays(columns, dtype)
            start += len(part)

    write_npy(path, dtype, (n,), records())


def open_npy_codes(path: Path) -> Codes | None:
    """Return the codes in a .npy file, whatever its ending, or None if it holds something else."""
    with open(path, "rb") as file:
        if file.read(len(MAGIC_PREFIX)) != MAGIC_PREFIX:
            return None
    records = map_npy(path)
    fields: Mapping[str, Any] = records.dtype.fields or {}
    model = next((name.removeprefix(_TITLE) for name in fields if name.startswith(_TITLE)), None)
    if model is None:
        return None
    labels = Labels()
    if "id" in fields:
        ids = records["id"]
        name = ast.literal_eval(fields["id"][-1].removeprefix("column "))
        labels = Labels(None, np.strings.decode(ids) if ids.dtype.kind == "S" else ids, name)
    values = records["code"] if "code" in fields else _scores_and_gains(records)
    return Codes(values, model[:_SHORT], labels)


def read_codes(path: Path, model: str) -> Codes:
    """Return the codes in a file. Raises ValueError unless they are this model's."""
    codes = _open_table(path) if path.suffix.lower() in TABLES else open_npy_codes(path)
    if codes is None:
        raise ValueError(f"{path} holds no quadpca codes. Give a file written by `quadpca encode`.")
    if codes.model != model[:_SHORT]:
        raise ValueError(
            f"{path} was encoded by model {codes.model}, but this is model {model[:_SHORT]}. "
            "Decode it with the model that encoded it; `quadpca info` shows a model's fingerprint."
        )
    return codes


def _scores_and_gains(records: Array) -> Matrix:
    scores, levels = records["scores"], records["gain"]
    n, q = scores.shape

    def read(rows: Any) -> Array:
        return np.column_stack([scores[rows], GAINS[levels[rows]].astype(scores.dtype)])

    return Computed(read, (n, q + 1), scores.dtype, batch_rows(q))


def _write_table(path: Path, tag: str, parts: Iterable[Array], labels: Labels) -> None:
    import pyarrow as pa

    def columns(part: Array) -> NamedColumns:
        width = part.shape[1]
        if part.dtype == np.uint8 and path.suffix.lower() == ".parquet":
            buffers = [None, pa.py_buffer(np.ascontiguousarray(part))]
            return [("code" + tag, pa.Array.from_buffers(pa.binary(width), len(part), buffers))]
        names = _column_names(width, are_bytes=part.dtype == np.uint8)
        names[-1] += tag
        return list(zip(names, np.ascontiguousarray(part.T), strict=True))

    write_table(path, labels.with_ids(map(columns, parts)))


def _column_names(width: int, are_bytes: bool) -> list[str]:
    if are_bytes:
        return [f"byte{j + 1}" for j in range(width)]
    return [*(f"t{j + 1}" for j in range(width - 1)), "gain"]


def _open_table(path: Path) -> Codes | None:
    """Find the code by the names of the last columns. Any column before them is the id."""
    from quadpca.files.tables.arrays import as_labels

    file, spool = LocalFile(str(path)), Spool()
    with explain_errors(file):
        table = open_file(file, Options(header=True))
        names = [name.lower() for name in (table and table.names) or [""]]
        if not (tagged := _TAGGED.fullmatch(names[-1])):
            return None
        names[-1] = tagged["name"]
        width = _code_width(names)
        pieces, id_parts = [], []
        for block in filter(len, table.blocks):
            pieces.append(spool.keep(_code_values(block.columns[-width:], table.decimal)))
            id_parts.append(block.columns[0])
        if len({piece.shape[1] for piece in pieces}) != 1:
            raise ValueError("it has no codes, or codes of several sizes. Encode again.")
    labels = Labels()
    if len(names) > width:
        unescape = str if table.typed else unescape_formula
        ids = np.array(as_labels(id_parts, table.typed, padding=""))
        if ids.dtype == object:
            ids[:] = list(map(unescape, ids))
        labels = Labels(None, ids, unescape(table.names[0]))
    return Codes(Vectors(str(path), pieces), tagged["model"], labels)


def _code_width(names: list[str]) -> int:
    """Return how many of the last columns hold the code: "code", byte1…byteB, or t1…tq, gain."""
    if names[-1] == "code":
        return 1
    are_bytes = names[-1] != "gain"
    count = re.sub(r"\D", "", names[-1] if are_bytes else "".join(names[-2:-1]))
    width = min(int(count or 0) + (not are_bytes), len(names))
    if names[-width:] != _column_names(width, are_bytes):
        raise ValueError("its codes have gained, lost or moved a column. Encode again.")
    return width


def _code_values(columns: list[Any], decimal: str) -> Array:
    import pyarrow as pa

    from quadpca.files.tables.arrays import as_numbers

    if len(columns) > 1 or "binary" not in str(columns[0].type):
        return as_numbers(columns, decimal, ())[0].T
    if columns[0].null_count:
        raise ValueError("a row has no code. Remove that row, or encode again.")
    width = len(columns[0][0].as_py())
    codes = columns[0].cast(pa.binary(width))  # a database gives back binary of no fixed size
    return np.frombuffer(
        codes.buffers()[1], np.uint8, len(codes) * width, codes.offset * width
    ).reshape(-1, width)
