"""Give each column of a table its role: value, id, label or empty.

Names, types and options make a `Shortlist` before any row is read. What the columns turn out to
hold, in every row of every shard, then settles it.
"""

import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np

from quadpca._data.types import Array, Matrix
from quadpca.files.names import Names
from quadpca.files.options import Options, check_table_width
from quadpca.files.tables.arrays import is_distinct, without_views
from quadpca.files.tables.table import Block, Holds, RawTable

# docs/commands.md lists these. The ids are in order of preference.
_IDS = [
    re.compile(r"_?id"),
    re.compile(r"(.*[ _-])?(id|uid|uuid)|docid|qid|key|pk"),
    re.compile(r"unnamed: 0|__index_level_\d+__|index|idx|row|no\.|nr|#|sample|name"),
]
_LABEL = re.compile(
    r"label|class|target|category|group|(date|time|date[ _/-]?time|time[ _-]?stamp)( ?[(\[].*)?"
)
_FIRST_ROWS = 200
_LONGEST_SPARE_ID = 200  # bytes: whole documents are not held in memory as a second choice


@dataclass(frozen=True, eq=False)
class Shortlist:
    """Positions of columns, in the first shard."""

    names: Names
    holds: list[Holds]
    typed: bool
    values: list[int]  # to be read as numbers, or the one column of lists
    ids: list[int] = field(default_factory=list)  # the first that proves distinct is the id
    watched: list[int] = field(default_factory=list)  # labels, unless they turn to numbers
    doubtful: list[int] = field(default_factory=list)  # named like ids, unless they have fractions
    chosen: bool = False  # whether the values are the user's choice, or a model's

    @property
    def is_list(self) -> bool:
        return len(self.values) == 1 and self.holds[self.values[0]] == "lists"

    def expecting(self, options: Options) -> Options:
        """Options by which another shard's header is known, even if it is numbers in any order."""
        if not self.names.names or self.is_list:
            return options
        return replace(options, expected=tuple(map(self.names.name, self.values)))


@dataclass
class Tally:
    """What some rows hold, by column."""

    numbers: Counter[int] = field(default_factory=Counter)  # with amounts, such as "12%"
    words: Counter[int] = field(default_factory=Counter)  # distinct ones, without status words
    faults: dict[int, str] = field(default_factory=dict)  # the first cell that is no plain number

    def add(self, other: "Tally", prefix: str = "") -> None:
        self.numbers.update(other.numbers)
        self.words.update(other.words)
        for i, fault in other.faults.items():
            self.faults.setdefault(i, prefix + fault)


def make_shortlist(table: RawTable, first: Block, options: Options) -> Shortlist:
    check_table_width(len(table.holds))
    names = Names(table.names, len(table.holds))
    named_id = []
    if options.id_column is not None and options.id_column is not False:
        named_id = [names.position(options.id_column)]
    free = names.chosen(None, options.leave_out, named_id)
    id_like = _named_like_ids(table, names, free)

    values = _chosen_values(table, names, free, named_id, options)
    if values is None:
        shortlist = _by_content(table, names, free, id_like, options)
    else:
        shortlist = Shortlist(names, table.holds, table.typed, values, chosen=True)
    if options.id_column is not None:
        return replace(shortlist, ids=named_id)
    others = sorted(set(free).difference(values or ()))
    return replace(shortlist, ids=_id_candidates(shortlist, first, others, id_like, options))


def settle_values(shortlist: Shortlist, tally: Tally) -> tuple[list[int], list[int]]:
    """The columns that are values, and those that hold nothing."""
    for i, fault in tally.faults.items():
        # Words that vary, as a vocabulary's do, make a label. A few that recur stand for readings.
        if shortlist.chosen or 0 < tally.numbers[i] >= tally.words[i]:
            raise ValueError(fault)
    if shortlist.chosen:
        return shortlist.values, []
    values = [i for i in shortlist.values if i not in tally.faults]
    empty = {i for i in values if shortlist.holds[i] == "nothing" and not tally.numbers[i]}
    return [i for i in values if i not in empty], sorted(empty)


