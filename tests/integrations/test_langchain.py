import inspect
import itertools
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

pytest.importorskip("langchain_tests")

from langchain_core.embeddings import DeterministicFakeEmbedding
from langchain_tests.integration_tests import VectorStoreIntegrationTests

from quadpca import Codec
from quadpca.integrations.langchain import QuadpcaVectorStore
from tests.index.faults import full_disk, kill, short_write

EMBEDDING = DeterministicFakeEmbedding(size=16)
ODD = "x'); DROP TABLE documents; --\0\"$.%"
METADATA = {
    "a": {"year": 2020, "tags": ["red", "big"], "by": {"name": "Ann"}},
    "b": {"year": 2021.5, "tags": ["red"], "serial": 2**64},
    "c": {"year": "unknown", "serial": 2**64 + 1, "note": None},
    ODD: {ODD: ODD},
}


for _, method in inspect.getmembers(VectorStoreIntegrationTests, inspect.iscoroutinefunction):
    pytest.mark.asyncio(method)


class TestStandardSuite(VectorStoreIntegrationTests):
    @pytest.fixture
    def vectorstore(self, tmp_path):
        store = QuadpcaVectorStore(self.get_embeddings(), tmp_path)
        yield store
        store.close()


@pytest.fixture
def store():
    names = list(METADATA)
    return QuadpcaVectorStore.from_texts(names, EMBEDDING, list(METADATA.values()), ids=names)


def texts(store):
    """By id, each found by its own vector."""
    found = {one.id: one.page_content for one in store.similarity_search("", k=999)}
    assert all(store.similarity_search(text, k=1)[0].id == name for name, text in found.items())
    assert [one.page_content for one in store.get_by_ids(list(found))] == list(found.values())
    return found


@pytest.mark.parametrize(
    ("conditions", "expected"),
    [
        ({"year": 2020.0}, "a"),
        ({"year": "2020"}, ""),
        ({"year": {"$gt": 2020}}, "b"),
        ({"year": {"$gte": 2020, "$lt": 2021}}, "a"),
        ({"year": {"$lte": "z"}}, "c"),
        ({"year": {"$nin": [2020, "unknown"]}}, ["b", ODD]),
        ({"tags": "red", "year": {"$ne": 2020}}, "b"),
        ({"$or": [{"by.name": "Ann"}, {"note": None}]}, "ac"),
        ({"$and": [{"tags": {"$in": ["red"]}}, {"$not": {"tags": "big"}}]}, "b"),
        ({"serial": 2**64}, "b"),
        ({"year": {"$gt": np.int64(2020)}}, "b"),
        ({"year": {"$in": np.array([2019, 2020])}}, "a"),
        ({ODD: ODD}, [ODD]),
        ({ODD: ODD[:-5]}, ""),
    ],
)
def test_filters(store, conditions, expected):
    found = store.similarity_search("a", k=9, filter=conditions)
    assert {one.id: one.metadata for one in found} == {name: METADATA[name] for name in expected}
    store.delete(filter=conditions)
    assert texts(store).keys() == METADATA.keys() - set(expected)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda store: store.similarity_search("a", filter={"year": {"$like": 1}}), "one of"),
        (lambda store: store.similarity_search("a", filter={"tags": {"$in": "red"}}), "a list"),
        (lambda store: store.add_texts(["new", "d"], [{}, {"x": {1}}], ids=["a", "d"]), "of 'd'"),
        (lambda store: store.add_texts(["new", "d"], ids=["a"]), "2 texts, 2 metadatas and 1 ids"),
        (lambda store: store.add_texts("new"), "texts is one string"),
        (lambda store: store.add_texts(["x", "y"], ids="ab"), "ids is one string"),
        (lambda store: store.get_by_ids("ab"), "ids is one string"),
        (lambda store: store.delete("ab"), "ids is one string"),
        (lambda store: store.delete(), "either a list of ids or a filter"),
    ],
)
def test_a_refusal_changes_nothing(store, call, message):
    with pytest.raises(ValueError, match=message):
        call(store)
    assert texts(store) == {name: name for name in METADATA}
    assert len(store.index) == 4


def test_numbers_in_an_array_serve_as_ids_throughout(store):
    ids = np.array([7, 8])
    assert store.add_texts(["x", "y"], ids=ids) == ["7", "8"]
    store.delete(ids[:1])
    assert [one.id for one in store.get_by_ids(ids)] == ["8"]


def test_a_store_codes_itself_and_still_scores_exactly(tmp_path):
    words = [f"word {i}" for i in range(150)]
    settings = {"codec": Codec(8, predict=False), "fit_at": 100}
    QuadpcaVectorStore.from_texts(words, EMBEDDING, path=tmp_path, **settings).close()
    store = QuadpcaVectorStore(EMBEDDING, tmp_path)
    assert store.index.codec.n_samples_ == 150
    (best, relevance), *others = store.similarity_search_with_relevance_scores("word 7")
    assert (best.page_content, relevance) == ("word 7", pytest.approx(1))
    assert all(0 < score < 0.99 for _, score in others)
    plain = store.max_marginal_relevance_search("word 7", lambda_mult=1)
    assert plain == store.similarity_search("word 7")
    assert plain != store.max_marginal_relevance_search("word 7", lambda_mult=0)


@pytest.mark.parametrize("fault", [full_disk, short_write, kill])
def test_texts_and_vectors_agree_after_a_fault_at_any_step(tmp_path, fault):
    QuadpcaVectorStore.from_texts(
        ["1", "2"], EMBEDDING, ids=["a", "b"], path=tmp_path / "0"
    ).close()
    outcomes = []
    for step in itertools.count():
        folder = shutil.copytree(tmp_path / "0", tmp_path / f"step{step}")
        reader = QuadpcaVectorStore(EMBEDDING, folder)

        def write(folder=folder):
            QuadpcaVectorStore(EMBEDDING, folder).add_texts(["3", "4"], ids=["b", "c"])

        stopped = fault(write, step)
        outcomes.append(texts(reader))
        assert len(QuadpcaVectorStore(EMBEDDING, folder).index) == len(outcomes[-1])
        if not stopped:
            break
    before, after = {"a": "1", "b": "2"}, {"a": "1", "b": "3", "c": "4"}
    assert [outcome for outcome, _ in itertools.groupby(outcomes)] == [before, after]


def test_a_reader_always_finds_a_document_that_is_being_replaced(tmp_path):
    reader = QuadpcaVectorStore.from_texts(["0"], EMBEDDING, ids=["a"], path=tmp_path)
    writer = QuadpcaVectorStore(EMBEDDING, tmp_path)
    with ThreadPoolExecutor(1) as pool:
        writes = [pool.submit(writer.add_texts, [str(i)], ids=["a"]) for i in range(8)]
        while not writes[-1].done():
            assert [one.id for one in reader.similarity_search("0")] == ["a"]
    assert texts(reader) == {"a": "7"}


@pytest.mark.parametrize("lost", ["documents.sqlite", "index"])
def test_half_a_store_is_refused_and_left_alone(tmp_path, lost):
    folder = tmp_path / "store"
    QuadpcaVectorStore.from_texts(["1"], EMBEDDING, ids=["a"], path=folder).close()
    (folder / lost).rename(tmp_path / lost)
    with pytest.raises((ValueError, FileExistsError), match="Restore"):
        QuadpcaVectorStore(EMBEDDING, folder)
    (tmp_path / lost).rename(folder / lost)
    assert texts(QuadpcaVectorStore(EMBEDDING, folder)) == {"a": "1"}
