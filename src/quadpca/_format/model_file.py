"""The model file: safetensors arrays and a JSON description, under one checksum. No pickle."""

import hashlib
import json
import os
from dataclasses import dataclass
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from quadpca._data.types import Array
from quadpca._format.atomic import PathLike, atomic_write
from quadpca._format.migrations import from_format_1, from_format_2
from quadpca._format.schema import Record, to_record

FORMAT_VERSION = 3
_KEY = "quadpca"


@dataclass(frozen=True)
class ModelFile:
    """The contents of a model file, migrated to the present format."""

    kind: str  # the name of the estimator's class
    state: Record
    fingerprint: str  # stored codes record this, to name the model that made them


def write_model(path: PathLike, kind: str, state: Record, fingerprint: str | None = None) -> None:
    """Write a model file, atomically.

    A model that was loaded passes the `fingerprint` that it came with. Codes that it made before
    then still match it, even if a migration has changed its record.
    """
    arrays: dict[str, Array] = {}
    tree = _detach(to_record(state), "", arrays)
    description = {"format_version": FORMAT_VERSION, "kind": kind, "state": tree}
    description["fingerprint"] = fingerprint or _checksum(description, arrays)
    description["sha256"] = _checksum(description, arrays)
    with atomic_write(path) as file:
        file.write(safetensors.numpy.save(arrays, {_KEY: json.dumps(description)}))


def is_model(path: PathLike) -> bool:
    """Whether the file begins like a model, however damaged the rest may be."""
    if not os.path.isfile(path):
        return False
    with open(path, "rb") as file:
        # A safetensors file has 8 bytes of length, and then its JSON header.
        return file.read(40)[8:].startswith(b'{"__metadata__":{"%s"' % _KEY.encode())


def read_model(path: PathLike) -> ModelFile:
    """Read a model file of any released format, and verify its checksum."""
    open(path, "rb").close()  # so that an unreadable file gets the system's usual error
    try:
        with safetensors.safe_open(path, "numpy") as file:
            description = json.loads((file.metadata() or {})[_KEY])
            version = int(description["format_version"])
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except KeyError:
        raise ValueError(
            f"{path} is a safetensors file, but not a quadpca model. "
            "Give a file written by `quadpca fit` or a model's save()."
        ) from None
    except (safetensors.SafetensorError, ValueError, TypeError) as error:
        raise ValueError(
            f"{path} is truncated, damaged or not a quadpca model ({error}). "
            "Copy it again, or refit."
        ) from None
    if version > FORMAT_VERSION:
        raise ValueError(
            f"{path} has format version {version}, and this quadpca reads up to "
            f"{FORMAT_VERSION}. Upgrade quadpca."
        )
    stored = description.pop("sha256", None)
    if stored != _checksum(description, arrays):
        raise ValueError(
            f"{path} is damaged: its contents do not match its checksum. Copy it again, or refit."
        )
    state = _attach(description["state"], arrays)
    kind, state = from_format_1(state) if version == 1 else (description["kind"], state)
    if version <= 2:
        state = from_format_2(kind, state)
    return ModelFile(kind, state, description.get("fingerprint", stored))


def _checksum(description: dict[str, Any], arrays: dict[str, Array]) -> str:
    digest = hashlib.sha256(json.dumps(description, sort_keys=True).encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype.name} {array.shape}".encode())
        digest.update(array.reshape(-1).view(np.uint8).data)
    return digest.hexdigest()


def _detach(node: Any, name: str, arrays: dict[str, Array]) -> Any:
    """The tree as JSON, with each array moved to `arrays` and a reference left in its place."""
    if isinstance(node, np.ndarray):
        arrays[name[1:]] = np.ascontiguousarray(node)
        return {"$array": name[1:]}
    if isinstance(node, dict):
        return {key: _detach(value, f"{name}.{key}", arrays) for key, value in node.items()}
    if isinstance(node, list):
        return [_detach(value, f"{name}.{i}", arrays) for i, value in enumerate(node)]
    return node


def _attach(node: Any, arrays: dict[str, Array]) -> Any:
    """Undo `_detach`."""
    if isinstance(node, list):
        return [_attach(value, arrays) for value in node]
    if isinstance(node, dict):
        if "$array" in node:
            return arrays[node["$array"]]
        return {key: _attach(value, arrays) for key, value in node.items()}
    return node
