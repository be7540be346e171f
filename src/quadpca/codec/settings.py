"""What a user asks of a codec, and the limits on it."""

from dataclasses import dataclass, replace
from numbers import Integral
from typing import Self

import numpy as np

from quadpca._data.checks import check_choice, check_count, is_count
from quadpca.codec.frame import METRICS

LEAST_BYTES = 8  # the header alone takes up to two
LEAST_ROWS = 100  # to fit an index's codec: fewer rows say too little about those still to come
MOST_SAMPLE_ROWS = 200_000  # a fit draws no more than this, since it would gain little
MOST_COLUMNS = 4096  # a fit decomposes the whole covariance, in time that grows as the cube of this
# Squares of values from 1e-120 to this stay within float64, also for rows 10⁹ times as far out.
LARGEST_VALUE = 1e120
MOST_CODEBOOKS = 8  # the encoder's table grows as the square of this, to 90 MB


@dataclass(frozen=True)
class CodecSettings:
    """The arguments of `Codec`, which documents them."""

    n_bytes: int | None = None
    metric: str = "cosine"
    max_model_bytes: int | None = None
    max_codebooks: int | None = None
    quadratic: bool = True
    random_state: int | np.random.Generator | np.random.RandomState | None = 0

    def bytes_for(self, d: int) -> int:
        """The size of a code, for rows of d columns."""
        return max(d // 8, LEAST_BYTES) if self.n_bytes is None else int(self.n_bytes)

    def storable(self) -> Self:
        """These settings as JSON can hold them. A generator's state is not kept."""
        is_seed = isinstance(self.random_state, Integral)
        return self if is_seed else replace(self, random_state=None)

    def check(self, d: int) -> None:
        """Raise ValueError unless a codec with these settings can be fitted to d columns."""
        check_choice("metric", self.metric, METRICS)
        if self.max_model_bytes is not None:
            check_count("max_model_bytes", self.max_model_bytes)
        codebooks = 0 if self.max_codebooks is None else self.max_codebooks
        if not isinstance(codebooks, int | np.integer) or not 0 <= codebooks <= MOST_CODEBOOKS:
            raise ValueError(
                f"`max_codebooks={self.max_codebooks!r}` is not valid. "
                f"Give a whole number from 0 to {MOST_CODEBOOKS}, or None."
            )
        if not 1 <= d <= MOST_COLUMNS:
            raise ValueError(
                f"X has {d:,} columns, and a codec takes from 1 to {MOST_COLUMNS:,}. "
                "Reduce wider data with QuadraticPCA first."
            )
        most = max(d, LEAST_BYTES)
        n_bytes = LEAST_BYTES if self.n_bytes is None else self.n_bytes
        if not is_count(n_bytes) or not LEAST_BYTES <= n_bytes <= most:
            raise ValueError(
                f"`n_bytes={self.n_bytes!r}` is not valid. "
                f"For {d} columns, give a whole number from {LEAST_BYTES} to {most}."
            )
