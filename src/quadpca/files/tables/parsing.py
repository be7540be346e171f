"""Cut lines into cells. Arrow's CSV parser does all the cutting."""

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

from quadpca.files.options import check_table_width
from quadpca.files.tables.table import Block
from quadpca.files.tables.text import Chunk

_ARROW_SPARE_CELLS = 32_000


class Line(NamedTuple):
    number: int
    cells: list[str]
    span: int = 1  # more, if a quoted cell holds a line break


class _Record(NamedTuple):
    """A line, or several if a quoted cell spans them."""

    number: int
    text: bytes
    width: int


@dataclass(frozen=True)
class Dialect:
    delimiter: bytes  # a space stands for any run of spaces and tabs
    quoted: bool = True

    def lines(self, chunk: Chunk, most: int) -> list[Line]:
        """The first lines with anything in them, each with as many cells as it has."""
        records = self._records(self._tidy(chunk.text), chunk.first)
        filled = list(islice(filter(self._is_filled, records), most))
        if not filled:
            return []
        columns = self._parse_padded(filled, max(record.width for record in filled))
        cells = pa.concat_arrays(columns).fill_null("").to_pylist()
        return [
            Line(number, cells[i :: len(filled)][:width], text.count(b"\n") + 1)
            for i, (number, text, width) in enumerate(filled)
        ]

    def block(
        self, chunk: Chunk, width: int, floats: Collection[int] = (), decimal: str = "."
    ) -> Block:
        """Every line, as `width` cells of text; but those of `floats` as numbers, if all are."""
        text = self._tidy(chunk.text)
        with suppress(pa.ArrowInvalid):
            columns = self._parse(text, width, floats, decimal)
            if len(columns[0]) == chunk.length:
                return Block(columns, chunk.first + np.arange(chunk.length), chunk)
        if floats:
            return self.block(chunk, width)
        records = [self._fitted(r, width) for r in self._records(text, chunk.first, width)]
        places = np.array([record.number for record in records])
        return Block(self._parse_padded(records, width), places, chunk)

    def _tidy(self, text: bytes) -> bytes:
        """Without the padding that Arrow would take for cells, or that would hide a quote."""
        if self.delimiter == b" ":
            text = text.replace(b"\t", b" ")
            while b"  " in text:
                text = text.replace(b"  ", b" ")
            return text.replace(b"\n ", b"\n").replace(b" \n", b"\n").lstrip(b" ")
        if b'"' in text and b' "' in text:
            mark = re.escape(self.delimiter)
            return re.sub(rb'([%b]) +(?="[^"\n%b])' % (mark, mark), rb"\1", text)
        return text

    def _records(self, text: bytes, number: int, width: int = 0) -> Iterator[_Record]:
        """Arrow hands over each row of the wrong width. One more delimiter makes that all rows."""
        end = self.delimiter + b"\n"
        rows: list[Any] = []

        def collect(row: Any) -> str:
            rows.append(row)
            return "skip"

        # An open quote would swallow the empty line that is added here.
        text = self._without_stray_quotes(text, width) + b"\n"
        # Arrow 19 corrupts its heap on a row of far more cells than it expects. So for very
        # long rows, the width that no row has must be a large one.
        longest = max(line.count(self.delimiter) for line in text.split(b"\n"))
        unmatched = 1 if longest < _ARROW_SPARE_CELLS else longest + 3
        self._parse(text.replace(b"\n", end), unmatched, on_wrong_width=collect)
        for row in rows[:-1]:
            record = row.text.encode().replace(end, b"\n")[:-1]
            yield _Record(number, record, row.actual_columns - 1)
            number += record.count(b"\n") + 1
        if not rows or rows[-1].text.encode() != self.delimiter:
            raise ValueError(f"a quote on line {number} is never closed. Mend that line.")

    def _without_stray_quotes(self, text: bytes, width: int) -> bytes:
        """Where every line with an unpaired quote is a whole row, such quotes are just text."""
        lines = text.split(b"\n")
        odd = {i for i, line in enumerate(lines) if self.quoted and line.count(b'"') % 2}
        widths = [line.count(self.delimiter) + 1 for line in lines]
        width = width or mode([w for i, w in enumerate(widths) if lines[i] and i not in odd] or [1])
        if width == 1 or any(widths[i] != width for i in odd):
            return text
        for i in odd:
            lines[i] = self.delimiter.join(
                b'"%b"' % cell.replace(b'"', b'""') if cell.count(b'"') % 2 else cell
                for cell in lines[i].split(self.delimiter)
            )
        return b"\n".join(lines)

    def _is_filled(self, record: _Record) -> bool:
        return bool(record.text.replace(b'""', b"").strip(self.delimiter + b" \t,;\x1a"))

    def _fitted(self, record: _Record, width: int) -> _Record:
        """Without empty cells past the last column."""
        if not self._is_filled(record):
            return _Record(record.number, b"", 1)
        text, *extra = record.text.rsplit(self.delimiter, max(record.width - width, 0))
        if record.width < width or b"".join(extra).strip():
            raise wrong_width(record.number, record.width, width)
        return _Record(record.number, text, width)

    def _parse_padded(self, records: list[_Record], width: int) -> list[Any]:
        check_table_width(width)
        padded = (r.text + self.delimiter * (width - r.width) + b"\n" for r in records)
        return self._parse(b"".join(padded), width)

    def _parse(
        self,
        text: bytes,
        width: int,
        floats: Collection[int] = (),
        decimal: str = ".",
        on_wrong_width: Any = None,
    ) -> list[Any]:
        """Columns, with null for an empty cell."""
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
                | dict.fromkeys(map(str, floats), pa.float64()),
                decimal_point=decimal,
                null_values=[""],
                strings_can_be_null=True,
            ),
        )
        return table.combine_chunks().to_batches()[0].columns if len(table) else [[]]


def wrong_width(number: int, found: int, width: int) -> ValueError:
    return ValueError(
        f"line {number} has {found} cells, but the other rows have {width}. "
        "Mend or remove that line."
    )
