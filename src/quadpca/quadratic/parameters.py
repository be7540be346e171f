"""`QuadraticPCA`'s parameters, checked and converted to what the fit takes."""

from collections.abc import Mapping
from functools import partial
from numbers import Real
from typing import Any, TypeAlias

from quadpca._data.checks import (
    check_choice,
    check_count,
    check_n_components,
    check_seed,
    check_vector,
    check_weights,
    is_count,
)
from quadpca._data.devices import resolve_device
from quadpca._data.rows import Rows
from quadpca._linalg.columns import Columns
from quadpca._linalg.decomposition import Count, VarianceShare
from quadpca._linalg.minka import likeliest_rank
from quadpca._linalg.spectrum import Standardisation
from quadpca.quadratic.settings import Settings

Parameters: TypeAlias = Mapping[str, Any]

_SVD_SOLVERS = ("auto", "full", "covariance_eigh", "arpack", "randomized")


def settings(given: Parameters) -> Settings:
    """Return the settings of the decoder's fit, or raise ValueError."""
    check_choice("basis", given["basis"], ("leading", "greedy"))
    check_choice("decoder", given["decoder"], ("auto", "dense", "factored"))
    check_choice("hold_out", given["hold_out"], ("auto", "rows", "runs"))
    check_choice("svd_solver", given["svd_solver"], _SVD_SOLVERS)
    alpha = given["alpha"]
    if alpha != "auto" and not (isinstance(alpha, Real) and float(alpha) >= 0):
        raise ValueError(
            f"`alpha={alpha!r}` is not valid. "
            "Give a number from 0, or leave it out to have it chosen."
        )
    for name in ("n_squares", "pool"):
        if given[name] is not None:
            check_count(name, given[name])
    landmarks = given["n_landmarks"]
    if landmarks not in (0, "auto") and not is_count(landmarks):
        raise ValueError(
            f"`n_landmarks={landmarks!r}` is not valid. Give a whole number from 0, or 'auto'."
        )
    if given["max_rows"] not in ("auto", None):
        check_count("max_rows", given["max_rows"])
    return Settings(
        alpha=None if alpha == "auto" else float(alpha),
        decoder=given["decoder"],
        n_squares=given["n_squares"],
        landmarks=landmarks,
        hold_out=given["hold_out"],
        max_rows=given["max_rows"],
        greedy=given["basis"] == "greedy",
        pool=given["pool"],
        device=resolve_device(given["device"]),
        seed=check_seed(given["random_state"]),
    )


def count(given: Parameters, rows: Rows) -> Count:
    """Return the number of axes that `n_components` asks for, or the rule that will find it."""
    wanted = given["n_components"]
    check_n_components(wanted, rows, ("auto", "mle"))
    if wanted == "auto" or (wanted is None and given["basis"] == "greedy"):
        return VarianceShare(None)
    if wanted is None:
        return min(round(rows.total_weight), rows.d)
    if wanted == "mle":
        if rows.n < rows.d:
            raise ValueError(
                f"`n_components='mle'` needs at least as many rows as columns, but X has {rows.n} "
                f"and {rows.d}. ProbabilisticPCA() chooses a count for wide data too."
            )
        return partial(likeliest_rank, n=rows.total_weight)
    return int(wanted) if is_count(wanted) else VarianceShare(wanted)


def columns_and_standard(given: Parameters, rows: Rows) -> tuple[Columns, Standardisation]:
    """Return which columns the fit uses, and how it centres and scales them."""
    scale, reference, weights = given["scale"], given["reference"], given["column_weights"]
    check_choice("scale", scale, (False, True))
    if weights is not None and scale:
        raise ValueError("`scale=True` and `column_weights` both set the scale. Give one of them.")
    if weights is not None:
        weights = check_weights("column_weights", weights, rows.d, "column")
    columns = Columns.of(rows, None if weights is None else weights == 0)
    if reference is not None:
        reference = check_vector("reference", reference, rows.d, "column", columns.used)
        columns, reference = columns.with_constants(reference), columns.narrow(reference)
    return columns, Standardisation(
        scale, None if weights is None else columns.narrow(weights) ** -0.5, reference
    )
