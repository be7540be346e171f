"""Build an index from a whole corpus, so that it appears complete and a killed build can resume."""

import hashlib
import shutil
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock, Timeout

from quadpca._data.progress import track
from quadpca._data.rows import spans
from quadpca._data.types import Array
from quadpca._format.atomic import sync_folder
from quadpca.codec.codec import Codec
from quadpca.index.ids import check_distinct, to_stored
from quadpca.index.index import Index
from quadpca.index.store import MANIFEST

CHECKPOINT_ROWS = 500_000


def refuse_to_replace(path: Path) -> None:
    if path.exists() and not (path.is_dir() and not any(path.iterdir())):
        raise FileExistsError(f"{path} exists already. Remove it, or choose another --output.")


def build_index(path: Path, X: Any, ids: Array | None, codec: Codec, job: str) -> None:
    """Fit `codec` to X and store X. `job` describes the inputs: only the same job is resumed."""
    n, path = X.shape[0], path.resolve()
    if ids is not None:
        try:
            check_distinct(to_stored(ids, None), n)
        except ValueError as error:
            raise ValueError(f"{error} Or choose --id-column, or use --row-numbers.") from None
    workshop = path.with_name(f".{path.name}.partial")
    draft = workshop / hashlib.sha256(job.encode()).hexdigest()[:16]
    workshop.mkdir(exist_ok=True)
    try:
        with FileLock(workshop / "lock", timeout=0):
            for other in workshop.iterdir():
                if other.is_dir() and other != draft:
                    shutil.rmtree(other)
            _build(draft, X, ids, codec)
            refuse_to_replace(path)
            draft.replace(path)
    except Timeout:
        raise TimeoutError(f"Another command is building {path}. Wait for it.") from None
    except BaseException:
        if not (draft / MANIFEST).exists():  # nothing to resume from
            shutil.rmtree(workshop, ignore_errors=True)
        raise
    shutil.rmtree(workshop, ignore_errors=True)
    sync_folder(path.parent)


def _build(draft: Path, X: Any, ids: Array | None, codec: Codec) -> None:
    n = X.shape[0]
    if (draft / MANIFEST).exists():
        index = Index.open(draft)
    else:
        index = Index.create(draft, codec.fit(X, corpus_size=None if codec.max_model_bytes else n))
    rows, done = index.codec.rows(X), len(index)
    parts = [span for span in spans(n, CHECKPOINT_ROWS) if span.start >= done]
    for span in track(parts, "compress", len(parts)):
        index.add(rows.window(span), np.arange(span.start, span.stop) if ids is None else ids[span])
    index.compact()
