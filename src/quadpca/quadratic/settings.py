"""A fit's settings, and the size of decoder that follows from them."""

from dataclasses import dataclass
from typing import Literal

from quadpca._linalg.folds import LEAST_HELD_OUT
from quadpca._linalg.lift import Products, Quadratic
from quadpca._linalg.ridge import Pairs
from quadpca.quadratic.squares import learn_squares

# Fitting a dense lift of m features takes m² operations for each row. "auto" always chooses it up
# to the first m, which takes seconds, and up to the second if its weights fit in 64 MB.
_QUICK_FEATURES = 4000
_MOST_FEATURES = 10_000
_MOST_WEIGHTS = 2**24
_MOST_SQUARES = 2048  # as quick to fit as a dense lift of 64 scores
_ROWS_PER_SQUARE = 16  # each square's direction is learned too, and with fewer rows it learns noise
# Estimating m weights from n rows adds about m / n to the error. With so many rows that is under
# 0.5%, so no more are drawn.
_ROWS_PER_FEATURE = 200
_LEAST_DRAWN = 200_000


@dataclass(frozen=True)
class Settings:
    """How to fit. Most fields are the parameters of `QuadraticPCA` that have the same names."""

    alpha: float | None = None  # None lets held-out rows choose it
    decoder: str = "auto"
    n_squares: int | None = None
    landmarks: int | Literal["auto"] = 0
    least_held_out: int = LEAST_HELD_OUT  # rows; with 0 there are no folds, and so no decoder
    hold_out: str = "rows"
    max_rows: int | Literal["auto"] | None = "auto"
    greedy: bool = False
    pool: int | None = None
    device: str | None = None
    seed: int = 0


class DecoderSize:
    """Which lift to use, its number of `features`, and the most `rows` to fit it on."""

    def __init__(self, settings: Settings, q: int, n: int, width: int) -> None:
        """Choose for n rows, which each have q scores and a residual of `width` values."""
        m = Products(q).size
        affordable = m <= _QUICK_FEATURES or (m <= _MOST_FEATURES and m * width <= _MOST_WEIGHTS)
        dense = affordable if settings.decoder == "auto" else settings.decoder == "dense"
        squares = settings.n_squares or max(min(_MOST_SQUARES, n // _ROWS_PER_SQUARE, m // 2), q)
        self._squares, self._seed = None if dense else squares, settings.seed
        self.features = m if dense else squares
        if settings.max_rows != "auto":
            self.rows = settings.max_rows or n
        elif settings.alpha is None:
            self.rows = max(_ROWS_PER_FEATURE * self.features, _LEAST_DRAWN)
        else:
            self.rows = n  # a given strength means something only for a known number of rows

    def make_lift(self, pairs: Pairs) -> Quadratic:
        """Return the lift. A factored one learns its directions from `pairs`."""
        if self._squares is None:
            return Products(pairs.q)
        return learn_squares(pairs, self._squares, self._seed)
