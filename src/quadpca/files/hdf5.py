"""HDF5. In the layout of ann-benchmarks, "train" is the data and "test" the queries."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from quadpca._data.extras import require
from quadpca._data.rows import block_rows
from quadpca._data.types import Array
from quadpca.files.options import USUAL_KEYS, Options, check_array, choose_key
from quadpca.files.vectors import Piece

_METRICS = {"angular": "cosine", "euclidean": "l2", "dot": "dot"}


class _Dataset:
    """h5py picks scattered rows very slowly, so this reads runs and picks from those."""

    def __init__(self, dataset: Any) -> None:
        self._dataset, self.shape, self.dtype = dataset, dataset.shape, dataset.dtype

    def __getitem__(self, key: Any) -> Array:
        if not isinstance(key, np.ndarray):
            return self._dataset[key]
        runs = np.split(key, np.flatnonzero(np.diff(key // block_rows(self.shape[1]))) + 1)
        return np.vstack([self._dataset[run[0] : run[-1] + 1][run - run[0]] for run in runs])


def datasets_of(path: Path | str) -> dict[str, Any]:
    h5py = require("h5py", "hdf5")
    items: dict[str, Any] = {}
    h5py.File(path, "r").visititems(items.__setitem__)
    return {name: item for name, item in items.items() if isinstance(item, h5py.Dataset)}


def read_hdf5(path: Path, options: Options) -> Iterator[Piece]:
    datasets = datasets_of(path)
    dataset = datasets[choose_key(datasets, options.key, USUAL_KEYS)]
    check_array(dataset.shape or (), dataset.dtype)
    values = _Dataset(dataset) if dataset.ndim == 2 else dataset[()][None]
    yield Piece(values, mapped=True, metric=_METRICS.get(dataset.file.attrs.get("distance")))
