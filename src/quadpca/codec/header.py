"""The first bits of a code: a 4-bit mode, then a field that is usually the cluster.

Modes 0 to 14 pick a scale for the residual, and the first few of them switch the predictor on.
Mode 15 is for rows outside those scales: they are coded from the mean, and the field holds their
scale in quarter octaves, with 0 for the zero vector under cosine.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

import numpy as np

from quadpca._data.types import FLOAT32, Array
from quadpca._format.schema import Key

MODE_BITS = 4
OUTSIDE = 15
LEAST_FIELD_BITS = 8
_FIELD_OF_ONE = 112
_OUTSIDE_GAIN = 0.75  # the codebooks take less from an unfamiliar row than from a familiar one


@dataclass(frozen=True)
class Header:
    n_clusters: Annotated[int, Key("n_clusters")]
    # (15,) ascending among the predicted modes, and among the others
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
        codes = np.zeros((len(headers), n_bytes), np.uint8)
        codes[:, 1], codes[:, 0] = divmod(headers << (16 - self.bits), 256)
        return codes

    def choose(self, clusters: Array, scales: Array, predicted: bool) -> tuple[Array, Array]:
        """The header with the nearest scale, and whether that scale is large enough."""
        first, last = (0, self.predicted_modes) if predicted else (self.predicted_modes, OUTSIDE)
        offered = self.mode_scales[first:last]
        modes = first + np.searchsorted(np.sqrt(offered[1:] * offered[:-1]), scales)
        return modes << (self.bits - MODE_BITS) | clusters, scales <= 1.15 * offered[-1]

    def outside(self, scales: Array) -> Array:
        fields = np.round(4 * np.log2(np.maximum(scales, 1e-30))) + _FIELD_OF_ONE
        return self.zero | np.clip(fields, 1, 255).astype(np.intp)

    @property
    def zero(self) -> int:
        return OUTSIDE << (self.bits - MODE_BITS)

    # Four tables, indexed by header. Any bit pattern has a meaning, so damage cannot crash.

    @cached_property
    def clusters(self) -> Array:
        """`n_clusters` stands for the mean."""
        modes, fields = self._parts
        return np.where(modes == OUTSIDE, self.n_clusters, np.minimum(fields, self.n_clusters))

    @cached_property
    def scales(self) -> Array:
        modes, fields = self._parts
        wide = np.exp2((np.minimum(fields, 255) - _FIELD_OF_ONE) / 4) * (fields > 0)
        return np.where(modes == OUTSIDE, wide, np.append(self.mode_scales, 0)[modes]).astype(
            FLOAT32
        )

    @cached_property
    def gains(self) -> Array:
        """The factor on the codebooks' vectors. Outside, they grow with the row."""
        return np.where(self._parts[0] == OUTSIDE, _OUTSIDE_GAIN * self.scales, 1).astype(FLOAT32)

    @cached_property
    def predicted(self) -> Array:
        return self._parts[0] < self.predicted_modes

    @property
    def _parts(self) -> tuple[Array, Array]:
        return np.divmod(np.arange(1 << self.bits), 1 << (self.bits - MODE_BITS))
