"""Read relevance judgements, or qrels.

A line of TREC's format is: query, 0, document, grade. One of BEIR's is: query, document, grade.
"""

import math
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from quadpca._format.atomic import PathLike
from quadpca.files.tables.parsing import Dialect, Line
from quadpca.files.tables.text import read_chunks

_BEIR = ("query-id", "corpus-id", "score")


def read_judgements(path: PathLike) -> dict[str, dict[str, float]]:
    """Return {query id: {document id: grade}}, for the grades above 0."""
    try:
        grades = _grades(_lines(Path(path)))
    except ValueError as error:
        raise ValueError(f"Cannot read {path}: {error}") from None
    if not grades:
        raise ValueError(f"{path} has no judgement with a grade above 0. Give TREC or BEIR qrels.")
    return grades


def _grades(lines: Iterator[Line]) -> dict[str, dict[str, float]]:
    grades: dict[str, dict[str, float]] = {}
    header: list[int] | None = None  # the positions of the query, the document and the grade
    width = None
    for number, cells, _ in lines:
        names = [re.sub("[ _]", "-", cell.lower()) for cell in cells]
        if set(_BEIR) <= set(names):
            header = list(map(names.index, _BEIR))
            continue
        if not (header or width):
            if len(cells) not in (3, 4) or not math.isfinite(_number(cells[-1])):
                continue  # a title, or a header in other words
            width = len(cells)
        query, document, score = header or [0, -2, -1]
        fits = len(cells) > max(header) if header else len(cells) == width
        if not fits or not math.isfinite(grade := _number(cells[score])):
            raise ValueError(
                f"line {number} is {' '.join(cells)[:60]!r}. Each line needs a query, a document "
                "and a grade; in TREC files, a 0 follows the query."
            )
        if grade > 0:
            grades.setdefault(cells[query], {})[cells[document]] = grade
    return grades


def _lines(path: Path) -> Iterator[Line]:
    """Split the lines into cells. Any white space separates TREC's, but BEIR's may hold spaces."""
    for chunk in read_chunks(path, "utf-8-sig"):
        filled = [line for line in chunk.lines if line.strip(b" \t;,")]
        later = filled[len(filled) // 2 :]  # below any title or header
        marks = [m for m in (b"\t", b";", b",") if all(line.count(m) >= 2 for line in later)]
        is_trec = all(re.fullmatch(rb"\s*\S+\s+(Q0|\d+)\s+\S+\s+\S+\s*", line) for line in later)
        dialect = Dialect(marks[0] if marks and not is_trec else b" ")
        for number, cells, _ in dialect.lines(chunk, chunk.n_lines):
            yield Line(number, [cell.strip() for cell in cells if cell.strip()])


def _number(cell: str) -> float:
    with suppress(ValueError):
        return float(cell.replace(",", "."))
    return math.nan
