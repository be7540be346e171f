"""Read a table's rows as vectors, noting what each column holds."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from quadpca._data.rows import has_gaps
from quadpca._data.types import Array
from quadpca.files.names import Names
from quadpca.files.options import Options
from quadpca.files.tables.arrays import as_lists, as_numbers, is_text, unwrapped
from quadpca.files.tables.cells import AMOUNT, LIST, STATUS, matches
from quadpca.files.tables.roles import Shortlist, Tally, make_shortlist
from quadpca.files.tables.table import Block, RawTable, map_ahead
from quadpca.files.tables.totals import TotalsFinder
from quadpca.files.vectors import Piece, Spool


@dataclass(frozen=True)
class Survey:
    """What one shard of a table holds, beside its values."""

    shortlist: Shortlist
    tally: Tally
    kept: dict[int, list[Any]]  # the parts of each column that may be the id
    extra: list[str]  # columns that the first shard lacks
    lines: dict[str, list[int]]
    delimiter: str
    decimal: str


def gather(
    table: RawTable, options: Options, shortlist: Shortlist | None, spool: Spool
) -> tuple[list[Piece], Survey | None]:
    """`shortlist` is the first shard's, if this is a later one."""
    blocks = filter(len, table.blocks)
    if (first := next(blocks, None)) is None:
        return [], None
    shortlist = shortlist or make_shortlist(table, first, options)
    table, extra = aligned(replace(table, blocks=chain([first], blocks)), shortlist)
    convert = partial(to_vectors, table, shortlist, options)
    kept: dict[int, list[Any]] = {i: [] for i in shortlist.ids + shortlist.doubtful}
    if table.names == shortlist.names.names and not shortlist.is_list:
        table.only_numbers.update(set(shortlist.values).difference(kept))
    totals = TotalsFinder([0, *shortlist.watched, *kept])
    tally = Tally()
    pieces: list[Piece] = []
    for block, values, found in map_ahead(convert, table.blocks):
        if not table.typed and (is_total := totals.find(block, values, found.faults)).any():
            table.lines.setdefault("total", []).extend(block.places[is_total].tolist())
            block, values, found = convert(block.without(is_total))
        if pieces and len(block) and values.shape[1] != pieces[0].shape[1]:
            place = table.place.format(block.places[0])
            raise _wrong_length(place, values.shape[1], pieces[0].shape[1])
        tally.add(found)
        for i, parts in kept.items():
            parts.append(block.columns[i])
        if len(block):
            pieces.append(spool.keep(values))
    lines = {role: numbers for role, numbers in table.lines.items() if numbers}
    return pieces, Survey(shortlist, tally, kept, extra, lines, table.delimiter, table.decimal)


def aligned(table: RawTable, shortlist: Shortlist) -> tuple[RawTable, list[str]]:
    """A shard with its columns in the order of the first shard, and the names of its others."""
    first = shortlist.names
    if not first.names or not table.names or table.names == first.names:
        if len(table.holds) != first.width:
            raise ValueError(
                f"it has {len(table.holds)} columns, and the shards before it have {first.width}. "
                "Every shard needs the same columns."
            )
        return table, []
    names = Names(table.names, len(table.holds))
    names.match([first.names[i] for i in shortlist.values if shortlist.holds[i] != "nothing"])
    order = [names.find(name)[:1] for name in first.names]
    others = sorted(set(range(names.width)).difference(*order))
    for i in others:
        if table.holds[i] == "numbers" and not shortlist.chosen:
            raise ValueError(
                f"it has a column {names.title(i)!r}, which the shards before it lack. "
                "Name those that they share with `columns`."
            )

    def blocks() -> Iterator[Block]:
        for block in table.blocks:
            absent = pa.nulls(len(block), pa.null() if table.typed else pa.string())
            yield replace(block, columns=[block.columns[at[0]] if at else absent for at in order])

    return replace(table, blocks=blocks()), list(map(names.title, others))


def to_vectors(
    table: RawTable, shortlist: Shortlist, options: Options, block: Block
) -> tuple[Block, Array, Tally]:
    """The block again, its shortlisted values with NaN for every word, and what it holds."""
    tally = Tally()
    counts_matter = not table.typed or "nothing" in shortlist.holds

    def note_words(i: int, cells: Any, rows: Array) -> None:
        is_amount = matches(cells, f"{AMOUNT}|{LIST}")
        tally.numbers[i] += int(is_amount.sum())
        varied = cells.filter(~is_amount & ~matches(cells, STATUS))
        tally.words[i] += pc.count_distinct(varied).as_py()
        cell = cells[0].as_py().strip()[:40]
        title = shortlist.names.title(i)
        remedy = (
            "Mend it, or give `decimal`" if is_amount[0] else f'If it is a gap, give `na="{cell}"`'
        )
        tally.faults[i] = (
            f"{table.place.format(block.places[rows[0]])}, column {title!r} has {cell!r}, "
            f"which is not a number with the decimal mark {table.decimal!r}. {remedy}. "
            f'If the column is not data, give `leave_out="{title}"`.'
        )

    def numbers(positions: list[int]) -> Array:
        if not positions or not len(block):
            return np.empty((len(block), len(positions)))
        columns = [block.columns[i] for i in positions]
        values, is_word = as_numbers(columns, table.decimal, options.na)
        values = options.with_gaps(values)
        counts = np.full(len(positions), len(block))
        if counts_matter and has_gaps(values):
            counts -= np.isnan(values).sum(axis=1)
        tally.numbers.update(dict(zip(positions, counts.tolist(), strict=True)))
        for j in np.flatnonzero(is_word.any(axis=1)):
            rows = np.flatnonzero(is_word[j])
            note_words(positions[j], unwrapped(columns[j]).take(rows), rows)
        return values.T

    def lists(i: int) -> Array:
        items, lengths = as_lists(block.columns[i])
        if is_text(items) and (cut := pc.index(items, "...").as_py()) >= 0:
            row = np.searchsorted(np.cumsum(np.maximum(lengths, 0)), cut, "right")
            raise ValueError(
                f"{table.place.format(block.places[row])} has '...' in its list: the values in "
                "between were lost when the array was saved as text. Save it again as Parquet or "
                ".npy, or call tolist() on each array first."
            )
        width = int(np.median(lengths))
        width = width if width > 0 else int(lengths.max())
        if width < 1 or np.any(lengths != width):
            row = int(np.argmax(lengths != width))
            raise _wrong_length(table.place.format(block.places[row]), lengths[row], width)
        (values,), (is_word,) = as_numbers([items], ".", options.na)
        if is_word.any():
            note_words(i, items.filter(is_word), np.flatnonzero(is_word) // width)
        return options.with_gaps(values.reshape(-1, width))

    if shortlist.is_list and len(block):
        return block, lists(shortlist.values[0]), tally
    values = numbers(shortlist.values)
    numbers(shortlist.watched)  # for the tally alone
    return block, values, tally


def _wrong_length(place: str, length: int, width: int) -> ValueError:
    found = f"has {length} values" if length >= 0 else "is null, or not a whole list"
    others = f", where the others have {width} values" if width > 0 else ""
    return ValueError(f"{place} {found}{others}. Mend or remove that row.")
