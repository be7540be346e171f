"""CSV, TSV and columns padded with spaces."""

import csv
import gzip
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv

from quadpca.files.arrow import BLOCK_BYTES, to_piece
from quadpca.files.cells import GAPS, Layout, Line, filled, kind_of, read_lines
from quadpca.files.layout import find_layout
from quadpca.files.options import MOST_LINE_BYTES, Options
from quadpca.files.vectors import Piece

_DELIMITERS = ("\t", ";", "|", ",", " ")  # a space stands for any run of white space
_SAMPLE_LINES, _SAMPLE_BYTES = (12, 200), 2**17


def read_delimited(path: Path, options: Options) -> Iterator[Piece]:
    csv.field_size_limit(max(csv.field_size_limit(), MOST_LINE_BYTES))
    sample = first_lines(path, options.encoding)
    delimiter = (options.delimiter or _delimiter(sample)).replace("\\t", "\t")
    if len(delimiter) != 1:
        raise ValueError(f"--delimiter {delimiter!r} is not valid. Give one character.")
    lines = list(filled(_split(sample, delimiter)))
    layout = find_layout(lines[:-1] if len(lines) > _SAMPLE_LINES[0] else lines, options)
    done = 0
    if delimiter != " " and all(len(cells) == layout.width for _, cells in lines[-3:]):
        try:
            for piece in _read_with_arrow(path, delimiter, layout, options):
                done += piece.values.shape[0]
                yield piece
            return
        except (ValueError, UnicodeError):
            pass  # Arrow is quick, but knows few ways to write a gap and cannot name a line
    yield from read_lines(_split(text_lines(path, options.encoding), delimiter), layout, done)


def text_lines(path: Path, encoding: str) -> Iterator[str]:
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    try:
        with opener(path, "rt", encoding=encoding, newline="") as file:
            while line := file.readline(MOST_LINE_BYTES):
                if len(line) == MOST_LINE_BYTES:
                    raise ValueError(
                        f"it has a line past the limit of {MOST_LINE_BYTES:,} characters. "
                        "Save rows this wide as .npy."
                    )
                yield line
    except (UnicodeError, LookupError) as error:
        raise ValueError(
            f"it is not text in the encoding {encoding} ({error}). Save it as UTF-8, or name its "
            "encoding, such as --encoding utf-16 or --encoding cp1252."
        ) from None


def first_lines(path: Path, encoding: str) -> list[str]:
    lines: list[str] = []
    size = count = 0
    for line in text_lines(path, encoding):
        lines.append(line)
        size, count = size + len(line), count + (len(line) > 40 or bool(line.strip(" \t\r\n,;")))
        if count >= _SAMPLE_LINES[size < _SAMPLE_BYTES] + 12 or size > 4 * MOST_LINE_BYTES:
            break
    return lines


def _split(lines: Iterable[str], delimiter: str) -> Iterator[Line]:
    if delimiter == " ":
        lines = (line.strip().replace("\t", " ") for line in lines)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    first = 1  # a quoted cell can span lines
    for cells in reader:
        yield first, cells
        first = reader.line_num + 1


def _delimiter(sample: list[str]) -> str:
    """The one that cuts the later lines into equal rows with the fewest words."""

    def merit(delimiter: str) -> tuple[bool, bool, float]:
        rows = [cells for _, cells in filled(_split(sample, delimiter))]
        rows = rows[len(rows) // 2 :][:6] or [[""]]
        evenness = Counter(map(len, rows)).most_common(1)[0][1] / len(rows)
        kinds = Counter(kind_of(cell) for cells in rows for cell in cells[:50])
        values = kinds["number"] + 100 * kinds["list"]
        fits = evenness > 0.6 and values > 0 and (len(rows[0]) > 1 or kinds["list"] > 0)
        # Spaces also stand inside labels, so they are the last resort.
        return (
            fits,
            delimiter != " " and values >= kinds["text"] / 4,
            round(values / (values + kinds["text"] + 1e-9), 6),
        )

    present = [mark for mark in _DELIMITERS if mark == "\t" or any(mark in x for x in sample)]
    return max(present, key=merit) if len(present) > 1 else present[0]


def _read_with_arrow(
    path: Path, delimiter: str, layout: Layout, options: Options
) -> Iterator[Piece]:
    selection, names = layout.selection, [str(i) for i in range(layout.width)]
    numbers = set() if selection.is_list else set(selection.values)
    reader = pyarrow.csv.open_csv(
        path,
        pyarrow.csv.ReadOptions(
            block_size=BLOCK_BYTES,
            skip_rows=layout.first_line - 1,
            column_names=names,
            encoding=options.encoding.removesuffix("-sig"),  # Arrow drops the mark itself
        ),
        pyarrow.csv.ParseOptions(
            delimiter=delimiter, newlines_in_values=len(numbers) < layout.width
        ),
        pyarrow.csv.ConvertOptions(
            column_types={
                n: pa.float64() if i in numbers else pa.string() for i, n in enumerate(names)
            },
            null_values=[gap for word in GAPS for gap in (word, word.upper())],
            decimal_point=layout.decimal,
        ),
    )
    for batch in reader:
        piece = to_piece(batch, selection, 0)
        if np.isnan(piece.values[:, 0]).any() and np.isnan(piece.values[:]).all(axis=1).any():
            raise ValueError("a blank row, or one of gaps: only the cells can tell which")
        yield piece
