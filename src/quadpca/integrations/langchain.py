"""A LangChain vector store: vectors in an `Index`, and texts and metadata in SQLite.

SQLite decides which documents exist. A vector is added to the index before its document is
committed, and is removed after its document is. No row number is used twice. So whenever a writer
dies, every document still has its vector. An *orphan*, a vector without a document, is skipped by
searches and removed when the store is next opened.
"""

import json
import math
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from functools import partial
from numbers import Real
from pathlib import Path
from typing import Any, Self

import numpy as np

from quadpca._data.extras import require
from quadpca._data.types import Array
from quadpca._format.atomic import PathLike
from quadpca.codec.codec import Codec
from quadpca.index.folder import local_folder
from quadpca.index.index import Index
from quadpca.index.manifest import MANIFEST
from quadpca.index.row_types import KeepOriginals
from quadpca.index.settings import check_settings, own_codec
from quadpca.integrations._arguments import (
    as_list,
    as_stored_documents,
    refuse_other_settings,
    refuse_unknown,
    with_document_ids,
)
from quadpca.integrations._documents import Database, StoredDocument, Transaction

require("langchain_core", "langchain")

from langchain_core.documents import Document  # noqa: E402
from langchain_core.embeddings import Embeddings  # noqa: E402
from langchain_core.vectorstores import VectorStore  # noqa: E402
from langchain_core.vectorstores.utils import maximal_marginal_relevance  # noqa: E402

_Hits = dict[int, tuple[Document, float]]  # by row, nearest first, with their scores

_RELEVANCE: dict[str, Callable[[float], float]] = {
    "cosine": lambda cosine: min(max((1 + cosine) / 2, 0), 1),
    "dot": lambda product: (1 + math.tanh(product / 2)) / 2,
    "l2": lambda squared_distance: 1 / (1 + squared_distance),
}


