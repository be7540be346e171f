"""The files of an index's folder. Each has an entry in the manifest: its name, size and CRC."""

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

PART_NAME = re.compile(
    r"[0-9a-f]{12}\.(codec|segment|deleted|originals|codec\.safetensors|\w+\.npy)"  # or format 1
)
_ALIGNMENT = 64  # a cache line, and the widest vector load
_READ_BYTES = 2**22


def new_path(folder: Path, role: str) -> Path:
    return folder / f"{secrets.token_hex(6)}.{role}"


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


def write_deleted(folder: Path, dead: Array) -> Entry:
    """A bit for each row, so that a delete costs the same however many came before."""
    return _write(new_path(folder, "deleted"), [np.packbits(dead).data]) | {"rows": len(dead)}


def read_deleted(folder: Path, entry: Entry) -> Array:
    bits = np.frombuffer((folder / entry["file"]).read_bytes(), np.uint8)
    return np.unpackbits(bits, count=entry["rows"]).view(bool)


def kept_entry(kept: OriginalsFile) -> Entry:
    assert isinstance(kept.file, Path)
    matrix = kept.matrix
    entry = {"file": kept.file.name, "bytes": matrix.nbytes, "crc32": kept.crc32}
    return entry | {"dtype": matrix.dtype.str, "shape": kept.shape, "scaled": kept.row_type.scaled}


def read_kept(folder: Path, entry: Entry) -> OriginalsFile:
    row_type = RowType(np.dtype(entry["dtype"]), entry.get("scaled", False))  # not in format 2
    return OriginalsFile.map(
        folder / entry["file"], row_type, tuple(entry["shape"]), entry["crc32"]
    )


def entry_of(path: Path) -> Entry:
    size = path.stat().st_size
    return {"file": path.name, "bytes": size, "crc32": _file_crc32(path, size)}


def is_intact(part: Segment | OriginalsFile, entry: Entry) -> bool:
    """Judged from the mapped bytes, which outlast a file that another writer has removed."""
    chunks = [part.matrix.data] if isinstance(part, OriginalsFile) else _chunks(part)
    return _crc32(chunks) == entry["crc32"]


def damage(folder: Path, entry: Entry, read: bool = True) -> str | None:
    """What is wrong with a file, if anything. Without `read`, only its size is looked at."""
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
    arrays = segment.arrays().values()
    return [part for one in arrays for part in (np.ascontiguousarray(one).data, _padding(one))]


def _padding(array: Array) -> bytes:
    return bytes(-array.nbytes % _ALIGNMENT)


def _write(path: Path, chunks: list[Any]) -> Entry:
    """No rename is needed: the file means nothing until a manifest names it."""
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
