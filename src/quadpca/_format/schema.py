"""Turn fitted dataclasses into records and back, under the keys that docs/formats describes.

A dataclass is stored by marking each of its fields `Annotated[type, Key("name")]`. Only the key is
part of the format, so attributes can be renamed freely. A field with a default may be absent from a
record, which is how a later release adds a field.
"""

from dataclasses import dataclass, fields, is_dataclass
from functools import cache
from types import NoneType, UnionType
from typing import Any, TypeAlias, TypeVar, Union, cast, get_args, get_origin

import numpy as np

Record: TypeAlias = dict[str, Any]  # a tree of dicts, lists, JSON scalars and arrays
Dataclass = TypeVar("Dataclass")


@dataclass(frozen=True)
class Key:
    """A field's name in the model file."""

    name: str


def to_record(value: Any) -> Any:
    """`value`, with each dataclass in it replaced by a dict of its keys."""
    if is_dataclass(value):
        value = {key: getattr(value, attribute) for key, attribute, _ in _schema(value.__class__)}
    if isinstance(value, dict):
        return {key: to_record(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_record(item) for item in value]
    return value.item() if isinstance(value, np.generic) else value


def from_record(kind: type[Dataclass], record: Record) -> Dataclass:
    """Undo `to_record` for the dataclass `kind`. A field that is absent gets its default."""
    present = (entry for entry in _schema(cast(Any, kind)) if entry[0] in record)
    return kind(**{attribute: _value(hint, record[key]) for key, attribute, hint in present})


def array_bytes(value: Any) -> int:
    """The bytes of every array that storing `value` would write."""
    if isinstance(value, np.ndarray):
        return value.nbytes
    value = to_record(value)
    items = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return sum(map(array_bytes, items))


def _value(hint: Any, stored: Any) -> Any:
    """A stored value, rebuilt as the type that its field declares."""
    if stored is None:
        return None
    if get_origin(hint) in (Union, UnionType):
        hint = next(option for option in get_args(hint) if option is not NoneType)
    if (sequence := get_origin(hint)) in (list, tuple):
        return sequence(_value(get_args(hint)[0], item) for item in stored)
    return from_record(hint, stored) if isinstance(hint, type) and is_dataclass(hint) else stored


@cache
def _schema(kind: Any) -> list[tuple[str, str, Any]]:
    """The key, the attribute and the type of each field."""
    schema = []
    for field in fields(kind):
        hint, *marks = get_args(field.type) or (None,)
        if not marks or not isinstance(marks[0], Key):
            raise TypeError(f"{kind.__name__}.{field.name} has no Key, so it cannot be stored.")
        schema.append((marks[0].name, field.name, hint))
    return schema
