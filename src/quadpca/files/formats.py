"""Choose a file's reader by its ending, and turn the reader's errors into clear messages."""

import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from tokenize import TokenError
from typing import Any

from quadpca.files.delta import DeltaFile
from quadpca.files.locations import LocalFile, suffix_of
from quadpca.files.options import Options
from quadpca.files.vecs import BINS, VECS

DELIMITED = (".csv", ".tsv", ".txt", ".dat")
JSON_LINES = (".jsonl", ".ndjson")
# Readers are listed by name, so that a format's library is imported only when it is needed.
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
# What the formats' libraries raise on a damaged file.
_DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, TokenError, SyntaxError, ValueError),
    *(EOFError, KeyError, OverflowError, RuntimeError, OSError),
)
_LFS_POINTER = b"version https://git-lfs"


def open_file(file: LocalFile, options: Options) -> Any:
    """Return a `RawArray`, a `RawTable`, or None if the file is an empty table."""
    if suffix_of(file.path) not in READERS:
        raise ValueError(f"its ending does not tell its format. Use one of {', '.join(READERS)}.")
    module, function = READERS[suffix_of(file.path)].rsplit(".", 1)
    contents = getattr(import_module(f"quadpca.files.{module}"), function)(file.path, options)
    if contents and isinstance(file.name, DeltaFile):
        return file.name.with_table_schema(contents)
    return contents


@contextmanager
def explain_errors(file: LocalFile) -> Iterator[None]:
    """Raise what goes wrong in reading as a ValueError that names the file and a remedy.

    That is why the readers' own messages begin in lower case, and call the file "it".
    """
    try:
        yield
    except _DAMAGE as error:
        if isinstance(error, OSError) and error.errno is not None and error.filename:
            raise  # the system's message already names the file
        message = _cause(file, error)
        names_file = message.startswith(str(file.path))
        raise ValueError(message if names_file else f"Cannot read {file.name}: {message}") from None


def _cause(file: LocalFile, error: Exception) -> str:
    with open(file.path, "rb") as opened:
        if opened.read(len(_LFS_POINTER)) == _LFS_POINTER:
            return "it is only a Git LFS pointer to the data. Run `git lfs pull`."
    if type(error) is ValueError:  # raised by one of our readers
        return str(error)
    if isinstance(error, NotImplementedError):
        return f"it uses a feature that is not supported ({error}). Save it more plainly."
    return (
        f"it is truncated, damaged or in another format ({error}). "
        "Copy it again, or correct its ending."
    )
