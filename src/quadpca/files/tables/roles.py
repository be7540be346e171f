"""Give each column of a table its role: value, id, label or empty.

Names, types and options make a `Shortlist` before any row is read. What the columns turn out to
hold, in every row of every shard, then settles it.
"""

import re
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np

from quadpca._data.types import Array, Matrix
from quadpca.files.names import Names, plain
from quadpca.files.options import Options, check_table_width
from quadpca.files.tables.arrays import is_distinct
from quadpca.files.tables.table import Block, Holds, Table

# docs/commands.md lists these. The ids are in order of preference.
_IDS = [
    re.compile(r"_?id"),
    re.compile(r"(.*[ _-])?(id|uid|uuid)|docid|qid|key|pk"),
    re.compile(r"unnamed: 0|__index_level_\d+__|index|idx|row|no\.|nr|#|sample|name"),
]
_LABEL = re.compile(r"label|class|target|category|group|date|time|timestamp")
_FIRST_ROWS = 200
_LONGEST_SPARE_ID = 200  # bytes: whole documents are not held in memory as a second choice


@dataclass(frozen=True, eq=False)
class Shortlist:
    """Positions of columns, in the first shard."""

    names: Names
    holds: list[Holds]
    typed: bool
    values: list[int]  # to be read as numbers, or the one column of lists
    ids: list[int]  # the first that proves distinct is the id
    watched: list[int] = field(default_factory=list)  # labels, unless they turn to numbers
    doubtful: list[int] = field(default_factory=list)  # named like ids, unless they have fractions
    chosen: bool = False  # whether the values are the user's choice, or a model's

    @property
    def is_list(self) -> bool:
        return len(self.values) == 1 and self.holds[self.values[0]] == "lists"


@dataclass
class Tally:
    """What some rows hold, by column."""

    numbers: Counter[int] = field(default_factory=Counter)  # with amounts, such as "12%"
    words: Counter[int] = field(default_factory=Counter)  # distinct ones, without status words
    faults: dict[int, str] = field(default_factory=dict)  # the first cell that is no plain number

    def add(self, other: "Tally", prefix: str = "") -> None:
        self.numbers.update(other.numbers)
        self.words.update(other.words)
        self.faults = {i: prefix + fault for i, fault in other.faults.items()} | self.faults


def make_shortlist(table: Table, first: Block, options: Options) -> Shortlist:
    check_table_width(len(table.holds))
    names = Names(table.names, len(table.holds))
    named_id = []
    if options.id_column is not None and options.id_column is not False:
        named_id = [names.position(options.id_column)]
    free = names.chosen(None, options.leave_out, named_id)
    id_like = _named_like_ids(table, free)

    values = _chosen_values(table, names, named_id, options)
    if values is None:
        by_name = {i for i in free if table.names and _LABEL.fullmatch(plain(table.names[i]))}
        by_name.update(id_like)
        values = [i for i in free if table.holds[i] in ("numbers", "nothing") and i not in by_name]
        watched = [i for i in free if table.holds[i] == "words" and i not in by_name]
        numeric = [i for i in id_like if table.holds[i] == "numbers" and i not in table.index]
        doubtful = [] if options.transpose else numeric
        shortlist = Shortlist(names, table.holds, table.typed, values, [], watched, doubtful)
    else:
        shortlist = Shortlist(names, table.holds, table.typed, values, [], chosen=True)
        free = sorted(set(free) - set(values))
    if options.id_column is not None:
        return replace(shortlist, ids=named_id)

    ids = [i for i in id_like if i in free]
    unnamed_first = free[:1] == [0] and not table.names and shortlist.is_list
    if unnamed_first or (options.transpose and values[:1] == [0] and not shortlist.chosen):
        ids.append(0)  # as PostgreSQL's COPY writes ids, or such as wavelengths down the side
    for i in free:
        if table.holds[i] in ("words", "text") and i not in ids:
            cells = first.columns[i][:_FIRST_ROWS]
            if is_distinct(cells) and not (ids and cells.nbytes > _LONGEST_SPARE_ID * len(cells)):
                ids.append(i)
    return replace(shortlist, ids=ids)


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
    """The one column, if there is just one, that numbers the rows rather than measures them."""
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
    if len(found) == 1 and counts(np.asarray(X[:, found[0] : found[0] + 1])[:, 0]):
        return found[0]
    return None


def is_axis(values: Array) -> bool:
    """Whether the values only rise or only fall, as wavelengths and sample numbers do."""
    steps = np.diff(values)
    return len(values) > 2 and bool(np.all(steps > 0) or np.all(steps < 0))


def _chosen_values(
    table: Table, names: Names, named_id: list[int], options: Options
) -> list[int] | None:
    """Those that the options or a list column settle."""
    if options.columns is not None:
        values = names.chosen(options.columns, options.leave_out, named_id)
        if table.names and len(options.expected or ()) == len(values):
            with suppress(ValueError):  # if they are not the expected names, the order given stands
                order = Names([table.names[i] for i in values], len(values)).match(
                    options.expected or ()
                )
                return [values[i] for i in order]
        return values
    lists = [
        i for i in names.chosen(None, options.leave_out, named_id) if table.holds[i] == "lists"
    ]
    if len(lists) > 1:
        titles = list(map(names.title, lists))
        raise ValueError(f"the columns {titles} all hold lists. Choose one with `columns`.")
    if not lists and options.expected and table.names and not options.transpose:
        return names.match(options.expected)
    return lists or None


def _named_like_ids(table: Table, among: Iterable[int]) -> list[int]:
    """The likeliest first."""
    among = [i for i in among if table.holds[i] not in ("lists", "nothing")]
    named = {i: plain(table.names[i]) for i in among} if table.names else {}
    stated = [i for i in table.index if i in among and not named.get(i, "").startswith("__")]
    by_name = [i for rule in _IDS for i, name in named.items() if rule.fullmatch(name)]
    corner = [i for i in among[:1] if named.get(i) == ""]  # pandas and R leave their index unnamed
    return list(dict.fromkeys(stated + by_name + corner))
