"""Keep texts and metadata in SQLite. A document's `row` is the id of its vector in the index.

Every SQL statement is a constant. Users' texts, keys and values are only ever bound parameters.
"""

import json
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from pathlib import Path
from threading import Lock
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np

Result = TypeVar("Result")

_LONGEST_WAIT = 2e6  # seconds: SQLite counts milliseconds in 32 bits
_WRITERS_SETTINGS = """
PRAGMA foreign_keys = ON;
PRAGMA cache_spill = OFF;  -- or a large write would shut readers out before it commits
PRAGMA synchronous = EXTRA;  -- or a power cut could undo a commit that has returned
PRAGMA fullfsync = ON;  -- the same, on macOS
"""
# `fields` has each value of each document's metadata, so that filters can use an SQL index.
_TABLES = """
CREATE TABLE IF NOT EXISTS documents (
    row INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, text TEXT NOT NULL, metadata TEXT NOT NULL);
CREATE TABLE IF NOT EXISTS fields (
    key TEXT NOT NULL, value, row INTEGER NOT NULL REFERENCES documents ON DELETE CASCADE);
CREATE INDEX IF NOT EXISTS fields_by_value ON fields (key, value, row);
CREATE INDEX IF NOT EXISTS fields_by_row ON fields (row);
"""
# SQLite sorts all numbers before all text. So that 5 < 'a' is no match, the two values must also
# have the same type, or both be numbers.
_COMPARISONS = {
    name: f"SELECT row FROM fields WHERE key = :key AND value {sign} :value "
    "AND (typeof(value) = typeof(:value) OR max(value, :value) < '')"
    for name, sign in {"$eq": "IS", "$gt": ">", "$gte": ">=", "$lt": "<", "$lte": "<="}.items()
}
_OPPOSITES = {"$ne": "$eq", "$nin": "$in"}
_SCALARS = str | int | float | None


class StoredDocument(NamedTuple):
    id: str
    text: str
    metadata: str  # JSON

    @classmethod
    def of(cls, id: str, text: str, metadata: dict[str, Any]) -> Self:
        """Check that SQLite can store the document, before time is spent on embedding it."""
        try:
            if not (isinstance(text, str) and isinstance(metadata, dict)):
                raise TypeError(f"it has {type(text).__name__} and {type(metadata).__name__}")
            document = cls(id, text, json.dumps(metadata, ensure_ascii=False))
            "".join(document).encode()  # fails on a lone surrogate
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"The text or metadata of {id!r} cannot be stored ({error}). Give Unicode text, "
                "and a dict that holds only text, numbers, booleans, None, lists and dicts."
            ) from None
        return document


class Database:
    """Runs each function that it is given inside a `Transaction` of its own.

    A database on disk gets a new connection each time, so threads and forked processes share
    nothing, and readers go on during a write. It takes functions rather than offering a context
    manager so that transactions end in SQLite's `__exit__`. That is written in C, so Ctrl-C cannot
    interrupt it.
    """

    def __init__(self, path: Path | None, timeout: float | None) -> None:
        self._path = path
        self._timeout = _LONGEST_WAIT if timeout is None else min(timeout, _LONGEST_WAIT)
        self._memory = None if path else self._connect(":memory:")
        self._memory_lock = Lock()
        self._is_closed = False
        self._run(lambda _: None, _TABLES)

    def read(self, work: Callable[["Transaction"], Result]) -> Result:
        """Run `work` on an unchanging database: no write commits until it is done."""
        return self._run(work, "BEGIN; SELECT 1 FROM documents LIMIT 1;")  # takes the read lock

    def write(self, work: Callable[["Transaction"], Result]) -> Result:
        return self._run(work, _WRITERS_SETTINGS + "BEGIN IMMEDIATE;")

    def close(self) -> None:
        self._is_closed, self._memory = True, None

    def _run(self, work: Callable[["Transaction"], Result], opening: str) -> Result:
        def transact(db: sqlite3.Connection) -> Result:
            with db:
                db.executescript(opening)
                return work(Transaction(db))

        if self._is_closed:
            raise ValueError("This store is closed. Open it again with QuadpcaVectorStore.")
        if self._memory is not None:
            with self._memory_lock:
                return transact(self._memory)
        with closing(self._connect(str(self._path))) as db:
            return transact(db)

    def _connect(self, name: str) -> sqlite3.Connection:
        return sqlite3.connect(name, self._timeout, isolation_level=None, check_same_thread=False)


