"""A table of any format as its reader gives it: named columns that arrive in blocks of rows."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self, TypeAlias, TypeVar

import pyarrow as pa

from quadpca._data.types import Array
from quadpca.files.tables.text import Chunk

# "words" is a guess from the first rows of a text table, which later rows may overturn. "text" is
# a type that the format declares, such as string or date.
ColumnKind: TypeAlias = Literal["numbers", "lists", "words", "text", "nothing", "other"]
Item = TypeVar("Item")
Result = TypeVar("Result")

HEAD_LINES = 200  # every guess about a table's layout is made from at most this many first lines
_MOST_THREADS = 8  # one thread reads the file, and it cannot keep more parsers busy


@dataclass(frozen=True)
class Block:
    """Consecutive rows of a table."""

    columns: list[Any]  # Arrow arrays
    line_numbers: Array  # from 1; in a format without lines, row numbers from 0
    chunk: Chunk | None = None  # the text that the rows were parsed from

    def __len__(self) -> int:
        return len(self.line_numbers)

    def without(self, unwanted: Array) -> Self:
        """Return the block without the rows where the mask `unwanted` is true."""
        if not unwanted.any():
            return self
        wanted = pa.array(~unwanted)
        columns = [column.filter(wanted) for column in self.columns]
        return replace(self, columns=columns, line_numbers=self.line_numbers[~unwanted])


@dataclass(frozen=True)
class RawTable:
    """A table whose columns have no roles yet. Its blocks can be read only once."""

    names: list[str] | None
    kinds: list[ColumnKind]
    blocks: Iterator[Block]
    typed: bool = False  # whether the format declares types, as Parquet and JSON do
    index: Sequence[int] = ()  # the columns that the format marks as row names
    # The numbers of the lines that are not rows, by role. This fills up as the blocks are read.
    lines: dict[str, list[int]] = field(default_factory=dict)
    delimiter: str = ""
    decimal: str = "."
    # The caller adds the columns whose text it does not need. Later blocks parse those straight
    # to floats, which is a quarter quicker.
    float_columns: set[int] = field(default_factory=set)
    schema: Any = None  # Arrow's, for Parquet and Arrow files

    def locate(self, block: Block, row: int) -> str:
        """Say where a row of the block is in the file, for an error message."""
        number = block.line_numbers[row]
        return f"line {number}" if self.schema is None else f"row {number} (counting from 0)"


class LateColumns(Exception):
    """A block has columns that the first lacked. Read again with `Options.late_columns`."""


def map_ahead(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Like `map`, but on as many threads as Arrow may use, and a few items ahead of the caller."""
    threads = min(pa.cpu_count(), _MOST_THREADS)
    with ThreadPoolExecutor(threads) as pool:
        pending: deque[Future[Result]] = deque()
        for item in items:
            pending.append(pool.submit(function, item))
            while pending and (len(pending) > threads or pending[0].done()):
                yield pending.popleft().result()
        yield from (future.result() for future in pending)
