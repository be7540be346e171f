"""A saved model as `encode` and `decode` need it, without scikit-learn's second of start-up."""

from collections.abc import Iterator
from pathlib import Path

from quadpca._core.progress import track
from quadpca._core.rows import Rows, spans
from quadpca._core.types import Array, Matrix
from quadpca.files.model_file import ModelFile, read_model
from quadpca.models.guard import GAINS, gain_levels
from quadpca.models.manifold import Manifold

_PART_VALUES = 2**24


class ScoreCoder:
    def __init__(self, file: ModelFile) -> None:
        self.fingerprint, self.d = file.fingerprint, file.state["n_features"]
        self._manifold = Manifold.from_state(file.state["manifold"])

    def encode(self, values: Matrix, name: str) -> Iterator[dict[str, Array]]:
        if values.shape[1] != self.d:
            raise ValueError(
                f"{name} has {values.shape[1]} columns, but the model was fitted on {self.d}. "
                "Give the columns that it was fitted on."
            )
        for span in self._parts(values.shape[0], "encode"):
            T, gains = self._manifold.encode(Rows(values[span], name=name, first=span.start))
            yield {"scores": T, "gain": gain_levels(gains)}

    def decode(self, records: Array) -> Iterator[Array]:
        for span in self._parts(len(records), "decode"):
            scores = Rows(records["scores"][span], name="The codes file", first=span.start)
            yield self._manifold.decode(scores, GAINS[records["gain"][span]])

    def _parts(self, n: int, label: str) -> Iterator[slice]:
        parts = spans(n, _PART_VALUES // self.d + 1)
        yield from track(parts, label, len(parts))


def open_coder(path: Path) -> ScoreCoder:
    file = read_model(path)
    if file.kind != "QuadraticPCA":
        raise ValueError(f"{path} is a {file.kind}, which has no codes. Use `quadpca fit`'s model.")
    return ScoreCoder(file)
