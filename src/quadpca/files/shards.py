"""Read one shard through: map its array, or parse its table."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import TYPE_CHECKING

from quadpca._data.sources import Sparse
from quadpca._data.types import Array, Matrix
from quadpca.files.formats import errors_of, open_file
from quadpca.files.locations import LocalFile
from quadpca.files.names import Names
from quadpca.files.options import Options
from quadpca.files.vectors import Piece, RawArray, Spool

if TYPE_CHECKING:  # Arrow is slow to import, and arrays do without it
    from quadpca.files.tables.roles import Shortlist
    from quadpca.files.tables.rows import Survey
    from quadpca.files.tables.table import RawTable

_OPEN_MAPS = 64  # a map holds its file open, and there may be more shards than a process may open


@dataclass(frozen=True)
class Shard:
    name: str
    pieces: list[Piece]
    ids: Array | None = None  # of an array
    metric: str | None = None
    survey: "Survey | None" = None  # of a table


class Scanner:
    """Reads shards in turn. The first table's `shortlist` of columns holds for those after it."""

    def __init__(self, options: Options, shortlist: "Shortlist | None" = None) -> None:
        self._options, self._shortlist = options, shortlist
        self._spool = Spool()
        self._reopen: Callable[[LocalFile], Matrix] = lru_cache(_OPEN_MAPS)(
            lambda file: open_file(file, options).values
        )

    def scan(self, name: str) -> Shard:
        file = LocalFile(name)
        with errors_of(file):
            options = self._shortlist.expecting(self._options) if self._shortlist else self._options
            found = open_file(file, options)
            if found is None:
                return Shard(name, [])
            if isinstance(found, RawArray):
                return self._array(file, found)
            return self._table(name, found)

    def _array(self, file: LocalFile, stored: RawArray) -> Shard:
        options, values = self._options, stored.values
        if isinstance(values, Iterator):
            pieces = list(map(self._spool.keep, values))
        elif isinstance(values, Sparse):
            pieces = [Piece.of_sparse(values.matrix)]
        else:
            pieces = [Piece(values.shape, values.dtype, partial(self._reopen, file))]
        n = sum(piece.shape[0] for piece in pieces)
        if stored.ids is not None and len(stored.ids) != n:
            raise ValueError(f"it has {len(stored.ids)} ids for {n} rows. Give one a row.")
        if n and (options.columns is not None or options.leave_out):
            chosen = Names(None, pieces[0].shape[1]).chosen(options.columns, options.leave_out)
            pieces = [piece.with_columns(chosen) for piece in pieces]
        if options.gap_codes:
            pieces = [_with_gaps(piece, options) for piece in pieces]
        return Shard(file.name, pieces if n else [], stored.ids, stored.metric)

    def _table(self, name: str, table: "RawTable") -> Shard:
        from quadpca.files.tables.rows import gather
        from quadpca.files.tables.table import Outgrown

        try:
            pieces, survey = gather(table, self._options, self._shortlist, self._spool)
        except Outgrown as restart:
            return self._table(name, restart.table)
        self._shortlist = survey.shortlist if survey else self._shortlist
        return Shard(name, pieces, survey=survey)


def _with_gaps(piece: Piece, options: Options) -> Piece:
    if piece.sparse is None or 0 in options.gap_codes:
        return piece.through(options.with_gaps)
    matrix = piece.sparse.copy()
    matrix.data = options.with_gaps(matrix.data)
    return Piece.of_sparse(matrix)
