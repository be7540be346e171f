"""The table of `check`: a line for each row, from a file or as lines arrive."""

import csv
import json
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from quadpca._data.rows import block_rows, spans
from quadpca._data.types import Array
from quadpca.cli._shared import for_json, with_options
from quadpca.files.streaming import StreamedRow
from quadpca.files.vectors import Vectors
from quadpca.files.writing import escape_formula, write_table
from quadpca.monitor.monitor import Monitor
from quadpca.monitor.stream import Stream


def write_verdicts(path: Path, monitor: Monitor, vectors: Vectors, top: int) -> None:
    """Write each row's verdict to a table. Rows without ids are numbered from 0."""
    stream = monitor.stream()
    ids = np.arange(len(vectors)) if vectors.ids is None else vectors.ids
    names = _names(monitor, vectors.columns)
    parts = (
        [("id", ids[span]), *_columns(stream, vectors[span], names, top).items()]
        for span in spans(len(vectors), block_rows(len(names)))
    )
    write_table(path, parts)


def print_verdicts(
    monitor: Monitor, rows: Iterable[StreamedRow], top: int, as_json: bool
) -> Iterator[dict[str, Any]]:
    """Print and yield each row's verdict, as CSV or JSON, before the next row is read.

    A line that could not be read counts as a row without readings. It raises an alarm, and its
    `problem` says why.
    """
    stream = monitor.stream()
    names = _names(monitor, None)
    writer = csv.writer(sys.stdout, lineterminator="\n")
    for position, row in enumerate(rows):
        line: dict[str, Any] = {"id": position if row.id is None else row.id}
        readings, problem = row.values, row.problem and with_options(row.problem)
        if position and not problem and len(readings) != len(names):  # a vector was cut short
            problem = f"line {row.line} has {len(readings)} values, and not {len(names)}."
        if problem:
            readings = np.full(len(names), np.nan)
        for name, values in _columns(stream, readings[None], names, top).items():
            line[name] = for_json(values.item())
        line["problem"] = problem
        if as_json:
            print(json.dumps(line))
        else:
            if not position:
                writer.writerow(line)
            writer.writerow(map(_as_cell, line.values()))
        sys.stdout.flush()
        yield line


def _columns(stream: Stream, X: Array, names: Array, top: int) -> dict[str, Array]:
    """The table's columns for the next rows: their `Status`, then the `top` columns to blame."""
    status = stream.update(X)
    columns = {name: vars(status)[name] for name in ("t2", "spe", "excess", "mode", "alarm")}
    if not top:
        return columns
    parts = status.contributions()
    with np.errstate(invalid="ignore"):
        shares = parts / parts.sum(axis=1, keepdims=True)
    order = np.argsort(-parts, axis=1, kind="stable")[:, :top]
    for rank, blamed in enumerate(order.T, 1):
        columns[f"column_{rank}"] = np.where(columns["mode"] < 0, None, names[blamed])
        columns[f"share_{rank}"] = shares[np.arange(len(X)), blamed]
    return columns


def _names(monitor: Monitor, of_file: list[str] | None) -> Array:
    """The columns' names in the fit, or else in the file, or else their positions."""
    names = monitor._describe().feature_names or of_file
    return np.array(
        list(map(str, range(monitor.n_features_in_))) if names is None else names, object
    )


def _as_cell(value: Any) -> Any:
    """The value as `write_table` would write it to CSV."""
    if isinstance(value, bool):
        return str(value).lower()
    return escape_formula(value) if isinstance(value, str) else value