def find_counter(X: Matrix) -> int | None:
    """A column that numbers the rows rather than measures them, unless most columns do."""
    if X.shape[0] < 4 or X.shape[1] < 2:
        return None
    first = np.asarray(X[:_FIRST_ROWS])
    whole = np.flatnonzero(np.all(np.isnan(first) | (first == np.rint(first)), axis=0)).tolist()
    stands_out = whole == [0] and X.shape[1] > 2

    def counts(values: Array) -> bool:
        if not np.isfinite(values).all() or np.any(values % 1):
            return False
        steps = np.diff(np.sort(values))
        # Few values are distinct, or in order, by chance.
        in_order = len(values) > 7 and is_axis(values)
        return bool(
            np.all(steps == 1) or in_order or (stands_out and len(steps) > 3 and steps.all())
        )

    found = [j for j in whole if counts(first[:, j])]
    if 2 * len(found) > X.shape[1]:
        return None
    return next((j for j in found if counts(np.asarray(X[:, j : j + 1])[:, 0])), None)


def is_axis(values: Array) -> bool:
    """Whether the values only rise or only fall, as wavelengths and sample numbers do."""
    steps = np.diff(values)
    return len(values) > 2 and bool(np.all(steps > 0) or np.all(steps < 0))


def _chosen_values(
    table: RawTable, names: Names, free: list[int], named_id: list[int], options: Options
) -> list[int] | None:
    """Those that the options or a list column settle."""
    if options.columns is not None:
        values = names.chosen(options.columns, options.leave_out, named_id)
        if table.names and options.expected and len(options.expected) == len(values):
            chosen = Names([table.names[i] for i in values], len(values))
            with suppress(ValueError):  # if they are not the expected names, the order given stands
                return [values[i] for i in chosen.match(options.expected)]
        return values
    lists = [i for i in free if table.holds[i] == "lists"]
    if len(lists) > 1:
        titles = list(map(names.title, lists))
        raise ValueError(f"the columns {titles} all hold lists. Choose one with `columns`.")
    if not lists and options.expected and table.names and not options.transpose:
        return names.match(options.expected)
    return lists or None


def _by_content(
    table: RawTable, names: Names, free: list[int], id_like: list[int], options: Options
) -> Shortlist:
    """Every column that may hold numbers, but those whose names say that they are not data."""
    by_name = {*id_like, *(i for i, name in enumerate(names.plain) if _LABEL.fullmatch(name))}
    rest = [i for i in free if i not in by_name]
    numeric = [i for i in id_like if table.holds[i] == "numbers" and i not in table.index]
    return Shortlist(
        names,
        table.holds,
        table.typed,
        values=[i for i in rest if table.holds[i] in ("numbers", "nothing")],
        watched=[i for i in rest if table.holds[i] == "words"],
        doubtful=[] if options.transpose else numeric,
    )


def _id_candidates(
    shortlist: Shortlist, first: Block, among: list[int], id_like: list[int], options: Options
) -> list[int]:
    ids = [i for i in id_like if i in among]
    if shortlist.is_list and not shortlist.names.names and 0 in among:
        ids.append(0)  # as PostgreSQL's COPY writes ids
    elif options.transpose and 0 in shortlist.values and not shortlist.chosen:
        ids.append(0)  # such as wavelengths, down the side
    for i in among:
        if shortlist.holds[i] in ("words", "text") and i not in ids:
            cells = first.columns[i][:_FIRST_ROWS]
            is_long = without_views(cells).nbytes > _LONGEST_SPARE_ID * len(cells)
            if not (ids and is_long) and is_distinct(cells):
                ids.append(i)
    return ids


def _named_like_ids(table: RawTable, names: Names, among: list[int]) -> list[int]:
    """The likeliest first."""
    among = [i for i in among if table.holds[i] != "lists"]
    named = {i: names.plain[i] for i in among} if names.plain else {}
    stated = [i for i in table.index if i in among and not named.get(i, "").startswith("__")]
    by_name = [i for rule in _IDS for i, name in named.items() if rule.fullmatch(name)]
    first = [i for i in among if table.holds[i] != "nothing"][:1]
    corner = [i for i in first if named.get(i) == ""]  # pandas and R leave their index unnamed
    return list(dict.fromkeys(stated + by_name + corner))
