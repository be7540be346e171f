"""A table of any format, as named columns that arrive in blocks of rows."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self, TypeAlias, TypeVar

import pyarrow as pa

from quadpca._data.types import Array
from quadpca.files.tables.text import Chunk

# "words" is what the first rows of a text table suggest, and the rest must bear out. "text" is
# what a typed format states, of strings, dates and the like.
Holds: TypeAlias = Literal["numbers", "lists", "words", "text", "nothing", "other"]
Item = TypeVar("Item")
Result = TypeVar("Result")

_MOST_THREADS = 8  # one thread reads the file, and cannot feed more


@dataclass(frozen=True)
class Block:
    columns: list[Any]  # Arrow arrays
    places: Array  # each row's line, or its number in a file without lines
    chunk: Chunk | None = None  # the text that it was cut from

    def __len__(self) -> int:
        return len(self.places)

    def without(self, unwanted: Array) -> Self:
        if not unwanted.any():
            return self
        kept = pa.array(~unwanted)
        columns = [column.filter(kept) for column in self.columns]
        return replace(self, columns=columns, places=self.places[~unwanted])


@dataclass(frozen=True)
class RawTable:
    names: list[str] | None
    holds: list[Holds]
    blocks: Iterator[Block]
    typed: bool = False
    index: Sequence[int] = ()  # the columns that, the format says, name the rows
    place: str = "line {}"
    lines: dict[str, list[int]] = field(default_factory=dict)  # by role; whole once it is all read
    delimiter: str = ""
    decimal: str = "."
    # The consumer adds the columns whose text it has no use for. Parsing is then quicker.
    only_numbers: set[int] = field(default_factory=set)
    schema: Any = None  # of Parquet and Arrow


class Outgrown(Exception):
    """A later block has columns that the first had not. `table` starts again, with all of them."""

    def __init__(self, table: RawTable) -> None:
        self.table = table


def map_ahead(function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """`map` on as many threads as Arrow may use, a few items ahead of the caller."""
    threads = min(pa.cpu_count(), _MOST_THREADS)
    with ThreadPoolExecutor(threads) as pool:
        pending: deque[Future[Result]] = deque()
        for item in items:
            pending.append(pool.submit(function, item))
            while pending and (len(pending) > threads or pending[0].done()):
                yield pending.popleft().result()
        yield from (future.result() for future in pending)
