"""The one way in for every format."""

import csv
import gzip
import os
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from importlib import import_module
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np

from quadpca._data.types import Array, Matrix
from quadpca._format.atomic import PathLike
from quadpca.files.columns import match, positions
from quadpca.files.options import Options, suffix_of
from quadpca.files.shards import list_shards, local_copy, stamp
from quadpca.files.vecs import BINS, VECS
from quadpca.files.vectors import Piece, Spool, Vectors

READERS = {
    ".npy": "npy.read_npy",
    ".npz": "npy.read_npz",
    ".safetensors": "tensors.read_safetensors",
    ".xlsx": "xlsx.read_xlsx",
    **dict.fromkeys((".parquet", ".pq"), "arrow.read_parquet"),
    **dict.fromkeys((".arrow", ".feather", ".ipc"), "arrow.read_arrow"),
    **dict.fromkeys((".csv", ".tsv", ".txt", ".dat"), "delimited.read_delimited"),
    **dict.fromkeys((".jsonl", ".ndjson"), "jsonl.read_jsonl"),
    **dict.fromkeys((".h5", ".hdf5"), "hdf5.read_hdf5"),
    **dict.fromkeys(VECS, "vecs.read_vecs"),
    **dict.fromkeys(BINS, "vecs.read_bin"),
}
_DAMAGE = (
    *(zipfile.BadZipFile, gzip.BadGzipFile, zlib.error, csv.Error, TokenError, SyntaxError),
    *(EOFError, KeyError, OverflowError, RuntimeError, TypeError, OSError),
)


def read_vectors(
    source: PathLike,
    *,
    columns: str | Sequence[str | int] | None = None,
    id_column: str | int | None = None,
    header: bool | None = None,
    transpose: bool = False,
    key: str | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    encoding: str = "utf-8-sig",
    expected: Sequence[str] | None = None,
) -> Vectors:
    """Open a file, or a folder or pattern of shards, without holding it in memory.

    Binary formats are mapped. The others are parsed once, in batches, and past 256 MB wait in a
    temporary file. What a table leaves unclear is an error that names the option to settle it.

    Parameters
    ----------
    columns
        The columns that make the vector: names, positions from 0, slices "a:b" or "first..last".
    id_column
        The column that names each row, or False for none.
    header
        Whether the first row of a text table names the columns.
    transpose
        The file has a sample to a column.
    key
        The array or sheet, in a file that holds several.
    delimiter, decimal, encoding
        Of a text table. The first two are worked out from the first lines.
    expected
        Column names, such as a model's. A table with a header gives these, in this order.
    """
    names = None if expected is None else tuple(map(str, expected))
    options = Options(
        columns, id_column, header, transpose, key, delimiter, decimal, encoding, names
    )
    return open_vectors(os.fspath(source), options)


def signature(source: str) -> list[tuple[str, object]]:
    """Something that changes when any file of the source does."""
    return [(shard, stamp(shard)) for shard in list_shards(source, set(READERS))]


def open_vectors(source: str, options: Options) -> Vectors:
    spool = Spool()
    parts: list[tuple[int, Callable[[], Matrix]]] = []
    # A map holds its file open, and there may be more shards than a process may open.
    reopen = lru_cache(64)(lambda path: _pieces(path, options).__next__().values)
    pieces: list[tuple[str, Piece]] = []
    for shard in list_shards(source, set(READERS)):
        path = local_copy(shard)
        for piece in _pieces(path, options):
            piece = _in_order(pieces[0][1], piece, shard) if pieces else piece
            values: Any = piece.values
            part = partial(reopen, path) if piece.mapped else spool.keep(values)
            parts.append((values.shape[0], part))
            pieces.append(
                (shard, replace(piece, values=np.empty((0, values.shape[1]), values.dtype)))
            )
    if not sum(n for n, _ in parts):
        raise ValueError(f"Cannot read {source}: it has no rows.")
    like = agreed(pieces)
    vectors = Vectors(source, parts, like)
    if _ends_in_a_total(vectors):
        parts[-1] = parts[-1][0] - 1, parts[-1][1]
        vectors = Vectors(source, parts, replace(like, ids=_joined([np.asarray(like.ids)[:-1]])))
    vectors = _transposed(vectors, options) if options.transpose else vectors
    vectors.options = {name: value for name, value in vars(options).items() if value is not None}
    return vectors


