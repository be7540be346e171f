"""Open an index of format 1 by converting it in memory. The first write stores the result."""

import warnings
from pathlib import Path

import numpy as np

from quadpca._format.model_file import read_model
from quadpca.codec.fitted import FittedCodec
from quadpca.codec.scheme import Scheme
from quadpca.files.npy import map_npy
from quadpca.index.manifest import DamagedIndexError, Manifest
from quadpca.index.scan.lists import InvertedLists
from quadpca.index.segment import Segment
from quadpca.index.snapshot import Snapshot


def open_format_1(folder: Path, manifest: Manifest) -> Snapshot:
    codec = FittedCodec.from_file(read_model(folder / manifest["codec"]))
    try:
        segments = [_convert(folder, files, codec.scheme) for files in manifest["segments"]]
        return Snapshot(codec, segments, id_kind=manifest["id_kind"], next_id=manifest["next_id"])
    except (KeyError, IndexError):
        raise DamagedIndexError(folder, "its files do not fit together") from None


def verify_format_1(folder: Path, manifest: Manifest) -> None:
    open_format_1(folder, manifest)
    warnings.warn(
        f"{folder} has format 1, without checksums, so only the order of its codes and ids was "
        "checked. Any write, such as Index.compact, adds checksums.",
        stacklevel=4,
    )


def _convert(folder: Path, files: dict[str, str], scheme: Scheme) -> Segment:
    """Convert one segment. It has no checksums, so check that its ids and codes are in order."""
    arrays = {role: np.asarray(map_npy(folder / name)) for role, name in files.items()}
    ids = arrays["ids"]
    ordered = ids[arrays["by_id"]]
    if len(ordered) != len(ids) or np.any(ordered[1:] <= ordered[:-1]):
        raise DamagedIndexError(folder, f"{files['ids']} disagrees with {files['by_id']}")
    codes, terms = InvertedLists.unpack_format_1(scheme, arrays["codes"], arrays["terms"], len(ids))
    clusters = scheme.header.clusters[scheme.header.read(codes)]
    starts = arrays["starts"]
    if not np.array_equal(np.searchsorted(starts, np.arange(len(ids)), "right") - 1, clusters):
        raise DamagedIndexError(folder, f"{files['codes']} disagrees with {files['starts']}")
    live = np.delete(np.arange(len(ids)), arrays["deleted"])
    if ids.dtype.kind == "S":
        ids = np.array([text.decode() for text in ids.tolist()], object)
    return Segment.build(scheme, codes[live], terms[live], ids[live])
