"""Tables as people save them."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from quadpca import load, read_vectors
from quadpca.files.id_lists import read_ids
from quadpca.files.options import Options
from quadpca.files.streaming import stream_rows
from quadpca.files.tables.plan import LeftOutWarning
from tests.data import curved

X = curved(40, d=5, q=2).round(4)
FRAME = pd.DataFrame(X, columns=list("abcde"))
SPECTRA = pd.DataFrame(X, columns=range(850, 860, 2))
CLEAN = FRAME.to_csv(index=False)
LABELS = [f"s{i}" for i in range(40)]
TIMES = pd.date_range("2024-03-01", periods=6000, freq="min", name="timestamp")
pytestmark = pytest.mark.filterwarnings("ignore::quadpca.LeftOutWarning")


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
        FRAME.to_csv(index=False, sep=" ", decimal=","),
        FRAME.to_csv(index=False, quoting=1),
        "Run 7, 2 March\n\n" + CLEAN,
        "Run 7,,,,\nbatch,12,,,\n,,,,\n" + CLEAN,
        CLEAN.replace("\n", "\n\n") + ",,,,\n   \n",
        CLEAN.replace(",", " ,  "),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("e\n", "e\nkg,m,s,A,K\n"),
        CLEAN.replace("e\n", "e\nmV,mV,mV,mV,mV\n"),
        CLEAN.replace("e\n", "e\n[lux],[lux],[-],[lux],[lux]\n"),
        FRAME.to_csv(index=False, float_format="%.6E").replace("E", "D"),
        FRAME.assign(**{"Time (s)": np.arange(40) / 4, "DateTime": 45352.5}).to_csv(index=False),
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
        (FRAME.to_csv(header=False), 'id_column="0"', {"id_column": 0}),
        (FRAME.to_csv(index_label="run"), "'run'.*id_column", {"columns": "a..e"}),
        (
            SPECTRA.set_axis([850, 999, 320, 604, 700], axis=1).to_csv(index=False),
            "header=True",
            {"header": True},
        ),
        (
            pd.DataFrame(X, columns=[0.1, 0.2, 0.3, 0.4, 0.5]).to_csv(index=False),
            "header=True",
            {"header": True},
        ),
        (FRAME.set_axis(np.arange(40) / 4).to_csv(), "no name.*id_column", {"id_column": 0}),
        (CLEAN.encode("utf-16"), "encoding", {"encoding": "utf-16"}),
    ],
)
def test_what_is_unclear_is_asked_and_the_option_settles_it(read, text, message, options):
    with pytest.raises(ValueError, match=message):
        read(text)
    assert_array_equal(read(text, **options), X)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a;b\n1,234;5\n2,500;6\n", "'1,234' on line 2.*decimal"),
        (CLEAN + "1,2,3\n", "line 42 has 3 cells"),
        (CLEAN * 30, "line 42, column 'a'.*'a'"),
        (CLEAN + CLEAN[10:] * 20 + "1,2,oops,4,5\n", "line 842, column 'c'.*'oops'"),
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


def plant(n):
    return pd.DataFrame(curved(n, d=4, q=2).round(3), TIMES[:n], ["FI1", "TI2", "PI3", "NO"])


@pytest.mark.parametrize(
    ("n", "gaps"),
    [
        (200, np.s_[:5]),
        (200, np.s_[:5, 1:]),
        (6000, np.s_[20:120]),
        (6000, np.s_[:5000]),
        (6000, np.s_[:5000, 2]),
    ],
)
@pytest.mark.parametrize("header", [True, False])
def test_rows_without_readings_are_rows(read, n, gaps, header):
    frame = plant(n)
    frame.iloc[gaps] = np.nan
    vectors = read(frame.to_csv(header=header))
    assert_array_equal(vectors, frame)
    assert vectors.ids.tolist() == frame.index.astype(str).tolist()


@pytest.mark.parametrize("word", ["No Data", "Bad Input", "Pending"])
@pytest.mark.parametrize("gaps", [np.s_[:6, :2], np.s_[:1], np.s_[:290, 1], np.s_[-1:, 3]])
def test_a_status_word_is_named_and_na_makes_it_a_gap(read, word, gaps):
    frame = plant(300)
    frame.iloc[gaps] = np.nan
    text = frame.to_csv(na_rep=word)
    line = 2 + np.argmax(frame.isna().any(axis=1))
    with pytest.raises(ValueError, match=f'line {line}, column .*`na="{word}"`'):
        read(text)
    assert_array_equal(read(text, na=word), frame)


def test_one_word_across_the_first_row_is_not_taken_for_units(read):
    text = CLEAN.replace("e\n", "e\n" + ",".join(["Warmup"] * 5) + "\n")
    with pytest.raises(ValueError, match=r'line 2 has .*`na="Warmup"`.*brackets'):
        read(text)
    assert_array_equal(read(text, na="Warmup"), np.vstack([np.full(5, np.nan), X]))
    assert_array_equal(read(text.replace("Warmup", "(lux)")), X)
    with pytest.raises(ValueError, match="line 2, column 'a' has 'Warmup'"):
        read("well,a,b\nN,Warmup,Warmup\nO,1.5,2\nP,2.5,3\nQ,0.5,1\n")


@pytest.mark.parametrize(
    ("above", "below"),
    [
        ("Timestamp,Value,Value,Value,Value\n", ""),
        ("Units,K,bar,K,%\nMin,0,0,0,0\nMax,200,10,500,100\n", ""),
        ("unit,K,bar,K,%\ntime,,,,\n", ""),
        ("", "Exported on 2 March,,,,\n"),
    ],
)
def test_lines_about_dated_rows_are_not_rows(read, above, below):
    vectors = read(plant(40).to_csv().replace("NO\n", "NO\n" + above) + below)
    assert_array_equal(vectors, plant(40))
    assert vectors.note


def test_statistics_below_the_rows_are_not_rows(read):
    frame = FRAME.set_axis(LABELS)
    summary = frame.agg(["count", "min", "max", "mean", "median", "std"]).round(3)
    assert_array_equal(read(pd.concat([frame, summary]).to_csv()), X)
    words = frame.set_axis([*LABELS[6:], *summary.index])
    assert_array_equal(read(words.to_csv()), X)


def test_a_list_of_ids_keeps_odd_ones(tmp_path):
    (tmp_path / "ids").write_text('"\n the \n" lead"\n"q""q"\n\xa0\n\n\'-x\n', "utf-8")
    assert read_ids(tmp_path / "ids", False, "utf-8") == ['"', "the", " lead", 'q"q', "\xa0", "-x"]


def test_a_number_can_mark_a_gap(read, tmp_path):
    gappy = FRAME.mask(FRAME > 1)
    assert_array_equal(read(gappy.fillna(-200).to_csv(sep=";", decimal=","), na=[-200]), gappy)
    np.save(tmp_path / "x.npy", np.array([[1, -9999], [3, 4]], np.int16))
    assert_array_equal(read_vectors(tmp_path / "x.npy", na=-9999), [[1, np.nan], [3, 4]])


def test_every_line_and_column_has_one_role_and_what_is_left_out_is_said(read):
    text = (
        "Line 2\n\nserial;site;flow;heat;remarks;\n;;m3/h;K;;\na;north;1,5;20;;\n;;;;;\n"
        'b;"north\nwest";2,5;30;;\nc;north;3;;;\n\nTotal;;7;50;;\nMean;;2,33;25;;\n'
    )
    with pytest.warns(LeftOutWarning, match=r"'site', 'remarks'.*line 1 .*line 4 .*11, 12.*line 6"):
        vectors = read(text)
    assert_array_equal(vectors, [[1.5, 20], [2.5, 30], [3, np.nan]])
    assert vectors.plan.roles == ["id", "label", "value", "value", "empty", "empty"]
    assert list(vectors.plan.lines.values()) == [
        {
            "title": [1],
            "blank": [2, 10],
            "header": [3],
            "units": [4],
            "empty": [6],
            "total": [11, 12],
        }
    ]
    assert vectors.labels("site").tolist() == ["north", "north\nwest", "north"]
    assert read(CLEAN, leave_out="b").note == ""


def test_a_total_is_checked_wherever_its_label_stands(read):
    assert len(read("name,a,b\nx,1.5,2\ny,2.5,4\ntotal,9.5,1\n")) == 3
    years = read("year,a,b\n2001,1.5,2\n2001,2.5,4\nTotal,4,6\n2002,1,1\n2002,2,1\nTotal,3,2\n")
    assert_array_equal(years[:, :1], [[2001], [2001], [2002], [2002]])


def test_names_then_units_then_spectra(read):
    text = SPECTRA.set_axis([1700.0, 1696.5, 1693.0, 1689.5, 1686.0], axis=1).set_axis(LABELS)
    vectors = read(text.to_csv(index_label="sample").replace("\n", "\n" + ",AU" * 5 + "\n", 1))
    assert_array_equal(vectors, X)
    assert (vectors.columns[1], vectors.plan.count("units")) == ("1696.5", 1)


@pytest.mark.parametrize(
    "names", [["CO", "NO", "NO2", "O3", "SO2"], ["Na", "K", "None", "error", "0"]]
)
def test_a_measurement_may_have_any_name(read, tmp_path, names):
    frame = FRAME.set_axis(names, axis=1)
    frame.to_parquet(tmp_path / "x.parquet")
    for vectors in (read(frame.to_csv(index=False)), read_vectors(tmp_path / "x.parquet")):
        assert (vectors.columns, vectors.ids) == (names, None)
        assert_array_equal(vectors, X)


def test_an_id_is_distinct_in_every_row(read):
    text = FRAME.assign(site=np.resize(list("xyz"), 40)).to_csv(index=False)
    vectors = read(text)
    assert (vectors.ids, vectors.ignored) == (None, ("site",))
    with pytest.raises(ValueError, match=r"row 3 .*repeats the id 'x'"):
        read(text, id_column="site")
    late = plant(6000).rename({TIMES[5999]: TIMES[0]})
    assert read(late.to_csv()).ids is None
    assert read(FRAME.to_csv(index_label="id"), id_column=False).ids is None
    assert read(FRAME.to_csv(index_label="run"), id_column=False).shape == (40, 6)


def test_groups_and_ids_are_not_data(cli):
    FRAME.assign(batch=np.arange(40) // 4, serial=np.arange(40) + 7).to_csv("x.csv", index=False)
    assert '--id-column "serial"' in cli("fit x.csv -o m -q 2 --groups batch", fails=True)
    cli("fit x.csv -o m -q 2 --groups batch --id-column serial")
    assert load("m").feature_names_in_.tolist() == list("abcde")
    facts = cli("info x.csv --leave-out batch,serial --no-id")
    assert (facts["roles"]["batch"], facts["lines"]) == ("label", {"x.csv": {"header": [1]}})


@pytest.mark.parametrize("name", ["x.vec", "x.txt"])
@pytest.mark.parametrize("odd", [['"a', '"b'], ['"', "1990"], ["nan", "a\xa0b"]])
@pytest.mark.parametrize("count", ["", "300 8\n"])
def test_word_vectors(tmp_path, name, odd, count):
    values = curved(300, d=8).round(4)
    words = [f"w{i}" for i in range(300)]
    words[10], words[110] = odd
    lines = (
        " ".join([word, *map(str, row), "\n"]) for word, row in zip(words, values, strict=True)
    )
    (tmp_path / name).write_text(count + "".join(lines), "utf-8")
    vectors = read_vectors(tmp_path / name)
    assert_array_equal(vectors, values)
    assert vectors.ids.tolist() == words


def test_ids_beside_lists_as_postgresql_copies_them(read):
    vectors = read("".join(f"{1000 + i}\t{json.dumps(x)}\n" for i, x in enumerate(X.tolist())))
    assert_array_equal(vectors, X)
    assert_array_equal(vectors.ids, np.arange(1000, 1040))


def test_a_quote_that_is_never_closed_swallows_nothing(read):
    assert read('a,b,note\n1.5,2,"x\n2.5,3,y\n3.5,1,z\n').shape == (3, 2)
    with pytest.raises(ValueError, match="line 2 is never closed"):
        read('a,b,note\n1.5,2,"x,y\n2.5,3,y\n3.5,1,z\n', delimiter=",")


@pytest.mark.parametrize("header", [True, False])
def test_the_options_read_a_later_version_alike(read, header):
    frame = FRAME.assign(run=np.arange(40) + 3, fat=1.5)
    options = json.loads(
        json.dumps(
            read(frame.to_csv(index=False, header=header), id_column=5, leave_out=[6]).options
        )
    )
    later = frame.iloc[::-1, ::-1] if header else frame.iloc[::-1]
    again = read(later.assign(more=2.5).to_csv(index=False, header=header), **options)
    assert_array_equal(again, X[::-1])
    assert_array_equal(again.ids, frame.run[::-1])


def test_rows_are_streamed_as_their_lines_come():
    lines = iter(
        [
            "Line 2\n",
            "time;heat;flow\n",
            ";K;m3/h\n",
            "t1;20,5;1\n",
            "\n",
            ";;\n",
            "t2;Bad;2\n",
            "t3;x;2\n",
        ]
    )
    rows = stream_rows(lines, Options.of(expected=["flow", "heat"], na="Bad"))
    first = next(rows)
    assert (first.line, first.id, first.values.tolist()) == (4, "t1", [1, 20.5])
    assert next(lines) == "\n"
    assert_array_equal([next(rows).values, next(rows).values], [[np.nan, np.nan], [2, np.nan]])
    assert "column 'heat' has 'x'" in next(rows).problem


@pytest.mark.parametrize("name", ["x.csv", "x.xlsx"])
def test_a_name_of_two_lines_takes_no_row(tmp_path, name):
    frame = FRAME.rename(columns={"a": "flow\n(m3/h)"})
    (frame.to_csv if name == "x.csv" else frame.to_excel)(tmp_path / name, index=False)
    vectors = read_vectors(tmp_path / name)
    assert_array_equal(vectors, X)
    assert vectors.columns == list(frame)


@pytest.mark.parametrize("line", ["Max,1.7,2.9,9.9", "Max,1.7,2.9,0", "Min,1.7,2.9,3.1"])
def test_a_person_may_be_called_max(read, line):
    people = "name,a,b,c\nAda,1.7,2.2,3.1\nBo,1.2,2.9,1.4\n{}\nZoe,1.1,2.1,2.5\n"
    assert len(read(people.format(line))) == 4
    assert len(read(people.format("Max,1.7,2.9,3.1"))) == 3


def test_extremes_may_be_rounded(read):
    frame = FRAME.set_axis(LABELS) / 50
    assert len(read(pd.concat([frame, frame.agg(["min", "max"]).round(2)]).to_csv())) == 40


@pytest.mark.parametrize(
    "printed",
    [
        lambda row: "[" + ", ".join(f"np.float64({value})" for value in row) + "]",
        lambda row: repr(row.astype(np.float32)),
        lambda row: f"tensor({row.tolist()}, device='cuda:0', grad_fn=<MeanBackward1>)",
        lambda row: str([row.tolist()]),
        lambda row: str(tuple(row.tolist())),
        lambda row: "(" + ", ".join(f"np.float64({value})" for value in row) + ")",
    ],
)
def test_vectors_as_python_prints_them(read, printed):
    assert_allclose(read(FRAME[["a", "b"]].assign(v=list(map(printed, X))).to_csv()), X)


def test_a_short_tuple_is_not_the_vector(read):
    assert_array_equal(read(FRAME.assign(place="(40.7, -74.0)").to_csv()), X)


@pytest.mark.parametrize("cells", [X[:, 0], X.tolist()], ids=["numbers", "lists"])
def test_pandas_header_of_one_column_is_no_title(read, cells):
    vectors = read(pd.Series(cells, name="level").to_csv())
    assert_array_equal(vectors, np.reshape(cells, (40, -1)))
    assert (vectors.plan.named("value"), vectors.note) == (["level"], "")


@pytest.mark.parametrize("printed", [str, repr])
@pytest.mark.parametrize("na", [None, "..."])
def test_vectors_that_were_cut_short_for_display_are_refused(read, printed, na):
    cells = list(map(printed, np.tile(X, 300)))
    with pytest.raises(ValueError, match=r"line 2 has '\.\.\.' .* lost"):
        read(FRAME.assign(v=cells).to_csv(), na=na)
    with pytest.raises(ValueError, match=r"line 2 .*not a whole list"):
        read(FRAME.assign(v="[0.12, 0.5, 0.3...").to_csv())


@pytest.mark.parametrize("count", [60, 1500])
@pytest.mark.parametrize("delimiter", [",", " ", "\t"])
@pytest.mark.parametrize("header", [True, False])
def test_comments_may_outnumber_the_rows(read, count, delimiter, header):
    comments = "".join(
        f"# channel {i} has the gain 1.5, 2.5 or 4 and no offset\n" for i in range(count)
    )
    vectors = read(comments + FRAME[:4].to_csv(index=False, sep=delimiter, header=header))
    assert_array_equal(vectors, X[:4])
    assert vectors.plan.count("title") == count


@pytest.mark.parametrize("count", [3, 40])
def test_an_id_may_begin_as_a_comment_does(read, count):
    ids = ["#" * (i < count) + label for i, label in enumerate(LABELS)]
    assert read(FRAME.set_axis(ids).to_csv(header=False)).ids.tolist() == ids


@pytest.mark.parametrize("delimiter", [",", ";", " ", "\t"])
def test_too_many_columns_name_the_limit(read, delimiter):
    with pytest.raises(ValueError, match="131,073 columns, and the limit"):
        read((delimiter.join(["1.5"] * 131_073) + "\n") * 3)


def test_padding_may_hold_the_delimiter_of_an_earlier_save(read):
    text = FRAME.to_csv(index=False, sep=";", decimal=",").replace("\n", ";,,\n")
    vectors = read(text + ";;;;;,,,,,\n" * 114)
    assert_array_equal(vectors, X)
    assert vectors.plan.count("empty") == 114
