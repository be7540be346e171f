"""Decide how large each part of a codec may be, given its training rows and its bytes."""

from dataclasses import dataclass, replace
from typing import Self

from quadpca._linalg.lift import Products
from quadpca._simd.vectors import LANES
from quadpca.codec.header import LEAST_FIELD_BITS, Header

# A fitted vector or feature needs this many training rows to be of use to new rows.
_ROWS_PER_CLUSTER = 27
_ROWS_PER_ENTRY = 48
_ROWS_PER_FEATURE = 10
_ROWS_FOR_MOST_CLUSTERS = 160_000  # a corpus this large is searched faster in 4,096 lists
_MOST_ENTRY_BITS = 10  # an index's scan has a table of 1,024 values for each codebook
_LEAST_TRELLIS_BITS = 8  # a row's scale is measured on the coded axes, so there must be a few
# In a long code the trellis does most of the work, and further codebooks mainly slow search down.
LONG_CODE_BYTES, _CODEBOOKS_IF_LONG, _CODEBOOKS_IF_SHORT = 32, 3, 6
# The numbers of inputs that a predictor may have. Decoding takes time as the square of that.
_HEADS = (64, 48, 32, 24, 16, 12, 8, 6, 4, 3, 2, 0)
# Axes that get no bits are still described by the centroids, the codebooks and the predictor. Each
# adds to the time of every call, so there are at most this many.
_UNCODED_AXES = 320
# When the model must shrink, a centroid counts as this many other vectors, since it also makes
# search faster.
_CLUSTER_WORTH = 3
CALIBRATION_ROWS = 1000  # held-out rows whose statistics are stored, for a monitor's limits


@dataclass(frozen=True)
class SizeLimits:
    """The user's settings, as they bear on one fit."""

    n_bytes: int
    model_bytes: float
    codebooks: int | None
    quadratic: bool


@dataclass(frozen=True)
class Sizes:
    """The sizes that a fit starts with. Held-out rows may then reject some parts."""

    coded: int  # the axes that the trellis would code if it had all the bits
    uncoded: int = 0  # the further axes that are kept
    clusters: int = 1
    codebooks: int = 0
    entry_bits: int = 0
    head: int = 0  # the predictor's inputs; 0 for no predictor

    @property
    def axes(self) -> int:
        return self.coded + self.uncoded

    @property
    def vectors(self) -> int:
        """The centroids, the codebooks' entries and the predictor's features, counted together."""
        return self.clusters + (self.codebooks << self.entry_bits) + self._features

    def model_bytes(self, d: int) -> int:
        """An upper bound on the size of a model with these parts, for d columns."""
        float16s = self.axes * (d + self.vectors) - self._features * self.head
        mean, calibration, header = 8 * d, 3 * 8 * CALIBRATION_ROWS, 200
        by_axis = (1 + 7 * 4) * self.axes  # a rate, and seven float32
        return 2 * float16s + mean + by_axis + calibration + header

    def smaller(self, d: int) -> Self:
        """These sizes with a cut in the part that has the most vectors. Coded axes go last."""
        fewer_clusters = _round_clusters(self.clusters * 3 // 4)
        cuts = [
            (self.uncoded * d / self.axes, replace(self, uncoded=self.uncoded * 3 // 4)),
            ((self.clusters - 1) / _CLUSTER_WORTH, replace(self, clusters=fewer_clusters)),
            (self.codebooks << self.entry_bits, self._with_entry_bits(self.entry_bits - 1)),
            (self._features, replace(self, head=_head_within(self.head - 1))),
        ]
        vectors, cut = max(cuts, key=lambda pair: pair[0])
        return cut if vectors else replace(self, coded=self.coded - 1)

    @property
    def _features(self) -> int:
        return Products(self.head).size if self.head else 0

    def _with_entry_bits(self, bits: int) -> Self:
        if 2**bits < LANES:  # the beam search takes that many entries at a time
            return replace(self, entry_bits=0, codebooks=0)
        return replace(self, entry_bits=bits)


def choose_sizes(n: int, d: int, coded: int, limits: SizeLimits) -> Sizes:
    """The largest sizes that n rows support, cut down to the limit on the model's bytes."""
    least = Sizes(1).model_bytes(d)
    if limits.model_bytes < least:
        raise ValueError(
            f"`max_model_bytes={limits.model_bytes}` is too small: with {d} columns, a model needs "
            f"at least {least:,}. Raise it."
        )
    sizes = _supported(n, d, coded, limits)
    while sizes.model_bytes(d) > limits.model_bytes:
        sizes = sizes.smaller(d)
    spare_bits = 8 * limits.n_bytes - Header.bits_for(sizes.clusters) - _LEAST_TRELLIS_BITS
    return replace(sizes, codebooks=min(sizes.codebooks, spare_bits // max(sizes.entry_bits, 1)))


def _supported(n: int, d: int, coded: int, limits: SizeLimits) -> Sizes:
    """The largest sizes that n training rows can fit well."""
    most_clusters = 4096 if n >= _ROWS_FOR_MOST_CLUSTERS else 2048
    clusters = _round_clusters(min(n // _ROWS_PER_CLUSTER, most_clusters))

    is_long = limits.n_bytes >= LONG_CODE_BYTES
    usual = _CODEBOOKS_IF_LONG if is_long else _CODEBOOKS_IF_SHORT
    codebooks = usual if limits.codebooks is None else limits.codebooks
    entry_bits = min((n // _ROWS_PER_ENTRY).bit_length() - 1, _MOST_ENTRY_BITS)
    if not is_long:
        # In few dimensions, bits do more in a further codebook or in the trellis than in a larger
        # codebook. Held-out rows prefer 256 entries on SIFT's 128 axes, and 1,024 on text's 384.
        entry_bits = min(entry_bits, max((d - 1).bit_length() + 1, 8))

    # The head must leave a tail to predict, with some coded axes in it.
    head = _head_within(min(0.75 * coded, d / 2) if limits.quadratic else 0)
    while head and Products(head).size * _ROWS_PER_FEATURE > n:
        head = _head_within(head - 1)

    # With centroids alone, axes that get no bits are not worth their time. A few are kept, since
    # bits may move to them once the rows' offsets from their centroids are known.
    uncoded = _UNCODED_AXES if head or codebooks else coded // 8 + 8
    sizes = Sizes(coded, min(uncoded, d - coded), clusters, codebooks, head=head)
    return sizes._with_entry_bits(entry_bits)


def _round_clusters(count: int) -> int:
    """Round down to a power of two, if so many clusters would need a longer header."""
    return max(count, 1) if count <= 1 << LEAST_FIELD_BITS else 1 << (count.bit_length() - 1)


def _head_within(most: float) -> int:
    return next((head for head in _HEADS if head <= most), 0)
