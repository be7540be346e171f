"""`read_vectors`: the one entry point for every format."""

import os
import warnings
from collections.abc import Sequence
from dataclasses import replace

from quadpca._data.sources import Sparse
from quadpca._format.atomic import PathLike
from quadpca.files.listing import list_shards
from quadpca.files.names import Names
from quadpca.files.options import Options
from quadpca.files.shards import ShardReader, join_ids, join_shards
from quadpca.files.tables.plan import LeftOutWarning
from quadpca.files.vectors import Vectors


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

    Binary formats are memory-mapped. The others are parsed once, and rows beyond the first 256 MB
    are kept in a temporary file. If a table could be read in two ways, the error names the argument
    that decides between them.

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
        Whether each column of the file is a sample.
    key : str, optional
        The array or sheet to read, in a file that holds several.
    delimiter, decimal : str, optional
        A text table's delimiter and decimal mark. By default they are worked out.
    encoding : str, default UTF-8
        The encoding of a text file.
    expected : list of str, optional
        Column names, such as a model's. If a table has a header, these columns are read from it, in
        this order.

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


def open_vectors(source: str, options: Options) -> Vectors:
    """Like `read_vectors`, but without its warning."""
    shards = list(map(ShardReader(options).read, list_shards(source)))
    vectors = join_shards(source, shards, options)
    return _transposed(vectors, options) if options.transpose else vectors


def _transposed(vectors: Vectors, options: Options) -> Vectors:
    """Swap rows with columns, and ids with names. A mapped or sparse matrix stays so."""
    values = vectors[:].T if vectors.sparse is None else vectors.sparse.T.tocsr()
    names = None if vectors.ids is None else list(map(str, vectors.ids))
    if names and options.expected:
        try:
            values = values[:, Names(names, len(names)).match(options.expected)]
        except ValueError as error:
            raise ValueError(f"Cannot read {vectors.name}, once transposed: {error}") from None
        names = list(options.expected)
    ids = None if vectors.columns is None else join_ids([vectors.columns], typed=False)
    piece = values if vectors.sparse is None else Sparse(values, values.dtype)
    id_name = None if ids is None else "id"
    return replace(vectors, _pieces=[piece], columns=names, ids=ids, id_name=id_name)
