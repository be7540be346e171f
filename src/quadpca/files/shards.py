"""Read each shard of a source, and join the shards into one matrix."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import TYPE_CHECKING

import numpy as np

from quadpca._data.rows import transformed, with_columns
from quadpca._data.sources import Sparse
from quadpca._data.types import Array, Matrix
from quadpca.files.formats import explain_errors, open_file
from quadpca.files.locations import LocalFile
from quadpca.files.names import Names
from quadpca.files.options import Options, with_gaps
from quadpca.files.vectors import RawArray, Reopened, Spool, Vectors

if TYPE_CHECKING:  # Arrow is slow to import, and arrays do not need it
    from quadpca.files.tables.roles import ColumnCandidates
    from quadpca.files.tables.rows import TableSummary
    from quadpca.files.tables.table import RawTable

_OPEN_MAPS = 64  # each map holds a file open, and there may be more shards than a process may open


@dataclass(frozen=True)
class Shard:
    """The rows of one file. An array may also have `ids` and a `metric`; a table has a summary."""

    name: str
    pieces: list[Matrix]
    ids: Array | None = None
    metric: str | None = None
    summary: "TableSummary | None" = None


class ShardReader:
    """Reads the shards of one source in turn. The first table chooses the columns for the rest."""

    def __init__(self, options: Options, candidates: "ColumnCandidates | None" = None) -> None:
        self._options, self._candidates = options, candidates
        self._spool = Spool()
        self._map: Callable[[LocalFile], Matrix] = lru_cache(_OPEN_MAPS)(
            lambda file: open_file(file, options).values
        )

    def read(self, name: str) -> Shard:
        """Parse a table to its end. An array that can be mapped is only opened."""
        file, options = LocalFile(name), self._options
        if self._candidates:
            options = self._candidates.for_later_shards(options)
        with explain_errors(file):
            contents = open_file(file, options)
            if contents is None:
                return Shard(name, [])
            if isinstance(contents, RawArray):
                return self._read_array(file, contents)
            return self._read_table(file, contents, options)

    def _read_array(self, file: LocalFile, array: RawArray) -> Shard:
        options, values = self._options, array.values
        if isinstance(values, Iterator):
            pieces = list(map(self._spool.keep, values))
        elif isinstance(values, Sparse):
            pieces = [values]
        else:
            pieces = [Reopened(values.shape, values.dtype, partial(self._map, file))]
        n = sum(piece.shape[0] for piece in pieces)
        if array.ids is not None and len(array.ids) != n:
            raise ValueError(f"it has {len(array.ids)} ids for {n} rows. Give one a row.")
        if n and (options.columns is not None or options.leave_out):
            selected = Names(None, pieces[0].shape[1]).select(options.columns, options.leave_out)
            pieces = [with_columns(piece, selected) for piece in pieces]
        if options.gap_codes:
            pieces = [_with_gaps(piece, options.gap_codes) for piece in pieces]
        return Shard(file.name, pieces if n else [], array.ids, array.metric)

    def _read_table(self, file: LocalFile, table: "RawTable", options: Options) -> Shard:
        from quadpca.files.tables.rows import read_rows
        from quadpca.files.tables.table import LateColumns

        try:
            pieces, summary = read_rows(table, options, self._candidates, self._spool)
        except LateColumns:
            options = replace(options, late_columns=True)
            table = open_file(file, options)
            pieces, summary = read_rows(table, options, self._candidates, self._spool)
        if summary:
            self._candidates = summary.candidates
        return Shard(file.name, pieces, summary=summary)


def join_shards(source: str, shards: list[Shard], options: Options) -> Vectors:
    """Return the shards as one matrix."""
    shards = check_shards(source, shards)
    pieces = [piece for shard in shards for piece in shard.pieces]
    vectors = Vectors(source, pieces, metric=shards[0].metric)
    if summaries := {shard.name: shard.summary for shard in shards if shard.summary}:
        from quadpca.files.tables.joining import join_tables

        return join_tables(vectors, summaries, options)
    ids = None
    if shards[0].ids is not None:
        ids = join_ids([shard.ids for shard in shards], typed=True)
        if ids is None:
            note = f"Left out of {source}: its ids, which repeat. Rows go by number."
            vectors = replace(vectors, ignored=("ids",), note=note)
    explicit = replace(options, id_column=False if ids is None else None, expected=None)
    return replace(vectors, ids=ids, options=explicit.arguments())


def check_shards(source: str, shards: list[Shard]) -> list[Shard]:
    """Return the shards that have rows. Raises ValueError unless there are some, and all alike."""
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
        if (shard.summary is None, shard.ids is None) != (first.summary is None, first.ids is None):
            raise ValueError(
                f"Cannot read {shard.name}: only some shards are tables, or have ids. "
                "Save them all alike."
            )
    return shards


def join_ids(parts: Sequence[object], typed: bool) -> Array | None:
    """Return the parts as one array of ids, or None if an id repeats."""
    import pyarrow as pa

    from quadpca.files.tables.arrays import as_labels, first_repeat

    ids = as_labels(list(map(pa.array, parts)), typed)
    return np.array(ids) if first_repeat(ids) is None else None


def _with_gaps(piece: Matrix, gap_codes: list[float]) -> Matrix:
    """Return the piece with NaN for each code. A sparse one stays sparse, unless 0 is a code."""
    if not isinstance(piece, Sparse) or 0 in gap_codes:
        return transformed(piece, partial(with_gaps, gap_codes=gap_codes))
    matrix = piece.matrix.copy()
    matrix.data = with_gaps(matrix.data, gap_codes)
    return Sparse(matrix, matrix.dtype)
