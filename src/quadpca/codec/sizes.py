"""How large each part of a codec may be, given its training rows and its bytes."""

from dataclasses import dataclass

from quadpca._linalg.lift import Products

_MOST_CLUSTERS = 2048
_ROWS_PER_CLUSTER = 48
_HEADS = (96, 80, 64, 48, 32, 24, 16, 12, 8, 6, 4, 3, 2)
_ROWS_PER_FEATURE = 10
_PREDICTED_AXES = 320  # beyond the coded ones
_BYTES_PER_AXIS = 25  # its rate, and a few float32
CALIBRATION_ROWS = 1000
_SMALL_PARTS = 200 + 24 * CALIBRATION_ROWS


@dataclass(frozen=True)
class Sizes:
    axes: int
    clusters: int
    head: int  # the predictor's most inputs; 0 for no predictor

    def heads(self) -> list[int]:
        """The sizes worth trying. Each costs a fraction of the one before."""
        return [self.head // part for part in (1, 2, 4, 8) if self.head // part >= 2]

    def model_bytes(self, d: int) -> int:
        """An upper bound. The large parts are float16."""
        weights = Products(self.head).size * (self.axes - self.head) if self.head else 0
        halves = self.axes * (d + self.clusters) + weights
        return 2 * halves + 8 * d + _BYTES_PER_AXIS * self.axes + _SMALL_PARTS


def choose_sizes(n: int, d: int, coded: int, predict: bool, most_bytes: float) -> Sizes:
    """The largest sizes that n rows support, cut down to `most_bytes`.

    Bytes go first to the axes that get bits, then to clusters and the predictor about equally.
    """
    least = Sizes(1, 1, 0).model_bytes(d)
    if most_bytes < least:
        raise ValueError(
            f"max_model_bytes={most_bytes:,} is too small: with {d} columns, a model needs at "
            f"least {least:,}. Raise it."
        )
    per_axis = Sizes(2, 1, 0).model_bytes(d) - least
    affordable = int(min((most_bytes - least) / per_axis + 1, d))
    axes = min(affordable, coded + coded // 8 + 8)
    spare = most_bytes - Sizes(axes, 1, 0).model_bytes(d)

    def clusters_within(n_bytes: float, axes: int) -> int:
        count = int(max(min(n / _ROWS_PER_CLUSTER, _MOST_CLUSTERS, 1 + n_bytes / (2 * axes)), 1))
        return count if count <= 256 else 1 << (count.bit_length() - 1)

    for head in _HEADS if predict else ():
        if head <= min(0.75 * coded, d / 2) and Products(head).size * _ROWS_PER_FEATURE <= n:
            for width in (min(d, coded + _PREDICTED_AXES), axes):
                sizes = Sizes(width, clusters_within(spare / 2, width), head)
                if head < width and sizes.model_bytes(d) <= most_bytes:
                    return sizes
    return Sizes(axes, clusters_within(spare, axes), 0)
