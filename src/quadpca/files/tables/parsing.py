"""Split lines of text into cells, with Arrow's CSV parser."""

import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from statistics import mode
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv

from quadpca.files.limits import check_table_width
from quadpca.files.tables.table import Block
from quadpca.files.tables.text import Chunk

_ARROW_SPARE_CELLS = 32_000  # Arrow 19 corrupts its heap on a row with many more than it expects


class Line(NamedTuple):
    number: int
    cells: list[str]
    span: int = 1  # the lines that it covers: several, if a quoted cell holds a line break


class _Record(NamedTuple):
    """A `Line` before it is split into its `width` cells."""

    number: int
    text: bytes
    width: int


@dataclass(frozen=True)
class Dialect:
    """How a text table separates its cells."""

    delimiter: bytes  # a space stands for any run of spaces and tabs
    quoted: bool = True

    def lines(self, chunk: Chunk, most: int) -> list[Line]:
        """Return the first `most` lines that are not empty. They may differ in width."""
        records = self._records(self._without_padding(chunk.text), chunk.first_line)
        filled = list(islice(filter(self._is_filled, records), most))
        if not filled:
            return []
        columns = self._parse_records(filled, max(record.width for record in filled))
        cells = pa.concat_arrays(columns).fill_null("").to_pylist()
        return [
            Line(number, cells[i :: len(filled)][:width], text.count(b"\n") + 1)
            for i, (number, text, width) in enumerate(filled)
        ]

    def block(
        self, chunk: Chunk, width: int, float_columns: Collection[int] = (), decimal: str = "."
    ) -> Block:
        """Return every line as `width` cells of text.

        `float_columns` come as floats instead, if all their cells are numbers. One call to Arrow
        is enough unless a line has another width or a quoted cell spans lines.
        """
        text = self._without_padding(chunk.text)
        with suppress(pa.ArrowInvalid):
            columns = self._parse(text, width, float_columns, decimal)
            if len(columns[0]) == chunk.n_lines:
                return Block(columns, chunk.first_line + np.arange(chunk.n_lines), chunk)
        if float_columns:
            return self.block(chunk, width)
        records = [self._trimmed(r, width) for r in self._records(text, chunk.first_line, width)]
        line_numbers = np.array([record.number for record in records])
        return Block(self._parse_records(records, width), line_numbers, chunk)

    def _without_padding(self, text: bytes) -> bytes:
        """Remove spaces that Arrow would take for cells, or that would hide an opening quote."""
        if self.delimiter == b" ":
            text = text.replace(b"\t", b" ")
            while b"  " in text:
                text = text.replace(b"  ", b" ")
            return text.replace(b"\n ", b"\n").replace(b" \n", b"\n").lstrip(b" ")
        if b'"' in text and b' "' in text:  # the first test is only for speed
            mark = re.escape(self.delimiter)
            return re.sub(rb'([%b]) +(?="[^"\n%b])' % (mark, mark), rb"\1", text)
        return text

    def _records(self, text: bytes, number: int, width: int = 0) -> Iterator[_Record]:
        """Yield the records of `text`, whose first line has this `number`.

        Arrow reports a row's text and width only if it rejects the row. So each line gets one more
        delimiter, and Arrow is told to expect a width that no line then has.
        """
        line_end = self.delimiter + b"\n"
        rejected: list[Any] = []

        def collect(row: Any) -> str:
            rejected.append(row)
            return "skip"

        # An empty line is added as a sentinel. A quote that is never closed will swallow it.
        text = self._with_stray_quotes_escaped(text, width) + b"\n"
        most_delimiters = max(line.count(self.delimiter) for line in text.split(b"\n"))
        impossible_width = 1 if most_delimiters < _ARROW_SPARE_CELLS else most_delimiters + 3
        self._parse(text.replace(b"\n", line_end), impossible_width, on_wrong_width=collect)
        for row in rejected[:-1]:
            record = row.text.encode().replace(line_end, b"\n")[:-1]
            yield _Record(number, record, row.actual_columns - 1)
            number += record.count(b"\n") + 1
        if not rejected or rejected[-1].text.encode() != self.delimiter:
            raise ValueError(f"a quote on line {number} is never closed. Mend that line.")

    def _with_stray_quotes_escaped(self, text: bytes, width: int) -> bytes:
        """Treat unpaired quotes as plain text, if every line that has one is a whole row."""
        lines = text.split(b"\n")
        unpaired = {i for i, line in enumerate(lines) if self.quoted and line.count(b'"') % 2}
        widths = [line.count(self.delimiter) + 1 for line in lines]
        if not width:
            width = mode([w for i, w in enumerate(widths) if lines[i] and i not in unpaired] or [1])
        if width == 1 or any(widths[i] != width for i in unpaired):
            return text
        for i in unpaired:
            lines[i] = self.delimiter.join(
                b'"%b"' % cell.replace(b'"', b'""') if cell.count(b'"') % 2 else cell
                for cell in lines[i].split(self.delimiter)
            )
        return b"\n".join(lines)

    def _is_filled(self, record: _Record) -> bool:
        """Whether it has more than delimiters, empty quotes and DOS's end-of-file mark."""
        return bool(record.text.replace(b'""', b"").strip(self.delimiter + b" \t,;\x1a"))

    def _trimmed(self, record: _Record, width: int) -> _Record:
        """Drop empty cells past the last column. Refuse a record of any other wrong width."""
        if not self._is_filled(record):
            return _Record(record.number, b"", 1)
        text, *extra = record.text.rsplit(self.delimiter, max(record.width - width, 0))
        if record.width < width or b"".join(extra).strip():
            raise wrong_width(record.number, record.width, width)
        return _Record(record.number, text, width)

    def _parse_records(self, records: list[_Record], width: int) -> list[Any]:
        """Return `width` columns of text. Shorter records are padded with empty cells."""
        check_table_width(width)
        padded = (r.text + self.delimiter * (width - r.width) + b"\n" for r in records)
        return self._parse(b"".join(padded), width)

    def _parse(
        self,
        text: bytes,
        width: int,
        float_columns: Collection[int] = (),
        decimal: str = ".",
        on_wrong_width: Any = None,
    ) -> list[Any]:
        """Return Arrow columns, with null for an empty cell."""
        names = list(map(str, range(width)))
        table = pyarrow.csv.read_csv(
            pa.py_buffer(text),
            pyarrow.csv.ReadOptions(
                use_threads=False, block_size=len(text) + 1, column_names=names
            ),
            pyarrow.csv.ParseOptions(
                delimiter=self.delimiter.decode(),
                quote_char=self.quoted and '"',
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=on_wrong_width,
            ),
            pyarrow.csv.ConvertOptions(
                check_utf8=False,
                column_types=dict.fromkeys(names, pa.string())
                | dict.fromkeys(map(str, float_columns), pa.float64()),
                decimal_point=decimal,
                null_values=[""],
                strings_can_be_null=True,
            ),
        )
        return table.combine_chunks().to_batches()[0].columns if len(table) else [[]]


def wrong_width(number: int, n_cells: int, width: int) -> ValueError:
    return ValueError(
        f"line {number} has {n_cells} cells, but the other rows have {width}. "
        "Mend or remove that line."
    )
