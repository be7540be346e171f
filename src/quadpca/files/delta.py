"""Read a Delta table's log, which says which files are live and what the columns are."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

from quadpca._data.extras import require
from quadpca.files.locations import as_path, list_folder, name_of, natural_order, open_binary

if TYPE_CHECKING:  # Arrow is slow to import, and arrays do not need it
    from quadpca.files.tables.table import Block, RawTable

# The features of the Delta protocol under which a file's rows are still the table's rows.
_SUPPORTED_FEATURES = {"timestampNtz", "v2Checkpoint", "vacuumProtocolCheck"}


class DeltaFile(str):
    """The path or URL of a live file, with what only the log knows about its columns."""

    schema: Any  # the Arrow schema of the whole table
    partition_values: dict[str, Any]  # the one value that each partition column has in this file

    def with_table_schema(self, table: "RawTable") -> "RawTable":
        """Give the file all the table's columns. Those added after it was written are null."""
        import pyarrow as pa

        from quadpca.files.tables.arrays import column_kind

        stored = {name.lower(): i for i, name in enumerate(table.names or ())}
        positions = [stored.get(name.lower()) for name in self.schema.names]
        constants = [
            pa.scalar(self.partition_values.get(field.name), field.type) for field in self.schema
        ]
        kinds = [
            column_kind(pa.repeat(constant, 1)) if i is None else table.kinds[i]
            for i, constant in zip(positions, constants, strict=True)
        ]
        for name in self.partition_values:  # they group the rows, so even numbers are labels
            kinds[self.schema.names.index(name)] = "other"

        def blocks() -> Iterator["Block"]:
            for block in table.blocks:
                columns = [
                    pa.repeat(constant, len(block)) if i is None else block.columns[i]
                    for i, constant in zip(positions, constants, strict=True)
                ]
                yield replace(block, columns=columns)

        index = [positions.index(i) for i in table.index if i in positions]
        names, schema = self.schema.names, self.schema
        return replace(table, names=names, kinds=kinds, blocks=blocks(), index=index, schema=schema)


def list_delta_files(folder: str, log_folder: str) -> list[str]:
    """Return the live files in the order of their commits, and within a commit by name."""
    import pyarrow as pa

    table = _open_table(folder)
    schema = pa.schema(table.schema().to_arrow())
    partition_columns = table.metadata().partition_columns
    versions = _commit_of_each_file(log_folder)
    # `file_uris` has the full paths, and the add actions have the details. Sorting pairs them up.
    uris = sorted(table.file_uris(), key=_decoded)
    details = ["path", "modification_time", *(f"partition.{name}" for name in partition_columns)]
    actions = (
        pa.table(table.get_add_actions(flatten=True)).select(details).to_pylist() if uris else []
    )
    actions.sort(key=lambda action: _decoded(action["path"]))
    files: list[tuple[Any, str]] = []
    for uri, action in zip(uris, actions, strict=True):
        file = DeltaFile(as_path(uri))
        file.schema = schema
        file.partition_values = {name: action[f"partition.{name}"] for name in partition_columns}
        # A checkpoint replaces old commits. Their files come first, in order of time.
        version = versions.get(_decoded(name_of(file)))
        when = (-1, action["modification_time"]) if version is None else (version, 0)
        files.append(((when, natural_order(file)), file))
    return [file for _, file in sorted(files)]


def _decoded(path: str) -> str:
    """Undo all percent-encoding. A partition's folder has one layer on disk and two in the log."""
    return path if unquote(path) == path else _decoded(unquote(path))


def _open_table(folder: str) -> Any:
    deltalake = require("deltalake", "delta")
    try:
        table = deltalake.DeltaTable(folder)
    except deltalake.exceptions.DeltaError as error:
        raise ValueError(f"{folder} is a Delta table, but its log is unreadable: {error}") from None
    features = set(table.protocol().reader_features or ()) - _SUPPORTED_FEATURES
    if table.metadata().configuration.get("delta.columnMapping.mode", "none") != "none":
        features.add("columnMapping")
    if features:
        raise ValueError(
            f"{folder} is a Delta table that uses {sorted(features)}, so its files are not its "
            "rows. Export it as Parquet."
        )
    return table


def _commit_of_each_file(log_folder: str) -> dict[str, int]:
    """Return the number of the first commit that added each file, by the file's name."""
    versions: dict[str, int] = {}
    for name, entry in sorted(list_folder(log_folder).items()):
        if commit := re.fullmatch(r"(\d{20})\.json", name):
            with open_binary(entry) as file:
                lines = file.read().splitlines()
            for action in map(json.loads, filter(bytes.strip, lines)):
                if added := action.get("add"):
                    versions.setdefault(_decoded(name_of(added["path"])), int(commit[1]))
    return versions