def agreed(pieces: list[tuple[str, Piece]]) -> Piece:
    """One description of all the pieces, each given with its shard."""
    first = pieces[0][1]
    for shard, piece in pieces:
        if piece.values.shape[1] != first.values.shape[1]:
            raise ValueError(
                f"Cannot read {shard}: it has rows of {piece.values.shape[1]} values after rows of "
                f"{first.values.shape[1]}. Every row needs the same columns."
            )
        if (piece.ids is None) != (first.ids is None):
            raise ValueError(f"Cannot read {shard}: only some shards have ids. Give them all ids.")
    dtype = np.result_type(*{piece.values.dtype.newbyteorder("=") for _, piece in pieces})
    ids = _joined([piece.ids for _, piece in pieces])
    return replace(first, values=np.empty((0, first.values.shape[1]), dtype), ids=ids)


def _pieces(path: Path, options: Options) -> Iterator[Piece]:
    if suffix_of(path) not in READERS:
        raise ValueError(
            f"Cannot tell the format of {path} from its ending. Use one of {', '.join(READERS)}."
        )
    module, function = READERS[suffix_of(path)].split(".")
    read: Callable[..., Iterator[Piece]] = getattr(
        import_module(f"quadpca.files.{module}"), function
    )
    is_table = module in ("arrow", "delimited", "jsonl", "xlsx")
    try:
        for piece in read(path, options):
            if options.columns is not None and not is_table:
                chosen = positions(options.columns, [None] * piece.values.shape[1])
                values = _Columns(piece.values, chosen)
                piece = replace(piece, values=values if piece.mapped else values[:])
            yield piece
    except ValueError as error:
        named = str(error).startswith(str(path))
        ours = type(error) is ValueError
        cause = error if ours else f"it is truncated, damaged or in another format ({error})."
        raise ValueError(str(error) if named else f"Cannot read {path}: {cause}") from None
    except (FileNotFoundError, PermissionError):
        raise
    except _DAMAGE as error:
        raise ValueError(
            f"Cannot read {path}: it is truncated, damaged or in another format ({error}). "
            "Copy it again, or correct its ending."
        ) from None


class _Columns:
    def __init__(self, values: Matrix, chosen: list[int]) -> None:
        self._values, self._chosen = values, np.array(chosen)
        self.shape, self.dtype = (values.shape[0], len(chosen)), values.dtype

    def __getitem__(self, key: Any) -> Array:
        rows, columns = key if isinstance(key, tuple) else (key, slice(None))
        return self._values[rows][:, self._chosen[columns]]


def _in_order(first: Piece, piece: Piece, shard: str) -> Piece:
    """A later piece, with its columns in the order of the first."""
    same_width = piece.values.shape[1] == first.values.shape[1]
    if same_width and first.columns and piece.columns and piece.columns != first.columns:
        try:
            return replace(piece, values=piece.values[:, match(first.columns, piece.columns)])
        except ValueError as error:
            raise ValueError(f"Cannot read {shard} with the shards before it: {error}") from None
    return piece


def _joined(parts: list[Any]) -> Array | None:
    """Text that spells integers, as ids in a CSV file do, becomes integers. "007" stays text."""
    if parts[0] is None:
        return None
    if all(part.dtype.kind in "iu" and part.dtype == parts[0].dtype for part in parts):
        return np.concatenate(parts)
    ids = [str(value) for part in parts for value in part.tolist()]
    whole = all(map(re.compile(r"(0|-?[1-9][0-9]{0,17})(\.0)?").fullmatch, ids))
    return (
        np.array([int(text.removesuffix(".0")) for text in ids]) if whole else np.array(ids, object)
    )


def _ends_in_a_total(vectors: Vectors) -> bool:
    """Whether the last row is labelled as, and is, the sum or the mean of the others."""
    label = "" if vectors.ids is None else str(vectors.ids[-1]).casefold()
    if len(vectors) < 3 or not re.fullmatch(r"(grand )?totals?:?|sum|mean|average", label):
        return False
    last = vectors[-1]
    others = sum(np.nansum(batch, axis=0, dtype=float) for batch in vectors.batches()) - last
    return any(np.isclose(last, others / k, 0.01).mean() > 0.5 for k in (1, len(vectors) - 1))


def _transposed(vectors: Vectors, options: Options) -> Vectors:
    """A view, if the file is one mapped array."""
    values, names = vectors[:].T, None if vectors.ids is None else list(map(str, vectors.ids))
    if names and options.expected:
        values, names = values[:, match(options.expected, names)], list(options.expected)
    ids = None if vectors.columns is None else _joined([np.array(vectors.columns, object)])
    piece = Piece(values, names, ids, "id", vectors.ignored)
    return Vectors(vectors.name, [(len(values), lambda: values)], piece)