class Transaction:
    """What can be done to the documents within one transaction."""

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def __len__(self) -> int:
        return self._db.execute("SELECT count(*) FROM documents").fetchone()[0]

    def insert(self, row: int, document: StoredDocument) -> None:
        self._db.execute("INSERT INTO documents VALUES (?, ?, ?, ?)", (row, *document))
        metadata = json.loads(document.metadata)
        fields = ((key, _as_parameter(value), row) for key, value in _fields(metadata))
        self._db.executemany("INSERT INTO fields VALUES (?, ?, ?)", fields)

    def remove(self, rows: Iterable[int]) -> None:
        self._db.executemany("DELETE FROM documents WHERE row = ?", zip(rows))

    def document_at(self, row: int) -> StoredDocument | None:
        query = "SELECT id, text, metadata FROM documents WHERE row = ?"
        record = self._db.execute(query, (row,)).fetchone()
        return record and StoredDocument(*record)

    def rows_of(self, ids: Iterable[str]) -> list[int]:
        """Return the rows of these ids, in their order, skipping ids that are not stored."""
        query = "SELECT row FROM documents WHERE id = ?"
        return [row for one in ids for row in self._rows(query, (one,))]

    def all_rows(self) -> set[int]:
        return self._rows("SELECT row FROM documents")

    def matching(self, conditions: Any) -> set[int]:
        """Return the rows whose metadata meets every condition of a filter."""
        if not isinstance(conditions, dict):
            raise ValueError(f"filter holds {conditions!r}. Give a dict, such as {{'year': 2024}}.")
        matches: list[set[int]] = []
        for key, condition in conditions.items():
            if key == "$and":
                matches += map(self.matching, _listed(key, condition))
            elif key == "$or":
                matches.append(set().union(*map(self.matching, _listed(key, condition))))
            elif key == "$not":
                matches.append(self.all_rows() - self.matching(condition))
            elif isinstance(condition, dict) and condition:
                matches += (self._compared(key, *test) for test in condition.items())
            elif str(key).startswith("$"):
                raise ValueError(
                    f"filter has {key!r}, which is not $and, $or or $not. Filters test metadata, "
                    f"as in {{'year': {{'$gt': 2020}}}}. For a key of that name, use '$eq'."
                )
            else:
                matches.append(self._compared(key, "$eq", condition))
        return set.intersection(*matches) if matches else self.all_rows()

    def _compared(self, key: str, operator: str, value: Any) -> set[int]:
        if isinstance(value, np.generic | np.ndarray):
            value = value.tolist()
        if operator in _OPPOSITES:
            return self.all_rows() - self._compared(key, _OPPOSITES[operator], value)
        if operator == "$in":
            return set().union(*(self._compared(key, "$eq", one) for one in _listed("$in", value)))
        if operator not in _COMPARISONS or not isinstance(value, _SCALARS):
            raise ValueError(
                f"filter cannot test {key!r} by {operator!r} against {value!r}. Compare with text, "
                f"a number or None, by one of {', '.join([*_COMPARISONS, '$in', *_OPPOSITES])}."
            )
        parameter = _as_parameter(value)
        if isinstance(parameter, bytes) and operator != "$eq":
            raise ValueError(
                f"filter cannot test {key!r} by {operator!r} against {value}, which needs more "
                "than 64 bits. Give it as a float."
            )
        return self._rows(_COMPARISONS[operator], {"key": key, "value": parameter})

    def _rows(self, query: str, parameters: Any = ()) -> set[int]:
        return {row for (row,) in self._db.execute(query, parameters).fetchall()}


def _fields(metadata: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    """Yield (key, value) for each value or list item. A nested key is written "parent.child"."""
    for key, value in metadata.items():
        for item in value if isinstance(value, list) else [value]:
            if isinstance(item, dict):
                yield from ((f"{key}.{inner}", leaf) for inner, leaf in _fields(item))
            elif not isinstance(item, list):
                yield key, item


def _as_parameter(value: Any) -> Any:
    """SQLite has no integers beyond 64 bits, so those become bytes, which can test as equal."""
    is_huge = isinstance(value, int) and not -(2**63) <= value < 2**63
    return str(value).encode() if is_huge else value


def _listed(operator: str, values: Any) -> Iterable[Any]:
    if not isinstance(values, list | tuple | set):
        raise ValueError(f"In filter, {operator} has {values!r}. Give it a list.")
    return values
