"""The one way in for every format."""

import os
import warnings
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from quadpca._data.types import Array, Matrix
from quadpca._format.atomic import PathLike
from quadpca.files.formats import READERS
from quadpca.files.listing import list_shards
from quadpca.files.locations import stamp
from quadpca.files.names import Names
from quadpca.files.options import Options
from quadpca.files.shards import Scanner, Shard
from quadpca.files.tables.plan import LeftOutWarning
from quadpca.files.vectors import Piece, Vectors


def read_vectors(
    source: PathLike,
    *,
    columns: str | Sequence[str | int] | None = None,
    leave_out: str | Sequence[str | int] | None = None,
    id_column: str | int | None = None,
    na: str | float | Sequence[str | float] | None = None,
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
    temporary file. What a table leaves unclear is an error that names the argument to settle it.

    Parameters
    ----------
    source : str or path
        A file, a folder, a pattern such as "part-*.npy", or an fsspec URL.
    columns : str or list, optional
        The columns that make the vector: names, positions from 0, slices "a:b" or "first..last".
        By default, a table's column of lists, or else its columns of numbers.
    leave_out : str or list, optional
        Columns that are not data, such as a response or a batch number, written as for `columns`.
    id_column : str, int or False, optional
        The column that names each row, or False for none. By default, the likeliest column that
        is distinct in every row.
    na : str, number or list of them, optional
        More ways to write a gap, such as -200 or "Bad Input". A gap is read as NaN.
    header : bool, optional
        Whether a text table has a line of column names. By default it is worked out.
    transpose : bool, default False
        The file has a sample to a column.
    key : str, optional
        The array or sheet, in a file that holds several.
    delimiter, decimal : str, optional
        Of a text table. By default they are worked out from its first lines.
    encoding : str, default UTF-8
        Of a text file.
    expected : list of str, optional
        Column names, such as a model's. A table with a header gives these, in this order.

    Returns
    -------
    Vectors
        The rows, with their ids, their column names, and the role of every line and column.

    Warns
    -----
    LeftOutWarning
        If it leaves out a title, units, totals, a line of only delimiters, or a column that
        neither `columns` nor `leave_out` accounts for.

    Examples
    --------
    >>> from pathlib import Path
    >>> _ = Path("plant.csv").write_text("sample;flow;heat\\na;1,5;20,25\\nb;-200;19,5\\n")
    >>> vectors = read_vectors("plant.csv", na=-200)
    >>> vectors.columns, vectors.ids.tolist()
    (['flow', 'heat'], ['a', 'b'])
    >>> vectors[:].tolist()
    [[1.5, 20.25], [nan, 19.5]]
    """
    options = Options.of(
        columns=columns,
        leave_out=leave_out,
        id_column=id_column,
        na=na,
        header=header,
        transpose=transpose,
        key=key,
        delimiter=delimiter,
        decimal=decimal,
        encoding=encoding,
        expected=expected,
    )
    vectors = open_vectors(os.fspath(source), options)
    if vectors.note:
        warnings.warn(vectors.note, LeftOutWarning, stacklevel=2)
    return vectors


def signature(source: str) -> list[tuple[str, object]]:
    """Something that changes when any file of the source does."""
    return [(shard, stamp(shard)) for shard in list_shards(source, set(READERS))]


def open_vectors(source: str, options: Options) -> Vectors:
    """`read_vectors`, without its warning."""
    shards = list(map(Scanner(options).scan, list_shards(source, set(READERS))))
    vectors = joined(source, shards, options)
    return _transposed(vectors, options) if options.transpose else vectors


def joined(
    source: str, shards: list[Shard], options: Options, distributed: Matrix | None = None
) -> Vectors:
    """The shards as one matrix, if they agree."""
    shards = checked(source, shards)
    pieces = [piece for shard in shards for piece in shard.pieces]
    raw = Vectors(source, pieces, metric=shards[0].metric, distributed=distributed)
    if shards[0].survey is not None:
        from quadpca.files.tables.joining import settle

        return settle(raw, {shard.name: shard.survey for shard in shards if shard.survey}, options)
    ids = None if shards[0].ids is None else _distinct([shard.ids for shard in shards], typed=True)
    if ids is None and shards[0].ids is not None:
        note = f"Left out of {source}: its ids, which repeat. Rows go by number."
        raw = replace(raw, ignored=("ids",), note=note)
    pinned = replace(options, id_column=False if ids is None else None, expected=None)
    return replace(raw, ids=ids, options=pinned.arguments())


def checked(source: str, shards: list[Shard]) -> list[Shard]:
    """Those that have rows."""
    shards = [shard for shard in shards if shard.pieces]
    if not shards:
        raise ValueError(f"Cannot read {source}: it has no rows.")
    first, width = shards[0], shards[0].pieces[0].shape[1]
    for shard in shards:
        if shard.pieces[0].shape[1] != width:
            raise ValueError(
                f"Cannot read {shard.name}: it has rows of {shard.pieces[0].shape[1]} values after "
                f"rows of {width}. Every row needs the same columns."
            )
        if (shard.survey is None, shard.ids is None) != (first.survey is None, first.ids is None):
            raise ValueError(
                f"Cannot read {shard.name}: only some shards are tables, or have ids. "
                "Save them all alike."
            )
    return shards


def _distinct(parts: Sequence[object], typed: bool) -> Array | None:
    """The parts as one array of ids, unless some repeat."""
    import pyarrow as pa

    from quadpca.files.tables.arrays import as_labels, first_repeat

    ids = as_labels(list(map(pa.array, parts)), typed)
    return np.array(ids) if first_repeat(ids) is None else None


def _transposed(vectors: Vectors, options: Options) -> Vectors:
    """A view, if the file is one mapped array. A sparse matrix stays sparse."""
    values = vectors[:].T if vectors.sparse is None else vectors.sparse.T.tocsr()
    names = None if vectors.ids is None else list(map(str, vectors.ids))
    if names and options.expected:
        try:
            values = values[:, Names(names, len(names)).match(options.expected)]
        except ValueError as error:
            raise ValueError(f"Cannot read {vectors.name}, once transposed: {error}") from None
        names = list(options.expected)
    ids = None if vectors.columns is None else _distinct([vectors.columns], typed=False)
    piece = Piece(values.shape, np.dtype(values.dtype), lambda: values)
    return replace(
        vectors,
        _pieces=[piece if vectors.sparse is None else Piece.of_sparse(values)],
        columns=names,
        ids=ids,
        id_name=None if ids is None else "id",
    )
