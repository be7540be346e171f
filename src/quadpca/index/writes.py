"""The new list of segments that each kind of write leads to."""

import numpy as np

from quadpca._data.rows import Rows, spans
from quadpca._data.types import Array
from quadpca.codec.scheme import Scheme
from quadpca.index.scan.lists import code_rows
from quadpca.index.segment import Segment
from quadpca.index.store import Store

_SEGMENT_BYTES = 2**27  # of codes: this bounds the memory of every write


def segment_rows(scheme: Scheme) -> int:
    return _SEGMENT_BYTES // max(scheme.n_bytes, 64)


def holds(segments: list[Segment], ids: Array) -> Array:
    present = np.zeros(len(ids), bool)
    for segment in segments:
        present |= segment.find(ids)[0]
    return present


def without(segments: list[Segment], ids: Array) -> list[Segment]:
    return [rest for segment in segments if len(rest := segment.without(ids))]


def encoded(
    store: Store, scheme: Scheme, rows: Rows, ids: Array, chosen: Array | None = None
) -> list[Segment]:
    """Segments of the rows, or of those where `chosen` is true."""
    segments = []
    for span in spans(rows.n, segment_rows(scheme)):
        codes, terms = code_rows(scheme, rows.window(span))
        keep = slice(None) if chosen is None else chosen[span]
        segment = Segment.build(scheme, codes[keep], terms[keep], ids[span][keep])
        if len(segment):
            segments.append(store.spill(segment))
    return segments


def tidied(store: Store, scheme: Scheme, segments: list[Segment]) -> list[Segment]:
    """Merge the newest segments while they are of like size.

    Sizes then fall geometrically, so segments stay few and a row is rewritten only log n times.
    """
    count, rows = 1, len(segments[-1])
    for older in reversed(segments[:-1]):
        if len(older) > 2 * rows or rows + len(older) > segment_rows(scheme):
            break
        count, rows = count + 1, rows + len(older)
    return segments[:-count] + compacted(store, scheme, segments[-count:])


def compacted(store: Store, scheme: Scheme, segments: list[Segment]) -> list[Segment]:
    batches: list[list[Segment]] = []
    for segment in segments:
        if not batches or sum(map(len, batches[-1])) + len(segment) > segment_rows(scheme):
            batches.append([])
        batches[-1].append(segment)
    return [
        batch[0]
        if len(batch) == 1 and not len(batch[0].deleted)
        else store.spill(Segment.merge(scheme, [(one, one.live_rows()) for one in batch]))
        for batch in batches
    ]
