"""The header: a code's first bits, which are a 4-bit mode and then a field.

In modes 0 to 14 the field is the row's cluster, and the mode picks the scale of its residual. The
first few of those modes also switch the predictor on.

Mode 15 is for a row that lies outside all of those scales. It is coded from the mean, and the field
holds its scale in quarter octaves. Under cosine, a field of 0 there is the zero vector.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

import numpy as np

from quadpca._data.types import FLOAT32, Array
from quadpca._format.schema import Key

MODE_BITS = 4
OUTSIDE = 2**MODE_BITS - 1
LEAST_FIELD_BITS = 8  # so that an outside row's scale can range over 64 octaves
_FIELD_OF_ONE = 112  # the field of an outside row whose scale is 1
# An outside row's codebook vectors are multiplied by this times its scale. It is below 1 because
# codebooks explain less of an unfamiliar row than of a familiar one.
_OUTSIDE_GAIN = 0.75


@dataclass(frozen=True)
class Header:
    """How one codec's headers are read and chosen. A header itself is an integer."""

    n_clusters: Annotated[int, Key("n_clusters")]
    # (15,) They ascend among the predicted modes, and again among the others.
    mode_scales: Annotated[Array, Key("mode_scales")]
    predicted_modes: Annotated[int, Key("predicted_modes")]

    @staticmethod
    def bits_for(n_clusters: int) -> int:
        return MODE_BITS + max((n_clusters - 1).bit_length(), LEAST_FIELD_BITS)

    @cached_property
    def bits(self) -> int:
        return self.bits_for(self.n_clusters)

    def read(self, codes: Array) -> Array:
        return (codes[:, 1].astype(np.intp) << 8 | codes[:, 0]) >> (16 - self.bits)

    def blank_codes(self, headers: Array, n_bytes: int) -> Array:
        """Codes that have these headers, and zeros after them."""
        codes = np.zeros((len(headers), n_bytes), np.uint8)
        codes[:, 1], codes[:, 0] = divmod(headers << (16 - self.bits), 256)
        return codes

    def choose(self, clusters: Array, scales: Array, predicted: bool) -> tuple[Array, Array]:
        """Each row's header with the nearest scale, and whether that scale is large enough.

        The widest scale also serves rows a little beyond it.
        """
        first, last = (0, self.predicted_modes) if predicted else (self.predicted_modes, OUTSIDE)
        offered = self.mode_scales[first:last]
        modes = first + np.searchsorted(np.sqrt(offered[1:] * offered[:-1]), scales)
        return modes << (self.bits - MODE_BITS) | clusters, scales <= 1.15 * offered[-1]

    def outside(self, scales: Array) -> Array:
        """The headers that code rows of these scales from the mean."""
        fields = np.round(4 * np.log2(np.maximum(scales, 1e-30))) + _FIELD_OF_ONE
        return self.zero | np.clip(fields, 1, 255).astype(np.intp)

    @property
    def zero(self) -> int:
        """The header of the zero vector. Every greater header is that of an outside row."""
        return OUTSIDE << (self.bits - MODE_BITS)

    # Four tables, indexed by header. Every bit pattern has an entry, so damaged codes decode too.

    @cached_property
    def clusters(self) -> Array:
        """The row's cluster, or `n_clusters` for a row that is coded from the mean."""
        modes, fields = self._modes_and_fields
        return np.where(modes == OUTSIDE, self.n_clusters, np.minimum(fields, self.n_clusters))

    @cached_property
    def scales(self) -> Array:
        modes, fields = self._modes_and_fields
        outside = np.exp2((np.minimum(fields, 255) - _FIELD_OF_ONE) / 4) * (fields > 0)
        inside = np.append(self.mode_scales, 0)[modes]
        return np.where(modes == OUTSIDE, outside, inside).astype(FLOAT32)

    @cached_property
    def gains(self) -> Array:
        """The factor on the codebooks' vectors: 1, except that outside it grows with the row."""
        modes, _ = self._modes_and_fields
        return np.where(modes == OUTSIDE, _OUTSIDE_GAIN * self.scales, 1).astype(FLOAT32)

    @cached_property
    def predicted(self) -> Array:
        return self._modes_and_fields[0] < self.predicted_modes

    @property
    def _modes_and_fields(self) -> tuple[Array, Array]:
        return np.divmod(np.arange(1 << self.bits), 1 << (self.bits - MODE_BITS))
