"""A batch: several writes that share one commit. Neither Ctrl-C nor a fork can leave one open.

KeyboardInterrupt can arrive before the first line of a Python `__exit__`, so not even a `finally`
in there is sure to run. A batch that stayed open would absorb later writes and never commit them.

However a block ends, the `with` statement does drop its reference to `__exit__`. So each block gets
an `__exit__` object of its own, which nothing else refers to. The batch counts as open only while
that object lives, and a weak reference's callback cleans up when it dies.
"""

import os
import weakref
from collections.abc import Callable
from functools import partial
from typing import Any, Generic, TypeVar

from quadpca.index import maintenance
from quadpca.index.snapshot import Snapshot
from quadpca.index.store import Draft, Store

Target = TypeVar("Target")


class _WatchedExit:
    """The descriptor that gives each `with` statement its own `__exit__`."""

    def __get__(self, batch: "Batch[Any] | None", _: type) -> Callable[..., None]:
        if batch is None:  # `ExitStack` takes the function from the class
            return Batch._leave
        leave = partial(batch._leave)
        if batch._process is None:
            batch._exit = weakref.ref(leave, batch._end)
        return leave


class Batch(Generic[Target]):
    """The context manager behind `Index.batch`. Entering it returns `target`.

    Batches nest. The outermost takes the lock and commits. An inner one only undoes its own writes
    if its block fails.
    """

    def __init__(self, store: Store, timeout: float | None, target: Target) -> None:
        self._store, self._timeout, self._target = store, timeout, target
        self._exit: weakref.ref[Any] | None = None
        self._process: int | None = None  # set while the batch is open
        self._is_outermost = False
        self._draft: Draft | None = None
        self._undo_to: Snapshot | None = None  # the snapshot at entry, until the block succeeds

    def __enter__(self) -> Target:
        store = self._store
        try:
            self._draft = store.own_draft()
            self._is_outermost = self._draft is None
            self._process = os.getpid()
            if self._draft is None:
                store.lock(self._timeout)
                self._draft = store.draft = Draft(store.committed(), self._exit)
            self._undo_to = self._draft.snapshot
        except BaseException:
            self._end()
            raise
        return self._target

    __exit__ = _WatchedExit()

    def _leave(self, error_type: type[BaseException] | None, *_: object) -> None:
        store, draft = self._store, self._draft
        is_open = draft is not None and draft is store.own_draft()
        try:
            if error_type is not None:
                return
            if draft is None or not is_open:
                raise RuntimeError(
                    "This batch cannot be committed here: another process or thread began it, or "
                    "the batch around it has ended. Leave a batch where it was entered."
                )
            if self._is_outermost and self._undo_to is not None:
                maintenance.commit(store, self._undo_to, draft.snapshot)
            self._undo_to = None
        finally:
            try:
                if is_open and self._is_outermost:
                    store.remove_unused_files()
            finally:
                self._end()

    def _end(self, *_: object) -> None:
        """Drop what was not committed, and unlock. If interrupted, `_exit`'s callback retries."""
        store, draft = self._store, self._draft
        if self._process == os.getpid():  # a forked child leaves its parent's lock alone
            if self._is_outermost:
                if draft is not None and store.draft is draft:
                    store.draft = None
                store.unlock()
            elif draft is not None and self._undo_to is not None:
                draft.snapshot = self._undo_to
        self._process = self._draft = self._undo_to = self._exit = None
