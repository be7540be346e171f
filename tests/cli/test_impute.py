"""`impute` gives back the user's table, with only its gaps filled."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose, assert_array_equal

from quadpca import ProbabilisticPCA, read_vectors
from quadpca.cli import main
from tests.data import curved, process, with_gaps

X = curved(80, d=4, q=2).round(3)
GAPS = np.random.default_rng(0).random(X.shape) < 0.08
GAPPY = pd.DataFrame(np.where(GAPS, np.nan, X), columns=list("abcd"))
MODEL = ProbabilisticPCA(2).fit(pd.DataFrame(X, columns=list("abcd")).iloc[:, ::-1])
FILLED = MODEL.impute(GAPPY.iloc[:, ::-1]).iloc[:, ::-1]
TABLE = GAPPY.assign(site=["north, upper", None] * 40, day=pd.date_range("2024-03-01", periods=80))
pytestmark = pytest.mark.filterwarnings("ignore::quadpca.LeftOutWarning")


@pytest.fixture
def impute(cli):
    MODEL.save("model")
    return lambda line: cli(f"impute {line} --model model --no-clip")


def test_a_text_table_keeps_every_line(impute):
    body = TABLE.to_csv(sep=";", decimal=",", index=False, float_format="%.3f", na_rep="-200")
    lines = ["\ufeffLine 2", "", *body.splitlines(), *[";;;;;"] * 114]
    lines.insert(3, "kg;m;s;K;;")
    Path("x.csv").write_bytes("".join(line + "\r\n" for line in lines).encode())
    facts = impute("x.csv -o y.csv --na -200")
    assert (facts["cells_filled"], facts["components"], facts["mixtures"]) == (GAPS.sum(), 2, 1)

    written = Path("y.csv").read_bytes().decode().split("\r\n")[:-1]
    before, after = (np.array(";".join(text).split(";")) for text in (lines, written))
    assert len(written) == len(lines)
    assert before[before != after].tolist() == ["-200"] * GAPS.sum()
    assert_allclose(read_vectors("y.csv", columns="a..d"), FILLED)


def test_a_remark_gains_no_readings(impute):
    text = GAPPY.set_axis(TABLE.day).to_csv()
    Path("x.csv").write_text(text + "End of report,,,,\n")
    assert impute("x.csv -o y.csv")["cells_filled"] == GAPS.sum()
    assert Path("y.csv").read_text().endswith("\nEnd of report,,,,\n")


def test_a_cell_of_several_lines_stays_whole(impute):
    TABLE.assign(site='two\n"lines"').to_csv("x.csv", index=False)
    impute("x.csv -o y.csv")
    filled = pd.read_csv("y.csv")
    assert filled.site.tolist() == ['two\n"lines"'] * 80
    assert_allclose(filled[list("abcd")], FILLED)


def test_parquet_keeps_its_types_and_its_index(impute):
    table = TABLE.astype({"site": "category", "a": "float32", "b": "Float64"})
    table = table.set_axis(pd.RangeIndex(5, 85, name="well"))
    table.to_parquet("x.parquet")
    impute("x.parquet -o y.parquet --deviations sd.csv")
    filled = pd.read_parquet("y.parquet")
    assert_allclose(filled[list("abcd")], FILLED, rtol=1e-4)
    pd.testing.assert_frame_equal(filled.mask(table.isna()), table.astype({"b": float}))
    deviations = read_vectors("sd.csv", id_column="well", expected=list("abcd"))
    assert_array_equal(deviations[:] > 0, GAPS)


@pytest.mark.parametrize(
    ("source", "output"),
    [
        ("x.xlsx", "y.csv"),
        ("x.csv", "y.parquet"),
        ("x.parquet", "y.tsv"),
        ("x.jsonl", "y.jsonl"),
        ("x.jsonl", "y.csv"),
        ("parts", "y.csv"),
    ],
)
def test_other_formats_keep_every_column(impute, source, output):
    TABLE.to_excel("x.xlsx", index=False)
    TABLE.to_csv("x.csv", index=False)
    TABLE.to_parquet("x.parquet")
    TABLE.to_json("x.jsonl", orient="records", lines=True, date_format="iso")
    Path("parts").mkdir()
    TABLE[:30].to_csv("parts/0.csv", index=False)
    TABLE.iloc[30:, ::-1].to_csv("parts/1.csv", index=False)
    impute(f"{source} -o {output}")
    filled = read_vectors(output)
    assert_allclose(filled, FILLED)
    assert filled.plan.columns == list(TABLE)
    assert filled.labels("site")[:2].tolist() == ["north, upper", ""]
    assert filled.labels("day")[-1].startswith("2024-05-19")


def test_a_transposed_table_stays_transposed(impute):
    GAPPY.set_axis([f"s{i}" for i in range(80)]).T.to_csv("x.csv", index_label="tag")
    impute("x.csv -o y.csv --transpose")
    assert_allclose(pd.read_csv("y.csv", index_col="tag").T, FILLED)


@pytest.mark.parametrize("output", ["y.jsonl", "y.parquet", "y.csv"])
def test_gaps_in_lists(impute, output):
    rows = GAPPY.to_numpy()[:, ::-1].tolist()
    Path("x.jsonl").write_text(
        "".join(json.dumps({"id": i, "v": v}) + "\n" for i, v in enumerate(rows))
    )
    impute(f"x.jsonl -o {output}")
    assert_allclose(read_vectors(output), FILLED.iloc[:, ::-1])
    assert_array_equal(read_vectors(output).ids, np.arange(80))


@pytest.mark.parametrize("name", ["sd.csv", "sd.parquet", "sd.npy"])
@pytest.mark.parametrize("dated", [False, True])
def test_deviations_stay_in_line_past_lines_that_are_no_rows(impute, name, dated):
    table = GAPPY.set_axis(TABLE.day.astype(str))
    lines = table.to_csv(index=dated).splitlines()
    for place in (81, 40, 40, 1):
        lines.insert(place, "Pump stopped,,,," if dated and place == 40 else "," * (3 + dated))
    Path("x.csv").write_text("\n".join(lines) + "\n")
    impute(f"x.csv -o y.csv --deviations {name}")
    before, after = (pd.read_csv(each)[list("abcd")] for each in ("x.csv", "y.csv"))
    if name == "sd.npy":
        deviations = np.load(name)[:, ::-1]
    else:
        deviations = (pd.read_csv if name == "sd.csv" else pd.read_parquet)(name)[list("abcd")]
    assert_array_equal(deviations > 0, before.isna() & after.notna())
    assert_array_equal(np.isnan(deviations), after.isna())
    assert after.isna().all(axis=1).sum() == 4


def test_fills_stay_within_a_columns_limits_and_are_not_rounded(cli):
    level = np.random.default_rng(0).normal(size=200)
    counts = np.maximum(np.add(np.outer(level, [30, 20, 10]), [15, 60, 90]), 0).round()
    counts[np.argsort(level)[[0, 1, 150]], 0] = np.nan
    np.save("x.npy", counts)
    ProbabilisticPCA(1).fit(counts).save("model")
    free = cli("impute x.npy -o free.npy --model model --no-clip --deviations free_sd.npy")
    kept = cli("impute x.npy -o kept.npy --model model --deviations kept_sd.npy")
    assert (free["cells_clipped"], kept["cells_clipped"]) == (0, 2)
    assert_array_equal(np.load("kept.npy"), np.maximum(np.load("free.npy"), 0))
    moved = np.load("kept.npy") - np.load("free.npy")
    assert_allclose(np.load("kept_sd.npy"), np.hypot(np.load("free_sd.npy"), moved))
    cli("impute x.npy -o fitted.npy")
    assert np.load("fitted.npy").min() == 0
    assert np.any(np.load("fitted.npy") % 1)


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("ceiling", [np.inf, 1.5])
def test_only_an_extreme_at_which_readings_pile_up_is_a_limit(cli, ceiling, sign):
    rng = np.random.default_rng(0)
    strengths = np.sort(rng.normal(size=100))
    spectra = np.outer(strengths, np.linspace(1, 2, 40)) + 1e-4 * rng.normal(size=(100, 40))
    spectra[-3] = spectra[-2]  # a repeated row is no limit
    spectra = sign * np.minimum(spectra, ceiling)  # a detector that saturates is one
    gappy = spectra.copy()
    gappy[-1, 20::4] = np.nan
    np.save("x.npy", gappy)
    facts = cli("impute x.npy -o y.npy -q 1 --no-neighbours")
    assert facts["cells_clipped"] == (0 if np.isinf(ceiling) else 5)
    assert_allclose(np.load("y.npy"), spectra, atol=1e-3)


@pytest.mark.parametrize("sign", [1, -1])
def test_a_fill_does_not_cross_zero_unless_a_reading_does(cli, sign):
    level = np.sort(np.random.default_rng(0).normal(size=100))
    table = sign * np.column_stack([level - level[1] + 0.01, level, 2 * level])
    table[0, :2] = np.nan
    np.save("x.npy", table)
    cli("impute x.npy -o y.npy --no-neighbours")
    assert_allclose(np.load("y.npy")[0, :2], [0, sign * level[0]], atol=1e-3)


@pytest.mark.parametrize("code", [-9999.0, 9.97e36])
def test_a_likely_code_for_a_failed_reading_is_named_with_its_remedy(cli, code):
    table = GAPPY.assign(valve=[0.5, 0.5, 1000.5, np.nan] * 20)  # two levels are not far apart
    table.loc[[3, 40], "b"] = code
    table.to_csv("x.csv", index=False)
    told = CliRunner().invoke(main, "impute x.csv -o y.csv").stderr
    assert told.startswith("Column 'b'")
    remedy = told.splitlines()[0].partition("give ")[2].removesuffix(".")
    assert "Column" not in CliRunner().invoke(main, f"impute x.csv -o y.csv {remedy}").stderr
    assert pd.read_csv("y.csv").b.between(X[:, 1].min(), X[:, 1].max()).all()


def test_a_few_rows_do_not_bound_a_saved_models_fills(cli):
    MODEL.save("model")
    rows = GAPPY.iloc[:, ::-1][GAPS.any(axis=1)][:2]
    rows.to_csv("x.csv", index=False)
    cli("impute x.csv -o y.csv --model model")
    assert_allclose(pd.read_csv("y.csv"), MODEL.impute(rows))


def test_a_series_uses_its_neighbours_unless_told_not_to(cli):
    series = process(400, d=4, memory=0.99)
    np.save("x.npy", with_gaps(series, 0.1))
    assert cli("impute x.npy -o both.npy")["neighbours"]
    assert not cli("impute x.npy -o alone.npy --no-neighbours")["neighbours"]
    both, alone = (np.linalg.norm(np.load(name) - series) for name in ("both.npy", "alone.npy"))
    assert both < alone / 2


def test_whole_numbers_that_floats_would_round_are_refused(cli):
    frame = pd.DataFrame(np.random.default_rng(0).random((40, 3)), columns=list("abc"))
    frame["big"] = pd.array([None, *range(2**60, 2**60 + 39 * 7, 7)], "Int64")
    frame.to_parquet("x.parquet")
    assert "--leave-out" in cli("impute x.parquet -o y.parquet", fails=True)
    cli("impute x.parquet -o y.parquet --leave-out big")
    assert pd.read_parquet("y.parquet")["big"].equals(frame["big"])
