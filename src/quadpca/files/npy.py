"""Read and write NumPy's .npy, and read its .npz and SciPy's."""

import math
import struct
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from tokenize import TokenError

import numpy as np
from numpy.lib import format as npy_format

from quadpca._data.memory import require_memory
from quadpca._data.rows import block_rows
from quadpca._data.sources import Sparse
from quadpca._data.types import Array, DType
from quadpca._format.atomic import PathLike, atomic_write
from quadpca.files.limits import check_array, check_unpacked_size
from quadpca.files.options import USUAL_KEYS, Options, choose_key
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
    """Write an array of this shape from consecutive `parts`, without holding it all in memory."""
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
    """Read a sparse matrix or one array of the archive, and its array "ids" if it has one."""
    with zipfile.ZipFile(path) as archive:
        names = [name[:-4] for name in archive.namelist() if name.endswith(".npy")]
    has_ids = "ids" in names and options.id_column is not False
    ids = np.concatenate(list(_read_member(path, "ids", is_matrix=False))) if has_ids else None
    if options.key is None and {"format", "shape", "data"} <= set(names):
        return RawArray(_read_sparse(path), ids)
    key = choose_key([name for name in names if name != "ids"], options.key, USUAL_KEYS)
    return RawArray(_read_member(path, key, is_matrix=True), ids)


def _read_sparse(path: Path) -> Sparse:
    """Load a file that `scipy.sparse.save_npz` wrote."""
    import scipy.sparse

    remedy = "Save fewer rows, or save it as .npy, which is not held in memory."
    with zipfile.ZipFile(path) as archive:
        size = sum(member.file_size for member in archive.infolist())
    require_memory(2 * size, "A sparse matrix", remedy)  # as stored, and again as CSR
    try:
        matrix = scipy.sparse.load_npz(path)
        if hasattr(matrix, "check_format"):  # SciPy's kernels may crash on bad indices
            matrix.check_format(full_check=True)
    except (ValueError, TypeError) as error:
        raise ValueError(f"its sparse matrix is damaged ({error}). Save it again.") from None
    check_array(matrix.shape, matrix.dtype)
    matrix = matrix.reshape(1, -1) if matrix.ndim == 1 else matrix
    require_memory(8 * matrix.shape[0], f"A sparse matrix of {matrix.shape[0]:,} rows", remedy)
    return Sparse(scipy.sparse.csr_array(matrix), matrix.dtype)


def _read_member(path: Path, key: str, is_matrix: bool) -> Iterator[Array]:
    """Yield an array of the archive in runs of rows. `numpy.load` would hold it all in memory."""
    with zipfile.ZipFile(path) as archive, archive.open(f"{key}.npy") as file:
        member = archive.getinfo(f"{key}.npy")
        if npy_format.read_magic(file) == (1, 0):
            shape, by_column, dtype = npy_format.read_array_header_1_0(file)
        else:
            shape, by_column, dtype = npy_format.read_array_header_2_0(file)
        if is_matrix:
            check_array(shape, dtype)
            shape = (1, *shape)[-2:]  # a vector is one row
        elif dtype.kind not in "iuUS" or len(shape) != 1:
            raise ValueError(f"its ids have type {dtype}. Save a list of integers or strings.")
        size = math.prod(shape) * dtype.itemsize
        if size != member.file_size - file.tell():
            raise ValueError(f"its array {key!r} is truncated or damaged. Copy it again.")
        check_unpacked_size(size)
        if is_matrix and member.compress_type == zipfile.ZIP_STORED:
            values = _map_member(path, member)[file.tell() :].view(dtype)
            yield values.reshape(shape, order="F" if by_column else "C")
        elif by_column:
            require_memory(size, "An array stored by column", "Save it in C order, or as .npy.")
            yield np.frombuffer(file.read(), dtype).reshape(shape, order="F")
        else:
            width = math.prod(shape[1:])
            while run := file.read(block_rows(width) * width * dtype.itemsize):
                yield np.frombuffer(run, dtype).reshape(-1, *shape[1:])


def _map_member(path: Path, member: zipfile.ZipInfo) -> Array:
    """Return a memory map of the bytes of an uncompressed member."""
    # A member's header ends with the lengths of the two fields that lie between it and the data.
    header = struct.Struct("<26xHH")
    archive = np.memmap(path, np.uint8, "r")
    name_length, extra_length = header.unpack_from(archive.data, member.header_offset)
    start = member.header_offset + header.size + name_length + extra_length
    contents = archive[start : start + member.file_size]
    if zlib.crc32(contents.data) != member.CRC:
        raise zipfile.BadZipFile("a checksum does not match")
    return contents
