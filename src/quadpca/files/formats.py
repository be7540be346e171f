"""Choose a file's reader by its ending, and name the file in whatever goes wrong."""

import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from tokenize import TokenError
from typing import Any

from quadpca.files.delta import DeltaFile
from quadpca.files.locations import LocalFile
from quadpca.files.options import Options, suffix_of
from quadpca.files.vecs import BINS, VECS

DELIMITED = (".csv", ".tsv", ".txt", ".dat")
JSON_LINES = (".jsonl", ".ndjson")
# By name, so that a format's library is imported only for its own files.
READERS = {
    ".npy": "npy.read_npy",
    ".npz": "npy.read_npz",
    ".safetensors": "tensors.read_safetensors",
    ".xlsx": "tables.xlsx.read_xlsx",
    ".vec": "tables.delimited.read_word_vectors",
    **dict.fromkeys((".parquet", ".pq"), "arrow.read_parquet"),
    **dict.fromkeys((".arrow", ".feather", ".ipc"), "arrow.read_arrow"),
    **dict.fromkeys(DELIMITED, "tables.delimited.read_delimited"),
    **dict.fromkeys(JSON_LINES, "jsonl.read_jsonl"),
    **dict.fromkeys((".h5", ".hdf5", ".nc", ".nc4"), "hdf5.read_hdf5"),
    **dict.fromkeys(VECS, "vecs.read_vecs"),
    **dict.fromkeys(BINS, "vecs.read_bin"),
}
_DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, TokenError, SyntaxError, ValueError),
    *(EOFError, KeyError, OverflowError, RuntimeError, OSError),
)
_LFS_POINTER = b"version https://git-lfs"


def open_file(file: LocalFile, options: Options) -> Any:
    """A `RawArray` array, a `RawTable`, or None if the file is an empty table."""
    if suffix_of(file.path) not in READERS:
        raise ValueError(f"its ending does not tell its format. Use one of {', '.join(READERS)}.")
    module, function = READERS[suffix_of(file.path)].rsplit(".", 1)
    found = getattr(import_module(f"quadpca.files.{module}"), function)(file.path, options)
    return file.name.completed(found) if found and isinstance(file.name, DeltaFile) else found


@contextmanager
def errors_of(file: LocalFile) -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        if isinstance(error, OSError) and error.errno is not None and error.filename:
            raise
        message = _cause(file, error)
        named = message.startswith(str(file.path))
        raise ValueError(message if named else f"Cannot read {file.name}: {message}") from None


def _cause(file: LocalFile, error: Exception) -> str:
    with open(file.path, "rb") as opened:
        if opened.read(len(_LFS_POINTER)) == _LFS_POINTER:
            return "it is only a Git LFS pointer to the data. Run `git lfs pull`."
    if type(error) is ValueError:  # the readers' own
        return str(error)
    if isinstance(error, NotImplementedError):
        return f"it uses a feature that is not supported ({error}). Save it more plainly."
    return (
        f"it is truncated, damaged or in another format ({error}). "
        "Copy it again, or correct its ending."
    )
