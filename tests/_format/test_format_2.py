"""Files written by quadpca 0.2.0 must keep their meaning."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from quadpca import load
from quadpca.integrations.langchain import QuadpcaVectorStore
from tests import format2


@pytest.fixture
def expected(cli, tmp_path):
    shutil.copytree(Path(__file__).parents[1] / "fixtures/format2", tmp_path, dirs_exist_ok=True)
    return dict(np.load("expected.npz"))


def write_again(name):
    for path in Path().glob(f"{name}.*"):
        if path.suffix in (".model", ".monitor", ".codec"):
            load(path).save(path)
        elif path.suffix == ".index":
            with load(path) as index:
                index.compact()


@pytest.mark.parametrize("written_again", [False, True])
@pytest.mark.parametrize(("ask", "name"), format2.QUESTIONS)
def test_the_answers_are_the_same(expected, ask, name, written_again):
    if written_again:
        write_again(name)
    stem = f"{ask.__name__}.{name}"
    for key, answer in ask(name, expected[f"{stem}.input"]).items():
        right = expected[f"{stem}.{key}"]
        if right.dtype.kind == "f":
            tolerance = 1e-3 if ask is format2.index and key == "scores" else 2e-5
            assert_allclose(answer, right, rtol=tolerance, atol=tolerance, err_msg=key)
        else:
            assert_array_equal(answer, right, err_msg=key)


@pytest.mark.parametrize(
    ("model", "codes"),
    [
        ("cosine.codec", "cosine.codes.csv"),
        ("cosine.codec", "cosine.codes.parquet"),
        ("dense.model", "dense.codes.npy"),
        ("dense.model", "dense.codes.parquet"),
    ],
)
def test_files_of_codes_decode(expected, cli, model, codes):
    load(model).save(model)
    cli(f"decode {model} {codes} -o back.npy")
    assert_allclose(np.load("back.npy"), expected[codes], rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("name", format2.INDEXES)
def test_an_index_takes_writes(expected, name):
    row, id_ = expected[f"index.{name}.input"][:1] * 1.5, "new" if name == "codes" else 10**6
    with load(f"{name}.index") as index:
        index.add(row, [id_])
    with load(f"{name}.index") as index:
        assert len(index) == len(expected[f"index.{name}.ids"]) + 1
        assert index.search(row[0], k=1)[1] == [id_]
        assert index.verify() == []


def test_the_langchain_folder(expected):
    store = QuadpcaVectorStore(format2.Letters(), "langchain")
    hits = store.similarity_search_with_score(
        "a badge of fine milk", k=5, filter={"n": {"$lt": 200}}, effort=1
    )
    assert [found.id for found, _ in hits] == expected["langchain.found"].tolist()
    assert_allclose([score for _, score in hits], expected["langchain.scores"], rtol=1e-5)
    documents = store.get_by_ids([f"d{n}" for n in range(220)])
    texts = {n: text for n, text in enumerate(expected["langchain.texts"]) if n != 1}
    assert {found.metadata["n"]: found.page_content for found in documents} == texts
    store.close()
