"""Delta tables. The log says which files are live, in what order, and what columns they have."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

from quadpca._data.extras import require
from quadpca.files.locations import as_path, entries_of, name_of, natural, open_binary

if TYPE_CHECKING:  # Arrow is slow to import, and arrays do without it
    from quadpca.files.tables.table import Block, RawTable

_PLAIN_FEATURES = {"timestampNtz", "v2Checkpoint", "vacuumProtocolCheck"}  # these change no row


class DeltaFile(str):
    """The path or URL of a live file, with what only the log knows about its columns."""

    schema: Any  # of the whole table, in Arrow's terms
    partition_values: dict[str, Any]  # the one value that each partition column has in this file

    def completed(self, table: "RawTable") -> "RawTable":
        """The file's table with the schema's columns. Those that were added later are null."""
        import pyarrow as pa

        from quadpca.files.tables.arrays import holds_of

        stored = {name.lower(): i for i, name in enumerate(table.names or ())}
        places = [stored.get(name.lower()) for name in self.schema.names]
        constants = [
            pa.scalar(self.partition_values.get(field.name), field.type) for field in self.schema
        ]
        holds = [
            holds_of(pa.repeat(constant, 1)) if i is None else table.holds[i]
            for i, constant in zip(places, constants, strict=True)
        ]
        for name in self.partition_values:  # they group the rows, so even numbers are labels
            holds[self.schema.names.index(name)] = "other"

        def blocks() -> Iterator["Block"]:
            for block in table.blocks:
                columns = [
                    pa.repeat(constant, len(block)) if i is None else block.columns[i]
                    for i, constant in zip(places, constants, strict=True)
                ]
                yield replace(block, columns=columns)

        index = [places.index(i) for i in table.index if i in places]
        names, schema = self.schema.names, self.schema
        return replace(table, names=names, holds=holds, blocks=blocks(), index=index, schema=schema)


def live_files(folder: str, log_folder: str) -> list[str]:
    """In the order of their commits, and within a commit by name."""
    import pyarrow as pa

    table = _open_table(folder)
    schema = pa.schema(table.schema().to_arrow())
    partition_columns = table.metadata().partition_columns
    versions = _versions(log_folder)
    # Only the first list has whole paths, and only the second has the files' details.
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
        # Old commits are cleaned away after a checkpoint, which keeps only their files' times.
        version = versions.get(_decoded(name_of(file)))
        when = (-1, action["modification_time"]) if version is None else (version, 0)
        files.append(((when, natural(file)), file))
    return [file for _, file in sorted(files)]


def _decoded(path: str) -> str:
    """A partition's folder is percent-encoded once on disk, and once more in the log."""
    return path if unquote(path) == path else _decoded(unquote(path))


def _open_table(folder: str) -> Any:
    deltalake = require("deltalake", "delta")
    try:
        table = deltalake.DeltaTable(folder)
    except deltalake.exceptions.DeltaError as error:
        raise ValueError(f"{folder} is a Delta table, but its log is unreadable: {error}") from None
    features = set(table.protocol().reader_features or ()) - _PLAIN_FEATURES
    if table.metadata().configuration.get("delta.columnMapping.mode", "none") != "none":
        features.add("columnMapping")
    if features:
        raise ValueError(
            f"{folder} is a Delta table that uses {sorted(features)}, so its files are not its "
            "rows. Export it as Parquet."
        )
    return table


def _versions(log_folder: str) -> dict[str, int]:
    """The first commit that added each file, by the file's name."""
    versions: dict[str, int] = {}
    for name, entry in sorted(entries_of(log_folder).items()):
        if commit := re.fullmatch(r"(\d{20})\.json", name):
            with open_binary(entry) as file:
                lines = file.read().splitlines()
            for action in map(json.loads, filter(bytes.strip, lines)):
                if added := action.get("add"):
                    versions.setdefault(_decoded(name_of(added["path"])), int(commit[1]))
    return versions
