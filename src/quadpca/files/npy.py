"""NumPy's .npy, through a memory map, and .npz."""

import math
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from tokenize import TokenError

import numpy as np
from numpy.lib import format as npy_format

from quadpca._data.memory import require_memory
from quadpca._data.sources import Sparse
from quadpca._data.types import Array, DType
from quadpca._format.atomic import PathLike, atomic_write
from quadpca.files.options import USUAL_KEYS, Options, check_array, check_unpacked_size, choose_key
from quadpca.files.vectors import RawArray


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


def read_npy(path: Path, options: Options) -> RawArray:
    values = map_npy(path)
    check_array(values.shape, values.dtype)
    return RawArray(np.atleast_2d(values))


def read_npz(path: Path, options: Options) -> RawArray:
    """A sparse matrix, or one array of the archive; with the array "ids", if there is one."""
    with zipfile.ZipFile(path) as archive:
        names = [name[:-4] for name in archive.namelist() if name.endswith(".npy")]
    has_ids = "ids" in names and options.id_column is not False
    ids = np.concatenate(list(_member(path, "ids", False))) if has_ids else None
    if options.key is None and {"format", "shape", "data"} <= set(names):
        return RawArray(_sparse(path), ids)
    key = choose_key([name for name in names if name != "ids"], options.key, USUAL_KEYS)
    return RawArray(_member(path, key, True), ids)


def _sparse(path: Path) -> Sparse:
    """As `scipy.sparse.save_npz` writes a matrix."""
    import scipy.sparse

    remedy = "Save fewer rows, or save it as .npy, which is not held in memory."
    with zipfile.ZipFile(path) as archive:
        size = sum(member.file_size for member in archive.infolist())
    require_memory(2 * size, "A sparse matrix", remedy)
    try:
        matrix = scipy.sparse.load_npz(path)
        if hasattr(matrix, "check_format"):  # SciPy's kernels trust the indices otherwise
            matrix.check_format(full_check=True)
    except (ValueError, TypeError) as error:
        raise ValueError(f"its sparse matrix is damaged ({error}). Save it again.") from None
    check_array(matrix.shape, matrix.dtype)
    matrix = matrix.reshape(1, -1) if matrix.ndim == 1 else matrix
    require_memory(8 * matrix.shape[0], f"A sparse matrix of {matrix.shape[0]:,} rows", remedy)
    return Sparse(scipy.sparse.csr_array(matrix), matrix.dtype)


def _member(path: Path, key: str, matrix: bool) -> Iterator[Array]:
    with zipfile.ZipFile(path) as archive, archive.open(f"{key}.npy") as file:
        old = npy_format.read_magic(file) == (1, 0)
        read = npy_format.read_array_header_1_0 if old else npy_format.read_array_header_2_0
        shape, by_column, dtype = read(file)
        if matrix:
            check_array(shape, dtype)
            shape = (1, *shape)[-2:]
        elif dtype.kind not in "iuUS" or len(shape) != 1:
            raise ValueError(f"its ids have type {dtype}. Save a list of integers or strings.")
        size = math.prod(shape) * dtype.itemsize
        if size != archive.getinfo(f"{key}.npy").file_size - file.tell():
            raise ValueError(f"its array {key!r} is truncated or damaged. Copy it again.")
        check_unpacked_size(size)
        member = archive.getinfo(f"{key}.npy")
        if matrix and member.compress_type == zipfile.ZIP_STORED:
            yield _in_place(archive, member, file.tell(), dtype, shape, by_column)
            return
        if by_column:
            require_memory(size, "An array stored by column", "Save it in C order, or as .npy.")
            yield np.frombuffer(file.read(), dtype).reshape(shape, order="F")
        row_bytes = math.prod(shape[1:]) * dtype.itemsize
        while run := file.read(row_bytes * (2**22 // row_bytes + 1)):
            yield np.frombuffer(run, dtype).reshape(-1, *shape[1:])


def _in_place(
    archive: zipfile.ZipFile,
    member: zipfile.ZipInfo,
    skip: int,
    dtype: DType,
    shape: tuple[int, ...],
    by_column: bool,
) -> Array:
    """An uncompressed member, mapped where it lies: past a 30-byte header, its name and extras."""
    whole = np.memmap(str(archive.filename), np.uint8, "r")
    lengths = whole[member.header_offset + 26 :][:4].view("<u2")
    stored = whole[member.header_offset + 30 + int(lengths.sum()) :][: member.file_size]
    if zlib.crc32(stored.data) != member.CRC:
        raise zipfile.BadZipFile("a checksum does not match")
    return stored[skip:].view(dtype).reshape(shape, order="F" if by_column else "C")
