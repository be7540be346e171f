"""The options that say how to read a data file, shared by every command that takes one."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, fields
from functools import wraps
from typing import TYPE_CHECKING, Any

import click

from quadpca._data.extras import require

if TYPE_CHECKING:
    from quadpca.files.options import Options
    from quadpca.files.streaming import StreamedRow
    from quadpca.files.vectors import Vectors

_OPTIONS = [
    click.option("--columns", help="The vector's columns: names, positions, a:b or first..last."),
    click.option("--leave-out", help="Columns that are not data, written as for --columns."),
    click.option("--id-column", help="The column that names each row."),
    click.option("--no-id", is_flag=True, help="No column names the rows: they go by number."),
    click.option("--na", multiple=True, help="A word or number that marks a gap. Can be repeated."),
    click.option("--header/--no-header", default=None, help="Whether a line names the columns."),
    click.option("--transpose", is_flag=True, help="Each column of the file is a sample."),
    click.option("--key", help="The array or sheet, in a file that holds several."),
    click.option("--delimiter", help="A text table's delimiter.  [default: worked out]"),
    click.option("--decimal", type=click.Choice(".,"), help="The decimal mark."),
    click.option(
        "--encoding", default="utf-8-sig", help="A text file's encoding.  [default: UTF-8]"
    ),
    click.option("--scheduler", help="The address of a Dask scheduler, whose workers read DATA."),
]


@dataclass(frozen=True)
class Reader:
    """The values of those options. Calling it opens a data file."""

    columns: str | None
    leave_out: str | None
    id_column: str | None
    no_id: bool
    na: tuple[str, ...]
    header: bool | None
    transpose: bool
    key: str | None
    delimiter: str | None
    decimal: str | None
    encoding: str
    scheduler: str | None = field(repr=False)

    def __call__(
        self, source: str, expected: Any = None, usual_key: str | None = None, **changes: Any
    ) -> "Vectors":
        """Open a file. If a model's column names are `expected`, read those, in that order.

        `usual_key` is the HDF5 data set to prefer, as ann-benchmarks keeps queries in "test".
        """
        from quadpca.files.distributed import open_on_workers
        from quadpca.files.reading import open_vectors

        options = self._options(expected=expected, usual_key=usual_key, **changes)
        on_workers = self.scheduler and not usual_key  # queries are always read by the client
        vectors = (open_on_workers if on_workers else open_vectors)(source, options)
        if vectors.note:
            click.echo(vectors.note, err=True)
        if expected is not None and vectors.shape[1] == len(expected):
            vectors.columns = list(expected)  # matched by name, or placed by the user
        return vectors

    def stream(self, lines: Iterable[str], expected: Any = None) -> Iterator["StreamedRow"]:
        """Yield the rows of a text table, each as soon as its line comes."""
        from quadpca.files.streaming import stream_rows

        if self.transpose:
            raise click.UsageError("--transpose does not apply to standard input.")
        return stream_rows(lines, self._options(expected=expected))

    def _options(self, **changes: Any) -> "Options":
        from quadpca.files.options import Options

        if self.no_id and self.id_column is not None:
            raise click.UsageError("Give --id-column or --no-id, not both.")
        given = {k: v for k, v in vars(self).items() if k not in ("no_id", "scheduler")}
        return Options.of(**given | ({"id_column": False} if self.no_id else {}) | changes)


def reads_data(function: Callable[..., Any]) -> Callable[..., Any]:
    """Add the options to a command, and pass them to it as `read`."""

    @wraps(function)
    def run(**options: Any) -> Any:
        read = Reader(*(options.pop(f.name) for f in fields(Reader)))
        if read.scheduler is None:
            return function(read=read, **options)
        with require("distributed", "dask").Client(read.scheduler):
            return function(read=read, **options)

    for option in reversed(_OPTIONS):
        run = option(run)
    return run
