"""Tell what a cell of text holds: a gap, a number, a list, a status word or another word."""

from collections.abc import Sequence
from contextlib import suppress
from enum import IntEnum
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from quadpca._data.types import Array

GAPS = ("", "na", "nan", "n/a", "#n/a", "null", "none", "?", "\\n", "<na>")
NUMBER = r"[-+−]?((\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+|d[-+]\d+)?|inf(inity)?)"  # D is Fortran's E
# Python prints a vector as array([0.1], dtype=float32), or its items as [np.float64(0.1)].
CALL = r"(array|tensor|np\.\w+)\("
END_OF_CALL = r"(,\s+\w+=[^\[\]]*)?\)"
_ITEMS = rf"(\s|,|nan|null|none|{CALL}|\))*[-+.]*(\d|inf)([-+.,\de\s)]|nan|null|none|inf|{CALL})*"
# A tuple needs five items to count as a vector. Shorter ones are coordinates, colours or boxes.
_TUPLE = rf"\(({_ITEMS},){{4}}{_ITEMS}\)"
# A list that ends in "..." matches too, so that it is refused rather than taken for a label.
LIST = rf"({CALL})?[\[{{]+{_ITEMS}([\]}}]+({END_OF_CALL})?|\.\.\.)|{_TUPLE}"
DATE = r"(\d{1,4}[-/.](\d\d?|[a-z]{3})[-/.]\d{1,4}|\d\d?:\d\d).*"
# What loggers and spreadsheets write for a failed reading. It is never a name or a unit.
STATUS = (
    r"no (data|sample|value|result)|bad( .*)?|.*(error|fail(ed|ure)?|timeout)|err|off(line)?|"
    r"shutdown|missing|invalid|(over|under) ?range|n\.?d\.?|#[a-z/0]+[!?]"
)
# Formatted numbers, such as "12%", "1,234.5" and "3.2 kg". They are refused, not taken for labels.
AMOUNT = (
    r"[(<>]?[-+−]?[$€£]? ?(\d+|\d{1,3}([.,' \xa0\x{202f}]\d{3})+)"
    r"([.,]\d+(e[-+]?\d+| ?[a-z°µ/]{1,5})?)?[ \xa0]?[%$€£)-]?"
)


class CellKind(IntEnum):
    GAP, NUMBER, LIST, STATUS, WORD = range(5)


def classify(cells: Any, na: Sequence[str]) -> Array:
    """Return the `CellKind` of each cell. A number may have either decimal mark."""
    tests = [matches(cells, pattern) for pattern in (NUMBER, LIST, STATUS)]
    return np.select([_is_gap(cells, na), *tests], list(CellKind)[:-1], CellKind.WORD)


def count_kinds(kinds: Array) -> list[int]:
    """Return how many cells there are of each `CellKind`, in that order."""
    return np.bincount(kinds, minlength=len(CellKind)).tolist()


def parse_numbers(cells: Any, decimal: str, na: Sequence[str]) -> tuple[Array, Array]:
    """Return the cells as floats, and a mask of the words among them. Gaps and words become NaN.

    The quickest way is tried first: plain numbers, then numbers and gaps, then anything.
    """
    no_words = np.zeros(len(cells), bool)
    with suppress(pa.ArrowInvalid):
        if decimal == ".":
            return _cast_to_floats(cells), no_words
    text = pc.if_else(_is_gap(cells, na), None, pc.utf8_trim_whitespace(cells))
    if decimal == ",":  # a point then marks thousands, so it must not parse as a decimal mark
        text = pc.replace_substring(pc.replace_substring(text, ".", "?"), ",", ".")
    with suppress(pa.ArrowInvalid):
        return _cast_to_floats(text), no_words
    is_word = np.asarray(text.is_valid()) & ~matches(text, NUMBER.replace(",", ""))
    text = pc.replace_substring(pc.if_else(is_word, None, text), "−", "-")
    return _cast_to_floats(pc.replace_substring_regex(text, "[dD]", "e")), is_word


def matches(cells: Any, pattern: str) -> Array:
    """Return a mask of the cells that match the pattern in full, ignoring case and padding."""
    if pa.types.is_floating(cells.type):  # a column that was parsed straight to floats
        return np.zeros(len(cells), bool)
    mask = pc.match_substring_regex(cells, rf"^\s*({pattern})\s*$", ignore_case=True)
    return np.asarray(mask.fill_null(False))


def _is_gap(cells: Any, na: Sequence[str]) -> Array:
    gaps = pa.array([None, *GAPS, *(word.strip().lower() for word in na)], cells.type)
    return np.asarray(pc.is_in(pc.utf8_lower(pc.utf8_trim_whitespace(cells)), gaps))


def _cast_to_floats(cells: Any) -> Array:
    # Arrow goes through every cell even after one has failed, and is slow on words. Trying a few
    # cells first lets a column of words fail at once.
    cells[:16].cast(pa.float64())
    return np.asarray(cells.cast(pa.float64()))
