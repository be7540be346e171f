"""Once every shard of a table is read, settle which columns are the values and which is the id."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

import numpy as np

from quadpca._data.types import Array
from quadpca.files.formats import errors_of, open_file
from quadpca.files.locations import LocalFile
from quadpca.files.names import Names
from quadpca.files.options import Columns, Options
from quadpca.files.tables.arrays import as_labels, as_numbers, first_repeat
from quadpca.files.tables.plan import TablePlan
from quadpca.files.tables.roles import Shortlist, Tally, find_counter, is_axis, settle_values
from quadpca.files.tables.rows import Survey, aligned
from quadpca.files.tables.table import Block, RawTable
from quadpca.files.vectors import Vectors

_NAMED_IN_NOTE = 20


@dataclass(frozen=True)
class Origin:
    """Reads a table's rows again, with all their columns as they stand in the file."""

    options: Options
    shortlist: Shortlist
    plan: TablePlan
    shards: list[str]

    def blocks(self) -> Iterator[tuple[RawTable, Block]]:
        options = self.shortlist.expecting(self.options)
        for shard in self.shards:
            file = LocalFile(shard)
            totals = self.plan.lines.get(shard, {}).get("total", [])
            with errors_of(file):
                table, _ = aligned(open_file(file, options), self.shortlist)
                for block in table.blocks:
                    yield table, block.without(np.isin(block.places, totals))

    def labels(self, name: str | int) -> Array:
        i = self.shortlist.names.position(name)
        parts = [block.columns[i] for _, block in self.blocks()]
        return np.array(as_labels(parts, self.shortlist.typed))


def settle(raw: Vectors, surveys: dict[str, Survey], options: Options) -> Vectors:
    """`raw` has every shortlisted column."""
    first = next(iter(surveys.values()))
    shortlist, names = first.shortlist, first.shortlist.names
    tally = Tally()
    for shard, survey in surveys.items():
        tally.add(survey.tally, f"Cannot read {shard}: ")
    kept = {i: [part for s in surveys.values() for part in s.kept[i]] for i in first.kept}

    values, empty = settle_values(shortlist, tally)
    id_column, ids = _choose_id(raw, shortlist, kept, options)
    values = [i for i in values if i != id_column]
    if not values:
        remedy = "Name any in `columns`" if shortlist.typed else "Check `delimiter`"
        raise ValueError(f"Cannot read {raw.name}: it has no column of numbers. {remedy}.")
    vectors = _with_columns(raw, np.searchsorted(shortlist.values, values), shortlist)
    _ask_about_ids(vectors, values, shortlist, kept, first.decimal, options)

    plan = _plan(surveys, values, empty, id_column)
    titles = plan.columns
    ignored = _ignored(plan, names)
    asked = ignored if options.columns is not None else names.positions(options.leave_out)
    unasked = [titles[i] for i in sorted(set(ignored).difference(asked))]

    pinned = replace(
        options,
        columns=_spelled(values, shortlist),
        leave_out=(),
        id_column=False if id_column is None else titles[id_column],
        expected=options.expected if options.transpose else None,
    )
    return replace(
        vectors,
        columns=[names.names[i] for i in values] if names.names and not shortlist.is_list else None,
        ids=ids,
        id_name=None if id_column is None else names.name(id_column) or "id",
        ignored=tuple(titles[i] for i in ignored),
        plan=plan,
        options=pinned.arguments(),
        note=_note(raw.name, unasked, plan, shortlist.ids),
        _origin=Origin(options, shortlist, plan, list(surveys)),
    )


def _plan(
    surveys: dict[str, Survey], values: list[int], empty: list[int], id_column: int | None
) -> TablePlan:
    first = next(iter(surveys.values()))
    names = first.shortlist.names
    extra = dict.fromkeys(name for survey in surveys.values() for name in survey.extra)
    titles = [*map(names.title, range(names.width)), *extra]
    role_of = dict.fromkeys(empty, "empty") | dict.fromkeys(values, "value")
    roles = ["id" if i == id_column else role_of.get(i, "label") for i in range(len(titles))]
    lines = {shard: survey.lines for shard, survey in surveys.items() if survey.lines}
    return TablePlan(titles, roles, values, lines, first.delimiter, first.decimal)


