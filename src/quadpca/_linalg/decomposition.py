"""Find the principal axes by the cheapest method that is precise enough."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import TypeAlias

from quadpca._data.checks import MOST_CHOSEN, count_components
from quadpca._data.memory import require_memory
from quadpca._data.rows import Rows
from quadpca._data.types import FLOAT32, Array
from quadpca._linalg import krylov
from quadpca._linalg.spectrum import (
    SolverPrecision,
    Spectrum,
    Standardisation,
    TallSpectrum,
    WideSpectrum,
)
from quadpca._linalg.sums import Scatter

# How many axes are wanted: a number, or a function that finds it from the variances of all axes.
Count: TypeAlias = int | Callable[[Array], int]


@dataclass(frozen=True)
class VarianceShare:
    """A `Count` that keeps a share of the variance. Only the leading variances need be exact."""

    share: float | None  # None for the default of `count_components`

    def __call__(self, variances: Array) -> int:
        return count_components(self.share, variances)


def counted(count: Count, variances: Array) -> int:
    """Return the number of axes that `count` asks for."""
    return count(variances) if callable(count) else count


def decompose(
    rows: Rows, standard: Standardisation, count: Count, device: str | None = None
) -> Spectrum:
    """Return the spectrum of `rows`, precise enough to tell `count` axes from the next one.

    If `count` is a number, only that many axes may be found, which is much quicker for a large
    matrix. If it is a function other than a `VarianceShare`, all axes are found.
    """
    for precision in SolverPrecision.ladder(rows.dtype):
        try:
            iterated = _by_products(rows, standard, precision, count) if device is None else None
            spectrum = iterated or _by_factoring(rows, standard, precision, count, device)
        except OverflowError:
            if precision is SolverPrecision.SINGLE:
                continue
            raise ValueError(
                f"{rows.name} spreads over more than 1e120, so its squares overflow float64. "
                "Divide it by a constant."
            ) from None
        variances = spectrum.variances
        weakest = variances[min(counted(count, variances), max(rows.n - 2, 0), rows.d - 1)]
        # Rounding must leave the weakest variance 40% of the digits that this precision has.
        is_resolved = weakest >= precision.value**0.6 * variances[0]
        # QR would gain nothing on float32 values, and would make sparse rows dense.
        stops_at_double = rows.dtype == FLOAT32 or rows.sparse_matrix is not None
        if is_resolved or (stops_at_double and precision is SolverPrecision.DOUBLE):
            break
    return spectrum


def _by_products(
    rows: Rows, standard: Standardisation, precision: SolverPrecision, count: Count
) -> Spectrum | None:
    """Return the spectrum by Lanczos' method, or None where factoring is quicker.

    For a share of the variance of sparse rows, the number of axes doubles until they hold it.
    """
    if callable(count) and not (
        isinstance(count, VarianceShare) and rows.sparse_matrix is not None
    ):
        return None
    leading = MOST_CHOSEN if callable(count) else count
    with suppress(krylov.NotConvergedError):
        while krylov.is_quicker(rows, leading, precision):
            spectrum = krylov.KrylovSpectrum(rows, standard, precision, leading)
            if counted(count, spectrum.variances) <= leading:
                return spectrum
            leading *= 2
    return None


def _by_factoring(
    rows: Rows,
    standard: Standardisation,
    precision: SolverPrecision,
    count: Count,
    device: str | None,
) -> Spectrum:
    """Return the spectrum from the smaller of the d × d and the n × n matrices of products."""
    require_memory(
        48
        * min(rows.n, rows.d) ** 2,  # six float64 matrices, which includes LAPACK's working space
        f"The eigenproblem of {rows.n:,} rows and {rows.d:,} columns",
        "Give `n_components` as a small count, or fit on fewer rows or fewer columns.",
    )
    leading = None if callable(count) else count
    if rows.n < rows.d:
        return WideSpectrum(rows, standard, precision, leading)
    scatter = Scatter.over(rows, precision.dtype, device)
    return TallSpectrum(rows, standard, precision, scatter, leading)
