"""The limits on what a file may claim, checked before it is read. docs/commands.md lists them."""

import math
import shutil
import tempfile

from quadpca._data.types import DType

# A damaged header, or a file with the wrong ending, can claim any size. These lie far beyond real
# data, and stop such a file before it exhausts memory.
MOST_ARRAY_COLUMNS = 2**24
MOST_VALUES = 2**44
MOST_LINE_CHARACTERS = 2**24
MOST_TABLE_COLUMNS = 2**17  # each takes Python objects of its own, so wider tables are very slow
MOST_COMMENT_LINES = 2000  # above a table; they are all parsed, once for each possible delimiter


def check_table_width(width: int) -> None:
    if width > MOST_TABLE_COLUMNS:
        raise ValueError(
            f"it has {width:,} columns, and the limit for a table is {MOST_TABLE_COLUMNS:,}. "
            "Use a list column, or .npy."
        )


def check_array(shape: tuple[int, ...], dtype: DType) -> None:
    """Refuse an array that is not a vector or a matrix of real numbers, or is past the limits."""
    if dtype.kind not in "fiub" or len(shape) not in (1, 2):
        raise ValueError(
            f"it holds an array of shape {shape} and type {dtype}. "
            "Give real numbers, with one vector to a row."
        )
    if min(shape) < 0 or not 0 < shape[-1] <= MOST_ARRAY_COLUMNS or math.prod(shape) > MOST_VALUES:
        raise ValueError(
            f"it claims the shape {shape}, and the limits are 1 to {MOST_ARRAY_COLUMNS:,} columns "
            f"and {MOST_VALUES:,} values. Check that it is whole and that its ending names its "
            "format."
        )


def check_unpacked_size(n_bytes: int) -> None:
    """Refuse a compressed file whose rows would not fit in the temporary folder."""
    free = shutil.disk_usage(tempfile.gettempdir()).free
    if n_bytes > free:
        raise ValueError(
            f"it claims to unpack to {n_bytes / 1e9:,.1f} GB, and the temporary folder has "
            f"{free / 1e9:,.1f} GB free. Point TMPDIR at a larger disk, or save it as .npy."
        )
