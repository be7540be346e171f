import pytest

from quadpca.files.judgements import read_judgements


@pytest.mark.parametrize(
    "text",
    [
        "q1 0 d1 2\nq1  Q0 d2 0\n\nq2 0 d3 1\n",
        "q1 0\td1\t2\nq1\t0\td2\t0\nq2\t0\td3 1\n",
        "query-id\tcorpus-id\tscore\nq1\td1\t2\nq2\td3\t1\n",
        "Test split\nScore;Query ID;Corpus ID;note\n2,0;q1;d1;ok\n1;q2;d3;ok\n",
    ],
)
def test_trec_and_beir(tmp_path, text):
    (tmp_path / "qrels").write_text(text)
    assert read_judgements(tmp_path / "qrels") == {"q1": {"d1": 2}, "q2": {"d3": 1}}


@pytest.mark.parametrize("grade", ["", "n/a", "nan"])
def test_a_bad_grade_names_its_line(tmp_path, grade):
    (tmp_path / "qrels").write_text(f"query-id\tcorpus-id\tscore\nq1\td1\t{grade}\nq2\td3\t1\n")
    with pytest.raises(ValueError, match="line 2"):
        read_judgements(tmp_path / "qrels")
