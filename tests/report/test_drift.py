import numpy as np
import pandas as pd
import pytest

from quadpca import MixturePCA, Monitor, ProbabilisticPCA, QuadraticPCA, check
from tests.data import codec, curved, embeddings, errors, with_gaps


@pytest.mark.parametrize("model", [QuadraticPCA(8), ProbabilisticPCA(8), Monitor(8, lags=1), None])
def test_familiar_batches_pass_and_others_do_not(model):
    model, fresh = model.fit(embeddings(4000)) if model else codec(), embeddings(3000, seed=1)
    assert all(check(model, fresh[-n:]).familiar for n in (1, 10, 100, 3000))
    assert not check(model, fresh[:100, ::-1]).familiar
    fresh[77, 5] += 3
    drift = check(model, fresh)
    assert drift.familiar
    assert (drift.strangest[0].row in (77, 78), drift.strangest[0].column) == (True, 5)


@pytest.mark.parametrize("model", [QuadraticPCA(8), None])
def test_the_gain_that_survives(model):
    model, fresh = model.fit(embeddings(4000)) if model else codec(), embeddings(3000, seed=1)
    assert check(model, fresh).gain_kept == pytest.approx(1, abs=0.1)
    mirrored = check(model, 2 * fresh.mean(axis=0) - fresh)
    assert mirrored.gain_kept < 0.3
    assert "keeps" in mirrored.reasons[-1]


def test_the_command_names_rows_and_sets_its_exit_code(cli):
    frame = pd.DataFrame(curved(600), [f"s{i}" for i in range(600)]).add_prefix("c")
    frame[:500].to_csv("train.csv")
    frame[500:].iloc[:, ::-1].to_csv("same.csv")
    frame[500:].assign(c3=frame["c3"] + 2).to_csv("drifted.csv")
    cli("fit train.csv -o model -q 3")
    assert cli("check model same.csv", as_json=False).startswith("Familiar")
    drift = cli("check model drifted.csv", exit_code=3)
    assert drift["alarm_rate"] > 0.9
    assert drift["strangest"][0]["id"] == f"s{500 + drift['strangest'][0]['row']}"


@pytest.mark.parametrize("options", ["", "-q 3 --scale", "--model model"])
def test_the_impute_command_fills_gaps_and_nothing_else(cli, options):
    X = curved(300)
    gappy = pd.DataFrame(with_gaps(X, 0.1), [f"s{i}" for i in range(300)]).add_prefix("c")
    gappy.rename_axis("sample").to_csv("gappy.csv")
    cli("fit gappy.csv -o model -q 3")
    assert (
        cli(f"impute gappy.csv -o filled.csv {options}")["cells_filled"] == gappy.isna().sum().sum()
    )
    filled = pd.read_csv("filled.csv", index_col="sample", engine="pyarrow")
    assert filled.mask(gappy.isna()).equals(gappy)
    assert (
        errors(X, filled.to_numpy()).sum()
        < 0.06 * errors(X, gappy.fillna(gappy.mean()).to_numpy()).sum()
    )
    assert np.isfinite(filled.to_numpy()).all()


@pytest.mark.parametrize("kind", [QuadraticPCA, ProbabilisticPCA, MixturePCA, Monitor])
def test_an_unfitted_model_is_refused(kind):
    with pytest.raises(ValueError, match="not fitted yet"):
        check(kind(), curved(10))
