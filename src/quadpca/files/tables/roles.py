"""Give each column of a table its role: value, id, label or empty.

This takes two steps. Names, types and options give `ColumnCandidates` before the rows are read.
What the columns turn out to hold, in every row of every shard, then decides among them.
"""

import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np

from quadpca._data.types import Array, Matrix
from quadpca.files.limits import check_table_width
from quadpca.files.names import Names
from quadpca.files.options import Options
from quadpca.files.tables.arrays import as_labels, first_repeat, is_monotonic, without_views
from quadpca.files.tables.table import HEAD_LINES, Block, ColumnKind, RawTable

# docs/commands.md lists these names. Those of ids are in order of preference.
_ID_NAMES = [
    re.compile(r"_?id"),
    re.compile(r"(.*[ _-])?(id|uid|uuid)|docid|qid|key|pk"),
    re.compile(r"unnamed: 0|__index_level_\d+__|index|idx|row|no\.|nr|#|sample|name"),
]
_LABEL_NAMES = re.compile(
    r"label|class|target|category|group|(date|time|date[ _/-]?time|time[ _-]?stamp)( ?[(\[].*)?"
)
# Every candidate for the id is held in memory. Longer text, such as whole documents, is held only
# if there is no better candidate.
_LONGEST_SPARE_ID_BYTES = 200


@dataclass(frozen=True, eq=False)
class ColumnCandidates:
    """The roles that columns may turn out to have. Positions are those of the first shard."""

    names: Names
    kinds: list[ColumnKind]
    typed: bool
    values: list[int]  # the columns to read as numbers, or the one column of lists
    ids: list[int] = field(default_factory=list)  # the first that proves distinct is the id
    # Columns that begin with words. Each is a label, unless it proves to be mostly numbers.
    labels: list[int] = field(default_factory=list)
    # Columns of numbers that are named like ids. A fraction in one makes its role unclear.
    numeric_ids: list[int] = field(default_factory=list)
    values_are_final: bool = False  # true if the user, a model or a column of lists chose them

    @property
    def is_list(self) -> bool:
        return len(self.values) == 1 and self.kinds[self.values[0]] == "lists"

    def for_later_shards(self, options: Options) -> Options:
        """Return options that expect these names, so that even a numeric header is recognised."""
        if not self.names.names or self.is_list:
            return options
        return replace(options, expected=tuple(map(self.names.name, self.values)))


@dataclass
class CellCounts:
    """What some rows hold, by the position of the column."""

    numbers: Counter[int] = field(default_factory=Counter)  # including amounts, such as "12%"
    words: Counter[int] = field(default_factory=Counter)  # distinct ones, except status words
    # A message about the first cell that is neither a plain number nor a gap.
    errors: dict[int, str] = field(default_factory=dict)

    def add(self, other: "CellCounts", error_prefix: str = "") -> None:
        self.numbers.update(other.numbers)
        self.words.update(other.words)
        for i, error in other.errors.items():
            self.errors.setdefault(i, error_prefix + error)


def find_candidates(table: RawTable, first: Block, options: Options) -> ColumnCandidates:
    """Choose candidates from the table's names and types, its `first` rows and the options."""
    check_table_width(len(table.kinds))
    names = Names(table.names, len(table.kinds))
    given_id = []
    if options.id_column is not None and options.id_column is not False:
        given_id = [names.position(options.id_column)]
    free = names.select(None, options.leave_out, given_id)
    id_like = _named_like_ids(table, names, free)

    values = _final_values(table, names, free, given_id, options)
    if values is None:
        candidates = _candidates_by_kind(table, names, free, id_like, options)
    else:
        candidates = ColumnCandidates(
            names, table.kinds, table.typed, values, values_are_final=True
        )
    if options.id_column is not None:
        return replace(candidates, ids=given_id)
    others = sorted(set(free).difference(values or ()))
    return replace(candidates, ids=_id_candidates(candidates, first, others, id_like, options))


def decide_values(candidates: ColumnCandidates, counts: CellCounts) -> tuple[list[int], list[int]]:
    """Return the value columns and the empty ones. Raises ValueError for a word among values."""
    for i, error in counts.errors.items():
        # Many different words, as in a vocabulary, make a column a label. A few that recur among
        # numbers stand for failed readings, and the user must say what they mean.
        if candidates.values_are_final or 0 < counts.numbers[i] >= counts.words[i]:
            raise ValueError(error)
    if candidates.values_are_final:
        return candidates.values, []
    values = [i for i in candidates.values if i not in counts.errors]
    empty = {i for i in values if candidates.kinds[i] == "nothing" and not counts.numbers[i]}
    return [i for i in values if i not in empty], sorted(empty)