def _ignored(plan: TablePlan, names: Names) -> list[int]:
    """Not the margins: unnamed and empty columns at either edge, as a last delimiter makes."""
    used = [i for i, role in enumerate(plan.roles) if role != "empty" or names.name(i)]
    return [i for i in range(used[0], used[-1] + 1) if plan.roles[i] in ("label", "empty")]


def _choose_id(
    raw: Vectors, shortlist: Shortlist, kept: dict[int, list[Any]], options: Options
) -> tuple[int | None, Array | None]:
    for i in shortlist.ids:
        # The first column of a transposed table is its id only if it runs as wavelengths do.
        if (
            i in shortlist.values
            and shortlist.holds[i] == "numbers"
            and not is_axis(raw[:, :1][:, 0])
        ):
            continue
        ids = as_labels(kept[i], shortlist.typed)
        if (row := first_repeat(ids)) is None:
            return i, np.array(ids)
        if options.id_column is not None:
            text = str(ids[row].as_py())
            fault = f"repeats the id {text[:40]!r}" if text else "has no id"
            raise ValueError(
                f"Cannot read {raw.name}: row {row} (counting from 0) {fault} in column "
                f"{shortlist.names.title(i)!r}, and every row needs its own. Mend it, choose "
                "another `id_column`, or give `id_column=False` and name this one in `leave_out`."
            )
    return None, None


def _with_columns(raw: Vectors, wanted: Array, shortlist: Shortlist) -> Vectors:
    if len(wanted) == len(shortlist.values):
        return raw
    return replace(
        raw,
        _pieces=[piece.with_columns(wanted) for piece in raw._pieces],
        distributed=None if raw.distributed is None else raw.distributed[:, wanted],
    )


def _ask_about_ids(
    vectors: Vectors,
    values: list[int],
    shortlist: Shortlist,
    kept: dict[int, list[Any]],
    decimal: str,
    options: Options,
) -> None:
    """Stop at a column that is as likely to name the rows as to measure them."""

    def question(i: int, cause: str, if_data: str) -> ValueError:
        title = shortlist.names.title(i)
        return ValueError(
            f"Cannot read {vectors.name}: column {title!r} {cause}, so it may be an id or data. "
            f'Say which: `id_column="{title}"`, `leave_out="{title}"`, or, for data, {if_data}.'
        )

    for i in shortlist.doubtful:
        numbers = (as_numbers([part], decimal, ())[0] for part in kept[i] if len(part))
        if any(np.any(np.isfinite(part) & (part != np.rint(part))) for part in numbers):
            cause = "has no name, or that of an id, but holds fractions"
            raise question(i, cause, "list it with the others in `columns`")
    is_settled = shortlist.chosen or shortlist.typed or options.id_column is False
    if not is_settled and (j := find_counter(vectors)) is not None:
        raise question(values[j], "holds distinct whole numbers", "`id_column=False`")


def _spelled(values: list[int], shortlist: Shortlist) -> Columns:
    """By name, so that they are found in any order; or by runs of positions, if they have none."""
    if shortlist.names.names:
        return tuple(map(shortlist.names.title, values))
    runs = (list(run) for _, run in groupby(enumerate(values), lambda pair: pair[1] - pair[0]))
    return ",".join(f"{run[0][1]}:{run[-1][1] + 1}" for run in runs)


def _note(source: str, columns: list[str], plan: TablePlan, id_candidates: list[int]) -> str:
    left_out = plan.skipped()
    if columns:
        more = f" and {len(columns) - _NAMED_IN_NOTE:,} more" * (len(columns) > _NAMED_IN_NOTE)
        left_out.insert(0, f"the columns {columns[:_NAMED_IN_NOTE]}{more}")
    note = f"Left out of {source}: {'; '.join(left_out)}." if left_out else ""
    if not columns or not id_candidates or plan.roles[id_candidates[0]] == "id":
        return note
    if chosen := plan.named("id"):
        passed_over = plan.columns[id_candidates[0]]
        return f"{note} {passed_over!r} is not distinct in every row, so the ids are {chosen[0]!r}."
    return f"{note} No column is distinct in every row, so rows go by number."
