"""A snapshot: everything that an index holds at one moment."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from quadpca._data.inputs import Input, as_rows
from quadpca._data.rows import Rows
from quadpca._data.types import Array
from quadpca.codec.fitted import FittedCodec
from quadpca.codec.scheme import Scheme
from quadpca.codec.settings import CodecSettings
from quadpca.index.ids import as_ids
from quadpca.index.originals_file import OriginalsFile
from quadpca.index.row_types import KeepOriginals
from quadpca.index.segment import Segment


@dataclass(frozen=True, eq=False)
class Snapshot:
    """A snapshot never changes, so searches need no lock. Each write makes a new one."""

    codec: FittedCodec | CodecSettings  # only the settings, until there are rows enough for a fit
    segments: list[Segment] = field(default_factory=list)
    originals: OriginalsFile | None = None  # from the first row on, if `needs_originals`
    id_kind: str | None = None
    next_id: int = 0
    keep_originals: KeepOriginals = False
    fit_at: int | None = None  # the number of rows at which the index next fits its codec
    feature_names: list[str] | None = None  # held here until there is a fitted codec to hold them
    reading: dict[str, Any] | None = None  # how the first file was read: see inputs.py
    unsuited_share: float = 0.0  # of the latest rows: how many did not suit the codec
    # The share of all rows that were unsuited at the last fit. None if the index does not refit.
    unsuited_at_fit: float | None = None
    cache: dict[str, Any] = field(default_factory=dict)  # shared with later snapshots

    def __len__(self) -> int:
        return sum(map(len, self.segments))

    @property
    def n_dead(self) -> int:
        """How many deleted rows still take space. A merge drops their codes, but not originals."""
        sizes = [segment.size for segment in self.segments]
        return (sum(sizes) if self.originals is None else len(self.originals.matrix)) - len(self)

    @property
    def n_unsuited(self) -> int:
        return sum(segment.n_unsuited for segment in self.segments)

    @cached_property
    def scheme(self) -> Scheme | None:
        return self.codec.scheme if isinstance(self.codec, FittedCodec) else None

    @property
    def fitted_codec(self) -> FittedCodec:
        assert isinstance(self.codec, FittedCodec)
        return self.codec

    @property
    def codec_settings(self) -> CodecSettings:
        return self.codec.settings if isinstance(self.codec, FittedCodec) else self.codec

    @property
    def metric(self) -> str:
        return self.codec_settings.metric

    @property
    def width(self) -> int | None:
        if self.scheme is not None:
            return self.fitted_codec.n_features
        return None if self.originals is None else self.originals.shape[1]

    @property
    def column_names(self) -> list[str] | None:
        return self.feature_names if self.scheme is None else self.fitted_codec.feature_names

    @property
    def needs_originals(self) -> bool:
        """Whether the user asked for them, or there is no fitted codec to code the rows with."""
        return bool(self.keep_originals) or self.scheme is None

    @property
    def parts(self) -> list[Segment | OriginalsFile]:
        return [*self.segments, *([] if self.originals is None else [self.originals])]

    def rows(self, X: Input, name: str = "X") -> Rows:
        """Return X as `Rows`. Raises ValueError unless it has the columns of this index."""
        return as_rows(X, self.width, name, self.column_names)

    def live_ids(self) -> Array:
        ids = [segment.ids.at(segment.live_rows()) for segment in self.segments]
        return np.concatenate([as_ids([], self.id_kind), *ids])

    def sample_ids(self, count: int) -> Array:
        """Return the ids of at most `count` live rows, drawn at random with a fixed seed."""
        rng, n = np.random.default_rng(0), len(self)
        ranks = rng.choice(n, min(n, count), replace=False)  # among the live rows
        ids = [as_ids([], self.id_kind)]
        for segment in self.segments:
            rows = ranks[(ranks >= 0) & (ranks < len(segment))]
            if segment.tombstones is not None:
                rows = segment.live_rows()[rows]
            ids.append(segment.ids.at(rows))
            ranks -= len(segment)
        return np.concatenate(ids)

    def contains(self, ids: Array) -> Array:
        present = np.zeros(len(ids), bool)
        for segment in self.segments:
            present |= segment.find(ids)[0]
        return present

    def slots_of(self, ids: Array) -> Array:
        """Return the rows' numbers in the file of originals. Every id must be in the index."""
        slots = np.empty(len(ids), np.intp)
        for segment in self.segments:
            assert segment.slots is not None
            is_here, rows = segment.find(ids)
            slots[is_here] = segment.slots[rows]
        return slots

    def originals_of(self, ids: Array) -> Array:
        """Return the rows' kept originals. Every id must be in the index."""
        if self.originals is None:  # no row has been added yet
            return np.empty((0, self.width or 0), np.float32)
        return self.originals[self.slots_of(ids)]

    def codes_of(self, ids: Array) -> Array:
        """Return the rows' codes. Every id must be in the index."""
        scheme = self.fitted_codec.scheme
        codes = np.empty((len(ids), scheme.n_bytes), np.uint8)
        for segment in self.segments:
            is_here, rows = segment.find(ids)
            if len(rows):
                codes[is_here] = segment.lists.take(scheme, rows)[0]
        return codes
