"""How large each part of a codec may be, given its training rows and its bytes."""

from dataclasses import dataclass, replace
from typing import Self

from quadpca._linalg.lift import Products
from quadpca.codec.header import LEAST_FIELD_BITS, Header

# The training rows that each fitted vector or feature needs, to be of use to new rows.
_ROWS_PER_CLUSTER = 27
_ROWS_PER_ENTRY = 48
_ROWS_PER_FEATURE = 10
_ROWS_FOR_MOST_CLUSTERS = 160_000  # so large a corpus is searched faster in 4,096 lists
_LEAST_ENTRY_BITS, _MOST_ENTRY_BITS = 4, 10  # the beam takes sixteen entries at a time
_LEAST_TRELLIS_BITS = 8  # a row's scale is judged on the coded axes, so it needs a few
# From 32 bytes the trellis does most of the work, and further codebooks mainly slow search down.
_LONG_CODE_BYTES, _CODEBOOKS_IF_LONG, _CODEBOOKS_IF_SHORT = 32, 3, 6
_HEADS = (64, 48, 32, 24, 16, 12, 8, 6, 4, 3, 2, 0)  # decoding takes time as the square of this
_UNCODED_AXES = 320  # that only the centroids, the codebooks and the predictor describe
_CLUSTER_WORTH = 3  # times another vector's, when bytes are short: clusters also make search fast
_BYTES_PER_AXIS = 29  # its rate, and a few float32
CALIBRATION_ROWS = 1000
_SMALL_PARTS = 200 + 24 * CALIBRATION_ROWS


@dataclass(frozen=True)
class SizeLimits:
    """What the user asked of a codec."""

    n_bytes: int
    model_bytes: float
    codebooks: int | None
    predict: bool


@dataclass(frozen=True)
class Sizes:
    """Upper bounds. Held-out rows may yet turn down codebooks and the predictor."""

    coded: int  # the axes that the trellis would code if it had all the bits
    uncoded: int = 0
    clusters: int = 1
    codebooks: int = 0
    entry_bits: int = 0
    head: int = 0  # the predictor's inputs; 0 for no predictor

    @property
    def axes(self) -> int:
        return self.coded + self.uncoded

    def model_bytes(self, d: int) -> int:
        """The large parts are float16."""
        vectors = d + self.clusters + (self.codebooks << self.entry_bits)
        halves = self.axes * vectors + self._features * (self.axes - self.head)
        return 2 * halves + 8 * d + _BYTES_PER_AXIS * self.axes + _SMALL_PARTS

    def smaller(self, d: int) -> Self:
        """With a cut in whichever part is largest. The coded axes go last."""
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
        if bits < _LEAST_ENTRY_BITS:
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
    most_clusters = 4096 if n >= _ROWS_FOR_MOST_CLUSTERS else 2048
    clusters = _round_clusters(min(n // _ROWS_PER_CLUSTER, most_clusters))

    usual = _CODEBOOKS_IF_LONG if limits.n_bytes >= _LONG_CODE_BYTES else _CODEBOOKS_IF_SHORT
    codebooks = usual if limits.codebooks is None else limits.codebooks
    entry_bits = min((n // _ROWS_PER_ENTRY).bit_length() - 1, _MOST_ENTRY_BITS)

    head = _head_within(min(0.75 * coded, d / 2) if limits.predict else 0)
    while head and Products(head).size * _ROWS_PER_FEATURE > n:
        head = _head_within(head - 1)

    # With centroids alone, axes that get no bits are not worth their time. A few spare ones let
    # the bits move once the rows' offsets are known.
    uncoded = _UNCODED_AXES if head or codebooks else coded // 8 + 8
    sizes = Sizes(coded, min(uncoded, d - coded), clusters, codebooks, head=head)
    return sizes._with_entry_bits(entry_bits)


def _round_clusters(count: int) -> int:
    """Past the header's least field, only a power of two wastes no bits."""
    return max(count, 1) if count <= 1 << LEAST_FIELD_BITS else 1 << (count.bit_length() - 1)


def _head_within(most: float) -> int:
    return next((head for head in _HEADS if head <= most), 0)
