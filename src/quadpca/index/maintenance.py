"""What an index does for itself after a write: fit its codec again, and reclaim space."""

import warnings
from contextlib import suppress
from dataclasses import replace

from quadpca.codec.settings import LEAST_ROWS
from quadpca.index import writes
from quadpca.index.manifest import DamagedIndexError
from quadpca.index.snapshot import Snapshot
from quadpca.index.store import Store

# Of the stored rows. Reclaiming them then copies at most four live rows for each one deleted.
_MOST_DEAD = 0.2
# Of the live rows, beyond the share at the last fit. Rows like those of the fit add up to 0.035,
# because a codec flatters the rows that it has seen.
_MOST_NEWLY_UNSUITED = 0.05


def commit(store: Store, before: Snapshot, after: Snapshot) -> None:
    """Commit a write, with a new codec if one is due. Then reclaim space, if that is due."""
    if after is not before:
        store.commit(_fitted(store, after) if _needs_a_fit(after) else after)
    if after.n_dead > _MOST_DEAD * (after.n_dead + len(after)):
        # The write is safe already, and must not fail for want of room: it may be a delete.
        with suppress(OSError, DamagedIndexError):
            store.commit(writes.compacted(store, store.committed()))


def _needs_a_fit(snapshot: Snapshot) -> bool:
    n = len(snapshot)
    if snapshot.fit_at is not None and n >= snapshot.fit_at:
        return True
    if snapshot.unsuited_at_fit is None:
        return False
    newly_unsuited = snapshot.n_unsuited - snapshot.unsuited_at_fit * n
    return newly_unsuited >= max(_MOST_NEWLY_UNSUITED * n, LEAST_ROWS)


def _fitted(store: Store, before: Snapshot) -> Snapshot:
    """A fit that fails is put off. It must not fail the write, or it would fail every later one."""
    try:
        return writes.rebuilt_from_kept(store, before, before.codec_settings)
    except DamagedIndexError:
        raise
    except ValueError as error:
        state = "is searched exactly" if before.scheme is None else "keeps its present codec"
        warnings.warn(
            f"The rows are stored, but the index could not fit a codec to them, so it {state}. "
            f"{error} Once that is mended, call index.rebuild().",
            stacklevel=6,
        )
        return replace(writes.with_usual_share(before), fit_at=writes.next_attempt(len(before)))
