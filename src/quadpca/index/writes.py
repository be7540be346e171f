"""The snapshot that each kind of write leads to."""

from dataclasses import replace

import numpy as np

from quadpca._data.rows import Rows, block_rows, spans
from quadpca._data.sources import Computed
from quadpca._data.types import Array
from quadpca.codec.fitted import FittedCodec
from quadpca.codec.settings import LEAST_ROWS, CodecSettings
from quadpca.index.fitting import are_unsuited, fit_for_corpus, with_suitability
from quadpca.index.ids import kind_of_ids, pack_ids
from quadpca.index.row_checks import can_support_a_codec, refuse_before_a_fit, refuse_out_of_reach
from quadpca.index.scan.lists import code_rows
from quadpca.index.segment import Segment
from quadpca.index.snapshot import Snapshot
from quadpca.index.store import Store

_SEGMENT_BYTES = 2**27  # of codes: this bounds the memory of every write
_GROWTH = 10  # between fits, so that all the earlier ones cost a tenth of the last
_LAST_FIT_ROWS = 200_000  # a fit looks at no more rows than this


def inserted(store: Store, before: Snapshot, rows: Rows, ids: Array) -> Snapshot:
    """With rows under ids that it does not hold."""
    if before.scheme is None:
        refuse_before_a_fit(before, rows, ids)
    after, slots = _with_originals(store, before, rows)
    added = _encoded(store, before, rows, ids, slots)
    if after.scheme is not None:
        after = with_suitability(after, rows.n, sum(segment.n_unsuited for segment in added))
    largest = int(ids.max()) if kind_of_ids(ids) == "integer" else -1
    return replace(
        after,
        segments=_tidied(store, before, before.segments + added),
        id_kind=kind_of_ids(ids),
        next_id=max(before.next_id, largest + 1),
    )


def without(before: Snapshot, ids: Array) -> Snapshot:
    segments = [rest for segment in before.segments if len(rest := segment.without(ids))]
    return before if segments == before.segments else replace(before, segments=segments)


def compacted(store: Store, before: Snapshot) -> Snapshot:
    segments, kept = _merged(store, before, before.segments), before.originals
    if kept is None or len(kept.matrix) == len(before):
        return replace(before, segments=segments)
    store.check(kept)
    fresh, moved = store.new_kept(kept.row_type, kept.shape[1]), []
    for segment in segments:
        store.check(segment)
        assert segment.slots is not None
        slots = len(fresh.matrix) + np.arange(segment.size)
        fresh = fresh.with_copies(kept, segment.slots)
        moved.append(replace(segment, slots=slots))
    return replace(before, segments=moved, originals=fresh)


def rebuilt(
    store: Store,
    before: Snapshot,
    codec: FittedCodec | CodecSettings,
    rows: Rows,
    ids: Array,
    columns: list[str] | None,
) -> Snapshot:
    """The same ids, coded afresh from `rows`. Those of other ids are passed over."""
    present = np.flatnonzero(before.holds(ids))
    if missing := len(before) - len(present):
        raise ValueError(
            f"{missing:,} rows of the index have no original in X. "
            "Give every row's original, or delete those rows first."
        )
    if len(present) < rows.n:
        rows = _picked(rows, present)
    after = _under(replace(before, originals=None), codec, rows, columns)
    after, slots = _with_originals(store, after, rows)
    return _recoded(store, after, rows, ids[present], slots)


def rebuilt_from_kept(
    store: Store, before: Snapshot, codec: FittedCodec | CodecSettings
) -> Snapshot:
    assert before.originals is not None
    for part in before.parts:
        store.check(part)
    ids = before.live_ids()
    slots = before.slots_of(ids)
    order = np.argsort(slots)  # read the file from start to end
    rows = _picked(Rows(before.originals, name="The index"), slots[order])
    after = _under(before, codec, rows, before.column_names)
    if not after.needs_originals:
        return _recoded(store, replace(after, originals=None), rows, ids[order], None)
    return _recoded(store, after, rows, ids[order], slots[order])


def next_attempt(n_rows: int) -> int:
    """When to try again, after no codec could be fitted to so many rows."""
    return max(2 * n_rows, LEAST_ROWS)


def with_usual_share(snapshot: Snapshot) -> Snapshot:
    """Take the present share of unsuited rows as one that a new fit would not lower."""
    if snapshot.unsuited_at_fit is None:
        return snapshot
    return replace(snapshot, unsuited_at_fit=snapshot.n_unsuited / len(snapshot))