class QuadpcaVectorStore(VectorStore):
    """A LangChain `VectorStore` that starts empty and compresses itself as it grows.

    Every search takes `filter`, a dict of conditions on metadata; `score_threshold`, the least
    relevance from 0 to 1; and `Index.search`'s `effort`. A keyword that is not known is refused.

    Parameters
    ----------
    embedding : Embeddings
    path : path or None
        The store's folder, which is made if need be; or None for a store in memory.
    codec : Codec or None
        For a new store: by default, one bit for each dimension, and the cosine metric. An existing
        store keeps its own codec, and refuses one of another metric.
    timeout : float or None
        How many seconds a write may wait for another.
    keep_originals, fit_at
        For a new store, as `Index.create` takes them. An existing store refuses another
        `keep_originals` than its own.

    Attributes
    ----------
    index : Index
        For `stats`, `compact`, `rebuild` and `verify`. Add and delete only through the store.

    Examples
    --------
    >>> from langchain_core.embeddings import DeterministicFakeEmbedding
    >>> store = QuadpcaVectorStore(DeterministicFakeEmbedding(size=32))
    >>> ids = store.add_texts(["a pump", "a valve"], [{"line": 1}, {"line": 2}])
    >>> [found.page_content for found in store.similarity_search("a pump", filter={"line": 2})]
    ['a valve']
    """

    def __init__(
        self,
        embedding: Embeddings,
        path: PathLike | None = None,
        *,
        codec: Codec | None = None,
        timeout: float | None = 60,
        keep_originals: KeepOriginals | None = None,
        fit_at: int = 10_000,
    ) -> None:
        check_settings(timeout, keep_originals, fit_at)
        if codec is not None:
            own_codec(codec)  # refuses a bad one before any file is made
        self._embedding = embedding
        folder = None if path is None else local_folder(path)
        self._database = Database(folder and _database_in(folder), timeout)
        index_path = folder and folder / "index"

        def open_index(transaction: Transaction) -> tuple[Index, bool]:
            """Return the index, and whether it has as many rows as there are documents."""
            if index_path and _is_index(index_path):
                index = Index.open(index_path, timeout)
                refuse_other_settings(index, codec, keep_originals)
            elif len(transaction):
                raise ValueError(f"{folder} has documents, but has lost its index. Restore it.")
            else:
                index = Index.create(
                    index_path,
                    codec or Codec(),
                    timeout,
                    keep_originals=keep_originals,
                    fit_at=fit_at,
                )
            return index, len(transaction) == len(index)

        transact = self._database.read if _is_index(index_path) else self._database.write
        self.index, counts_agree = transact(open_index)
        if not counts_agree:
            self._database.write(self._remove_orphans)

    @property
    def embeddings(self) -> Embeddings:
        return self._embedding

    @classmethod
    def from_texts(
        cls,
        texts: list[str],
        embedding: Embeddings,
        metadatas: list[dict[str, Any]] | None = None,
        *,
        ids: list[str] | None = None,
        **kwargs: Any,
    ) -> Self:
        """Open or make a store with the class's own arguments, and add `texts` to it."""
        store = cls(embedding, **kwargs)
        store.add_texts(texts, metadatas, ids=ids)
        return store

    @classmethod
    def from_documents(
        cls, documents: list[Document], embedding: Embeddings, **kwargs: Any
    ) -> Self:
        return super().from_documents(documents, embedding, **with_document_ids(documents, kwargs))

    @classmethod
    async def afrom_documents(
        cls, documents: list[Document], embedding: Embeddings, **kwargs: Any
    ) -> Self:
        return await super().afrom_documents(
            documents, embedding, **with_document_ids(documents, kwargs)
        )

    def add_documents(self, documents: Iterable[Document], **kwargs: Any) -> list[str]:
        documents = list(documents)
        return super().add_documents(documents, **with_document_ids(documents, kwargs))

    def add_texts(
        self,
        texts: Iterable[str],
        metadatas: list[dict[str, Any]] | None = None,
        *,
        ids: Sequence[str | None] | None = None,
        batch_size: int | None = None,
        **kwargs: Any,
    ) -> list[str]:
        """Add all the texts or none, replacing any that have the same ids, and return the ids.

        `batch_size` has no effect. LangChain's `index` passes it, but has already made the batches.
        """
        refuse_unknown(kwargs, "metadatas and ids")
        stored = as_stored_documents(as_list("texts", texts), metadatas, ids)
        self._refuse_inside_a_batch()
        # If an id is given twice, its last document counts.
        if latest := list({document.id: document for document in stored}.values()):
            vectors = self._embedding.embed_documents([document.text for document in latest])
            self._add(latest, vectors)
        return [document.id for document in stored]

    def add_embeddings(
        self,
        text_embeddings: Iterable[tuple[str, Sequence[float]]],
        metadatas: list[dict[str, Any]] | None = None,
        ids: Sequence[str | None] | None = None,
    ) -> list[str]:
        """As `add_texts`, for pairs of a text and the vector that the store's model gave it."""
        pairs = as_list("text_embeddings", text_embeddings)
        if any(isinstance(pair, str) or len(pair) != 2 for pair in pairs):
            raise ValueError("text_embeddings does not hold pairs. Give zip(texts, vectors).")
        stored = as_stored_documents([text for text, _ in pairs], metadatas, ids)
        self._refuse_inside_a_batch()
        if places := {document.id: place for place, document in enumerate(stored)}.values():
            self._add([stored[i] for i in places], [pairs[i][1] for i in places])
        return [document.id for document in stored]

    def delete(
        self, ids: list[str] | None = None, filter: dict[str, Any] | None = None, **kwargs: Any
    ) -> bool:
        """Remove the documents that have these ids, or those that meet a filter."""
        refuse_unknown(kwargs, "either ids or filter")
        if (ids is None) == (filter is None):
            raise ValueError("Give either a list of ids or a filter. filter={} deletes everything.")
        self._refuse_inside_a_batch()

        def remove(transaction: Transaction) -> set[int]:
            rows = transaction.matching(filter) if ids is None else set(_rows_of(transaction, ids))
            transaction.remove(rows)
            return rows

        self._delete_vectors(self._database.write(remove))
        return True

    def get_by_ids(self, ids: Sequence[str], /) -> list[Document]:
        stored = self._database.read(
            lambda transaction: list(map(transaction.document_at, _rows_of(transaction, ids)))
        )
        return [_as_langchain(document) for document in stored if document]

    def similarity_search(self, query: str, k: int = 4, **kwargs: Any) -> list[Document]:
        return self.similarity_search_by_vector(self._embedding.embed_query(query), k, **kwargs)

    def similarity_search_by_vector(
        self, embedding: list[float], k: int = 4, **kwargs: Any
    ) -> list[Document]:
        hits = self.similarity_search_with_score_by_vector(embedding, k, **kwargs)
        return [document for document, _ in hits]

    def similarity_search_with_score(
        self, query: str, k: int = 4, **kwargs: Any
    ) -> list[tuple[Document, float]]:
        """Scores are cosines, dot products or squared distances, by the codec's metric."""
        embedding = self._embedding.embed_query(query)
        return self.similarity_search_with_score_by_vector(embedding, k, **kwargs)

    def similarity_search_with_score_by_vector(
        self, embedding: list[float], k: int = 4, **kwargs: Any
    ) -> list[tuple[Document, float]]:
        hits = self._database.read(partial(self._nearest, embedding, k, **kwargs))
        return list(hits.values())

    def max_marginal_relevance_search(
        self, query: str, k: int = 4, fetch_k: int = 20, lambda_mult: float = 0.5, **kwargs: Any
    ) -> list[Document]:
        return self.max_marginal_relevance_search_by_vector(
            self._embedding.embed_query(query), k, fetch_k, lambda_mult, **kwargs
        )

    def max_marginal_relevance_search_by_vector(
        self,
        embedding: list[float],
        k: int = 4,
        fetch_k: int = 20,
        lambda_mult: float = 0.5,
        **kwargs: Any,
    ) -> list[Document]:
        def fetch(transaction: Transaction) -> tuple[_Hits, list[list[float]]]:
            hits = self._nearest(embedding, max(k, fetch_k), transaction, **kwargs)
            return hits, self.index.get(hits).tolist()

        hits, vectors = self._database.read(fetch)
        nearest = [document for document, _ in hits.values()]
        chosen = maximal_marginal_relevance(np.array(embedding), vectors, lambda_mult, k)
        return [nearest[place] for place in chosen]

    def close(self) -> None:
        """Release the files. Every write is already stored, so none is needed."""
        self._database.close()
        self.index.close()

    def _select_relevance_score_fn(self) -> Callable[[float], float]:
        return _RELEVANCE[self.index._store.snapshot().metric]

    def _nearest(
        self,
        embedding: list[float],
        k: int,
        transaction: Transaction,
        /,
        *,
        filter: dict[str, Any] | None = None,
        score_threshold: float | None = None,
        effort: float | None = None,
        fetch_k: int | None = None,
        lambda_mult: float | None = None,
        **kwargs: Any,
    ) -> _Hits:
        """Find the k nearest documents. Retrievers pass MMR's two arguments, which are ignored."""
        refuse_unknown(kwargs, "k, filter, score_threshold, effort, fetch_k and lambda_mult")
        least = 0 if score_threshold is None else score_threshold
        if not (isinstance(least, Real) and 0 <= least <= 1):
            raise ValueError(f"score_threshold={least!r} is not valid. Give a relevance, 0 to 1.")
        allowed = (
            None if filter in (None, {}) else np.fromiter(transaction.matching(filter), np.int64)
        )
        query, depth = np.array(embedding, np.float32), k
        while True:
            scores, rows = self.index.search(query, depth, allowed=allowed, effort=effort)
            hits = [
                (row, (_as_langchain(document), score))
                for row, score in zip(rows.tolist(), scores.tolist(), strict=True)
                if (document := transaction.document_at(row))
            ]
            if len(hits) >= k or len(rows) < depth:
                relevance = self._select_relevance_score_fn()
                return {row: hit for row, hit in hits[:k] if relevance(hit[1]) >= least}
            depth *= 4  # some of the hits were orphans

    def _add(self, stored: list[StoredDocument], embeddings: Sequence[Sequence[float]]) -> None:
        """Add the vectors, then the documents. A fit thus runs outside any SQLite transaction."""
        vectors = np.array(embeddings, np.float32)
        if vectors.ndim != 2 or len(vectors) != len(stored):
            raise ValueError(
                f"The embeddings of {len(stored)} texts have shape {vectors.shape}. "
                "Give one vector to each text."
            )

        def insert(rows: Array, transaction: Transaction) -> list[int] | None:
            if not self.index.contains(rows).all():
                return None  # another store was opened meanwhile, and removed them as orphans
            replaced = transaction.rows_of(document.id for document in stored)
            transaction.remove(replaced)
            for row, document in zip(rows.tolist(), stored, strict=True):
                transaction.insert(row, document)
            return replaced

        replaced = None
        while replaced is None:
            replaced = self._database.write(partial(insert, self.index.add(vectors)))
        self._delete_vectors(replaced)

    def _refuse_inside_a_batch(self) -> None:
        if self.index._store.own_draft() is not None:
            raise ValueError(
                "The store cannot be changed inside store.index.batch(), which could undo a vector "
                "but not its document. Give all the texts to one call: that is all or nothing too."
            )

    def _delete_vectors(self, rows: Collection[int]) -> None:
        """Their documents are already gone, so a failure here only leaves orphans."""
        if rows:
            with suppress(OSError):
                self.index.delete(rows)

    def _remove_orphans(self, transaction: Transaction) -> None:
        with_documents, with_vectors = transaction.all_rows(), set(self.index.ids.tolist())
        if lost := with_documents - with_vectors:
            raise ValueError(
                f"{len(lost):,} documents have no vector in {self.index.path}. "
                "Restore the index and the documents from the same copy."
            )
        self._delete_vectors(with_vectors - with_documents)


def _database_in(folder: Path) -> Path:
    """Return the database's path. The folder must be a store already, or be empty or new."""
    database = folder / "documents.sqlite"
    folder.mkdir(parents=True, exist_ok=True)
    others = [path for path in folder.iterdir() if not path.name.startswith(database.name)]
    if others and not (database.exists() and database.stat().st_size):
        raise FileExistsError(
            f"{folder} is not empty, and {database.name} is missing from it or blank. "
            "Restore that file, or name a new folder."
        )
    return database


def _is_index(path: Path | None) -> bool:
    return path is not None and (path / MANIFEST).exists()


def _rows_of(transaction: Transaction, ids: Iterable[Any]) -> list[int]:
    return transaction.rows_of(map(str, as_list("ids", ids)))


def _as_langchain(document: StoredDocument) -> Document:
    return Document(document.text, id=document.id, metadata=json.loads(document.metadata))
