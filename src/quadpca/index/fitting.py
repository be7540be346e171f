"""How a codec is fitted for an index, and how well its codes answer to rows."""

import copy
import math
import warnings
from dataclasses import replace

import numpy as np

from quadpca._data.inputs import Input, as_rows
from quadpca._data.rows import Rows
from quadpca._data.types import FLOAT64, Array
from quadpca._linalg.subspace import squared_norms, unit_rows
from quadpca.codec.codec import Codec
from quadpca.index.snapshot import Snapshot

SAMPLE_ROWS = 256
_POOR = 1.5  # times the held-out error
_REMEMBERED_ROWS = 50  # enough that a few odd rows, added one at a time, raise no warning
_MOST_STRANGERS = 0.02


def fit_for_corpus(codec: Codec, X: Input, n_stored: int | None = None) -> Codec:
    """A copy of `codec` fitted to X, with the model that is best for storing `n_stored` rows.

    By default those are the rows of X. The codec's own `max_model_bytes` has the last word.
    """
    corpus_size = None if codec.max_model_bytes else n_stored or as_rows(X).n
    return copy.copy(codec).fit(X, corpus_size=corpus_size)


def with_suitability(snapshot: Snapshot, rows: Rows, ids: Array) -> Snapshot:
    """Note how well rows just added suit the codec, and warn if most of the latest do not."""
    picks = rows.sample_numbers(SAMPLE_ROWS)
    codes, header = snapshot.codes_of(ids[picks]), snapshot.codec.scheme.header
    headers = header.read(codes)
    outside = (header.clusters[headers] == header.n_clusters) & (headers != header.zero)
    errors, _, usual = _errors(snapshot.codec, codes, rows.take(picks))
    share = float(np.mean(outside | (errors > _POOR * usual)))
    remembered = math.exp(-rows.n / _REMEMBERED_ROWS)
    unsuited = remembered * snapshot.unsuited + (1 - remembered) * share
    if min(share, unsuited) > 0.5:
        originals = "" if snapshot.keep_originals else "originals, Codec(...)"
        warnings.warn(
            "Most of the latest rows do not suit this index's codec: they lie outside the range "
            f"that it was fitted on, or have over {_POOR} times its usual error. They are stored, "
            f"but are found less surely or more slowly. Refit with index.rebuild({originals}).",
            stacklevel=4,
        )
    return replace(snapshot, unsuited=round(unsuited, 6))


def are_originals(snapshot: Snapshot, ids: Array, X: Array) -> bool:
    """Whether X holds the rows that were coded under these ids.

    A row's own code brings it nearer than the mean does, however coarse the code or odd the row.
    Another row's code takes it farther away.
    """
    if snapshot.scheme is None:
        assert snapshot.kept is not None
        kept = snapshot.kept.matrix[snapshot.slots_of(ids)]
        # Loosely, as a copy in float16 or in text will do.
        strangers = np.abs(X - kept).max(axis=1) > 0.01 * np.abs(kept).max(axis=1)
        return bool(np.mean(strangers) <= _MOST_STRANGERS)
    errors, from_mean, usual = _errors(snapshot.codec, snapshot.codes_of(ids), X)
    return bool(np.mean(errors > np.maximum(1.05 * from_mean, usual)) <= _MOST_STRANGERS)


def _errors(codec: Codec, codes: Array, X: Array) -> tuple[Array, Array, float]:
    """Squared distances of rows from their codes and from the mean, and the held-out error.

    They are in the codec's own unit, in which no square overflows.
    """
    frame, X = codec.scheme.frame, X.astype(FLOAT64)
    if frame.metric == "cosine":
        X = unit_rows(X)[0]
    with np.errstate(over="ignore"):
        errors = squared_norms((X - codec.decode(codes)) / frame.unit)
        from_mean = squared_norms((X - frame.mean) / frame.unit)
    return errors, from_mean, max(codec.held_out_error_ / frame.unit / frame.unit, 1e-9)
