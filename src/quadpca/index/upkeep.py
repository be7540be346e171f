"""What an index does for itself when a write is committed."""

import warnings
from dataclasses import replace

from quadpca.index import writes
from quadpca.index.manifest import DamagedIndexError
from quadpca.index.snapshot import Snapshot
from quadpca.index.store import Store


def commit(store: Store, snapshot: Snapshot) -> None:
    """Commit a write, with a new codec if one is due."""
    if snapshot.fit_at is not None and len(snapshot) >= snapshot.fit_at:
        snapshot = _fitted(store, snapshot)
    store.commit(snapshot)


def _fitted(store: Store, before: Snapshot) -> Snapshot:
    """A fit that fails is put off. It must not fail the write, or it would fail every later one."""
    try:
        return writes.rebuilt_from_kept(store, before, writes.unfitted(before.codec))
    except DamagedIndexError:
        raise
    except ValueError as error:
        state = "is searched exactly" if before.scheme is None else "keeps its present codec"
        warnings.warn(
            f"The rows are stored, but the index could not fit a codec to them, so it {state}. "
            f"{error} Once that is mended, call index.rebuild().",
            stacklevel=6,
        )
        return replace(before, fit_at=writes.next_attempt(len(before)))
