"""NumPy's .npy, through a memory map."""

from collections.abc import Iterable
from tokenize import TokenError

import numpy as np
from numpy.lib import format as npy_format

from quadpca._core.types import Array, DType
from quadpca.files.atomic import PathLike, atomic_write


def map_npy(path: PathLike) -> Array:
    try:
        return npy_format.open_memmap(path, mode="r")
    except (ValueError, OverflowError, TokenError, SyntaxError, TypeError) as error:
        raise ValueError(
            f"{path} is truncated, damaged or not a .npy array of numbers ({error}). "
            "Copy it again, or write it with numpy.save."
        ) from None


def write_npy(path: PathLike, dtype: DType, shape: tuple[int, ...], parts: Iterable[Array]) -> None:
    """Write an array that arrives in runs of rows."""
    header = {"descr": npy_format.dtype_to_descr(dtype), "fortran_order": False, "shape": shape}
    with atomic_write(path) as file:
        npy_format.write_array_header_1_0(file, header)
        for part in parts:
            file.write(np.ascontiguousarray(part, dtype).reshape(-1).view(np.uint8).data)
