"""Turn the cells of one shard of a table into numbers, and count what each column holds."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from quadpca._data.rows import has_gaps
from quadpca._data.types import Array, Matrix
from quadpca.files.names import Names
from quadpca.files.options import Options, with_gaps
from quadpca.files.tables.arrays import as_lists, as_numbers, is_text, unwrapped
from quadpca.files.tables.cells import AMOUNT, LIST, STATUS, matches
from quadpca.files.tables.roles import CellCounts, ColumnCandidates, find_candidates
from quadpca.files.tables.table import Block, RawTable, map_ahead
from quadpca.files.tables.totals import TotalsFinder
from quadpca.files.vectors import Spool


@dataclass(frozen=True)
class TableSummary:
    """What reading one shard of a table has shown, apart from its values."""

    options: Options  # those that it was read with
    candidates: ColumnCandidates
    counts: CellCounts
    id_parts: dict[int, list[Any]]  # for each column that may be the id, an Arrow array to a block
    extra_columns: list[str]  # those that the first shard lacks
    lines: dict[str, list[int]]  # the numbers of the lines that are not rows, by role
    delimiter: str
    decimal: str


def read_rows(
    table: RawTable, options: Options, candidates: ColumnCandidates | None, spool: Spool
) -> tuple[list[Matrix], TableSummary | None]:
    """Return the values of every candidate column, and a summary; or none, if there are no rows.

    `candidates` is None for the first shard. Later shards use the candidates of that one.
    """
    blocks = filter(len, table.blocks)
    if (first := next(blocks, None)) is None:
        return [], None
    candidates = candidates or find_candidates(table, first, options)
    table, extra_columns = align_columns(replace(table, blocks=chain([first], blocks)), candidates)
    convert = partial(convert_block, table, candidates, options)
    id_parts: dict[int, list[Any]] = {i: [] for i in candidates.ids + candidates.numeric_ids}
    if table.names == candidates.names.names and not candidates.is_list:
        table.float_columns.update(set(candidates.values).difference(id_parts))
    totals = TotalsFinder([0, *candidates.labels, *id_parts])
    counts = CellCounts()
    pieces: list[Matrix] = []
    for block, values, block_counts in map_ahead(convert, table.blocks):
        if not table.typed and (is_total := totals.find(block, values, block_counts.errors)).any():
            table.lines.setdefault("total", []).extend(block.line_numbers[is_total].tolist())
            block, values, block_counts = convert(block.without(is_total))
        if pieces and len(block) and values.shape[1] != pieces[0].shape[1]:
            raise _wrong_length(table.locate(block, 0), values.shape[1], pieces[0].shape[1])
        counts.add(block_counts)
        for i, parts in id_parts.items():
            parts.append(block.columns[i])
        if len(block):
            pieces.append(spool.keep(values))
    lines = {role: numbers for role, numbers in table.lines.items() if numbers}
    return pieces, TableSummary(
        options, candidates, counts, id_parts, extra_columns, lines, table.delimiter, table.decimal
    )


def align_columns(table: RawTable, candidates: ColumnCandidates) -> tuple[RawTable, list[str]]:
    """Return the shard with the first shard's columns in their order, and the names of its others.

    It must have every value column, and no new column of numbers unless the values were chosen.
    """
    first = candidates.names
    if not first.names or not table.names or table.names == first.names:
        if len(table.kinds) != first.width:
            raise ValueError(
                f"it has {len(table.kinds)} columns, and the shards before it have {first.width}. "
                "Every shard needs the same columns."
            )
        return table, []
    names = Names(table.names, len(table.kinds))
    names.match([first.names[i] for i in candidates.values if candidates.kinds[i] != "nothing"])
    order = [names.find(name)[:1] for name in first.names]
    extra = sorted(set(range(names.width)).difference(*order))
    for i in extra:
        if table.kinds[i] == "numbers" and not candidates.values_are_final:
            raise ValueError(
                f"it has a column {names.title(i)!r}, which the shards before it lack. "
                "Name those that they share with `columns`."
            )

    def blocks() -> Iterator[Block]:
        for block in table.blocks:
            absent = pa.nulls(len(block), pa.null() if table.typed else pa.string())
            yield replace(block, columns=[block.columns[at[0]] if at else absent for at in order])

    return replace(table, blocks=blocks()), list(map(names.title, extra))


def convert_block(
    table: RawTable, candidates: ColumnCandidates, options: Options, block: Block
) -> tuple[Block, Array, CellCounts]:
    """Return the block, the matrix of its candidate values with NaN for words, and its counts."""
    counts = CellCounts()
    # In a typed table, only a column that began empty needs its numbers counted.
    counts_matter = not table.typed or "nothing" in candidates.kinds

    def count_words(i: int, cells: Any, rows: Array) -> None:
        """Count the `cells` of column i that are not plain numbers. They lie in these `rows`."""
        is_amount = matches(cells, f"{AMOUNT}|{LIST}")
        counts.numbers[i] += int(is_amount.sum())
        words = cells.filter(~is_amount & ~matches(cells, STATUS))
        counts.words[i] += pc.count_distinct(words).as_py()
        cell = cells[0].as_py().strip()[:40]
        title = candidates.names.title(i)
        remedy = (
            "Mend it, or give `decimal`" if is_amount[0] else f'If it is a gap, give `na="{cell}"`'
        )
        counts.errors[i] = (
            f"{table.locate(block, rows[0])}, column {title!r} has {cell!r}, "
            f"which is not a number with the decimal mark {table.decimal!r}. {remedy}. "
            f'If the column is not data, give `leave_out="{title}"`.'
        )

    def read_numbers(positions: list[int]) -> Array:
        if not positions or not len(block):
            return np.empty((len(block), len(positions)))
        columns = [block.columns[i] for i in positions]
        values, is_word = as_numbers(columns, table.decimal, options.na)
        values = with_gaps(values, options.gap_codes)
        n_numbers = np.full(len(positions), len(block))
        if counts_matter and has_gaps(values):
            n_numbers -= np.isnan(values).sum(axis=1)
        counts.numbers.update(dict(zip(positions, n_numbers.tolist(), strict=True)))
        for j in np.flatnonzero(is_word.any(axis=1)):
            rows = np.flatnonzero(is_word[j])
            count_words(positions[j], unwrapped(columns[j]).take(rows), rows)
        return values.T

    def read_lists(i: int) -> Array:
        items, lengths = as_lists(block.columns[i])
        if is_text(items) and (cut := pc.index(items, "...").as_py()) >= 0:
            row = int(np.searchsorted(np.cumsum(np.maximum(lengths, 0)), cut, "right"))
            raise ValueError(
                f"{table.locate(block, row)} has '...' in its list: the values in "
                "between were lost when the array was saved as text. Save it again as Parquet or "
                ".npy, or call tolist() on each array first."
            )
        width = int(np.median(lengths))
        width = width if width > 0 else int(lengths.max())
        if width < 1 or np.any(lengths != width):
            row = int(np.argmax(lengths != width))
            raise _wrong_length(table.locate(block, row), lengths[row], width)
        (values,), (is_word,) = as_numbers([items], ".", options.na)
        if is_word.any():
            count_words(i, items.filter(is_word), np.flatnonzero(is_word) // width)
        return with_gaps(values.reshape(-1, width), options.gap_codes)

    if candidates.is_list and len(block):
        return block, read_lists(candidates.values[0]), counts
    values = read_numbers(candidates.values)
    read_numbers(candidates.labels)  # only to count what they hold
    return block, values, counts


def _wrong_length(location: str, length: int, width: int) -> ValueError:
    problem = f"has {length} values" if length >= 0 else "is null, or not a whole list"
    others = f", where the others have {width} values" if width > 0 else ""
    return ValueError(f"{location} {problem}{others}. Mend or remove that row.")
