"""The options that say how to read a data file, shared by every command that takes one."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass, field, fields
from functools import wraps
from typing import TYPE_CHECKING, Any

import click

from quadpca._data.extras import require
from quadpca.cli._shared import refuse_options

if TYPE_CHECKING:
    from quadpca.files.options import Options
    from quadpca.files.streaming import StreamedRow
    from quadpca.files.vectors import Vectors


@dataclass(frozen=True)
class Reader:
    """What a command was told about reading. Calling it opens a data file."""

    options: "Options"
    scheduler: str | None = field(repr=False)

    def __call__(self, source: str, expected: Any = None, **changes: Any) -> "Vectors":
        """Open a file. If a model's column names are `expected`, read those, in that order.

        `changes` replace some of the options, for this file only.
        """
        from quadpca.files.distributed import open_on_workers
        from quadpca.files.reading import open_vectors

        options = self.options.changed(expected=expected, **changes)
        on_workers = self.scheduler and not options.usual_key  # the client always reads queries
        vectors = (open_on_workers if on_workers else open_vectors)(source, options)
        if vectors.note:
            click.echo(vectors.note, err=True)
        if expected is not None and vectors.shape[1] == len(expected):
            vectors.columns = list(expected)  # matched by name, or placed by the user
        return vectors

    def stream(self, lines: Iterable[str], expected: Any = None) -> Iterator["StreamedRow"]:
        """Yield the rows of a text table, each as soon as its line comes."""
        from quadpca.files.streaming import stream_rows

        if self.options.transpose:
            raise click.UsageError("--transpose does not apply to standard input.")
        return stream_rows(lines, self.options.changed(expected=expected))


def reads_data(function: Callable[..., Any]) -> Callable[..., Any]:
    """Add the options to a command, and pass them to it as `read`."""

    @click.option("--columns", help="The vector's columns: names, positions, a:b or first..last.")
    @click.option("--leave-out", help="Columns that are not data, written as for --columns.")
    @click.option("--id-column", help="The column that names each row.")
    @click.option("--no-id", is_flag=True, help="No column names the rows: they go by number.")
    @click.option("--na", multiple=True, help="A word or number that marks a gap. Can be repeated.")
    @click.option("--header/--no-header", default=None, help="Whether a line names the columns.")
    @click.option("--transpose", is_flag=True, help="Each column of the file is a sample.")
    @click.option("--key", help="The array or sheet, in a file that holds several.")
    @click.option("--delimiter", help="A text table's delimiter.  [default: worked out]")
    @click.option("--decimal", type=click.Choice(".,"), help="The decimal mark.")
    @click.option(
        "--encoding", default="utf-8-sig", help="A text file's encoding.  [default: UTF-8]"
    )
    @click.option("--scheduler", help="The address of a Dask scheduler, whose workers read DATA.")
    @wraps(function)
    def run(no_id: bool, scheduler: str | None, **arguments: Any) -> Any:
        from quadpca.files.options import Options

        if no_id:
            refuse_options(["id_column"], "with --no-id")
            arguments["id_column"] = False
        reading = {f.name: arguments.pop(f.name, None) for f in fields(Options)}
        with require("distributed", "dask").Client(scheduler) if scheduler else nullcontext():
            return function(read=Reader(Options.of(**reading), scheduler), **arguments)

    return run
