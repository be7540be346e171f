"""HDF5. In the layout of ann-benchmarks, "train" is the data and "test" the queries."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from quadpca._data.extras import require
from quadpca._data.rows import block_rows, float_type
from quadpca._data.types import Array, Matrix
from quadpca.files.options import USUAL_KEYS, Options, check_array, choose_key, with_gaps
from quadpca.files.vectors import Changed, Stored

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


def read_hdf5(path: Path, options: Options) -> Stored:
    h5py = require("h5py", "hdf5")
    file = h5py.File(path, "r")
    dataset = _chosen(file, options)
    check_array(dataset.shape or (), dataset.dtype)
    _check_filters(dataset)
    _check_sources(dataset)
    _check_written(dataset)
    distance = file.attrs.get("distance")
    metric = _METRICS.get(distance.decode() if isinstance(distance, bytes) else str(distance))
    offset = dataset.id.get_offset()  # None unless the values lie in their file in one run
    values: Matrix
    if dataset.ndim == 1:
        values = dataset[()][None]
    elif offset is None or dataset.id.get_type() != h5py.h5t.py_create(dataset.dtype):
        values = _Dataset(dataset)
    else:  # a link may have led to another file
        values = np.memmap(dataset.file.filename, dataset.dtype, "r", offset, dataset.shape)
    return Stored(_unpacked(values, dataset), metric=metric)


def _chosen(file: Any, options: Options) -> Any:
    datasets = dict(_datasets_in(file, "", {file}))
    key = options.key or (options.usual_key if options.usual_key in datasets else None)
    if key is None and len(set(datasets.values())) == 1:  # perhaps under several names
        key = next(iter(datasets))
    key = choose_key(datasets, key, USUAL_KEYS)
    if datasets[key] is None:
        link = file.get(key, getlink=True)
        raise ValueError(
            f"its {key!r} is a link to {link.path!r} in {getattr(link, 'filename', 'this file')}, "
            "which cannot be found. Put that in place, or choose other data with `key`."
        )
    return datasets[key]


def _datasets_in(group: Any, prefix: str, seen: set[Any]) -> Iterator[tuple[str, Any]]:
    """Each name, with its data set, or with None for a broken link. `visit` skips links."""
    h5py = require("h5py", "hdf5")
    for name in group:
        item = group.get(name)
        if item is None or isinstance(item, h5py.Dataset):
            yield prefix + name, item
        elif isinstance(item, h5py.Group) and item not in seen:
            seen.add(item)
            yield from _datasets_in(item, f"{prefix}{name}/", seen)


def _unpacked(values: Matrix, dataset: Any) -> Matrix:
    """By the CF conventions: gaps are marked among the stored values, which are then scaled."""
    gap_codes = _gap_codes(dataset)
    scale, offset = (_numbers(dataset, name) for name in ("scale_factor", "add_offset"))
    if not (gap_codes or scale or offset):
        return values
    dtype = np.result_type(float_type(dataset.dtype), *scale, *offset)

    def unpack(stored: Array) -> Array:
        readings = with_gaps(stored, gap_codes).astype(dtype)
        return readings * (scale[0] if scale else 1) + (offset[0] if offset else 0)

    return Changed(values.shape, dtype, values, unpack)


def _gap_codes(dataset: Any) -> list[Any]:
    codes = _numbers(dataset, "_FillValue") + _numbers(dataset, "missing_value")
    # HDF5's own fill value is 0 unless its writer chose one. As in netCDF, it marks no gap among
    # bytes, which have no value to spare.
    if dataset.fillvalue != 0 and dataset.dtype.itemsize > 1:
        codes.append(dataset.fillvalue)
    return codes


def _numbers(dataset: Any, attribute: str) -> list[Any]:
    values = np.ravel(dataset.attrs.get(attribute, []))
    most = 1 if attribute in ("scale_factor", "add_offset") else np.inf
    if values.dtype.kind not in "fiu" or len(values) > most:
        raise ValueError(
            f"its attribute {attribute} is {values[:4].tolist()}, where one number is expected. "
            "Correct or delete that attribute."
        )
    return list(values)


def _check_sources(dataset: Any) -> None:
    """A virtual data set gives its fill value, and no error, for a file that is not there."""
    home = Path(dataset.file.filename).parent
    for source in dataset.virtual_sources() if dataset.is_virtual else ():
        name = Path(source.file_name)
        is_pattern = "%" in source.file_name
        if not (is_pattern or any(path.exists() for path in (name, home / name, home / name.name))):
            raise ValueError(f"its rows lie in {name}, which cannot be found. Put that beside it.")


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
    reads_as_gap = dataset.fillvalue in _gap_codes(dataset)
    if dataset.ndim == 2 and len(dataset) > _UNWRITTEN_ROWS and not reads_as_gap:
        rows = (dataset[-back] for back in range(1, _UNWRITTEN_ROWS + 1))
        if all(np.all(row == dataset.fillvalue) for row in rows):
            raise ValueError(
                f"its last {_UNWRITTEN_ROWS} rows hold nothing but {dataset.fillvalue}, like rows "
                "that were never written. Cut it to the rows that it has, or save it as .npy."
            )
