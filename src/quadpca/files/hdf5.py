"""Read HDF5 and netCDF-4. In ann-benchmarks' files, "train" is the data and "test" the queries."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from quadpca._data.extras import require
from quadpca._data.rows import block_rows, float_type, transformed
from quadpca._data.types import Array, DType, Matrix
from quadpca.files.limits import check_array
from quadpca.files.options import USUAL_KEYS, Options, choose_key, with_gaps
from quadpca.files.vectors import RawArray

_METRICS = {"angular": "cosine", "cosine": "cosine", "euclidean": "l2", "dot": "dot", "ip": "dot"}
_UNWRITTEN_ROWS = 64  # real data may end in a few rows of zeros, but not in this many


class _UnmappedDataset:
    """A data set that h5py must read. It is very slow at scattered rows, so this reads slices."""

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
    dataset = _choose_dataset(file, options)
    check_array(dataset.shape or (), dataset.dtype)
    _check_filters(dataset)
    _check_sources(dataset)
    _check_written(dataset)
    distance = file.attrs.get("distance")
    metric = _METRICS.get(distance.decode() if isinstance(distance, bytes) else str(distance))
    offset = dataset.id.get_offset()  # None unless the values are stored contiguously
    values: Matrix
    if dataset.ndim == 1:
        values = dataset[()][None]
    elif offset is None or dataset.id.get_type() != h5py.h5t.py_create(dataset.dtype):
        values = _UnmappedDataset(dataset)
    else:  # not `path`, because a link may have led to another file
        values = np.memmap(dataset.file.filename, dataset.dtype, "r", offset, dataset.shape)
    return RawArray(_unpacked(values, dataset), metric=metric)


def _choose_dataset(file: Any, options: Options) -> Any:
    datasets = dict(_datasets_in(file, "", {file}))
    key = options.key or (options.usual_key if options.usual_key in datasets else None)
    # Dimension scales, such as netCDF's times and latitudes, only label the axes of the data.
    # Keying by data set counts one that has several links only once.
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
    """Yield each name with its data set, or None for a broken link. h5py's `visit` skips links."""
    h5py = require("h5py", "hdf5")
    for name in group:
        item = group.get(name)
        if item is None or isinstance(item, h5py.Dataset):
            yield prefix + name, item
        elif isinstance(item, h5py.Group) and item not in seen:
            seen.add(item)
            yield from _datasets_in(item, f"{prefix}{name}/", seen)


def _unpacked(values: Matrix, dataset: Any) -> Matrix:
    """Apply netCDF's CF conventions: find the gaps among the stored values, then scale the rest."""
    stored_type = _stored_type(dataset)
    gap_codes = _gap_codes(dataset)
    valid = _valid_range(dataset)
    scale, offset = (_attribute(dataset, name, 1) for name in ("scale_factor", "add_offset"))
    if not (gap_codes or valid or scale or offset or stored_type != dataset.dtype):
        return values
    dtype = np.result_type(float_type(stored_type), *scale, *offset)

    def unpack(rows: Array) -> Array:
        stored = np.asarray(rows).view(stored_type)
        readings = with_gaps(stored, gap_codes).astype(dtype)
        if valid:
            readings[(stored < valid[0]) | (stored > valid[1])] = np.nan
        return readings * (scale[0] if scale else 1) + (offset[0] if offset else 0)

    return transformed(values, unpack)


def _stored_type(dataset: Any) -> DType:
    """Return the true type. Classic netCDF stores unsigned integers as signed, with a flag."""
    flag = np.ravel(dataset.attrs.get("_Unsigned", [])).astype(str).tolist()
    is_unsigned = flag in (["true"], ["True"])
    return np.dtype(dataset.dtype.str.replace("i", "u")) if is_unsigned else dataset.dtype