def find_counter(X: Matrix) -> int | None:
    """Return a column that seems to number the rows rather than measure them, or None."""
    if X.shape[0] < 4 or X.shape[1] < 2:
        return None
    first = np.asarray(X[:HEAD_LINES])
    integral = np.flatnonzero(np.all(np.isnan(first) | (first == np.rint(first)), axis=0)).tolist()
    only_the_first = integral == [0] and X.shape[1] > 2

    def is_counter(values: Array) -> bool:
        if not np.isfinite(values).all() or np.any(values % 1):
            return False
        steps = np.diff(np.sort(values))
        # A handful of measurements can be in order, or distinct, by chance.
        are_ordered = len(values) > 7 and is_monotonic(values)
        are_distinct = len(values) > 4 and steps.all()
        return bool(np.all(steps == 1) or are_ordered or (only_the_first and are_distinct))

    counters = [j for j in integral if is_counter(first[:, j])]
    if 2 * len(counters) > X.shape[1]:  # then the data itself is like that
        return None
    return next((j for j in counters if is_counter(np.asarray(X[:, j : j + 1])[:, 0])), None)


def _final_values(
    table: RawTable, names: Names, free: list[int], given_id: list[int], options: Options
) -> list[int] | None:
    """Return the value columns if the options or a column of lists decide them, and else None."""
    if options.columns is not None:
        values = names.select(options.columns, options.leave_out, given_id)
        if table.names and options.expected and len(options.expected) == len(values):
            selected = Names([table.names[i] for i in values], len(values))
            with suppress(ValueError):  # under other names, they keep the order that was given
                return [values[i] for i in selected.match(options.expected)]
        return values
    lists = [i for i in free if table.kinds[i] == "lists"]
    if len(lists) > 1:
        titles = list(map(names.title, lists))
        raise ValueError(f"the columns {titles} all hold lists. Choose one with `columns`.")
    if not lists and options.expected and table.names and not options.transpose:
        return names.match(options.expected)
    return lists or None


def _candidates_by_kind(
    table: RawTable, names: Names, free: list[int], id_like: list[int], options: Options
) -> ColumnCandidates:
    """Take as values the columns that may hold numbers, unless named like ids or labels."""
    label_like = [i for i, name in enumerate(names.normalised) if _LABEL_NAMES.fullmatch(name)]
    rest = sorted(set(free).difference(id_like, label_like))
    numeric_ids = [i for i in id_like if table.kinds[i] == "numbers" and i not in table.index]
    return ColumnCandidates(
        names,
        table.kinds,
        table.typed,
        values=[i for i in rest if table.kinds[i] in ("numbers", "nothing")],
        labels=[i for i in rest if table.kinds[i] == "words"],
        numeric_ids=[] if options.transpose else numeric_ids,
    )


def _id_candidates(
    candidates: ColumnCandidates,
    first: Block,
    among: list[int],
    id_like: list[int],
    options: Options,
) -> list[int]:
    """Return the columns that may be the id: by name, by standing first, then as distinct text."""
    ids = [i for i in id_like if i in among]
    if candidates.is_list and not candidates.names.names and 0 in among:
        ids.append(0)  # as PostgreSQL's COPY writes ids
    elif options.transpose and 0 in candidates.values and not candidates.values_are_final:
        ids.append(0)  # such as wavelengths, down the side
    for i in among:
        if candidates.kinds[i] in ("words", "text") and i not in ids:
            cells = first.columns[i][:HEAD_LINES]
            is_long = without_views(cells).nbytes > _LONGEST_SPARE_ID_BYTES * len(cells)
            if not (ids and is_long) and first_repeat(as_labels([cells], typed=True)) is None:
                ids.append(i)
    return ids


def _named_like_ids(table: RawTable, names: Names, among: list[int]) -> list[int]:
    """Return the columns that the format or their names mark as ids, the likeliest first."""
    among = [i for i in among if table.kinds[i] != "lists"]
    name_of = {i: names.normalised[i] for i in among} if names.normalised else {}
    # An index that pandas had to name itself, as __index_level_0__, ranks only by that name.
    marked = [i for i in table.index if i in among and not name_of.get(i, "").startswith("__")]
    by_name = [i for rule in _ID_NAMES for i, name in name_of.items() if rule.fullmatch(name)]
    first = [i for i in among if table.kinds[i] != "nothing"][:1]
    unnamed_first = [i for i in first if name_of.get(i) == ""]  # as pandas and R write an index
    return list(dict.fromkeys(marked + by_name + unnamed_first))
