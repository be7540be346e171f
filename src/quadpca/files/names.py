"""Find columns by what the user calls them."""

import re
from collections import defaultdict
from collections.abc import Sequence

from quadpca.files.options import Columns

_NUMBER = re.compile(r"-?\d+([.,]\d*)?")


class Names:
    """The names of a file's `width` columns, if it has any."""

    def __init__(self, names: Sequence[str] | None, width: int) -> None:
        self.names = names
        self.width = width
        self.plain = [_plain(name) for name in names or ()]
        self._exact: dict[str, list[int]] = defaultdict(list)
        self._loose: dict[str, list[int]] = defaultdict(list)
        for i, name in enumerate(names or ()):
            self._exact[name].append(i)
            self._loose[self.plain[i]].append(i)

    def find(self, name: str) -> list[int]:
        return self._exact.get(name) or self._loose.get(_plain(name), [])

    def match(self, expected: Sequence[str]) -> list[int]:
        """Where each of these names stands."""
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
        """Each item is a name, a position from 0, a slice `a:b`, or two names `first..last`."""
        if isinstance(wanted, str):
            wanted = [wanted] if self.find(wanted) else wanted.split(",")
        return [i for item in wanted for i in self._span(item)]

    def chosen(
        self, wanted: Columns | None, unwanted: Columns, taken: Sequence[int] = ()
    ) -> list[int]:
        """The positions of `columns`, or of all, less those of `leave_out` and any `taken`."""
        skipped = {*self.positions(unwanted), *taken}
        found = [i for i in self.positions(":" if wanted is None else wanted) if i not in skipped]
        if not found:
            raise ValueError(f"none of its {self.width} columns is left as data. Check `columns`.")
        return found

    def position(self, item: str | int) -> int:
        if len(found := self._span(item)) != 1:
            raise ValueError(f"{item!r} stands for {len(found)} columns. Name just one.")
        return found[0]

    def name(self, i: int) -> str:
        return self.names[i] if self.names else ""

    def title(self, i: int) -> str:
        """What to call a column: its name if that is its own, and otherwise its position."""
        if (name := self.name(i)) and len(self._exact[name]) == 1:
            return name
        return f"{i}:{i + 1}" if self.find(str(i)) else str(i)

    def _span(self, item: str | int) -> Sequence[int]:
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


def _plain(name: str) -> str:
    """Without what saving a table again may change: case, padding, 850.0 for 850."""
    name = " ".join(name.lstrip("'").split()).casefold()
    return str(float(name.replace(",", "."))) if _NUMBER.fullmatch(name) else name
