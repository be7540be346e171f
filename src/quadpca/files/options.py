"""What a user can say about a file, and the limits on what a file may claim."""

import math
import shutil
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from quadpca._data.types import DType

MOST_COLUMNS = 2**24  # of a binary file
MOST_TABLE_COLUMNS = 2**17
MOST_LINE_BYTES = 2**24
MOST_VALUES = 2**44
USUAL_KEYS = ("train", "X", "embeddings", "embedding", "vectors", "vector", "emb")


@dataclass(frozen=True)
class Options:
    """See `read_vectors`."""

    columns: str | Sequence[str | int] | None = None
    id_column: str | int | None = None
    header: bool | None = None
    transpose: bool = False
    key: str | None = None
    delimiter: str | None = None
    decimal: str | None = None
    encoding: str = "utf-8-sig"
    expected: Sequence[str] | None = None


def check_array(shape: tuple[int, ...], dtype: DType) -> None:
    """Refuse what is not a matrix of numbers, or is past the limits, before any of it is read."""
    if dtype.kind not in "fiub" or len(shape) not in (1, 2):
        raise ValueError(
            f"it holds an array of shape {shape} and type {dtype}. "
            "Give real numbers, with one vector to a row."
        )
    if min(shape) < 0 or not 0 < shape[-1] <= MOST_COLUMNS or math.prod(shape) > MOST_VALUES:
        raise ValueError(
            f"it claims the shape {shape}, and the limits are 1 to {MOST_COLUMNS:,} columns and "
            f"{MOST_VALUES:,} values. Check that it is whole and that its ending names its format."
        )


def check_unpacked_size(n_bytes: int) -> None:
    free = shutil.disk_usage(tempfile.gettempdir()).free
    if n_bytes > free:
        raise ValueError(
            f"it claims to unpack to {n_bytes / 1e9:,.1f} GB, and the temporary folder has "
            f"{free / 1e9:,.1f} GB free. Point TMPDIR at a larger disk, or save it as .npy."
        )


def choose_key(candidates: Iterable[str], key: str | None, usual: Sequence[str] = ()) -> str:
    """The one array or sheet to read."""
    names = list(candidates)
    if key is None:
        likely = names if len(names) == 1 else [name for name in names if name in usual]
        if len(likely) == 1:
            return likely[0]
    elif key in names:
        return key
    cause = "has no single candidate" if key is None else f"has nothing named {key!r}"
    raise ValueError(f"it {cause}; it holds {names[:20]}. Choose one with --key.")


def suffix_of(path: Path) -> str:
    """In lower case, and looking past .gz."""
    return Path(path.name.lower().removesuffix(".gz")).suffix
