"""What an index does by itself at a commit: refit its codec, and compact its segments."""

import warnings
from contextlib import suppress
from dataclasses import replace

from quadpca.codec.settings import LEAST_ROWS
from quadpca.index import writes
from quadpca.index.manifest import DamagedIndexError
from quadpca.index.snapshot import Snapshot
from quadpca.index.store import Store

# Compact once this share of the stored rows is dead. That copies at most four live rows for each
# one that was deleted.
_MOST_DEAD_SHARE = 0.2
# Refit once the share of unsuited rows has risen by this much since the last fit. New rows of the
# same kind raise it by up to 0.035, because a codec does best on the rows that it was fitted to.
_MOST_UNSUITED_RISE = 0.05


def commit(store: Store, before: Snapshot, after: Snapshot) -> None:
    """Commit `after`, with a new codec if one is due. Then compact the index, if that is due."""
    if after is not before:
        store.commit(_refitted(store, after) if _needs_a_fit(after) else after)
    if after.n_dead > _MOST_DEAD_SHARE * (after.n_dead + len(after)):
        # The write is already committed. A full disk must not make it fail, least of all a delete.
        with suppress(OSError, DamagedIndexError):
            store.commit(writes.compacted(store, store.committed()))


def _needs_a_fit(snapshot: Snapshot) -> bool:
    n = len(snapshot)
    if snapshot.fit_at is not None and n >= snapshot.fit_at:
        return True
    if snapshot.unsuited_at_fit is None:
        return False
    newly_unsuited = snapshot.n_unsuited - snapshot.unsuited_at_fit * n
    return newly_unsuited >= max(_MOST_UNSUITED_RISE * n, LEAST_ROWS)


def _refitted(store: Store, before: Snapshot) -> Snapshot:
    """Return the index under a new codec, or postpone the fit with a warning if it fails.

    If a failed fit also failed the write, every later write would try it again and fail too.
    """
    try:
        return writes.rebuilt_from_originals(store, before, before.codec_settings)
    except DamagedIndexError:
        raise
    except ValueError as error:
        state = "is searched exactly" if before.scheme is None else "keeps its present codec"
        warnings.warn(
            f"The rows are stored, but the index could not fit a codec to them, so it {state}. "
            f"{error} Once that is mended, call index.rebuild().",
            stacklevel=6,
        )
        after = writes.with_unsuited_baseline(before)
        return replace(after, fit_at=writes.next_fit_attempt(len(before)))
