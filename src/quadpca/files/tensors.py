"""safetensors."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import safetensors

from quadpca._data.types import FLOAT32, Array
from quadpca.files.options import USUAL_KEYS, Options, check_array, choose_key
from quadpca.files.vectors import RawArray

_TYPES = {"F64": "<f8", "F32": "<f4", "F16": "<f2", "BF16": "<u2", "I8": "i1", "U8": "u1"}
_TYPES |= {"I16": "<i2", "I32": "<i4", "I64": "<i8"}


class _Bfloat16:
    """NumPy lacks the type, which is the top half of a float32."""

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
        size = int.from_bytes(file.read(8), "little")
        entry = json.loads(file.read(size))[key]
    if entry["dtype"] not in _TYPES:
        raise ValueError(f"its tensor has type {entry['dtype']}. Save one of {list(_TYPES)}.")
    dtype, shape = np.dtype(_TYPES[entry["dtype"]]), tuple(entry["shape"])
    check_array(shape, dtype)
    values = np.atleast_2d(np.memmap(path, dtype, "r", 8 + size + entry["data_offsets"][0], shape))
    return RawArray(_Bfloat16(values) if entry["dtype"] == "BF16" else values)
