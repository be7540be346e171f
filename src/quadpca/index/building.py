"""Build an index from a whole corpus.

The index is built as a draft in a hidden folder beside its path, and is moved there when complete.
The draft is committed every so many rows, so a build that was killed can resume.
"""

import hashlib
import shutil
from pathlib import Path

import numpy as np

from quadpca._data.inputs import as_rows, column_names
from quadpca._data.progress import track
from quadpca._data.rows import spans
from quadpca._data.types import Array
from quadpca._format.atomic import move_folder
from quadpca.codec.settings import CodecSettings
from quadpca.files.vectors import Vectors
from quadpca.index import writes
from quadpca.index.fitting import fit_for_corpus
from quadpca.index.folder import FolderStore, local_folder
from quadpca.index.ids import as_ids, check_distinct, pack_ids
from quadpca.index.index import Index
from quadpca.index.inputs import reading_of
from quadpca.index.locking import FileLock
from quadpca.index.manifest import MANIFEST
from quadpca.index.row_types import KeepOriginals
from quadpca.index.snapshot import Snapshot

CHECKPOINT_ROWS = 500_000  # a killed build loses at most these, which is some seconds of work


def build_index(
    path: Path,
    vectors: Vectors,
    settings: CodecSettings,
    job: str,
    row_numbers: bool,
    keep_originals: KeepOriginals,
) -> None:
    """Fit a codec to `vectors`, and store them all in a new index at `path`.

    `job` describes the inputs and the settings. A draft that another job left is discarded.
    """
    path = local_folder(path).resolve()
    try:
        ids = as_ids(np.arange(len(vectors)) if row_numbers or vectors.ids is None else vectors.ids)
        check_distinct(ids, len(vectors))
        for span in spans(len(ids), CHECKPOINT_ROWS):  # refuse a long id now, not hours later
            pack_ids(ids[span])
    except ValueError as error:
        raise ValueError(f"{error} Or choose --id-column, or use --row-numbers.") from None
    drafts = path.with_name(f".{path.name}.partial")
    draft = drafts / hashlib.sha256(job.encode()).hexdigest()[:16]
    drafts.mkdir(exist_ok=True)
    lock = FileLock(drafts / "lock")
    if not lock.acquire(timeout=0):
        raise TimeoutError(f"Another command is building {path}. Wait for it.")
    try:
        try:
            for other in drafts.iterdir():
                if other.is_dir() and other != draft:
                    shutil.rmtree(other)
            if not (draft / MANIFEST).exists():
                rows, names = as_rows(vectors), column_names(vectors)
                codec = fit_for_corpus(settings, rows, names, bool(keep_originals))
                reading = reading_of(vectors, ids)
                empty = Snapshot(codec, keep_originals=keep_originals, reading=reading)
                FolderStore(draft).start(empty, timeout=0)
            _add_the_rest(draft, vectors, ids)
            move_folder(draft, path)
        finally:
            lock.release()
    except BaseException:
        if not (draft / MANIFEST).exists():  # nothing to resume from
            shutil.rmtree(drafts, ignore_errors=True)
        raise
    shutil.rmtree(drafts, ignore_errors=True)


def _add_the_rest(draft: Path, vectors: Vectors, ids: Array) -> None:
    with Index.open(draft) as index:  # Windows cannot move a folder while its files are mapped
        rows = as_rows(vectors)
        parts = [span for span in spans(rows.n, CHECKPOINT_ROWS) if span.start >= len(index)]
        for span in track(parts, "compress", len(parts)):
            index.add(rows.window(span), ids[span])
        with index.batch():
            index.compact()
            # Not before now, or a file that is sorted by topic would be fitted again and again.
            snapshot = writes.with_refits(index._snapshot(), rows.n)
            index._store.stage(writes.with_unsuited_baseline(snapshot))
