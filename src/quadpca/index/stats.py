"""The result of `Index.stats`."""

from dataclasses import dataclass
from typing import Self

from quadpca.index.snapshot import Snapshot


@dataclass(frozen=True)
class IndexStats:
    """Counts of an index's rows, from `Index.stats`.

    Attributes
    ----------
    live_rows : int
        The rows that a search can find.
    dead_rows : int
        Deleted or replaced rows that still take space.
    unsuited_rows : int
        Live rows that lie outside the codec's range, or have over 1.5 times its held-out error.
        Some always do: 3% to 17% of rows like those that it was fitted on.
    is_coded : bool
        False while the index has no fitted codec, and is searched exactly.
    originals_type : str or None
        The type of the kept originals, such as "float32", "uint8" or "scaled int8".
    originals_bytes : int
        The size of the kept originals, including those of dead rows.
    """

    live_rows: int
    dead_rows: int
    unsuited_rows: int
    is_coded: bool
    originals_type: str | None
    originals_bytes: int

    @classmethod
    def of(cls, snapshot: Snapshot) -> Self:
        originals = snapshot.originals
        return cls(
            live_rows=len(snapshot),
            dead_rows=snapshot.n_dead,
            unsuited_rows=snapshot.n_unsuited,
            is_coded=snapshot.scheme is not None,
            originals_type=None if originals is None else originals.row_type.name,
            originals_bytes=0 if originals is None else originals.matrix.nbytes,
        )
