"""Tables as people save them."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from quadpca import load, read_vectors
from tests.data import curved

X = curved(40, d=5, q=2).round(4)
FRAME = pd.DataFrame(X, columns=list("abcde"))
SPECTRA = pd.DataFrame(X, columns=range(850, 860, 2))
CLEAN = FRAME.to_csv(index=False)
LABELS = [f"s{i}" for i in range(40)]


@pytest.fixture
def read(tmp_path):
    def read(text, **options):
        (tmp_path / "x.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        return read_vectors(tmp_path / "x.csv", **options)

    return read


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        FRAME.to_csv(index=False, sep=";", decimal=","),
        FRAME.to_csv(index=False, decimal=","),
        FRAME.to_csv(index=False, quoting=1),
        "Run 7, 2 March\n\n" + CLEAN,
        "Run 7,,,,\nbatch,12,,,\n,,,,\n" + CLEAN,
        CLEAN.replace("\n", "\n\n") + ",,,,\n   \n",
        CLEAN.replace(",", " ,  "),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("e\n", "e\nkg,m,s,A,K\n"),
        FRAME.to_string(),
        FRAME.set_axis([f"Plot {i}" for i in range(40)]).to_csv(sep="\t"),
        FRAME.set_axis(["two\nlines", *LABELS[1:]]).to_csv(),
        pd.concat([FRAME, FRAME.sum().to_frame("Total").T]).to_csv(),
        FRAME.to_csv(),
        FRAME.to_csv(index_label=False),
        FRAME.assign(ID=np.arange(40) * 7 % 41, label=np.arange(40) % 3, site="north").to_csv(
            index=False
        ),
    ],
)
def test_the_same_table_saved_another_way(read, text):
    vectors = read(text)
    assert_array_equal(vectors, X)
    assert vectors.columns == list("abcde")


@pytest.mark.parametrize(
    "text",
    [
        SPECTRA.to_csv(index=False),
        SPECTRA.to_csv(),
        SPECTRA.set_axis(LABELS).to_csv(index_label="sample", sep=";", decimal=","),
        SPECTRA.set_axis([4000.5, 3998.6, 3996.7, 3994.7, 3992.8], axis=1).to_csv(index=False),
        pd.DataFrame(X).to_csv(index=False),
        pd.DataFrame(X).to_csv(),
    ],
)
def test_a_numeric_header_is_not_a_sample(read, text):
    assert_array_equal(read(text), X)


def test_samples_as_columns(read):
    vectors = read(SPECTRA.set_axis(LABELS).T.to_csv(index_label="nm"), transpose=True)
    assert_array_equal(vectors, X)
    assert (vectors.ids.tolist(), vectors.columns[0]) == (LABELS, "850")


def test_selected_columns_are_still_matched_by_name(read):
    text = FRAME.iloc[:, ::-1].assign(fat=1.5).to_csv(index=False)
    assert_array_equal(read(text, columns=":5", expected=list("abcde")), X)


def test_gaps_and_ids(read):
    vectors = read("id,a,b\n007,1.5, NA\n8,,2\n9,,\n,,\n10,3,4\n")
    assert_array_equal(vectors, [[1.5, np.nan], [np.nan, 2], [np.nan, np.nan], [3, 4]])
    assert vectors.ids.tolist() == ["007", "8", "9", "10"]


@pytest.mark.parametrize(
    ("text", "message", "options"),
    [
        (FRAME.to_csv(header=False), "--id-column 0", {"id_column": 0}),
        (FRAME.to_csv(index_label="run"), "'run'.*--id-column", {"columns": "a..e"}),
        (
            SPECTRA.set_axis([850, 999, 320, 604, 700], axis=1).to_csv(index=False),
            "--header",
            {"header": True},
        ),
        (
            pd.DataFrame(X, columns=[0.1, 0.2, 0.3, 0.4, 0.5]).to_csv(index=False),
            "--header",
            {"header": True},
        ),
        (FRAME.set_axis(np.arange(40) / 4).to_csv(), "no name.*--id-column", {"id_column": 0}),
        (CLEAN.encode("utf-16"), "--encoding", {"encoding": "utf-16"}),
    ],
)
def test_what_is_unclear_is_asked_and_the_option_settles_it(read, text, message, options):
    with pytest.raises(ValueError, match=message):
        read(text)
    assert_array_equal(read(text, **options), X)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a;b\n1,234;5\n2,500;6\n", "'1,234' on line 2.*--decimal"),
        (CLEAN + "1,2,3\n", "line 42 has 3 cells"),
        (CLEAN * 30, "line 42, column 0.*'a'"),
        (CLEAN + CLEAN[10:] * 20 + "1,2,oops,4,5\n", "line 842, column 2.*'oops'"),
        ("a,b,c\n1.5,2.5,3%\n2.5,1.5,4%\n", "'3%'"),
        ('v\n"[1,2]"\n"[3]"\n"[4,5]"\n', "line 3 has 1 values"),
        ("a,b\n", "no rows"),
        ("", "no rows"),
    ],
)
def test_a_bad_table_is_explained(read, text, message):
    with pytest.raises(ValueError, match=message):
        read(text)


def test_names_and_ids_travel_and_stay_text(cli):
    frame = (
        FRAME.set_axis(["=cmd()", *LABELS[1:]]).rename(columns={"a": "@a"}).rename_axis("sample")
    )
    frame.to_csv("x.csv")
    frame.iloc[:, ::-1].assign(extra=1.5).rename(columns=str.upper).to_csv("reordered.csv")
    cli("fit x.csv -o model -q 2")
    for codes in ("codes.npy", "codes.parquet"):
        cli(f"encode model reordered.csv -o {codes}")
        cli(f"decode model {codes} -o back.csv")
        back = pd.read_csv("back.csv", index_col=0)
        assert (back.index[0], back.index[1], list(back)) == ("'=cmd()", "s1", ["'@a", *"bcde"])
        assert_allclose(back, load("model").reconstruct(frame))
    frame.drop(columns="c").to_csv("short.csv")
    assert "0 columns named 'c'" in cli("encode model short.csv -o codes.npy", fails=True)
    assert "overwrite an input" in cli("encode model x*.csv -o x.csv", fails=True)
