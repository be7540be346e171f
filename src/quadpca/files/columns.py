"""Decide which columns of a table are the vector, and which is the id."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

import numpy as np

from quadpca._data.types import Array
from quadpca.files.options import MOST_TABLE_COLUMNS, Options

_ID = re.compile(r"(.*[ _-])?(id|uid|uuid)|docid|qid|key|pk")
_ROW_NAME = re.compile(r"|unnamed: 0|__index_level_0__|index|idx|row|no\.?|nr|#|sample|name")
_LABEL = re.compile(r"label|class|target|category|group|date|time|timestamp")


@dataclass(frozen=True)
class Column:
    name: str | None
    kind: Literal["number", "list", "text", "empty"]
    sample: Array  # the first values, if they are numbers


@dataclass(frozen=True)
class Selection:
    values: list[int]
    is_list: bool
    id: int | None
    names: list[str] | None
    id_name: str | None
    ignored: tuple[str, ...]


def select(table: list[Column], options: Options) -> Selection:
    if len(table) > MOST_TABLE_COLUMNS:
        raise ValueError(
            f"it has {len(table):,} columns, and the limit for a table is {MOST_TABLE_COLUMNS:,}. "
            "Use a list column, or .npy."
        )
    names = [column.name for column in table]
    lists = [i for i, column in enumerate(table) if column.kind == "list"]
    no_id = options.id_column is False
    id_column = None if options.id_column is None or no_id else _locate(options.id_column, names)
    if options.columns is not None:
        values = [i for i in positions(options.columns, names) if i != id_column]
        with suppress(ValueError):  # if they are not the expected names, the order given stands
            order = match(options.expected or (), [names[i] or "" for i in values])
            values = [values[i] for i in order] if len(order) == len(values) else values
    elif len(lists) > 1:
        raise ValueError(
            f"the columns {[_title(table, i) for i in lists]} all hold lists. "
            "Choose one with --columns."
        )
    elif lists:
        values = lists
    elif options.expected and names[0] is not None and not options.transpose:
        values = match(options.expected, [name or "" for name in names])
    else:
        values, id_column = _plain_values(table, id_column, options.transpose)

    is_list = len(values) == 1 and values[0] in lists
    for i in [] if is_list else values:
        if table[i].kind in ("text", "list"):
            raise ValueError(
                f"column {_title(table, i)} holds {table[i].kind}, not one number a row. "
                "Leave it out with --columns."
            )
    if not values:
        raise ValueError("it has no column of numbers. Check --delimiter and --decimal.")
    chosen = set(values)
    others = [i for i, column in enumerate(table) if i not in chosen and column.kind != "empty"]
    if id_column is None and not no_id:
        id_column = _likeliest_id(table, others)
    return Selection(
        values,
        is_list,
        id_column,
        None if is_list or names[0] is None else [names[i] or "" for i in values],
        None if id_column is None else names[id_column] or "id",
        tuple(names[i] or str(i) for i in others if i != id_column),
    )


def positions(wanted: str | Sequence[str | int], names: Sequence[str | None]) -> list[int]:
    """Each item is a name, a position from 0, a slice `a:b`, or two names `first..last`."""
    found: list[int] = []
    for item in wanted.split(",") if isinstance(wanted, str) else wanted:
        if isinstance(item, str) and item not in names:
            if span := re.fullmatch(r"\s*(-?\d*):(-?\d*)\s*", item):
                found += range(len(names))[slice(*(int(e) if e else None for e in span.groups()))]
                continue
            if ".." in item:
                first, last = (_locate(end, names) for end in item.split("..", 1))
                found += range(first, last + 1)
                continue
        found.append(_locate(item, names))
    if not found:
        raise ValueError(f"--columns {wanted} selects none of its {len(names)} columns.")
    return found


def match(expected: Sequence[str], names: Sequence[str]) -> list[int]:
    """Where each expected name stands among `names`."""
    if list(expected) == list(names):
        return list(range(len(names)))
    exact = set(expected) <= set(names)
    places: dict[str, list[int]] = {}
    for i, name in enumerate(names):
        places.setdefault(name if exact else _plain(name), []).append(i)
    found = [places.get(name if exact else _plain(name), []) for name in expected]
    for name, where in zip(expected, found, strict=True):
        if len(where) != 1:
            raise ValueError(
                f"it has {len(where)} columns named {name!r}, where one is expected. Rename its "
                "columns, or list them in the expected order with --columns."
            )
    return [where[0] for where in found]


def _plain_values(
    table: list[Column], id_column: int | None, transpose: bool
) -> tuple[list[int], int | None]:
    """The numeric columns, less those whose names say that they are not measurements."""

    first = next((column for column in table if column.kind != "empty"), None)

    def is_measurement(column: Column) -> bool:
        if column.name is None or column.kind != "number":
            # A named column may just begin with gaps.
            return column.kind == "number" or (column.kind == "empty" and bool(column.name))
        name = _plain(column.name)
        if not name and column is first and not transpose and np.any(column.sample % 1 > 0):
            raise ValueError(
                "its first column has no name, so it may be an index and not data. "
                "Say which: --id-column 0, or --columns : to take every column."
            )
        unnamed_values = not name and column is not first
        return unnamed_values or not any(rule.fullmatch(name) for rule in (_ID, _ROW_NAME, _LABEL))

    values = [i for i, column in enumerate(table) if i != id_column and is_measurement(column)]
    if transpose and id_column is None and values[:1] == [0] and is_axis(table[0].sample):
        return values[1:], 0  # such as wavelengths, down the side
    counting = [i for i in values if _counts(table[i].sample)]
    whole = [
        i for i in values if np.all(np.nan_to_num(table[i].sample, posinf=0, neginf=0) % 1 == 0)
    ]
    if len(values) > 2 and whole == [0] and len(set(table[0].sample)) == len(table[0].sample) > 4:
        counting = [0]
    if len(counting) == 1 and len(values) > 1:
        i = counting[0]
        raise ValueError(
            f"column {_title(table, i)} holds distinct whole numbers, so it may be an id and not "
            f"data. Say which: --id-column {i}, or --columns {i}:{i + 1} with the others "
            "(--columns : takes them all)."
        )
    return values, id_column


def is_id_name(name: str) -> bool:
    return bool(_ID.fullmatch(_plain(name)))


def is_axis(values: Array) -> bool:
    """Whether the values only rise or only fall, as wavelengths and sample numbers do."""
    steps = np.diff(values)
    return len(values) > 2 and bool(np.all(steps > 0) or np.all(steps < 0))


def _counts(values: Array) -> bool:
    if len(values) < 4 or not np.isfinite(values).all() or np.any(values % 1):
        return False
    return bool(np.all(np.diff(np.sort(values)) == 1)) or (len(values) > 7 and is_axis(values))


def _likeliest_id(table: list[Column], others: list[int]) -> int | None:
    others = [i for i in others if table[i].kind != "list"]
    for rule in (re.compile("_?id"), _ID, _ROW_NAME):
        for i in others:
            if (name := table[i].name) is not None and rule.fullmatch(_plain(name)):
                return i
    return next((i for i in others if table[i].kind == "text"), None)


def _locate(item: str | int, names: Sequence[str | None]) -> int:
    if isinstance(item, str):
        if item in names:
            return names.index(item)
        for i, name in enumerate(names):
            if name is not None and _plain(name) == _plain(item):
                return i
    if re.fullmatch(r"\s*-?\d+\s*", str(item)) and -len(names) <= int(item) < len(names):
        return int(item) % len(names)
    known = f"They begin {list(names[:8])}" if names[0] is not None else "They have no names"
    raise ValueError(
        f"{item!r} is not one of its {len(names)} columns. {known}; positions count from 0."
    )


def _plain(name: str) -> str:
    """Without what saving a table again may change: case, padding, 850.0 for 850."""
    name = " ".join(name.lstrip("'").split()).casefold()
    return str(float(name.replace(",", "."))) if re.fullmatch(r"-?\d+([.,]\d*)?", name) else name


def _title(table: list[Column], i: int) -> str:
    return repr(table[i].name) if table[i].name else str(i)
