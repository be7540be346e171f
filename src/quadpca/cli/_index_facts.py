"""What `info` says of an index."""

from pathlib import Path
from typing import Any

from quadpca.cli._model_facts import codec_facts


def index_facts(path: Path) -> dict[str, Any]:
    from quadpca import Index

    index = Index.open(path)
    size = sum(file.stat().st_size for file in path.iterdir())
    return {"kind": "Index", "rows": len(index), **codec_facts(index.codec), "file_bytes": size}
