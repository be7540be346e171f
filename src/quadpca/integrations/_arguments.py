"""Check the arguments of the LangChain store. Each takes effect or is refused, never ignored."""

import math
import uuid
from collections.abc import Iterable
from numbers import Real
from typing import Any

from quadpca.codec.codec import Codec
from quadpca.index.index import Index
from quadpca.index.row_types import KeepOriginals
from quadpca.integrations._documents import StoredDocument


def refuse_other_settings(
    index: Index, codec: Codec | None, keep_originals: KeepOriginals | None
) -> None:
    """Refuse to reopen a store with settings that would change its scores.

    A codec of another size is accepted, since the size affects only speed and space.
    """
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
    """Refuse other keywords. Ignoring another store's `where` could delete the wrong documents."""
    if keywords:
        raise TypeError(f"This store does not take {', '.join(keywords)} here. Give {known}.")


def with_document_ids(documents: list[Any], keywords: dict[str, Any]) -> dict[str, Any]:
    """Fill in `ids` from the documents. LangChain's methods lose those if given `ids=None`."""
    has_ids = keywords.get("ids") is not None
    return keywords if has_ids else keywords | {"ids": [document.id for document in documents]}


def as_stored_documents(
    texts: list[str], metadatas: Any, ids: Iterable[Any] | None
) -> list[StoredDocument]:
    """Check and pair up the arguments. As in LangChain's own store, a blank id gets a new UUID."""
    metadatas = [one or {} for one in metadatas or [{}] * len(texts)]
    given = ([] if ids is None else as_list("ids", ids)) or [None] * len(texts)
    if not len(texts) == len(metadatas) == len(given):
        raise ValueError(
            f"There are {len(texts)} texts, {len(metadatas)} metadatas and {len(given)} ids. "
            "Give one of each to a document."
        )
    names = [str(uuid.uuid4() if _is_blank(one) else one) for one in given]
    return list(map(StoredDocument.of, names, texts, metadatas))


def _is_blank(id: Any) -> bool:
    """Whether it is None, empty, or the NaN that a data frame has for an empty cell."""
    return id is None or str(id) == "" or (isinstance(id, Real) and math.isnan(id))


def as_list(name: str, values: Iterable[Any]) -> list[Any]:
    if isinstance(values, str):  # otherwise each of its letters would be an item
        raise ValueError(f"{name} is one string. Give a list of them.")
    return list(values)
