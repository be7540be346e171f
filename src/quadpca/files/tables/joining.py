"""Join the shards of a table, and decide which columns are the values and which is the id."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np

from quadpca._data.rows import with_columns
from quadpca._data.types import Array
from quadpca.files.formats import explain_errors, open_file
from quadpca.files.locations import LocalFile
from quadpca.files.names import Names
from quadpca.files.options import Columns, Options
from quadpca.files.tables.arrays import as_labels, as_numbers, first_repeat, is_monotonic
from quadpca.files.tables.plan import MOST_LISTED, TablePlan
from quadpca.files.tables.roles import CellCounts, ColumnCandidates, decide_values, find_counter
from quadpca.files.tables.rows import TableSummary, align_columns
from quadpca.files.tables.table import Block, RawTable
from quadpca.files.vectors import Vectors


@dataclass(frozen=True)
class SourceTable:
    """The table behind some `Vectors`. It reads the rows again, with all their columns."""

    options: Options
    candidates: ColumnCandidates
    plan: TablePlan
    shards: dict[str, Options]  # the options that each shard was read with, by its name

    def blocks(self) -> Iterator[tuple[RawTable, Block]]:
        for shard, options in self.shards.items():
            file = LocalFile(shard)
            totals = self.plan.lines.get(shard, {}).get("total", [])
            with explain_errors(file):
                table, _ = align_columns(open_file(file, options), self.candidates)
                for block in table.blocks:
                    yield table, block.without(np.isin(block.line_numbers, totals))

    def labels(self, name: str | int) -> Array:
        i = self.candidates.names.position(name)
        parts = [block.columns[i] for _, block in self.blocks()]
        return np.array(as_labels(parts, self.candidates.typed))


def join_tables(raw: Vectors, summaries: dict[str, TableSummary], options: Options) -> Vectors:
    """Narrow `raw`, which has every candidate column, to the values. Add ids, names and a plan."""
    summary = _joined(summaries)
    candidates, names = summary.candidates, summary.candidates.names
    values, empty = decide_values(candidates, summary.counts)
    id_column, ids = _choose_id(raw, summary, options)
    values = [i for i in values if i != id_column]
    if not values:
        remedy = "Name any in `columns`" if candidates.typed else "Check `delimiter`"
        raise ValueError(f"Cannot read {raw.name}: it has no column of numbers. {remedy}.")
    vectors = raw
    if len(values) < len(candidates.values):
        wanted = np.searchsorted(candidates.values, values)
        vectors = replace(raw, _pieces=[with_columns(piece, wanted) for piece in raw._pieces])
    _refuse_unclear_ids(vectors, values, summary, options)

    titles = [*map(names.title, range(names.width)), *summary.extra_columns]
    role_of = dict.fromkeys(empty, "empty") | dict.fromkeys(values, "value")
    roles = ["id" if i == id_column else role_of.get(i, "label") for i in range(len(titles))]
    lines = {shard: one.lines for shard, one in summaries.items() if one.lines}
    plan = TablePlan(titles, roles, values, lines, summary.delimiter, summary.decimal)

    ignored = _ignored_columns(plan, names)
    asked = ignored if options.columns is not None else names.positions(options.leave_out)
    unasked = [titles[i] for i in sorted(set(ignored).difference(asked))]
    has_names = names.names and not candidates.is_list
    # With these options, a later version of the file gives the same columns and the same id.
    explicit = replace(
        options,
        columns=_as_columns_option(values, names),
        leave_out=(),
        id_column=False if id_column is None else titles[id_column],
        expected=options.expected if options.transpose else None,
    )
    shards = {shard: one.options for shard, one in summaries.items()}
    return replace(
        vectors,
        columns=list(map(names.name, values)) if has_names else None,
        ids=ids,
        id_name=None if id_column is None else names.name(id_column) or "id",
        ignored=tuple(titles[i] for i in ignored),
        plan=plan,
        options=explicit.arguments(),
        note=_left_out_note(raw.name, unasked, plan, candidates.ids),
        _source_table=SourceTable(options, candidates, plan, shards),
    )


def _joined(summaries: dict[str, TableSummary]) -> TableSummary:
    """Return the first shard's summary, with the counts, ids and extra columns of all shards."""
    first = next(iter(summaries.values()))
    counts = CellCounts()
    for shard, summary in summaries.items():
        counts.add(summary.counts, f"Cannot read {shard}: ")
    id_parts = {
        i: [part for summary in summaries.values() for part in summary.id_parts[i]]
        for i in first.id_parts
    }
    extra = dict.fromkeys(name for summary in summaries.values() for name in summary.extra_columns)
    return replace(first, counts=counts, id_parts=id_parts, extra_columns=list(extra))


