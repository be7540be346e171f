"""Read a text file in chunks of whole lines."""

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

from quadpca.files.limits import MOST_LINE_CHARACTERS

# Large enough to hide Arrow's fixed cost for each column, and small enough to stay in cache.
CHUNK_BYTES = 2**22
_GZIP_MAGIC = b"\x1f\x8b"
_MOST_QUOTED_BYTES = 2**20  # a quote that stays open for longer is taken to be a stray one


@dataclass(frozen=True)
class Chunk:
    """Consecutive lines of a file."""

    text: bytes  # UTF-8, and every line ends in \n
    first_line: int  # counting from 1

    @cached_property
    def n_lines(self) -> int:
        return int(np.count_nonzero(np.frombuffer(self.text, np.uint8) == ord("\n")))

    @cached_property
    def lines(self) -> list[bytes]:
        return self.text.split(b"\n")[:-1]


@contextmanager
def open_text(path: Path, encoding: str) -> Iterator[TextIO]:
    """Open a text file that may be gzipped."""
    try:
        with open(path, "rb") as raw:
            # The ending proves nothing: a .gz served with Content-Encoding arrives unpacked.
            binary = gzip.open(raw) if raw.peek(2).startswith(_GZIP_MAGIC) else raw  # noqa: SIM115
            with io.TextIOWrapper(binary, encoding) as file:
                yield file
    except (UnicodeError, LookupError) as error:
        raise ValueError(
            f"it is not text in the encoding {encoding} ({error}). Save it as UTF-8, or name its "
            'encoding, such as `encoding="utf-16"` or `encoding="cp1252"`.'
        ) from None


def read_chunks(
    path: Path, encoding: str, size: int = CHUNK_BYTES, first_line: int = 1, quoted: bool = False
) -> Generator[Chunk, None, None]:
    """Yield chunks of about `size` bytes. If `quoted`, none ends inside a pair of quotes."""
    with open_text(path, encoding) as file:
        next(islice(file, first_line - 1, first_line - 1), None)  # skips the earlier lines
        while text := file.read(size):
            parts = [text, _rest_of_line(file, len(text) - text.rfind("\n"))]
            quotes = sum(part.count('"') for part in parts if quoted and '"' in part)
            room = _MOST_QUOTED_BYTES
            while quotes % 2 and room > 0 and parts[-1]:
                parts.append(_rest_of_line(file, 0))
                quotes += parts[-1].count('"')
                room -= len(parts[-1])
            text = "".join(parts)
            chunk = Chunk((text if text.endswith("\n") else text + "\n").encode(), first_line)
            first_line += chunk.n_lines
            yield chunk


def _rest_of_line(file: TextIO, already_read: int) -> str:
    rest = file.readline(MOST_LINE_CHARACTERS)
    if already_read + len(rest) >= MOST_LINE_CHARACTERS:
        raise ValueError(
            f"it has a line past the limit of {MOST_LINE_CHARACTERS:,} characters. "
            "Save rows this wide as .npy."
        )
    return rest
