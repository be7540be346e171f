"""The options that say how to read a data file, shared by every command that takes one."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from functools import wraps
from typing import TYPE_CHECKING, Any

import click

from quadpca._data.extras import require

if TYPE_CHECKING:
    from quadpca.files.vectors import Vectors

_OPTIONS = [
    click.option("--columns", help="The vector's columns: names, positions, a:b or first..last."),
    click.option("--id-column", help="The column that names each row."),
    click.option("--header/--no-header", default=None, help="Whether row 1 names the columns."),
    click.option("--transpose", is_flag=True, help="The file has a sample to a column."),
    click.option("--key", help="The array or sheet, in a file that holds several."),
    click.option("--delimiter", help="Of a text table.  [default: worked out]"),
    click.option("--decimal", type=click.Choice(".,"), help="The decimal mark."),
    click.option("--encoding", default="utf-8-sig", help="Of a text table.  [default: UTF-8]"),
    click.option("--scheduler", help="The address of a Dask scheduler, whose workers read DATA."),
]


@dataclass(frozen=True)
class Reader:
    columns: str | None
    id_column: str | None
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
        """With a model's `expected` column names, those columns in that order.

        `usual_key` is the HDF5 data set to prefer, as ann-benchmarks keeps queries in "test".
        """
        from quadpca.files.options import Options
        from quadpca.files.reading import open_vectors
        from quadpca.files.remote import open_on_cluster

        if usual_key and self.key is None and source.lower().endswith((".h5", ".hdf5")):
            from quadpca.files.hdf5 import datasets_of

            changes["key"] = usual_key if usual_key in datasets_of(source) else None
        given = vars(self) | changes
        given["expected"] = None if expected is None else tuple(expected)
        on_cluster = given.pop("scheduler") and not usual_key
        vectors = (open_on_cluster if on_cluster else open_vectors)(source, Options(**given))
        if vectors.ignored and self.columns is None and expected is None:
            click.echo(f"Left out of {source}: {list(vectors.ignored[:20])}", err=True)
        if expected is not None and vectors.shape[1] == len(expected):
            vectors.columns = list(expected)  # matched by name, or placed by the user
        return vectors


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


def names_of(model: Any) -> Any:
    return getattr(getattr(model, "codec", model), "feature_names_in_", None)
