"""A LangChain vector store: vectors in an `Index`, and texts and metadata in SQLite.

SQLite says which documents exist. A row enters the index before its document is committed and
leaves it after, and no row number is used twice. So whenever a writer dies, every document has its
vector; a vector without a document is passed over by searches and removed at the next opening.
"""

import math
import uuid
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import numpy as np

from quadpca._data.extras import require
from quadpca._format.atomic import PathLike
from quadpca.codec.codec import LEAST_BYTES, Codec
from quadpca.index.folder import local_folder
from quadpca.index.index import Index
from quadpca.index.manifest import MANIFEST
from quadpca.integrations._documents import Documents, Entry

require("langchain_core", "langchain")

from langchain_core.documents import Document  # noqa: E402
from langchain_core.embeddings import Embeddings  # noqa: E402
from langchain_core.vectorstores import VectorStore  # noqa: E402
from langchain_core.vectorstores.utils import maximal_marginal_relevance  # noqa: E402

_RELEVANCE: dict[str, Callable[[float], float]] = {
    "cosine": lambda cosine: min(max((1 + cosine) / 2, 0), 1),
    "dot": lambda product: (1 + math.tanh(product / 2)) / 2,
    "l2": lambda squared_distance: 1 / (1 + squared_distance),
}


class QuadpcaVectorStore(VectorStore):
    """A LangChain `VectorStore` that starts empty and compresses itself as it grows.

    Every search takes `filter`, a dict of conditions on metadata, and `Index.search`'s `effort`.

    Parameters
    ----------
    embedding : Embeddings
    path : path or None
        The store's folder, which is made if need be; or None for a store in memory.
    codec : Codec or None
        For a new store. By default, one bit for each dimension, and the cosine metric.
    timeout : float
        How many seconds a write may wait for another.
    **settings
        `keep_originals` and `fit_at` for a new store, as `Index.create` takes them.

    Attributes
    ----------
    index : Index
        For `compact`, `rebuild` and `verify`. Add and delete only through the store.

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
        timeout: float = 60,
        **settings: Any,
    ) -> None:
        self._embedding = embedding
        folder = None if path is None else local_folder(path)
        self._documents = Documents(folder and _database_in(folder), timeout)
        index_path = folder and folder / "index"
        with self._documents.transaction(writing=not _is_index(index_path)):
            if index_path and _is_index(index_path):
                self.index = Index.open(index_path, timeout)
            elif len(self._documents):
                raise ValueError(f"{folder} has documents, but has lost its index. Restore it.")
            else:
                codec = codec or Codec(max(len(embedding.embed_query("width")) // 8, LEAST_BYTES))
                self.index = Index.create(index_path, codec, timeout, **settings)
            in_step = len(self._documents) == len(self.index)
        if not in_step:
            self._remove_orphans()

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

    def add_texts(
        self,
        texts: Iterable[str],
        metadatas: list[dict[str, Any]] | None = None,
        *,
        ids: Sequence[str | None] | None = None,
        **kwargs: Any,
    ) -> list[str]:
        """Add all the texts or none, replacing any that have the same ids, and return the ids."""
        texts = _several("texts", texts)
        metadatas = [one or {} for one in metadatas or [{}] * len(texts)]
        given = [] if ids is None else _several("ids", ids)
        names = [str(uuid.uuid4() if one is None else one) for one in given or [None] * len(texts)]
        if not len(texts) == len(metadatas) == len(names):
            raise ValueError(
                f"There are {len(texts)} texts, {len(metadatas)} metadatas and {len(names)} ids. "
                "Give one of each to a document."
            )
        latest = {entry.id: entry for entry in map(Entry, names, texts, metadatas)}
        if not latest:
            return []
        vectors = self._embedding.embed_documents([entry.text for entry in latest.values()])
        with self._documents.transaction(writing=True), self.index.batch():
            replaced = self._documents.rows_of(latest)
            self._documents.remove(replaced)
            rows = self.index.add(np.array(vectors, np.float32))
            for row, entry in zip(rows.tolist(), latest.values(), strict=True):
                self._documents.insert(row, entry)
        self._release(replaced)
        return names

    def delete(
        self, ids: list[str] | None = None, filter: dict[str, Any] | None = None, **kwargs: Any
    ) -> bool:
        """Remove the documents that have these ids, or those that meet a filter."""
        if (ids is None) == (filter is None):
            raise ValueError("Give either a list of ids or a filter. filter={} deletes everything.")
        documents = self._documents
        with documents.transaction(writing=True):
            rows = documents.matching(filter) if ids is None else set(self._rows_of(ids))
            documents.remove(rows)
        self._release(rows)
        return True

    def get_by_ids(self, ids: Sequence[str], /) -> list[Document]:
        with self._documents.transaction(writing=False):
            entries = map(self._documents.entry, self._rows_of(ids))
            return [_document(entry) for entry in entries if entry]

    def similarity_search(self, query: str, k: int = 4, **kwargs: Any) -> list[Document]:
        return self.similarity_search_by_vector(self._embedding.embed_query(query), k, **kwargs)

    def similarity_search_by_vector(
        self, embedding: list[float], k: int = 4, **kwargs: Any
    ) -> list[Document]:
        return [
            found
            for found, _ in self.similarity_search_with_score_by_vector(embedding, k, **kwargs)
        ]

    def similarity_search_with_score(
        self, query: str, k: int = 4, **kwargs: Any
    ) -> list[tuple[Document, float]]:
        """Scores are cosines, dot products or squared distances, by the codec's metric."""
        embedding = self._embedding.embed_query(query)
        return self.similarity_search_with_score_by_vector(embedding, k, **kwargs)

    def similarity_search_with_score_by_vector(
        self, embedding: list[float], k: int = 4, **kwargs: Any
    ) -> list[tuple[Document, float]]:
        with self._documents.transaction(writing=False):
            return list(self._nearest(embedding, k, **kwargs).values())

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
        with self._documents.transaction(writing=False):
            hits = self._nearest(embedding, max(k, fetch_k), **kwargs)
            vectors = self.index.get(hits).tolist()
        found = [document for document, _ in hits.values()]
        chosen = maximal_marginal_relevance(np.array(embedding), vectors, lambda_mult, k)
        return [found[place] for place in chosen]

    def close(self) -> None:
        """Let go of the files. Nothing is written: every write has been."""
        self._documents.close()
        self.index.close()

    def _select_relevance_score_fn(self) -> Callable[[float], float]:
        return _RELEVANCE[self.index.codec.metric]

    def _nearest(
        self, embedding: list[float], k: int, filter: dict[str, Any] | None = None, **kwargs: Any
    ) -> dict[int, tuple[Document, float]]:
        """By row, nearest first."""
        allowed = np.fromiter(self._documents.matching(filter), np.int64) if filter else None
        query, depth = np.array(embedding, np.float32), k
        while True:
            scores, rows = self.index.search(query, depth, allowed=allowed, **kwargs)
            hits = [
                (row, (_document(entry), score))
                for row, score in zip(rows.tolist(), scores.tolist(), strict=True)
                if (entry := self._documents.entry(row))
            ]
            if len(hits) >= k or len(rows) < depth:
                return dict(hits[:k])
            depth *= 4  # some rows have no document

    def _rows_of(self, ids: Iterable[Any]) -> list[int]:
        return self._documents.rows_of(map(str, _several("ids", ids)))

    def _release(self, rows: Collection[int]) -> None:
        """Their documents are gone already, so a failure here loses nothing and is made good."""
        if rows:
            with suppress(OSError):
                self.index.delete(rows)

    def _remove_orphans(self) -> None:
        with self._documents.transaction(writing=True):  # so no writer is between its two commits
            wanted, held = self._documents.all_rows(), set(self.index.ids.tolist())
            if lost := wanted - held:
                raise ValueError(
                    f"{len(lost):,} documents have no vector in {self.index.path}. "
                    "Restore the index and the documents from the same copy."
                )
            self._release(held - wanted)


def _database_in(folder: Path) -> Path:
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


def _several(name: str, values: Iterable[Any]) -> list[Any]:
    if isinstance(values, str):  # each of its letters would count as one
        raise ValueError(f"{name} is one string. Give a list of them.")
    return list(values)


def _document(entry: Entry) -> Document:
    return Document(entry.text, id=entry.id, metadata=entry.metadata)