def _choose_id(
    raw: Vectors, summary: TableSummary, options: Options
) -> tuple[int | None, Array | None]:
    """Return the first candidate that is filled and distinct in every row, and its ids."""
    candidates = summary.candidates
    for i in candidates.ids:
        # Only the first column of a transposed table can be a candidate for both roles. It is the
        # id if it runs in order, as wavelengths do.
        may_be_value = i in candidates.values and candidates.kinds[i] == "numbers"
        if may_be_value and not is_monotonic(raw[:, :1][:, 0]):
            continue
        ids = as_labels(summary.id_parts[i], candidates.typed)
        if (row := first_repeat(ids)) is None:
            return i, np.array(ids)
        if options.id_column is not None:
            text = str(ids[row].as_py())
            problem = f"repeats the id {text[:40]!r}" if text else "has no id"
            raise ValueError(
                f"Cannot read {raw.name}: row {row} (counting from 0) {problem} in column "
                f"{candidates.names.title(i)!r}, and every row needs its own. Mend it, choose "
                "another `id_column`, or give `id_column=False` and name this one in `leave_out`."
            )
    return None, None


def _refuse_unclear_ids(
    vectors: Vectors, values: list[int], summary: TableSummary, options: Options
) -> None:
    """Raise ValueError for a column that is as likely to name the rows as to measure them."""
    candidates = summary.candidates

    def unclear(i: int, cause: str, remedy_for_data: str) -> ValueError:
        title = candidates.names.title(i)
        return ValueError(
            f"Cannot read {vectors.name}: column {title!r} {cause}, so it may be an id or data. "
            f'Say which: `id_column="{title}"`, `leave_out="{title}"`, or, for data, '
            f"{remedy_for_data}."
        )

    for i in candidates.numeric_ids:
        parts = filter(len, summary.id_parts[i])
        numbers = (as_numbers([part], summary.decimal, ())[0] for part in parts)
        if any(np.any(np.isfinite(part) & (part != np.rint(part))) for part in numbers):
            cause = "has no name, or that of an id, but holds fractions"
            raise unclear(i, cause, "list it with the others in `columns`")
    is_decided = candidates.values_are_final or candidates.typed or options.id_column is False
    if not is_decided and (j := find_counter(vectors)) is not None:
        raise unclear(values[j], "holds distinct whole numbers", "`id_column=False`")


def _ignored_columns(plan: TablePlan, names: Names) -> list[int]:
    """Return the label columns and the empty ones.

    Unnamed empty columns at either edge, such as a trailing delimiter makes, do not count.
    """
    used = [i for i, role in enumerate(plan.roles) if role != "empty" or names.name(i)]
    return [i for i in range(used[0], used[-1] + 1) if plan.roles[i] in ("label", "empty")]


def _as_columns_option(positions: list[int], names: Names) -> Columns:
    """Return the columns' names, which match in any order; or slices, if they have no names."""
    if names.names:
        return tuple(map(names.title, positions))
    runs = groupby(enumerate(positions), lambda pair: pair[1] - pair[0])
    consecutive = ([position for _, position in run] for _, run in runs)
    return ",".join(f"{run[0]}:{run[-1] + 1}" for run in consecutive)


def _left_out_note(
    source: str, columns: list[str], plan: TablePlan, id_candidates: list[int]
) -> str:
    """Say which columns and lines were left out, and why the likeliest id was passed over."""
    left_out = plan.skipped()
    if columns:
        more = f" and {len(columns) - MOST_LISTED:,} more" if len(columns) > MOST_LISTED else ""
        left_out.insert(0, f"the columns {columns[:MOST_LISTED]}{more}")
    note = f"Left out of {source}: {'; '.join(left_out)}." if left_out else ""
    if not columns or not id_candidates or plan.roles[id_candidates[0]] == "id":
        return note
    if chosen := plan.named("id"):
        passed_over = plan.columns[id_candidates[0]]
        return f"{note} {passed_over!r} is not distinct in every row, so the ids are {chosen[0]!r}."
    return f"{note} No column is distinct in every row, so rows go by number."
