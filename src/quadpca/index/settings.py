"""Checks of an index's settings, made when they are given and not at some later write."""

import copy
from numbers import Real

from quadpca._data.checks import check_choice, check_seed, is_count
from quadpca.codec.codec import LEAST_ROWS, MOST_COLUMNS, Codec
from quadpca.index.row_types import ROUNDINGS
from quadpca.index.snapshot import is_fitted


def own_codec(codec: object) -> Codec:
    """A copy, which the user cannot change behind the index."""
    if not isinstance(codec, Codec):
        example = codec if is_count(codec) else 48
        raise ValueError(
            f"`codec={codec!r}` is not valid. Give a Codec, such as Codec({example}) for "
            f"{example} bytes a row. quadpca.load reads one from a file."
        )
    if not is_fitted(codec):
        codec._check_settings(MOST_COLUMNS)  # the first rows will show the true width
        if codec.random_state is not None:
            check_seed(copy.deepcopy(codec.random_state))  # which would draw from a generator
    return copy.copy(codec)


def check_timeout(timeout: object) -> None:
    if timeout is not None and not (isinstance(timeout, Real) and float(timeout) >= 0):
        raise ValueError(
            f"`timeout={timeout!r}` is not valid. Give seconds from 0, or None for no limit."
        )


def check_keep_originals(keep_originals: object) -> None:
    check_choice("keep_originals", keep_originals, (None, True, False, *ROUNDINGS))


def check_fit_at(fit_at: int) -> None:
    if not is_count(fit_at) or fit_at < LEAST_ROWS:
        raise ValueError(f"`fit_at={fit_at!r}` is not valid. Give a count from {LEAST_ROWS}.")
