"""Fit a codec for an index, and judge how well rows suit the codec that an index has."""

import math
import warnings
from dataclasses import replace

import numpy as np

from quadpca._data.rows import Rows
from quadpca._data.types import FLOAT64, Array
from quadpca._linalg.subspace import squared_norms, unit_rows
from quadpca.codec.fitted import FittedCodec
from quadpca.codec.settings import LEAST_ROWS, CodecSettings
from quadpca.codec.sizes import LONG_CODE_BYTES
from quadpca.index.snapshot import Snapshot

SAMPLE_ROWS = 256  # that are compared to tell whether given rows are an index's originals
# A row does not suit a codec if its error is over this many times the held-out error. Under a
# 48-byte codec of WordNet, that holds for 3% of WordNet's rows and for 93% of Banking77's.
_POOR = 1.5
# Axes are stored in float16, which loses up to this share of the variance. The held-out error does
# not count that.
_AXES_ROUNDING = 3e-7
_REMEMBERED_ROWS = 50  # enough that a few odd rows, added one at a time, raise no warning
# The share of a sample that may fail to match, since a few rows may have been replaced in the index
# after the file of originals was written.
_MOST_MISMATCHES = 0.02
_COPY_ERROR = 0.01  # of a row's largest value: a copy in 16 bits, or in text, is within this
# Another machine, or such a copy, may give a row another code, whose error is within this factor.
_NEW_CODE_SLACK = 1.1


def fit_for_corpus(
    settings: CodecSettings, rows: Rows, names: list[str] | None, has_originals: bool
) -> FittedCodec:
    """A codec fitted to these rows, with the model that best suits an index of them.

    Without originals, that is the one with the least error for the total of its bytes and the
    codes'. With them, codes only pick the rows to rerank, and the model's bytes hardly count. So it
    has all the clusters that the rows support, and long codes go without codebooks or the
    quadratic, which would slow a search more than they shorten its short list.

    A `max_model_bytes` in the settings overrides all that, and a `max_codebooks` the last part.
    """
    if rows.n < LEAST_ROWS:
        raise ValueError(
            f"X has {rows.n} rows, and an index's codec needs at least {LEAST_ROWS}. Give more."
        )
    if settings.max_model_bytes:
        return FittedCodec.fit(settings, rows, names)
    if not has_originals:
        return FittedCodec.fit(settings, rows, names, corpus_size=rows.n)
    settings.check(rows.d)
    if settings.max_codebooks is not None or settings.bytes_for(rows.d) < LONG_CODE_BYTES:
        return FittedCodec.fit(settings, rows, names)
    lean = replace(settings, max_codebooks=0, quadratic=False)
    return replace(FittedCodec.fit(lean, rows, names), settings=settings.storable())


def are_unsuited(codec: FittedCodec, codes: Array, errors: Array) -> Array:
    """A mask of the rows that lie outside the codec's range, or have far over its usual error."""
    header = codec.scheme.header
    headers = header.read(codes)
    outside = header.clusters[headers] == header.n_clusters
    return (outside | (errors > _POOR * _usual_error(codec))) & (headers != header.zero)


def with_suitability(snapshot: Snapshot, n_rows: int, n_unsuited: int) -> Snapshot:
    """The snapshot with its running share of unsuited rows updated for rows just added.

    Warns if most of the latest rows are unsuited, unless the index will mend that by a new fit.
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
    """Whether X holds the rows that were stored under these ids, or close copies of them."""
    if snapshot.scheme is None:
        kept = snapshot.originals_of(ids)
        mismatches = np.abs(X - kept).max(axis=1) > _COPY_ERROR * np.abs(kept).max(axis=1)
        return bool(mismatches.mean() <= _MOST_MISMATCHES)

    # A row's own code is nearer to it than an average row is, and another row's code is farther.
    codec = snapshot.fitted_codec
    decoded = codec.decode(snapshot.codes_of(ids))
    errors = _errors(codec, X, decoded)
    averages = snapshot.scheme.frame.mean, decoded.mean(axis=0)
    nearest_average = np.minimum(*(_errors(codec, X, average) for average in averages))
    mismatches = errors > np.maximum(nearest_average, _usual_error(codec))
    if mismatches.mean() > _MOST_MISMATCHES:
        # Rows that are near copies of each other fail that test, since their average is nearer
        # still. So a row also passes if its stored code is about as good as a new one.
        mismatches &= errors > _NEW_CODE_SLACK * _errors(codec, X, codec.decode(codec.encode(X)))
    return bool(mismatches.mean() <= _MOST_MISMATCHES)


def _errors(codec: FittedCodec, X: Array, estimates: Array) -> Array:
    """The rows' squared errors in the frame's unit, in which familiar rows cannot overflow."""
    frame, X = codec.scheme.frame, X.astype(FLOAT64)
    if frame.metric == "cosine":
        X = unit_rows(X)[0]
    with np.errstate(over="ignore"):
        return squared_norms((X - estimates) / frame.unit)


def _usual_error(codec: FittedCodec) -> float:
    """The squared error of a familiar row, in the frame's unit."""
    return codec.relative_error + _AXES_ROUNDING
