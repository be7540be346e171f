"""Check an index's settings as soon as they are given, so that no later write fails on them."""

import copy
from numbers import Real

from quadpca._data.checks import check_choice, check_seed, is_count
from quadpca.codec.fitted import FittedCodec
from quadpca.codec.settings import LEAST_ROWS, MOST_COLUMNS, CodecSettings
from quadpca.index.row_types import ROUNDINGS


def own_codec(codec: object) -> FittedCodec | CodecSettings:
    """Return a `Codec`'s fit, or else its settings. Later changes to it cannot affect these."""
    from quadpca.codec.codec import Codec  # it imports scikit-learn, which a search does not need

    if not isinstance(codec, Codec):
        example = codec if is_count(codec) else 48
        raise ValueError(
            f"`codec={codec!r}` is not valid. Give a Codec, such as Codec({example}) for "
            f"{example} bytes a row. quadpca.load reads one from a file."
        )
    if codec.__sklearn_is_fitted__():
        return codec._fitted
    codec._settings.check(MOST_COLUMNS)  # the first rows will show the true width
    if codec.random_state is not None:
        check_seed(copy.deepcopy(codec.random_state))  # a copy, as this draws from a generator
    return copy.deepcopy(codec._settings)


def check_timeout(timeout: object) -> None:
    if timeout is not None and not (isinstance(timeout, Real) and float(timeout) >= 0):
        raise ValueError(
            f"`timeout={timeout!r}` is not valid. Give seconds from 0, or None for no limit."
        )


def check_settings(timeout: object, keep_originals: object, fit_at: int) -> None:
    check_timeout(timeout)
    check_choice("keep_originals", keep_originals, (None, True, False, *ROUNDINGS))
    if not is_count(fit_at) or fit_at < LEAST_ROWS:
        raise ValueError(f"`fit_at={fit_at!r}` is not valid. Give a count from {LEAST_ROWS}.")
