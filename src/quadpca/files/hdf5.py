"""HDF5 and netCDF-4. In ann-benchmarks' layout, "train" is the data and "test" the queries."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from quadpca._data.extras import require
from quadpca._data.rows import block_rows, float_type
from quadpca._data.types import Array, DType, Matrix
from quadpca.files.options import USUAL_KEYS, Options, check_array, choose_key, with_gaps
from quadpca.files.vectors import Changed, RawArray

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


def read_hdf5(path: Path, options: Options) -> RawArray:
    h5py = require("h5py", "hdf5")
    with open(path, "rb") as opened:
        if opened.read(3) == b"CDF":
            raise ValueError("it is classic netCDF. Convert it to netCDF-4, with `nccopy -k nc4`.")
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
    return RawArray(_unpacked(values, dataset), metric=metric)


def _chosen(file: Any, options: Options) -> Any:
    datasets = dict(_datasets_in(file, "", {file}))
    key = options.key or (options.usual_key if options.usual_key in datasets else None)
    # Dimension scales, such as netCDF's times and latitudes, only label the axes of the data.
    names = {item: name for name, item in datasets.items() if item is None or not item.is_scale}
    if key is None and len(names) == 1:
        (key,) = names.values()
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
    stored_type = _stored_type(dataset)
    gap_codes = _gap_codes(dataset)
    valid = _valid_range(dataset)
    scale, offset = (_numbers(dataset, name, 1) for name in ("scale_factor", "add_offset"))
    if not (gap_codes or valid or scale or offset or stored_type != dataset.dtype):
        return values
    dtype = np.result_type(float_type(stored_type), *scale, *offset)

    def unpack(stored: Array) -> Array:
        stored = stored.view(stored_type)
        readings = with_gaps(stored, gap_codes).astype(dtype)
        if valid:
            readings[(stored < valid[0]) | (stored > valid[1])] = np.nan
        return readings * (scale[0] if scale else 1) + (offset[0] if offset else 0)

    return Changed(values.shape, dtype, values, unpack)


def _stored_type(dataset: Any) -> DType:
    """Files from classic netCDF, which has only signed integers, say so if theirs are not."""
    flag = np.ravel(dataset.attrs.get("_Unsigned", [])).astype(str).tolist()
    is_unsigned = flag in (["true"], ["True"])
    return np.dtype(dataset.dtype.str.replace("i", "u")) if is_unsigned else dataset.dtype


def _valid_range(dataset: Any) -> list[Any]:
    """The least and the greatest stored value that is a reading, if either is stated."""
    bounds = _numbers(dataset, "valid_range", 2)
    least = bounds[:1] or _numbers(dataset, "valid_min", 1)
    most = bounds[1:] or _numbers(dataset, "valid_max", 1)
    is_packed = dataset.dtype.kind != "f" and {"scale_factor", "add_offset"} & set(dataset.attrs)
    # Some writers bound the unpacked values instead, which the bounds' type gives away.
    if not (least or most) or (is_packed and np.result_type(*least, *most).kind == "f"):
        return []
    limits = np.array((least or [-np.inf]) + (most or [np.inf]))
    with np.errstate(over="ignore"):  # 0.1 as a float32 is greater than 0.1 as a float64
        return list(limits.astype(dataset.dtype) if dataset.dtype.kind == "f" else limits)


def _gap_codes(dataset: Any) -> list[Any]:
    codes = _numbers(dataset, "_FillValue") + _numbers(dataset, "missing_value")
    # HDF5's own fill value is 0 unless its writer chose one. As in netCDF, it marks no gap among
    # bytes, which have no value to spare.
    if dataset.fillvalue != 0 and dataset.dtype.itemsize > 1:
        codes.append(dataset.fillvalue.astype(_stored_type(dataset)))
    return codes


def _numbers(dataset: Any, attribute: str, count: int | None = None) -> list[Any]:
    """An attribute's numbers: none if it is absent, and otherwise `count` of them, if given."""
    values = np.ravel(dataset.attrs.get(attribute, []))
    if values.dtype.kind not in "fiu" or (count and len(values) not in (0, count)):
        raise ValueError(
            f"its attribute {attribute} is {values[:4].tolist()}, where "
            f"{'two numbers are' if count == 2 else 'one number is'} expected. "
            "Correct or delete that attribute."
        )
    has_stored_type = values.dtype.str[1:] == dataset.dtype.str[1:]
    return list(values.astype(_stored_type(dataset)) if has_stored_type else values)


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
    reads_as_gap = dataset.fillvalue.astype(_stored_type(dataset)) in _gap_codes(dataset)
    if dataset.ndim == 2 and len(dataset) > _UNWRITTEN_ROWS and not reads_as_gap:
        rows = (dataset[-back] for back in range(1, _UNWRITTEN_ROWS + 1))
        if all(np.all(row == dataset.fillvalue) for row in rows):
            raise ValueError(
                f"its last {_UNWRITTEN_ROWS} rows hold nothing but {dataset.fillvalue}, like rows "
                "that were never written. Cut it to the rows that it has, or save it as .npy."
            )
