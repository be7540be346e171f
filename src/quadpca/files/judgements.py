"""Relevance judgements, as TREC (query, 0, document, grade) or BEIR (query, document, grade)."""

import csv
from pathlib import Path

from quadpca.files.atomic import PathLike
from quadpca.files.delimited import text_lines


def read_judgements(path: PathLike) -> dict[str, dict[str, float]]:
    """For each query's id, the grade of each relevant document's id."""
    grades: dict[str, dict[str, float]] = {}
    seen_row = False
    for number, line in enumerate(text_lines(Path(path), "utf-8-sig"), 1):
        delimiter = next((mark for mark in "\t;," if line.count(mark) >= 2), " ")
        cells = next(csv.reader([line.strip()], delimiter=delimiter, skipinitialspace=True), [])
        cells = [cell.strip() for cell in cells if cell.strip()]
        try:
            query, *_, document, grade = cells if len(cells) <= 4 else ()
            if float(grade.replace(",", ".")) > 0:
                grades.setdefault(query, {})[document] = float(grade.replace(",", "."))
            seen_row = True
        except ValueError:
            if cells and seen_row:  # before any row, it is a header or a title
                raise ValueError(
                    f"Cannot read {path}: line {number} is {line.strip()[:60]!r}. Each line needs "
                    "a query, a document and a grade (BEIR), or a query, 0, a document and a "
                    "grade (TREC)."
                ) from None
    if not grades:
        raise ValueError(f"{path} has no judgement with a grade above 0. Give TREC or BEIR qrels.")
    return grades
