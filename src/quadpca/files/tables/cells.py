"""What a cell of text holds."""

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
# Shorter tuples are places, colours and boxes, which stand beside a table's own values.
_TUPLE = rf"\(({_ITEMS},){{4}}{_ITEMS}\)"
# A list that was cut short for display counts too, so that it is refused and not left out.
LIST = rf"({CALL})?[\[{{]+{_ITEMS}([\]}}]+({END_OF_CALL})?|\.\.\.)|{_TUPLE}"
DATE = r"(\d{1,4}[-/.](\d\d?|[a-z]{3})[-/.]\d{1,4}|\d\d?:\d\d).*"
# What loggers and spreadsheets write for a failed reading. It is never a name or a unit.
STATUS = (
    r"no (data|sample|value|result)|bad( .*)?|.*(error|fail(ed|ure)?|timeout)|err|off(line)?|"
    r"shutdown|missing|invalid|(over|under) ?range|n\.?d\.?|#[a-z/0]+[!?]"
)
# "12%", "1,234.5" and "3.2 kg" are not plain numbers, but nor are they labels.
AMOUNT = (
    r"[(<>]?[-+−]?[$€£]? ?(\d+|\d{1,3}([.,' \xa0\x{202f}]\d{3})+)"
    r"([.,]\d+(e[-+]?\d+| ?[a-z°µ/]{1,5})?)?[ \xa0]?[%$€£)-]?"
)


class Content(IntEnum):
    GAP, NUMBER, LIST, STATUS, WORD = range(5)


def classify(cells: Any, na: Sequence[str]) -> Array:
    """The `Content` of each cell. A number may have either decimal mark."""
    tests = [matches(cells, pattern) for pattern in (NUMBER, LIST, STATUS)]
    return np.select([_is_gap(cells, na), *tests], list(Content)[:-1], Content.WORD)


def to_numbers(cells: Any, decimal: str, na: Sequence[str]) -> tuple[Array, Array]:
    """The cells as floats, and which of them are NaN for being neither a number nor a gap."""
    no_words = np.zeros(len(cells), bool)
    with suppress(pa.ArrowInvalid):
        if decimal == ".":
            return _floats(cells), no_words
    text = pc.if_else(_is_gap(cells, na), None, pc.utf8_trim_whitespace(cells))
    if decimal == ",":  # a point then marks thousands, and must not pass
        text = pc.replace_substring(pc.replace_substring(text, ".", "?"), ",", ".")
    with suppress(pa.ArrowInvalid):
        return _floats(text), no_words
    is_word = np.asarray(text.is_valid()) & ~matches(text, NUMBER.replace(",", ""))
    text = pc.replace_substring(pc.if_else(is_word, None, text), "−", "-")
    return _floats(pc.replace_substring_regex(text, "[dD]", "e")), is_word


def matches(cells: Any, pattern: str) -> Array:
    if pa.types.is_floating(cells.type):  # parsed already
        return np.zeros(len(cells), bool)
    found = pc.match_substring_regex(cells, rf"^\s*({pattern})\s*$", ignore_case=True)
    return np.asarray(found.fill_null(False))


def _is_gap(cells: Any, na: Sequence[str]) -> Array:
    gaps = pa.array([None, *GAPS, *(word.strip().lower() for word in na)], cells.type)
    return np.asarray(pc.is_in(pc.utf8_lower(pc.utf8_trim_whitespace(cells)), gaps))


def _floats(cells: Any) -> Array:
    cells[:16].cast(pa.float64())  # Arrow goes on after a failure, and is slow on words
    return np.asarray(cells.cast(pa.float64()))
