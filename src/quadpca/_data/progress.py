"""A hook that lets the command show the progress of long loops in the library."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeAlias, TypeVar

Item = TypeVar("Item")
# A watcher takes a loop's items, its label and its length, and yields the same items.
Watcher: TypeAlias = Callable[[Iterable[Any], str, int], Iterable[Any]]

_watcher: ContextVar[Watcher | None] = ContextVar("watcher", default=None)


def track(items: Iterable[Item], label: str | None, total: int) -> Iterable[Item]:
    """Pass `items` through the current watcher. A loop without a label is not shown."""
    watcher = _watcher.get()
    return watcher(items, label, total) if watcher and label else items


@contextmanager
def watched_by(watcher: Watcher) -> Iterator[None]:
    """Send the loops that run inside this block through `watcher`."""
    token = _watcher.set(watcher)
    try:
        yield
    finally:
        _watcher.reset(token)