def _picked(rows: Rows, numbers: Array) -> Rows:
    """They are read through `rows`, so that an error gives a row's own number."""
    shape = len(numbers), rows.d
    dtype = rows.source.dtype  # in which they came, and so may be kept
    source = Computed(lambda key: rows.take(numbers[key]), shape, dtype, block_rows(rows.d))
    return Rows(source, name=rows.name)


def _under(
    before: Snapshot, codec: FittedCodec | CodecSettings, rows: Rows, columns: list[str] | None
) -> Snapshot:
    """With another codec. One that the index fits itself is fitted again as the index grows.

    If the rows cannot support a fit, the codec stays unfitted, and they are searched exactly.
    """
    after = replace(before, fit_at=None, columns=None, unsuited=0.0, unsuited_at_fit=None)
    if isinstance(codec, FittedCodec):
        codec.rows(np.empty((0, rows.d)), rows.name)  # refuses another width
        return replace(after, codec=codec)
    if not can_support_a_codec(rows, codec.metric):
        codec.check(rows.d)
        return replace(after, codec=codec, fit_at=next_attempt(rows.n), columns=columns)
    codec = fit_for_corpus(codec, rows, columns)
    if not before.keep_originals:
        return replace(after, codec=codec)
    fit_at = _GROWTH * rows.n if rows.n < _LAST_FIT_ROWS else None
    return replace(after, codec=codec, fit_at=fit_at, unsuited_at_fit=0.0)


def _recoded(
    store: Store, snapshot: Snapshot, rows: Rows, ids: Array, slots: Array | None
) -> Snapshot:
    """With these rows alone, under a codec that `_under` has just given it."""
    return with_usual_share(replace(snapshot, segments=_encoded(store, snapshot, rows, ids, slots)))


def _with_originals(store: Store, before: Snapshot, rows: Rows) -> tuple[Snapshot, Array | None]:
    """With these rows among its originals, if it keeps any; and their places there."""
    if not before.needs_originals:
        return before, None
    kept = store.keep(before.originals, rows, before.keep_originals)
    return replace(before, originals=kept), np.arange(len(kept.matrix) - rows.n, len(kept.matrix))


def _segment_rows(snapshot: Snapshot) -> int:
    return _SEGMENT_BYTES // max(snapshot.codec_settings.bytes_for(snapshot.width or 0), 64)


def _encoded(
    store: Store, snapshot: Snapshot, rows: Rows, ids: Array, slots: Array | None
) -> list[Segment]:
    scheme, segments = snapshot.scheme, []
    for span in spans(rows.n, _segment_rows(snapshot)):
        places = None if slots is None else slots[span]
        if scheme is None:
            segments.append(Segment(pack_ids(ids[span]), places, None))
        else:
            try:
                codes, terms, errors = code_rows(scheme, rows.window(span))
            except ValueError:
                refuse_out_of_reach(scheme, rows.window(span), ids[span])
                raise
            unsuited = are_unsuited(snapshot.fitted_codec, codes, errors)
            segment = Segment.build(scheme, codes, terms, ids[span], places, unsuited)
            segments.append(store.spill(segment))
    return segments


def _tidied(store: Store, snapshot: Snapshot, segments: list[Segment]) -> list[Segment]:
    """Merge the newest segments while they are of like size.

    Sizes then fall geometrically, so segments stay few and a row is rewritten only log n times.
    """
    count, rows = 1, len(segments[-1])
    for older in reversed(segments[:-1]):
        if len(older) > 2 * rows or rows + len(older) > _segment_rows(snapshot):
            break
        count += 1
        rows += len(older)
    return segments[:-count] + _merged(store, snapshot, segments[-count:])


def _merged(store: Store, snapshot: Snapshot, segments: list[Segment]) -> list[Segment]:
    """As few segments as may be, with no deleted rows."""
    groups: list[list[Segment]] = []
    for segment in segments:
        if not groups or sum(map(len, groups[-1])) + len(segment) > _segment_rows(snapshot):
            groups.append([])
        groups[-1].append(segment)

    def merge(group: list[Segment]) -> Segment:
        if len(group) == 1 and not len(group[0].dead):
            return group[0]
        for segment in group:
            store.check(segment)
        picks = [(segment, segment.live_rows()) for segment in group]
        return store.spill(Segment.merge(snapshot.scheme, picks))

    return list(map(merge, groups))
