"""Read a tensor from a safetensors file, through a memory map."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import safetensors

from quadpca._data.types import FLOAT32, Array
from quadpca.files.limits import check_array
from quadpca.files.options import USUAL_KEYS, Options, choose_key
from quadpca.files.vectors import RawArray

_TYPES = {"F64": "<f8", "F32": "<f4", "F16": "<f2", "BF16": "<u2", "I8": "i1", "U8": "u1"}
_TYPES |= {"I16": "<i2", "I32": "<i4", "I64": "<i8"}


class _Bfloat16:
    """A bfloat16 matrix that reads as float32. NumPy lacks the type: it is a float32's top half."""

    dtype = FLOAT32

    def __init__(self, halves: Array) -> None:
        self._halves, self.shape = halves, halves.shape

    def __getitem__(self, key: Any) -> Array:
        return (self._halves[key].astype(np.uint32) << 16).view(FLOAT32)


def read_safetensors(path: Path, options: Options) -> RawArray:
    try:
        with safetensors.safe_open(path, "numpy") as checked:
            key = choose_key(checked.keys(), options.key, USUAL_KEYS)
    except safetensors.SafetensorError as error:
        raise ValueError(f"it is truncated or damaged ({error}). Copy it again.") from None
    # The library has checked the header, but has no way to map a tensor or to pick rows from one.
    with open(path, "rb") as file:
        header_bytes = int.from_bytes(file.read(8), "little")
        entry = json.loads(file.read(header_bytes))[key]
    if entry["dtype"] not in _TYPES:
        raise ValueError(f"its tensor has type {entry['dtype']}. Save one of {list(_TYPES)}.")
    dtype, shape = np.dtype(_TYPES[entry["dtype"]]), tuple(entry["shape"])
    check_array(shape, dtype)
    offset = 8 + header_bytes + entry["data_offsets"][0]
    values = np.atleast_2d(np.memmap(path, dtype, "r", offset, shape))
    return RawArray(_Bfloat16(values) if entry["dtype"] == "BF16" else values)
