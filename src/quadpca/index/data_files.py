"""Read, write and check the data files of an index (see docs/formats/index-folder.md).

Each has an *entry* in the manifest, with its name, its size, its CRC and the layout of its arrays.
"""

import mmap
import re
import secrets
import zlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from quadpca._data.rows import spans
from quadpca._data.types import Array
from quadpca._format.atomic import sync_file
from quadpca.index.originals_file import OriginalsFile
from quadpca.index.row_types import RowType
from quadpca.index.segment import Segment

Entry: TypeAlias = dict[str, Any]

# The last two endings are those of format 1.
DATA_FILE_NAME = re.compile(
    r"[0-9a-f]{12}\.(codec|segment|deleted|originals|codec\.safetensors|\w+\.npy)"
)
_ALIGNMENT = 64  # a cache line, and the widest vector load
_READ_BYTES = 2**22  # at a time, so that checking a large file takes little memory


def new_path(folder: Path, ending: str) -> Path:
    return folder / f"{secrets.token_hex(6)}.{ending}"


def write_segment(folder: Path, segment: Segment) -> Entry:
    layout, offset = {}, 0
    for name, array in segment.arrays().items():
        layout[name] = {"dtype": array.dtype.str, "shape": array.shape, "offset": offset}
        offset += array.nbytes + len(_padding(array))
    return _write(new_path(folder, "segment"), _chunks(segment)) | {"arrays": layout}


def read_segment(folder: Path, entry: Entry) -> Segment:
    with open(folder / entry["file"], "rb") as file:
        mapped = mmap.mmap(file.fileno(), entry["bytes"], access=mmap.ACCESS_READ)
    arrays: dict[str, Array] = {
        name: np.ndarray(place["shape"], place["dtype"], mapped, place["offset"])
        for name, place in entry["arrays"].items()
    }
    return Segment.from_arrays(arrays)


def write_tombstones(folder: Path, tombstones: Array) -> Entry:
    """Write a bit for each row, so that a delete costs the same however many came before it."""
    entry = _write(new_path(folder, "deleted"), [np.packbits(tombstones).data])
    return entry | {"rows": len(tombstones)}


def read_tombstones(folder: Path, entry: Entry) -> Array:
    bits = np.frombuffer((folder / entry["file"]).read_bytes(), np.uint8)
    return np.unpackbits(bits, count=entry["rows"]).view(bool)


def originals_entry(originals: OriginalsFile) -> Entry:
    assert isinstance(originals.file, Path)
    return {
        "file": originals.file.name,
        "bytes": originals.matrix.nbytes,
        "crc32": originals.crc32,
        "dtype": originals.matrix.dtype.str,
        "shape": originals.shape,
        "scaled": originals.row_type.scaled,
    }


def read_originals(folder: Path, entry: Entry) -> OriginalsFile:
    row_type = RowType(np.dtype(entry["dtype"]), entry.get("scaled", False))  # not in format 2
    return OriginalsFile.map(
        folder / entry["file"], row_type, tuple(entry["shape"]), entry["crc32"]
    )


def file_entry(path: Path) -> Entry:
    size = path.stat().st_size
    return {"file": path.name, "bytes": size, "crc32": _file_crc32(path, size)}


def is_intact(part: Segment | OriginalsFile, entry: Entry) -> bool:
    """Check the mapped bytes, which stay readable even if another writer has removed the file."""
    chunks = [part.matrix.data] if isinstance(part, OriginalsFile) else _chunks(part)
    return _crc32(chunks) == entry["crc32"]


def find_damage(folder: Path, entry: Entry, read: bool = True) -> str | None:
    """Say what is wrong with a file, or return None. Without `read`, check only its size."""
    path = folder / entry["file"]
    try:
        if path.stat().st_size < entry["bytes"]:
            return f"{path.name} is cut short"
        if read and _file_crc32(path, entry["bytes"]) != entry["crc32"]:
            return f"{path.name} does not match its checksum"
    except FileNotFoundError:
        return f"{path.name} is missing"
    return None


def _chunks(segment: Segment) -> list[Any]:
    """Return the buffers that make up a segment's file: each array, and then its padding."""
    arrays = segment.arrays().values()
    return [part for one in arrays for part in (np.ascontiguousarray(one).data, _padding(one))]


def _padding(array: Array) -> bytes:
    return bytes(-array.nbytes % _ALIGNMENT)


def _write(path: Path, chunks: list[Any]) -> Entry:
    """Write a new file to disk. It need not appear atomically, as no manifest names it yet."""
    with open(path, "xb") as file:
        file.writelines(chunks)
        file.flush()
        sync_file(file.fileno())
        return {"file": path.name, "bytes": file.tell(), "crc32": _crc32(chunks)}


def _file_crc32(path: Path, size: int) -> int:
    with open(path, "rb") as file:
        return _crc32(file.read(span.stop - span.start) for span in spans(size, _READ_BYTES))


def _crc32(chunks: Iterable[Any]) -> int:
    crc = 0
    for chunk in chunks:
        crc = zlib.crc32(chunk, crc)
    return crc
