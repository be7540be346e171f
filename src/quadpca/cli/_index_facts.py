"""The facts that `quadpca info` prints about an index."""

from pathlib import Path
from typing import Any

from quadpca.cli._model_facts import codec_facts


def index_facts(path: Path, verify: bool = False) -> dict[str, Any]:
    from quadpca.index.folder import FolderStore
    from quadpca.index.stats import IndexStats

    folder = FolderStore(path)
    checked = {"damaged": folder.verify()} if verify else {}
    if checked.get("damaged"):  # then it may be impossible to open
        return {"kind": "Index", **checked}
    snapshot = folder.committed()
    n, stats = len(snapshot), IndexStats.of(snapshot)
    if snapshot.scheme is None:
        settings = snapshot.codec_settings
        n_bytes = settings.bytes_for(snapshot.width) if snapshot.width else settings.n_bytes
        coding = {"columns": snapshot.width, "bytes_per_row": n_bytes, "metric": snapshot.metric}
        coding["coded_from_rows"] = snapshot.fit_at
    else:
        coding = codec_facts(snapshot.fitted_codec)
    sizes = {file.name: file.stat().st_size for file in path.iterdir()}
    model_bytes = sum(size for name, size in sizes.items() if ".codec" in name)
    row_bytes = sum(sizes.values()) - model_bytes - stats.originals_bytes
    return {
        "kind": "Index",
        "rows": n,
        "deleted_rows": stats.dead_rows,
        "unsuited_rows": stats.unsuited_rows,
        "ids": snapshot.id_kind,
        **coding,
        "stored_bytes_per_row": row_bytes / n if n else None,
        "originals_type": stats.originals_type,
        "originals_bytes": stats.originals_bytes,
        "file_bytes": sum(sizes.values()),
        **checked,
    }
