"""A saved model as `encode` and `decode` need it, without scikit-learn's second of start-up."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from quadpca._data.dask_arrays import is_dask
from quadpca._data.progress import track
from quadpca._data.rows import Rows, spans
from quadpca._data.types import Array
from quadpca._format.model_file import ModelFile, read_model
from quadpca._format.schema import from_record

_PART_VALUES = 2**23


@dataclass(frozen=True)
class Coder:
    """Codes are a codec's bytes, or scores with the gain as a last column."""

    fingerprint: str
    d: int
    names: list[str] | None
    encode: Callable[[Rows], Array]
    decode: Callable[[Rows], Array]

    def stream(self, function: Callable[[Rows], Array], rows: Rows, label: str) -> Iterator[Array]:
        parts = spans(rows.n, _PART_VALUES // self.d * (32 if is_dask(rows.source) else 1) + 1)
        return (function(rows.window(span)) for span in track(parts, label, len(parts)))


def open_coder(path: Path) -> Coder:
    file = read_model(path)
    if file.kind not in ("QuadraticPCA", "Codec"):
        raise ValueError(f"{path} is a {file.kind}, which has no codes. Use `quadpca fit`'s model.")
    functions = _bytes(file) if file.kind == "Codec" else _scores(file)
    return Coder(
        file.fingerprint, file.state["n_features"], file.state["feature_names"], *functions
    )


def _bytes(file: ModelFile) -> tuple[Callable[[Rows], Array], Callable[[Rows], Array]]:
    from quadpca.codec.fitted import FittedCodec

    codec = FittedCodec.from_file(file)

    def decode(codes: Rows) -> Array:
        values = codes.read()
        if not np.array_equal(values, np.clip(np.rint(values), 0, 255)):
            raise ValueError("The codes are not all bytes, so the file was changed. Encode again.")
        return codec.decode(values.astype(np.uint8))

    return codec.encode, decode


def _scores(file: ModelFile) -> tuple[Callable[[Rows], Array], Callable[[Rows], Array]]:
    from quadpca.quadratic.autoencoder import Autoencoder

    model = from_record(Autoencoder, file.state)

    def decode(codes: Rows) -> Array:
        values = codes.read()
        if codes.d != model.manifold.subspace.q + 1:
            raise ValueError("The codes have gained or lost a column. Encode again.")
        return model.decode(Rows(values[:, :-1]), values[:, -1])

    return lambda rows: np.column_stack(model.encode(replace(rows, allow_nan=True))), decode
