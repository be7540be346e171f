import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from quadpca import load
from tests.data import curved

X = curved(500).astype(np.float32)


@pytest.fixture
def fitted(cli):
    np.save("x.npy", X)
    return cli("fit x.npy -o model --components 3")


def test_the_round_trip_is_the_librarys(cli, fitted):
    rows = np.vstack([X[:50], -40 * X[:50]])
    np.save("new.npy", rows)
    cli("encode model new.npy -o codes.npy")
    cli("decode model codes.npy -o back.npy")
    assert_allclose(np.load("back.npy"), load("model").reconstruct(rows), atol=1e-4)
    assert fitted == cli("info model")
    assert fitted["error_ratio"] < 0.3
    codes = cli("info codes.npy")
    assert (codes["rows"], codes["model"]) == (100, fitted["model"])
    assert np.load("codes.npy").itemsize == 3 * 4 + 1


@pytest.mark.parametrize("codes", ["codes.npy", "codes.csv", "codes.parquet"])
def test_gaps_are_counted_and_empty_rows_stay_empty(cli, codes):
    rows = X.copy()
    rows[:, 0] = rows[[3, 7]] = rows[10:15, 4] = np.nan
    np.save("x.npy", rows)
    cli("fit x.npy -o model -q 3")
    facts = cli(f"encode model x.npy -o {codes}")
    assert (facts["gaps"], facts["empty_rows"]) == (5, 2)
    cli(f"decode model {codes} -o back.npy")
    expected = load("model").reconstruct(rows)
    expected[[3, 7]] = np.nan
    assert_allclose(np.load("back.npy"), expected, atol=1e-4)


def test_a_code_that_lost_a_score_is_refused(cli, fitted):
    cli("encode model x.npy -o codes.csv")
    table = pd.read_csv("codes.csv")
    table.loc[4, "t2"] = np.nan
    table.to_csv("codes.csv", index=False)
    assert "Row 4 of codes.csv" in cli("decode model codes.csv -o back.npy", fails=True)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit absent.npy -o out", "absent.npy"),
        ("fit x.npy -o out -q 13", "the most is 12"),
        ("fit x.npy -o x.npy", "overwrite an input"),
        ("fit x.npy -o nowhere/out", "folder does not exist"),
        ("fit cut.npy -o out", "truncated"),
        ("encode model narrow.npy -o out", "5 columns"),
        ("encode model inf.npy -o out", "inf.npy has infinity at row 500"),
        ("encode x.npy x.npy -o out", "not a quadpca model"),
        ("decode model x.npy -o out.npy", "no quadpca codes"),
        ("decode other codes.npy -o out.npy", "model that encoded it"),
    ],
)
def test_errors_are_messages_and_leave_nothing(cli, fitted, line, message):
    np.save("narrow.npy", X[:, :5])
    np.save("inf.npy", np.insert(X, 500, np.inf, axis=0))
    Path("cut.npy").write_bytes(Path("x.npy").read_bytes()[:999])
    cli("fit x.npy -o other -q 0.5")
    cli("encode model x.npy -o codes.npy")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    assert message in cli(line, fails=True)
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.parametrize("codes", ["codes.npy", "codes.csv", "codes.parquet"])
@pytest.mark.parametrize("ids", [[3, 4, 5, 6, 7], ["-a", "'-a", "=b", " total ", "007"]])
def test_ids_come_back_as_they_were(cli, fitted, codes, ids):
    pd.DataFrame({"well": ids, "v": list(X[:5])}).to_parquet("x.parquet")
    cli(f"encode model x.parquet --id-column well -o {codes}")
    cli(f"decode model {codes} -o back.parquet")
    back = pd.read_parquet("back.parquet")
    assert back["well"].tolist() == ids
    assert_allclose(np.stack(back["vector"]), load("model").reconstruct(X[:5]), atol=1e-3)


def test_parquet_holds_a_code_as_one_binary_value(cli):
    codec = load(Path(__file__).parents[1] / "fixtures/format1/cosine.model")
    codec.save("codec")
    rows = np.random.default_rng(0).standard_normal((9, codec.n_features_in_))
    np.save("x.npy", rows)
    cli("encode codec x.npy -o codes.parquet")
    table = pd.read_parquet("codes.parquet")
    assert table.iloc[:, 0].tolist() == list(map(bytes, codec.encode(rows)))
    table.to_parquet("again.parquet")  # now of no fixed size, as from a database
    for codes in ("codes.parquet", "again.parquet"):
        cli(f"decode codec {codes} -o back.npy")
        assert_allclose(np.load("back.npy"), codec.decode(codec.encode(rows)))


def test_the_demo_shows_the_gain_the_failure_and_the_guard(cli):
    familiar, *unfamiliar = results = cli("demo")["results"]
    assert familiar["guarded"] < 0.8
    assert min(result["unguarded"] for result in unfamiliar) > 1
    assert max(result["worst_guarded_row"] for result in results) <= 1 + 1e-9
    assert "held-out digits" in cli("demo", as_json=False)


def test_help_imports_no_numerical_library():
    command = [sys.executable, "-X", "importtime", "-m", "quadpca", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "encode" in result.stdout
    assert not any(name in result.stderr for name in ("numpy", "scipy", "sklearn", "numba"))
