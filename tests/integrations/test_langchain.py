import inspect
import itertools
import shutil
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

pytest.importorskip("langchain_tests")

from langchain_core import indexing
from langchain_core.documents import Document
from langchain_core.embeddings import DeterministicFakeEmbedding
from langchain_tests.integration_tests import VectorStoreIntegrationTests

from quadpca import Codec
from quadpca.index import writes
from quadpca.integrations.langchain import QuadpcaVectorStore
from tests.index.faults import full_disk, in_a_child, interrupt, kill, short_write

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
        (lambda store: store.delete(["a", "b"], where={"year": 2020}), "does not take where"),
        (lambda store: store.add_texts(["x"], ids=["a"], namespace="n"), "does not take namespace"),
        (lambda store: store.similarity_search("a", where={"year": 1}), "does not take where"),
        (lambda store: store.similarity_search("a", filter={"$contains": "a"}), "not .and"),
        (lambda store: store.delete(filter={"$not": {"$contains": "a"}}), "not .and"),
        (lambda store: store.delete(filter={"$not": {"year": {"$lt": 2**64}}}), "as a float"),
        (lambda store: store.similarity_search("a", filter=[]), "Give a dict"),
        (lambda store: store.similarity_search("a", score_threshold=40), "0 to 1"),
        (lambda store: store.add_texts(["x", "\ud800"], ids=["a", "d"]), "of 'd'"),
        (lambda store: store.add_embeddings(["ab", "cd"]), "does not hold pairs"),
        (lambda store: store.add_embeddings([("x", [1.0, 2.0])], ids=["a"]), "2 columns"),
    ],
)
def test_a_refusal_changes_nothing(store, call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call(store)
    assert texts(store) == {name: name for name in METADATA}
    assert len(store.index) == 4


@pytest.mark.parametrize("blank", ["", None, float("nan")])
def test_documents_without_ids_do_not_replace_each_other(blank):
    store = QuadpcaVectorStore(EMBEDDING)
    ids = store.add_texts(["1", "2", "3"], ids=["x", blank, blank])
    assert texts(store) == dict(zip(ids, "123", strict=True))
    assert (ids[0], len(set(ids))) == ("x", 3)


def test_documents_keep_their_own_ids_when_ids_is_none():
    store = QuadpcaVectorStore.from_documents([Document("1", id="a")], EMBEDDING, ids=None)
    store.add_documents([Document("2", id="a")], ids=None)
    assert texts(store) == {"a": "2"}


def test_vectors_are_moved_in_without_embedding_again(store, monkeypatch):
    vectors = np.array(EMBEDDING.embed_documents(["old", "1", "2"]))
    monkeypatch.delattr(DeterministicFakeEmbedding, "embed_documents")
    pairs = zip(["old", "1", "2"], vectors, strict=True)
    assert store.add_embeddings(pairs, [{}, {"n": 1}, {}], ["a", "a", "d"]) == ["a", "a", "d"]
    assert texts(store) == {name: name for name in METADATA} | {"a": "1", "d": "2"}
    assert store.get_by_ids(["a"])[0].metadata == {"n": 1}


@pytest.mark.parametrize("kind", ["similarity", "mmr", "similarity_score_threshold"])
def test_every_retriever_takes_every_keyword_of_langchain(store, kind):
    def found(threshold):
        keywords = {"k": 3, "fetch_k": 20, "lambda_mult": 0.9, "score_threshold": threshold}
        retriever = store.as_retriever(search_type=kind, search_kwargs=keywords)
        return [one.id for one in retriever.invoke("b", filter={"year": {"$ne": 2020}})]

    assert found(0.99) == ["b"]
    assert sorted(found(0.0)) == ["b", "c", ODD]


def test_langchain_keeps_the_store_in_step_with_a_source():
    store, records = QuadpcaVectorStore(EMBEDDING), indexing.InMemoryRecordManager("test")
    for source in ("123", "34"):
        documents = list(map(Document, source))
        indexing.index(documents, records, store, cleanup="full", key_encoder="sha256")
        assert sorted(texts(store).values()) == list(source)


@pytest.mark.parametrize(
    "setting",
    [{"codec": Codec(8, metric="l2")}, {"keep_originals": False}, {"collection_name": "other"}],
)
def test_reopening_refuses_a_setting_that_it_would_ignore(tmp_path, setting):
    QuadpcaVectorStore.from_texts(["1"], EMBEDDING, ids=["a"], path=tmp_path).close()
    with pytest.raises((ValueError, TypeError), match=next(iter(setting))):
        QuadpcaVectorStore(EMBEDDING, tmp_path, **setting)
    assert texts(QuadpcaVectorStore(EMBEDDING, tmp_path, codec=Codec(8))) == {"a": "1"}


def test_a_write_inside_a_batch_of_the_index_is_refused(store):
    for write in (lambda: store.add_texts(["x"]), lambda: store.delete(["a"])):
        with pytest.raises(ValueError, match="all or nothing"), store.index.batch():
            write()
    assert texts(store) == {name: name for name in METADATA}


@pytest.mark.parametrize("on_disk", [True, False])
def test_a_search_does_not_wait_for_a_fit(tmp_path, monkeypatch, on_disk):
    store = QuadpcaVectorStore(EMBEDDING, tmp_path if on_disk else None, fit_at=100)
    store.add_texts(["0"], ids=["a"])
    fitting, searched, fit = threading.Event(), threading.Event(), writes.fit_for_corpus

    def fit_after_a_search(*arguments):
        fitting.set()
        assert searched.wait(60)
        return fit(*arguments)

    monkeypatch.setattr(writes, "fit_for_corpus", fit_after_a_search)
    with ThreadPoolExecutor(1) as pool:
        adding = pool.submit(store.add_texts, map(str, range(1, 100)))
        assert fitting.wait(60)
        assert texts(store) == {"a": "0"}
        searched.set()
    assert len(adding.result()) + 1 == store.index.codec.n_samples_ == len(texts(store))


def test_an_opening_between_the_two_commits_of_a_write_loses_nothing(tmp_path, monkeypatch):
    store = QuadpcaVectorStore(EMBEDDING, tmp_path)

    def add_and_open(vectors):
        monkeypatch.undo()
        rows = store.index.add(vectors)
        assert len(QuadpcaVectorStore(EMBEDDING, tmp_path).index) == 0
        return rows

    monkeypatch.setattr(store.index, "add", add_and_open)
    store.add_texts(["1"], ids=["a"])
    assert texts(store) == {"a": "1"}


def test_a_forked_child_can_use_its_parents_store(tmp_path):
    store = QuadpcaVectorStore.from_texts(["1"], EMBEDDING, ids=["a"], path=tmp_path)
    in_a_child(lambda: store.add_texts(["2"], ids=["b"]))
    assert texts(store) == {"a": "1", "b": "2"}


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("on_disk", [True, False])
def test_a_write_after_an_interrupt_is_stored(tmp_path, on_disk):
    store, errors = QuadpcaVectorStore(EMBEDDING, tmp_path if on_disk else None, timeout=0), []
    for step in range(0, 1200, 29):
        errors.append(interrupt(lambda: store.add_texts(["stopped"], ids=["a"]), step))
        store.add_texts([str(step)], ids=["a"])
        other = QuadpcaVectorStore(EMBEDDING, tmp_path, timeout=0) if on_disk else store
        assert texts(other) == {"a": str(step)}
    assert any(errors)


def test_numbers_in_an_array_serve_as_ids_throughout(store):
    ids = np.array([7, 8])
    assert store.add_texts(["x", "y"], ids=ids) == ["7", "8"]
    store.delete(ids[:1])
    assert [one.id for one in store.get_by_ids(ids)] == ["8"]


@pytest.mark.parametrize(("keep", "row_bytes"), [(None, 64), ("float16", 32), ("int8", 18)])
def test_a_store_codes_itself_and_still_scores_exactly(tmp_path, keep, row_bytes):
    words = [f"word {i}" for i in range(150)]
    settings = {"codec": Codec(8, quadratic=False), "fit_at": 100, "keep_originals": keep}
    QuadpcaVectorStore.from_texts(words, EMBEDDING, path=tmp_path, **settings).close()
    store = QuadpcaVectorStore(EMBEDDING, tmp_path)
    assert store.index.codec.n_samples_ == 150
    assert store.index.stats().originals_bytes == 150 * row_bytes
    (best, relevance), *others = store.similarity_search_with_relevance_scores("word 7")
    assert (best.page_content, relevance) == (
        "word 7",
        pytest.approx(1, abs=1e-4 if keep else 1e-6),
    )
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
