"""Each kind of write, as a function from one snapshot to the next. Nothing here commits."""

from dataclasses import replace

import numpy as np

from quadpca._data.rows import Rows, block_rows, spans
from quadpca._data.sources import Computed
from quadpca._data.types import Array
from quadpca.codec.fitted import FittedCodec
from quadpca.codec.settings import LEAST_ROWS, MOST_SAMPLE_ROWS, CodecSettings
from quadpca.index.fitting import are_unsuited, fit_for_corpus, with_suitability
from quadpca.index.ids import kind_of_ids, pack_ids
from quadpca.index.row_checks import (
    has_enough_distinct_rows,
    name_uncodable_row,
    refuse_extreme_rows,
)
from quadpca.index.scan.lists import code_rows
from quadpca.index.segment import Segment
from quadpca.index.snapshot import Snapshot
from quadpca.index.store import Store

_SEGMENT_BYTES = 2**27  # the most codes in a segment, which bounds the memory of every write
_GROWTH = 10  # refit at ten times the rows, so that all earlier fits cost about a tenth of the last


def inserted(store: Store, before: Snapshot, rows: Rows, ids: Array) -> Snapshot:
    """Add rows as new segments. None of the ids may be in the index."""
    if before.scheme is None:
        refuse_extreme_rows(before, rows, ids)
    after, slots = _with_originals(store, before, rows)
    added = _new_segments(store, before, rows, ids, slots)
    if after.scheme is not None:
        after = with_suitability(after, rows.n, sum(segment.n_unsuited for segment in added))
    largest = int(ids.max()) if kind_of_ids(ids) == "integer" else -1
    return replace(
        after,
        segments=_merge_newest(store, before, before.segments + added),
        id_kind=kind_of_ids(ids),
        next_id=max(before.next_id, largest + 1),
    )


def without(before: Snapshot, ids: Array) -> Snapshot:
    """Add tombstones for these ids, and drop any segment that has no live row left."""
    segments = [rest for segment in before.segments if len(rest := segment.without(ids))]
    return before if segments == before.segments else replace(before, segments=segments)


def compacted(store: Store, before: Snapshot) -> Snapshot:
    """Merge the segments, and rewrite them and the originals without their dead rows."""
    segments, old = _merge(store, before, before.segments), before.originals
    if old is None or len(old.matrix) == len(before):
        return replace(before, segments=segments)
    store.check(old)
    new, renumbered = store.new_originals(old.row_type, old.shape[1]), []
    for segment in segments:
        store.check(segment)
        assert segment.slots is not None
        slots = len(new.matrix) + np.arange(segment.size)
        new = new.with_copies(old, segment.slots)
        renumbered.append(replace(segment, slots=slots))
    return replace(before, segments=renumbered, originals=new)


def rebuilt(
    store: Store,
    before: Snapshot,
    codec: FittedCodec | CodecSettings,
    rows: Rows,
    ids: Array,
    feature_names: list[str] | None,
) -> Snapshot:
    """Code every live row again, from `rows`. Rows whose ids the index lacks are skipped."""
    present = np.flatnonzero(before.contains(ids))
    if missing := len(before) - len(present):
        raise ValueError(
            f"{missing:,} rows of the index have no original in X. "
            "Give every row's original, or delete those rows first."
        )
    if len(present) < rows.n:
        rows = _select(rows, present)
    after = _with_codec(replace(before, originals=None), codec, rows, feature_names)
    after, slots = _with_originals(store, after, rows)
    return _recoded(store, after, rows, ids[present], slots)


def rebuilt_from_originals(
    store: Store, before: Snapshot, codec: FittedCodec | CodecSettings
) -> Snapshot:
    """Code every live row again, from the originals that the index keeps."""
    assert before.originals is not None
    for part in before.parts:
        store.check(part)
    ids = before.live_ids()
    slots = before.slots_of(ids)
    order = np.argsort(slots)  # so that the file is read from start to end
    rows = _select(Rows(before.originals, name="The index"), slots[order])
    after = _with_codec(before, codec, rows, before.column_names)
    if not after.needs_originals:
        return _recoded(store, replace(after, originals=None), rows, ids[order], None)
    return _recoded(store, after, rows, ids[order], slots[order])


def next_fit_attempt(n_rows: int) -> int:
    """Return the size at which to try again, after no codec could be fitted to `n_rows` rows."""
    return max(2 * n_rows, LEAST_ROWS)


def with_unsuited_baseline(snapshot: Snapshot) -> Snapshot:
    """Record the present share of unsuited rows. Only a rise above it leads to another fit."""
    if snapshot.unsuited_at_fit is None:
        return snapshot
    return replace(snapshot, unsuited_at_fit=snapshot.n_unsuited / len(snapshot))


def _select(rows: Rows, numbers: Array) -> Rows:
    """Return some of the rows, lazily. Unlike with `Rows.subset`, errors give their old numbers."""
    shape = len(numbers), rows.d
    dtype = rows.source.dtype  # the type that they were given in, which kept originals take
    source = Computed(lambda key: rows.take(numbers[key]), shape, dtype, block_rows(rows.d))
    return Rows(source, name=rows.name)


