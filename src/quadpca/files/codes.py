"""The codes file: a .npy array of records, one to a row, that names the model that made it."""

from collections.abc import Iterable
from itertools import chain

import numpy as np

from quadpca._core.types import Array
from quadpca.files.atomic import PathLike
from quadpca.files.npy import map_npy, write_npy

_TITLE = "quadpca codes 1, model "  # the title of the first field; then the model's fingerprint


def write_codes(path: PathLike, model: str, n: int, parts: Iterable[dict[str, Array]]) -> None:
    """`parts` gives the fields of a run of rows at a time."""
    parts = iter(parts)
    first = next(parts)
    fields: list[tuple[str | tuple[str, str], np.dtype[np.generic], tuple[int, ...]]] = [
        ((_TITLE + model, name) if i == 0 else name, values.dtype, values.shape[1:])
        for i, (name, values) in enumerate(first.items())
    ]
    dtype = np.dtype(fields)

    def records(part: dict[str, Array]) -> Array:
        out = np.empty(len(next(iter(part.values()))), dtype)
        for name, values in part.items():
            out[name] = values
        return out

    write_npy(path, dtype, (n,), map(records, chain([first], parts)))


def model_of(records: Array) -> str | None:
    """The fingerprint of the model that made these codes; None for any other array."""
    titles = (name for name in records.dtype.fields or () if name.startswith(_TITLE))
    return next((title.removeprefix(_TITLE) for title in titles), None)


def read_codes(path: PathLike, model: str) -> Array:
    records = map_npy(path)
    made_by = model_of(records)
    if made_by is None:
        raise ValueError(f"{path} holds no quadpca codes. Give a file written by `quadpca encode`.")
    if made_by != model:
        raise ValueError(
            f"{path} was encoded by model {made_by[:12]}, but this is model {model[:12]}. "
            "Decode it with the model that encoded it; `quadpca info` shows a model's fingerprint."
        )
    return records
