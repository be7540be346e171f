"""Vectors from a file."""

import numpy as np

from quadpca._core.types import Array
from quadpca.files.atomic import PathLike
from quadpca.files.npy import map_npy


def read_vectors(path: PathLike) -> Array:
    values = map_npy(path)
    if values.dtype.kind not in "fiub" or values.ndim not in (1, 2) or not values.size:
        raise ValueError(
            f"{path} holds an array of shape {values.shape} and type {values.dtype}. "
            "Give numbers, with one vector to a row."
        )
    return np.atleast_2d(values)