def _valid_range(dataset: Any) -> list[Any]:
    """Return the least and the greatest valid stored value, or [] if the file states neither."""
    bounds = _attribute(dataset, "valid_range", 2)
    least = bounds[:1] or _attribute(dataset, "valid_min", 1)
    most = bounds[1:] or _attribute(dataset, "valid_max", 1)
    is_packed = dataset.dtype.kind != "f" and {"scale_factor", "add_offset"} & set(dataset.attrs)
    # Floats as bounds for packed integers refer to the unpacked values, so they are not applied.
    if not (least or most) or (is_packed and np.result_type(*least, *most).kind == "f"):
        return []
    limits = np.array((least or [-np.inf]) + (most or [np.inf]))
    # Round the bounds to the values' type: 0.1 as a float32 is greater than 0.1 as a float64.
    with np.errstate(over="ignore"):
        return list(limits.astype(dataset.dtype) if dataset.dtype.kind == "f" else limits)


def _gap_codes(dataset: Any) -> list[Any]:
    codes = _attribute(dataset, "_FillValue") + _attribute(dataset, "missing_value")
    # HDF5's own fill value is 0 unless its writer chose one. As in netCDF, it marks no gap among
    # bytes, which have no value to spare.
    if dataset.fillvalue != 0 and dataset.dtype.itemsize > 1:
        codes.append(dataset.fillvalue.astype(_stored_type(dataset)))
    return codes


def _attribute(dataset: Any, attribute: str, count: int | None = None) -> list[Any]:
    """Return an attribute's numbers, or [] if it is absent. `count` is how many it must have."""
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
    """Refuse a virtual data set that lacks a file. HDF5 would silently read fill values for it."""
    home = Path(dataset.file.filename).parent
    for source in dataset.virtual_sources() if dataset.is_virtual else ():
        name = Path(source.file_name)
        is_pattern = "%" in source.file_name
        if not (is_pattern or any(path.exists() for path in (name, home / name, home / name.name))):
            raise ValueError(f"its rows lie in {name}, which cannot be found. Put that beside it.")


def _check_filters(dataset: Any) -> None:
    """Refuse a compression that h5py lacks. It would otherwise fail only once rows are read."""
    properties = dataset.id.get_create_plist()
    for code, _, _, name in map(properties.get_filter, range(properties.get_nfilters())):
        if not require("h5py", "hdf5").h5z.filter_avail(code):
            raise ValueError(
                f"it is compressed with filter {code} {name.decode(errors='replace')[:30]!r}, "
                "which h5py lacks. Point HDF5_PLUGIN_PATH at that filter, or save it with gzip."
            )


def _check_written(dataset: Any) -> None:
    """Refuse a data set that was only partly written. HDF5 would silently read fill values."""
    if dataset.is_virtual or not dataset.size:
        return
    if dataset.chunks:
        n_chunks = np.ceil(np.divide(dataset.shape, dataset.chunks)).prod()
        share = dataset.id.get_num_chunks() / n_chunks
    else:
        share = dataset.id.get_storage_size() / dataset.nbytes
    if share < 1:
        raise ValueError(
            f"it claims the shape {dataset.shape}, but only {math.floor(100 * share)}% of that was "
            "ever written. Write it again, or cut it to the rows that it has."
        )
    # HDF5 allocates a whole chunk, or a whole contiguous data set, at its first write. So the
    # last rows are checked too.
    reads_as_gap = dataset.fillvalue.astype(_stored_type(dataset)) in _gap_codes(dataset)
    if dataset.ndim == 2 and len(dataset) > _UNWRITTEN_ROWS and not reads_as_gap:
        rows = (dataset[-back] for back in range(1, _UNWRITTEN_ROWS + 1))
        if all(np.all(row == dataset.fillvalue) for row in rows):
            raise ValueError(
                f"its last {_UNWRITTEN_ROWS} rows hold nothing but {dataset.fillvalue}, like rows "
                "that were never written. Cut it to the rows that it has, or save it as .npy."
            )
