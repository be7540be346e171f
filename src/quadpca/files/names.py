"""Find columns by the names, positions and ranges that users write."""

import re
from collections import defaultdict
from collections.abc import Sequence

from quadpca.files.options import Columns

_NUMBER = re.compile(r"-?\d+([.,]\d*)?")


class Names:
    """The names of a file's `width` columns. `names` is None if it has no header."""

    def __init__(self, names: Sequence[str] | None, width: int) -> None:
        self.names = names
        self.width = width
        self.normalised = [_normalise(name) for name in names or ()]
        self._by_name: dict[str, list[int]] = defaultdict(list)
        self._by_normalised: dict[str, list[int]] = defaultdict(list)
        for i, name in enumerate(names or ()):
            self._by_name[name].append(i)
            self._by_normalised[self.normalised[i]].append(i)

    def find(self, name: str) -> list[int]:
        """Return the positions of the columns with exactly this name, or else with one like it."""
        return self._by_name.get(name) or self._by_normalised.get(_normalise(name), [])

    def match(self, expected: Sequence[str]) -> list[int]:
        """Return the position of each name. Raises ValueError unless each names one column."""
        if list(expected) == self.names:
            return list(range(self.width))
        for name in expected:
            if (count := len(self.find(name))) != 1:
                raise ValueError(
                    f"it has {count} columns named {name!r}, where one is expected. Rename its "
                    "columns, or list them in the expected order with `columns`."
                )
        return [self.find(name)[0] for name in expected]

    def positions(self, wanted: Columns) -> list[int]:
        """Resolve a list of names, positions from 0, slices `a:b` and ranges `first..last`."""
        if isinstance(wanted, str):
            wanted = [wanted] if self.find(wanted) else wanted.split(",")
        return [i for item in wanted for i in self._resolve(item)]

    def position(self, item: str | int) -> int:
        """Resolve one such item, which must stand for one column."""
        if len(positions := self._resolve(item)) != 1:
            raise ValueError(f"{item!r} stands for {len(positions)} columns. Name just one.")
        return positions[0]

    def select(
        self, columns: Columns | None, leave_out: Columns, taken: Sequence[int] = ()
    ) -> list[int]:
        """Return the positions of `columns`, or of all, without `leave_out` and those `taken`."""
        skipped = {*self.positions(leave_out), *taken}
        wanted = range(self.width) if columns is None else self.positions(columns)
        if not (selected := [i for i in wanted if i not in skipped]):
            raise ValueError(f"none of its {self.width} columns is left as data. Check `columns`.")
        return selected

    def name(self, i: int) -> str:
        return self.names[i] if self.names else ""

    def title(self, i: int) -> str:
        """Return text that resolves to this column alone: its name if unique, or its position."""
        if (name := self.name(i)) and len(self._by_name[name]) == 1:
            return name
        return f"{i}:{i + 1}" if self.find(str(i)) else str(i)

    def _resolve(self, item: str | int) -> Sequence[int]:
        if isinstance(item, str):
            if self.find(item):
                return self.match([item])
            if ends := re.fullmatch(r"\s*(-?\d*):(-?\d*)\s*", item):
                return range(self.width)[slice(*(int(e) if e else None for e in ends.groups()))]
            if ".." in item:
                first, last = map(self.position, item.split("..", 1))
                return range(first, last + 1)
        if re.fullmatch(r"\s*-?\d+\s*", str(item)) and -self.width <= int(item) < self.width:
            return [int(item) % self.width]
        known = f"They begin {list(self.names[:8])}" if self.names else "They have no names"
        raise ValueError(
            f"{item!r} is not one of its {self.width} columns. {known}; positions count from 0."
        )


def _normalise(name: str) -> str:
    """Undo what saving a table again may do to a name: case, padding, escaping, 850 as 850.0."""
    name = " ".join(name.lstrip("'").split()).casefold()
    return str(float(name.replace(",", "."))) if _NUMBER.fullmatch(name) else name
