"""Relevance judgements, as TREC (query, 0, document, grade) or BEIR (query, document, grade)."""

import csv
import math
import re
from pathlib import Path

from quadpca._format.atomic import PathLike
from quadpca.files.cells import kind_of
from quadpca.files.delimited import text_lines

_BEIR = ("query-id", "corpus-id", "score")


def read_judgements(path: PathLike) -> dict[str, dict[str, float]]:
    """For each query's id, the grade of each relevant document's id."""
    grades: dict[str, dict[str, float]] = {}
    places: list[int] | None = None  # of the query, the document and the grade
    for number, line in enumerate(text_lines(Path(path), "utf-8-sig"), 1):
        delimiter = next((mark for mark in "\t;," if line.count(mark) >= 2), " ")
        cells = next(csv.reader([line.strip()], delimiter=delimiter, skipinitialspace=True), [])
        cells = [cell.strip() for cell in cells if cell.strip()]
        names = [re.sub("[ _]", "-", cell.lower()) for cell in cells]
        if places is None and set(_BEIR) <= set(names):
            places = list(map(names.index, _BEIR))
        elif places is None and len(cells) in (3, 4) and kind_of(cells[-1]) == "number":
            places = [0, len(cells) - 2, len(cells) - 1]
        if places is None or not cells or set(_BEIR) <= set(names):  # a title, a blank or a header
            continue
        try:
            query, document, text = (cells[place] for place in places)
            if not math.isfinite(grade := float(text.replace(",", "."))):
                raise ValueError
        except (ValueError, IndexError):
            raise ValueError(
                f"Cannot read {path}: line {number} is {line.strip()[:60]!r}. Each line needs "
                "a query, a document and a grade; in TREC files, a 0 follows the query."
            ) from None
        if grade > 0:
            grades.setdefault(query, {})[document] = grade
    if not grades:
        raise ValueError(f"{path} has no judgement with a grade above 0. Give TREC or BEIR qrels.")
    return grades
