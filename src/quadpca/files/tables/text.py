"""A text file in runs of whole lines."""

import gzip
import io
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import TextIO

import numpy as np

from quadpca.files.options import MOST_LINE_BYTES

# Arrow's cost for each column of a chunk is small beside this much text, and a chunk with its
# cells still stays in cache.
CHUNK_BYTES = 2**22
_GZIP_MAGIC = b"\x1f\x8b"
_MOST_QUOTED_BYTES = 2**20  # a quote that is open for longer is taken for a stray one


@dataclass(frozen=True)
class Chunk:
    text: bytes  # UTF-8, and every line ends in \n
    first: int  # the number of its first line, from 1

    @cached_property
    def length(self) -> int:
        return int(np.count_nonzero(np.frombuffer(self.text, np.uint8) == ord("\n")))

    @cached_property
    def lines(self) -> list[bytes]:
        return self.text.split(b"\n")[:-1]


@contextmanager
def open_text(path: Path, encoding: str) -> Iterator[TextIO]:
    try:
        with open(path, "rb") as raw:
            # Not by the ending: a .gz that was served with Content-Encoding arrives unpacked.
            binary = gzip.open(raw) if raw.peek(2).startswith(_GZIP_MAGIC) else raw  # noqa: SIM115
            with io.TextIOWrapper(binary, encoding) as file:
                yield file
    except (UnicodeError, LookupError) as error:
        raise ValueError(
            f"it is not text in the encoding {encoding} ({error}). Save it as UTF-8, or name its "
            'encoding, such as `encoding="utf-16"` or `encoding="cp1252"`.'
        ) from None


def chunks(
    path: Path, encoding: str, size: int = CHUNK_BYTES, first: int = 1, quoted: bool = False
) -> Generator[Chunk, None, None]:
    """From line `first` on. If `quoted`, no chunk ends between a pair of quotes."""
    with open_text(path, encoding) as file:
        next(islice(file, first - 1, first - 1), None)
        while text := file.read(size):
            parts = [text, _rest_of_line(file, len(text) - text.rfind("\n"))]
            quotes = sum(part.count('"') for part in parts if quoted and '"' in part)
            room = _MOST_QUOTED_BYTES
            while quotes % 2 and room > 0 and parts[-1]:
                parts.append(_rest_of_line(file, 0))
                quotes += parts[-1].count('"')
                room -= len(parts[-1])
            text = "".join(parts)
            chunk = Chunk((text if text.endswith("\n") else text + "\n").encode(), first)
            first += chunk.length
            yield chunk


def _rest_of_line(file: TextIO, begun: int) -> str:
    rest = file.readline(MOST_LINE_BYTES)
    if begun + len(rest) >= MOST_LINE_BYTES:
        raise ValueError(
            f"it has a line past the limit of {MOST_LINE_BYTES:,} characters. "
            "Save rows this wide as .npy."
        )
    return rest
