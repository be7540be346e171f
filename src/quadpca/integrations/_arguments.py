"""The arguments of the LangChain store. Each takes effect or is refused: none is passed over."""

import math
import uuid
from collections.abc import Iterable
from numbers import Real
from typing import Any

from quadpca.codec.codec import Codec
from quadpca.index.index import Index
from quadpca.index.row_types import KeepOriginals
from quadpca.integrations._documents import Entry


def refuse_other_settings(
    index: Index, codec: Codec | None, keep_originals: KeepOriginals | None
) -> None:
    """Those that decide what a score means. The size of a code decides only speed and space."""
    snapshot = index._store.snapshot()
    if codec is not None and codec.metric != snapshot.metric:
        raise ValueError(
            f"This store compares by {snapshot.metric!r}, and `codec` by {codec.metric!r}. Leave "
            "`codec` out, or change the store with store.index.rebuild(codec=codec)."
        )
    if keep_originals not in (None, snapshot.keep_originals):
        raise ValueError(
            f"This store was made with `keep_originals={snapshot.keep_originals!r}`, not "
            f"{keep_originals!r}. Leave `keep_originals` out, or name a new folder."
        )


def refuse_unknown(keywords: dict[str, Any], known: str) -> None:
    """Another store's keyword, if it were passed over, could read or delete the wrong documents."""
    if keywords:
        raise TypeError(f"This store does not take {', '.join(keywords)} here. Give {known}.")


def with_own_ids(documents: list[Any], keywords: dict[str, Any]) -> dict[str, Any]:
    """LangChain's own methods forget the documents' ids when they are given `ids=None`."""
    has_ids = keywords.get("ids") is not None
    return keywords if has_ids else keywords | {"ids": [document.id for document in documents]}


def as_entries(texts: list[str], metadatas: Any, ids: Iterable[Any] | None) -> list[Entry]:
    """As in LangChain's own store, a document whose id is None or empty gets a new one."""
    metadatas = [one or {} for one in metadatas or [{}] * len(texts)]
    given = ([] if ids is None else as_list("ids", ids)) or [None] * len(texts)
    if not len(texts) == len(metadatas) == len(given):
        raise ValueError(
            f"There are {len(texts)} texts, {len(metadatas)} metadatas and {len(given)} ids. "
            "Give one of each to a document."
        )
    names = [str(uuid.uuid4() if _is_blank(one) else one) for one in given]
    return list(map(Entry.of, names, texts, metadatas))


def _is_blank(id: Any) -> bool:
    """NaN is how a data frame writes an empty cell."""
    return id is None or str(id) == "" or (isinstance(id, Real) and math.isnan(id))


def as_list(name: str, values: Iterable[Any]) -> list[Any]:
    if isinstance(values, str):  # each of its letters would count as one
        raise ValueError(f"{name} is one string. Give a list of them.")
    return list(values)
