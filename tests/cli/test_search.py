from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from numpy.testing import assert_array_equal

from quadpca import Index, load
from quadpca.cli import main
from quadpca.index import building
from tests.data import embeddings

X = embeddings(1200)
NAMES = [f"doc{i}" for i in range(1200)]


@pytest.fixture
def corpus(cli):
    pd.DataFrame({"text": "words", "id": NAMES, "embedding": list(X)}).to_parquet("x.parquet")
    np.save("q.npy", X[:20])


def test_compress_then_search(cli, corpus):
    assert cli("compress x.parquet -o index --bytes 24")["rows"] == 1200
    assert [hits[0] for hits in cli("search index q.npy -k 3")["ids"]] == NAMES[:20]
    cli("search index q.npy -k 3 --originals x.parquet -o hits.csv")
    best = pd.read_csv("hits.csv").query("rank == 1")
    assert (best["id"].tolist(), best["score"].round(6).tolist()) == (NAMES[:20], [1] * 20)
    assert "doc7" in cli("search index q.npy", as_json=False)
    assert cli("check index x.parquet")["familiar"]
    assert "exists already" in cli("compress x.parquet -o index --bytes 24", fails=True)
    assert sorted(path.name for path in Path().iterdir()) == [
        "hits.csv",
        "index",
        "q.npy",
        "x.parquet",
    ]


@pytest.mark.parametrize("options", ["", "--row-numbers", "--columns 9:41 --id-column serial"])
def test_originals_are_read_as_the_corpus_was(cli, options):
    serials = np.random.default_rng(0).permutation(300)
    table = pd.DataFrame(X[:300]).add_prefix("x")
    table.insert(0, "serial" if "serial" in options else "id", serials)
    table.to_csv("x.csv", index=False)
    np.save("q.npy", X[:20, 8:40] if "--columns" in options else X[:20])
    cli(f"compress x.csv -o index --bytes 16 --no-predict {options}")
    found = cli("search index q.npy -k 1 --originals x.csv")
    expected = range(20) if options == "--row-numbers" else serials[:20]
    assert_array_equal(np.ravel(found["ids"]), expected)
    assert np.ravel(found["scores"]) == pytest.approx(1, abs=1e-5)
    table.iloc[:, 1:] = table.iloc[::-1, 1:].to_numpy()
    table.to_csv("x.csv", index=False)
    assert "do not match" in cli("search index q.npy --originals x.csv", fails=True)


def test_info_gives_the_true_size_and_names_damage(cli):
    np.save("x.npy", X)
    Path("index").mkdir()
    cli("compress x.npy -o index --bytes 16 --no-predict --keep-originals")
    facts = cli("info index --verify")
    model = next(Path("index").glob("*.codec")).stat().st_size
    assert (facts["damaged"], facts["originals_bytes"]) == ([], X.nbytes)
    assert 1200 * facts["stored_bytes_per_row"] == pytest.approx(
        facts["file_bytes"] - X.nbytes - model
    )
    segment = next(Path("index").glob("*.segment"))
    segment.write_bytes(b"")
    assert cli("info index --verify", exit_code=1)["damaged"] == [f"{segment.name} is cut short"]


def test_an_index_from_compress_fits_again_for_a_new_topic(cli):
    np.save("x.npy", X)
    cli("compress x.npy -o index --bytes 16 --no-predict --keep-originals")
    index = Index.open("index")
    index.add(X[:50])
    assert index.codec.n_samples_ == len(X)
    index.add(X[:400, ::-1])
    assert index.codec.n_samples_ == len(X) + 450


def test_an_interrupted_compress_resumes(cli, corpus, monkeypatch):
    added, add = [], Index.add

    def add_until_interrupted(index, rows, ids):
        added.append(ids[0])
        if len(added) == 3:
            raise KeyboardInterrupt
        add(index, rows, ids)

    monkeypatch.setattr(building, "CHECKPOINT_ROWS", 300)
    monkeypatch.setattr(Index, "add", add_until_interrupted)
    cli("compress x.parquet -o index --bytes 24", fails=True)
    assert not Path("index").exists()
    cli("compress x.parquet -o index --bytes 24")
    assert added == ["doc0", "doc300", "doc600", "doc600", "doc900"]
    assert Index.open("index").search(X, k=1)[1][:, 0].tolist() == NAMES


@pytest.mark.parametrize("suffix", ["npy", "csv", "parquet"])
def test_a_codec_round_trip_keeps_the_ids(cli, corpus, suffix):
    cli("fit x.parquet -o codec --bytes 16 --metric l2")
    cli(f"encode codec x.parquet -o codes.{suffix}")
    cli(f"decode codec codes.{suffix} -o back.parquet")
    back, codec = pd.read_parquet("back.parquet"), load("codec")
    assert back["id"].tolist() == NAMES
    assert_array_equal(np.stack(back["vector"]), codec.decode(codec.encode(X)))


def test_options_that_do_not_apply_are_refused(cli, corpus):
    assert "--scale does not apply" in cli("fit q.npy -o m --bytes 8 --scale", fails=True)
    assert "--metric does not apply" in cli("fit q.npy -o m --metric l2", fails=True)


def test_evaluate_names_the_smallest_size(cli, corpus):
    found = cli("evaluate x.parquet --bytes 8,16,32 --recall 0.88")
    results = {(r["method"], r["n_bytes"]): r for r in found["results"]}
    assert found["smallest_size"] == 16
    assert results["quadpca", 8]["recall"] < 0.88
    for size in (8, 16, 32):
        assert (
            results["quadpca", size]["error"]
            < results["PCA", size]["error"]
            < results["truncation", size]["error"]
        )


@pytest.mark.parametrize("line", ["{} 0 doc{} 1", "{}\tdoc{}\t1"])
def test_evaluate_with_judgements(cli, corpus, line):
    judged = [line.format(i, i if i < 10 else 500 + i) for i in range(20)]
    Path("qrels").write_text("query-id\tcorpus-id\tscore\n" * ("\t" in line) + "\n".join(judged))
    found = cli("evaluate x.parquet --bytes 24 --queries q.npy --qrels qrels")
    assert [r["ndcg"] for r in found["results"][:2]] == pytest.approx([0.5, 0.5], abs=0.03)


def test_a_file_of_allowed_ids_and_a_threshold(cli, corpus):
    cli("compress x.parquet -o index --bytes 24")
    Path("ids.txt").write_bytes(b'\xef\xbb\xbfid\r\n"doc3"\r\n\r\n doc700 \r\n')
    assert cli("search index q.npy --allowed ids.txt")["ids"][3] == ["doc3", "doc700"]
    found = cli("search index q.npy --threshold 0.999 --originals x.parquet")
    assert found["ids"] == [[name] for name in NAMES[:20]]
    Path("ids.txt").write_text("doc3\ndoc3\nlost\ndoc4\ngone\ndoc5\n")
    note = CliRunner().invoke(main, "search index q.npy --allowed ids.txt").stderr
    assert "3 of the 5 ids in ids.txt. The index lacks 2, such as 'gone'." in note
    assert "'--effort'" in cli("search index q.npy --effort 3", fails=True)
    Path("ids.txt").write_text("doc3,title\n")
    assert "none of the ids" in cli("search index q.npy --allowed ids.txt", fails=True)
