"""HDF5. In the layout of ann-benchmarks, "train" is the data and "test" the queries."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from quadpca._data.extras import require
from quadpca._data.rows import block_rows
from quadpca._data.types import Array
from quadpca.files.options import USUAL_KEYS, Options, check_array, choose_key
from quadpca.files.vectors import Stored

_METRICS = {"angular": "cosine", "cosine": "cosine", "euclidean": "l2", "dot": "dot", "ip": "dot"}
_UNWRITTEN_ROWS = 64  # real data can end in a row or two of zeros


class _Dataset:
    """h5py picks scattered rows very slowly, so this reads runs and picks from those."""

    def __init__(self, dataset: Any) -> None:
        self._dataset, self.shape, self.dtype = dataset, dataset.shape, dataset.dtype

    def __getitem__(self, key: Any) -> Array:
        if not isinstance(key, np.ndarray):
            return self._dataset[key]
        runs = np.split(key, np.flatnonzero(np.diff(key // block_rows(self.shape[1]))) + 1)
        return np.vstack([self._dataset[run[0] : run[-1] + 1][run - run[0]] for run in runs])


def datasets_of(path: Path) -> dict[str, Any]:
    h5py = require("h5py", "hdf5")
    items: dict[str, Any] = {}
    h5py.File(path, "r").visititems(items.__setitem__)
    return {name: item for name, item in items.items() if isinstance(item, h5py.Dataset)}


def read_hdf5(path: Path, options: Options) -> Stored:
    datasets = datasets_of(path)
    key = options.key or (options.usual_key if options.usual_key in datasets else None)
    dataset = datasets[choose_key(datasets, key, USUAL_KEYS)]
    check_array(dataset.shape or (), dataset.dtype)
    _check_filters(dataset)
    _check_written(dataset)
    distance = dataset.file.attrs.get("distance")
    metric = _METRICS.get(distance.decode() if isinstance(distance, bytes) else str(distance))
    if dataset.ndim == 1:
        return Stored(dataset[()][None], metric=metric)
    offset = dataset.id.get_offset()  # None unless the values lie in this file in one run
    as_numpy_has_it = require("h5py", "hdf5").h5t.py_create(dataset.dtype)
    if offset is None or dataset.id.get_type() != as_numpy_has_it:
        return Stored(_Dataset(dataset), metric=metric)
    return Stored(np.memmap(path, dataset.dtype, "r", offset, dataset.shape), metric=metric)


def _check_filters(dataset: Any) -> None:
    properties = dataset.id.get_create_plist()
    for code, _, _, name in map(properties.get_filter, range(properties.get_nfilters())):
        if not require("h5py", "hdf5").h5z.filter_avail(code):
            raise ValueError(
                f"it is compressed with filter {code} {name.decode(errors='replace')[:30]!r}, "
                "which h5py lacks. Point HDF5_PLUGIN_PATH at that filter, or save it with gzip."
            )


def _check_written(dataset: Any) -> None:
    """HDF5 gives a fill value, and no error, for what its writer never wrote."""
    if dataset.is_virtual or not dataset.size:
        return
    if dataset.chunks:
        needed = math.prod(
            -(-n // size) for n, size in zip(dataset.shape, dataset.chunks, strict=True)
        )
        share = dataset.id.get_num_chunks() / needed
    else:
        share = dataset.id.get_storage_size() / dataset.nbytes
    if share < 1:
        raise ValueError(
            f"it claims the shape {dataset.shape}, but only {math.floor(100 * share)}% of that was "
            "ever written. Write it again, or cut it to the rows that it has."
        )
    # One run, or a chunk, is stored whole once any of it is written.
    if dataset.ndim == 2 and len(dataset) > _UNWRITTEN_ROWS:
        rows = (dataset[-back] for back in range(1, _UNWRITTEN_ROWS + 1))
        if all(np.all(row == dataset.fillvalue) for row in rows):
            raise ValueError(
                f"its last {_UNWRITTEN_ROWS} rows hold nothing but {dataset.fillvalue}, like rows "
                "that were never written. Cut it to the rows that it has, or save it as .npy."
            )
