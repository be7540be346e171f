"""The codes file, which names the model that made it.

It is a .npy array of records, with the model's fingerprint in the title of the first field; or a
table with the fingerprint in the name of the last column.
"""

import ast
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.format import MAGIC_PREFIX

from quadpca._data.types import Array, Matrix
from quadpca._format.gains import GAINS, gain_levels
from quadpca.files.npy import map_npy, write_npy
from quadpca.files.reading import read_vectors
from quadpca.files.writing import TABLES, Labels, write_vectors

_TITLE = "quadpca codes 1, model "
_SHORT = 12  # characters of a fingerprint that tables and messages show


@dataclass(frozen=True)
class Codes:
    """`values` is a codec's bytes, or scores with the gain as a last column."""

    values: Matrix
    model: str
    labels: Labels


class _ScoresAndGain:
    def __init__(self, records: Array) -> None:
        self._scores, self._levels = records["scores"], records["gain"]
        self.shape, self.dtype = (len(records), self._scores.shape[1] + 1), self._scores.dtype

    def __getitem__(self, span: slice) -> Array:
        return np.column_stack([self._scores[span], GAINS[self._levels[span]].astype(self.dtype)])


def write_codes(path: Path, model: str, n: int, parts: Iterable[Array], labels: Labels) -> None:
    parts = iter(parts)
    first = next(parts)
    parts, width, are_bytes = chain([first], parts), first.shape[1], first.dtype == np.uint8
    if path.suffix.lower() in TABLES:
        names = [f"{'byte' if are_bytes else 't'}{j + 1}" for j in range(width)]
        names[-1] = f"{names[-1] if are_bytes else 'gain'} (model {model[:_SHORT]})"
        write_vectors(path, n, parts, Labels(names, labels.ids, labels.id_name))
        return

    fields: list[Any] = [((_TITLE + model, "code"), np.uint8, (width,))]
    if not are_bytes:
        fields = [((_TITLE + model, "scores"), first.dtype, (width - 1,)), ("gain", np.uint8)]
    ids = labels.ids
    if ids is not None:
        ids = ids if ids.dtype.kind in "iu" else np.array([text.encode() for text in ids])
        fields.append(((f"column {labels.id_name or 'id'!a}", "id"), ids.dtype))
    dtype, start = np.dtype(fields), 0

    def records(part: Array) -> Array:
        nonlocal start
        out = np.empty(len(part), dtype)
        if are_bytes:
            out["code"] = part
        else:
            out["scores"], out["gain"] = part[:, :-1], gain_levels(part[:, -1])
        if ids is not None:
            out["id"] = ids[start : start + len(part)]
        start += len(part)
        return out

    write_npy(path, dtype, (n,), map(records, parts))


def open_codes(path: Path, tables: bool = True) -> Codes | None:
    """None if the file holds something else."""
    if tables and path.suffix.lower() in TABLES:
        table = read_vectors(path)
        named = re.search(r"\(model (\w+)\)$", (table.columns or [""])[-1])
        return named and Codes(table, named[1], Labels(None, table.ids, table.id_name))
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
    values = records["code"] if "code" in fields else _ScoresAndGain(records)
    return Codes(values, model[:_SHORT], labels)


def read_codes(path: Path, model: str) -> Codes:
    codes = open_codes(path)
    if codes is None:
        raise ValueError(f"{path} holds no quadpca codes. Give a file written by `quadpca encode`.")
    if codes.model != model[:_SHORT]:
        raise ValueError(
            f"{path} was encoded by model {codes.model}, but this is model {model[:_SHORT]}. "
            "Decode it with the model that encoded it; `quadpca info` shows a model's fingerprint."
        )
    return codes
