"""How a codec is fitted for an index, and how well its codes answer to rows."""

import math
import warnings
from dataclasses import replace

import numpy as np

from quadpca._data.rows import Rows
from quadpca._data.types import FLOAT64, Array
from quadpca._linalg.subspace import squared_norms, unit_rows
from quadpca.codec.fitted import FittedCodec
from quadpca.codec.settings import LEAST_ROWS, CodecSettings
from quadpca.index.snapshot import Snapshot

SAMPLE_ROWS = 256
# Times the held-out error. At 48 bytes, 3% of WordNet's rows exceed it, and 93% of Banking77's.
_POOR = 1.5
# Axes are stored in float16, which loses about 1e-7 of the variance; held-out error leaves it out.
_AXES_ROUNDING = 3e-7
_REMEMBERED_ROWS = 50  # enough that a few odd rows, added one at a time, raise no warning
_MOST_STRANGERS = 0.02  # of a sample: a few rows may have been replaced since the file was written
_COPY_ERROR = 0.01  # so that a copy in 16 bits, or in text, will do
_NEW_CODE_SLACK = 1.1  # another machine, or such a copy, gives another code of like error


def fit_for_corpus(settings: CodecSettings, rows: Rows, names: list[str] | None) -> FittedCodec:
    """A codec fitted to these rows, with the size of model that is best for storing them.

    If the settings have a `max_model_bytes`, that decides the size instead.
    """
    if rows.n < LEAST_ROWS:
        raise ValueError(
            f"X has {rows.n} rows, and an index's codec needs at least {LEAST_ROWS}. Give more."
        )
    return FittedCodec.fit(settings, rows, names, None if settings.max_model_bytes else rows.n)


def are_unsuited(codec: FittedCodec, codes: Array, errors: Array) -> Array:
    """Which rows lie outside the codec's range, or have far more than its usual squared error."""
    header = codec.scheme.header
    headers = header.read(codes)
    outside = header.clusters[headers] == header.n_clusters
    return (outside | (errors > _POOR * _usual_error(codec))) & (headers != header.zero)


def with_suitability(snapshot: Snapshot, n_rows: int, n_unsuited: int) -> Snapshot:
    """Note how well rows just added suit the codec.

    Warn if most of the latest do not, unless the index will mend that by fitting again.
    """
    share, remembered = n_unsuited / n_rows, math.exp(-n_rows / _REMEMBERED_ROWS)
    unsuited = remembered * snapshot.unsuited_share + (1 - remembered) * share
    if min(share, unsuited) > 0.5 and snapshot.unsuited_at_fit is None:
        originals = "" if snapshot.keep_originals else "originals, Codec(...)"
        warnings.warn(
            "Most of the latest rows do not suit this index's codec: they lie outside the range "
            f"that it was fitted on, or have over {_POOR} times its usual error. They are stored, "
            f"but are found less surely or more slowly. Refit with index.rebuild({originals}).",
            stacklevel=5,
        )
    return replace(snapshot, unsuited_share=round(unsuited, 6))


def are_originals(snapshot: Snapshot, ids: Array, X: Array) -> bool:
    """Whether X holds the rows that were stored under these ids."""
    if snapshot.scheme is None:
        kept = snapshot.originals_of(ids)
        strangers = np.abs(X - kept).max(axis=1) > _COPY_ERROR * np.abs(kept).max(axis=1)
        return bool(strangers.mean() <= _MOST_STRANGERS)

    # A row's own code is nearer to it than an average row is, and another row's code is farther.
    codec = snapshot.fitted_codec
    decoded = codec.decode(snapshot.codes_of(ids))
    errors = _errors(codec, X, decoded)
    averages = snapshot.scheme.frame.mean, decoded.mean(axis=0)
    nearest_average = np.minimum(*(_errors(codec, X, average) for average in averages))
    strangers = errors > np.maximum(nearest_average, _usual_error(codec))
    if strangers.mean() > _MOST_STRANGERS:  # but near copies are nearer to their average still
        strangers &= errors > _NEW_CODE_SLACK * _errors(codec, X, codec.decode(codec.encode(X)))
    return bool(strangers.mean() <= _MOST_STRANGERS)


def _errors(codec: FittedCodec, X: Array, estimates: Array) -> Array:
    """Squared distances in the codec's own unit, in which those of its rows cannot overflow."""
    frame, X = codec.scheme.frame, X.astype(FLOAT64)
    if frame.metric == "cosine":
        X = unit_rows(X)[0]
    with np.errstate(over="ignore"):
        return squared_norms((X - estimates) / frame.unit)


def _usual_error(codec: FittedCodec) -> float:
    """In the same unit, and with rounding."""
    return codec.relative_error + _AXES_ROUNDING