def _with_codec(
    before: Snapshot, codec: FittedCodec | CodecSettings, rows: Rows, names: list[str] | None
) -> Snapshot:
    """Replace the codec, fitting it to `rows` if need be, and schedule the next fit.

    If too few rows are distinct, it stays unfitted, and they will be searched exactly. The caller
    must replace the segments.
    """
    after = replace(
        before, fit_at=None, feature_names=None, unsuited_share=0.0, unsuited_at_fit=None
    )
    if isinstance(codec, FittedCodec):
        codec.rows(np.empty((0, rows.d)), rows.name)  # refuses another width
        return replace(after, codec=codec)
    if not has_enough_distinct_rows(rows, codec.metric):
        codec.check(rows.d)
        return replace(after, codec=codec, fit_at=next_fit_attempt(rows.n), feature_names=names)
    codec = fit_for_corpus(codec, rows, names, bool(before.keep_originals))
    return with_refits(replace(after, codec=codec), rows.n)


def with_refits(snapshot: Snapshot, n_rows: int) -> Snapshot:
    """Schedule the next fit, for an index that has just fitted its own codec to `n_rows` rows."""
    if not snapshot.keep_originals:  # then there will be nothing to refit from
        return snapshot
    # Once the fit has as many rows as it can use, further growth needs no refit.
    fit_at = _GROWTH * n_rows if n_rows < MOST_SAMPLE_ROWS else None
    return replace(snapshot, fit_at=fit_at, unsuited_at_fit=0.0)


def _recoded(
    store: Store, snapshot: Snapshot, rows: Rows, ids: Array, slots: Array | None
) -> Snapshot:
    """Replace all segments by new ones that hold these rows."""
    segments = _new_segments(store, snapshot, rows, ids, slots)
    return with_unsuited_baseline(replace(snapshot, segments=segments))


def _with_originals(store: Store, before: Snapshot, rows: Rows) -> tuple[Snapshot, Array | None]:
    """Append the rows to the originals, if the index keeps any. Also return the rows' slots."""
    if not before.needs_originals:
        return before, None
    originals = store.append_originals(before.originals, rows, before.keep_originals)
    n_slots = len(originals.matrix)
    return replace(before, originals=originals), np.arange(n_slots - rows.n, n_slots)


def _most_segment_rows(snapshot: Snapshot) -> int:
    """A short code counts as 64 bytes, since a write also holds ids, terms and sort orders."""
    return _SEGMENT_BYTES // max(snapshot.codec_settings.bytes_for(snapshot.width or 0), 64)


def _new_segments(
    store: Store, snapshot: Snapshot, rows: Rows, ids: Array, slots: Array | None
) -> list[Segment]:
    """Code the rows into segments. Without a fitted codec, those hold only ids and slots."""
    scheme, segments = snapshot.scheme, []
    for span in spans(rows.n, _most_segment_rows(snapshot)):
        span_slots = None if slots is None else slots[span]
        if scheme is None:
            segments.append(Segment(pack_ids(ids[span]), span_slots, None))
            continue
        try:
            codes, terms, errors = code_rows(scheme, rows.window(span))
        except ValueError:
            name_uncodable_row(scheme, rows.window(span), ids[span])
            raise
        unsuited = are_unsuited(snapshot.fitted_codec, codes, errors)
        segment = Segment.build(scheme, codes, terms, ids[span], span_slots, unsuited)
        segments.append(store.spill(segment))
    return segments


def _merge_newest(store: Store, snapshot: Snapshot, segments: list[Segment]) -> list[Segment]:
    """Merge the newest segments, taking in each older one that is at most twice their size.

    Sizes then fall geometrically, so segments stay few and a row is rewritten only log n times.
    """
    count, n_rows = 1, len(segments[-1])
    for older in reversed(segments[:-1]):
        if len(older) > 2 * n_rows or n_rows + len(older) > _most_segment_rows(snapshot):
            break
        count += 1
        n_rows += len(older)
    return segments[:-count] + _merge(store, snapshot, segments[-count:])


def _merge(store: Store, snapshot: Snapshot, segments: list[Segment]) -> list[Segment]:
    """Merge neighbouring segments as far as their size limit allows, leaving out deleted rows."""
    groups: list[list[Segment]] = []
    for segment in segments:
        if not groups or sum(map(len, groups[-1])) + len(segment) > _most_segment_rows(snapshot):
            groups.append([])
        groups[-1].append(segment)

    def merge_group(group: list[Segment]) -> Segment:
        if len(group) == 1 and group[0].tombstones is None:
            return group[0]
        for segment in group:
            store.check(segment)
        picks = [(segment, segment.live_rows()) for segment in group]
        return store.spill(Segment.merge(snapshot.scheme, picks))

    return list(map(merge_group, groups))
