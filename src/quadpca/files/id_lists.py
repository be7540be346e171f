"""Read a list of ids, from a text file with one on each line or from a .npy array."""

import re
from pathlib import Path
from typing import Any

from quadpca.files.npy import map_npy
from quadpca.files.tables.text import open_text
from quadpca.files.writing import unescape_formula

_INTEGER = re.compile(r"([-+]?\d+)(\.0*)?")
_QUOTED = re.compile(r'"((?:[^"]|"")+)"')


def read_ids(path: Path, integers: bool, encoding: str) -> Any:
    """Return the ids, skipping padding, blank lines, and any heading above `integers`."""
    if path.suffix.lower() == ".npy":
        return map_npy(path)
    ids: list[int | str] = []
    try:
        with open_text(path, encoding) as file:
            for number, line in enumerate(file, 1):
                text = line.strip(" \t\n")
                if quoted := _QUOTED.fullmatch(text):  # an unpaired quote is part of the id
                    text = quoted[1].replace('""', '"')
                text = unescape_formula(text)
                if integer := integers and _INTEGER.fullmatch(text.strip()):
                    ids.append(int(integer[1]))
                elif text and not integers:
                    ids.append(text)
                elif text and (ids or text[0].isdigit()):
                    raise ValueError(
                        f"line {number} is {text[:40]!r}, and this index's ids are integers. "
                        "Give one id to a line, and nothing else."
                    )
    except ValueError as error:
        raise ValueError(f"Cannot read {path}: {error}") from None
    return ids
