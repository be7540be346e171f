"""Open a model for `encode` and `decode`, without the second that scikit-learn takes to import."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from quadpca._data.dask_arrays import is_dask
from quadpca._data.progress import track
from quadpca._data.rows import Rows, has_gaps, spans
from quadpca._data.types import Array
from quadpca._format.model_file import ModelFile, read_model
from quadpca._format.schema import from_record
from quadpca.files.vectors import batch_rows

_Convert = Callable[[Rows], Array]


@dataclass
class GapCounts:
    """The gaps in the columns that a model uses."""

    estimated: int = 0  # cells, in the rows that have a reading
    empty_rows: int = 0


@dataclass(frozen=True)
class Coder:
    """A model of either kind. Codes are a codec's bytes, or scores and then a column of gains.

    A row without any reading has NaN for every score, and is decoded as NaN. A codec refuses gaps.
    """

    fingerprint: str
    d: int
    names: list[str] | None
    encode: _Convert
    decode: _Convert
    gaps: GapCounts  # in the rows that have been encoded so far

    def stream(self, function: _Convert, rows: Rows, label: str) -> Iterator[Array]:
        """Apply `function` batch by batch. A Dask batch spans many chunks, to keep workers busy."""
        parts = spans(rows.n, batch_rows(self.d) * (32 if is_dask(rows.source) else 1))
        return (function(rows.window(span)) for span in track(parts, label, len(parts)))


def open_coder(path: Path) -> Coder:
    file = read_model(path)
    if file.kind not in ("QuadraticPCA", "Codec"):
        raise ValueError(f"{path} is a {file.kind}, which has no codes. Use `quadpca fit`'s model.")
    functions = _codec_functions(file) if file.kind == "Codec" else _quadratic_functions(file)
    return Coder(
        file.fingerprint, file.state["n_features"], file.state["feature_names"], *functions
    )


def _codec_functions(file: ModelFile) -> tuple[_Convert, _Convert, GapCounts]:
    from quadpca.codec.fitted import FittedCodec

    codec = FittedCodec.from_file(file)

    def decode(codes: Rows) -> Array:
        values = codes.read()
        if not np.array_equal(values, np.clip(np.rint(values), 0, 255)):
            raise ValueError("The codes are not all bytes, so the file was changed. Encode again.")
        return codec.decode(values.astype(np.uint8))

    return codec.encode, decode, GapCounts()


def _quadratic_functions(file: ModelFile) -> tuple[_Convert, _Convert, GapCounts]:
    from quadpca.quadratic.autoencoder import Autoencoder

    model = from_record(Autoencoder, file.state)
    counts = GapCounts()

    def encode(rows: Rows) -> Array:
        rows = replace(rows, allow_nan=True)
        scores, gains = model.encode(rows)
        used = model.columns.rows(rows)
        gaps = np.concatenate(list(used.map(lambda X: np.isnan(X).sum(axis=1))))
        empty = gaps == used.d
        counts.estimated += int(gaps[~empty].sum())
        counts.empty_rows += int(empty.sum())
        scores[empty], gains[empty] = np.nan, 0
        return np.column_stack([scores, gains])

    def decode(codes: Rows) -> Array:
        values = replace(codes, allow_nan=True).read().copy()
        if codes.d != model.manifold.subspace.q + 1:
            raise ValueError("The codes have gained or lost a column. Encode again.")
        empty = np.flatnonzero(np.isnan(values[:, :-1]).all(axis=1))
        values[empty] = 0
        if has_gaps(values):
            row = codes.first + np.isnan(values).any(axis=1).argmax()
            raise ValueError(
                f"Row {row} of {codes.name} (counting from 0) has lost part of its code. "
                "Encode again."
            )
        rows = model.decode(Rows(values[:, :-1]), values[:, -1])
        rows[empty] = np.nan
        return rows

    return encode, decode, counts
