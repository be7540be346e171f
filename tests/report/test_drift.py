import numpy as np
import pandas as pd
import pytest

from quadpca import MixturePCA, Monitor, ProbabilisticPCA, QuadraticPCA, check
from tests.data import codec, curved, embeddings, errors, low_rank, with_gaps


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


def with_error_codes(n, every, seed):
    X = low_rank(n, seed=seed)
    X[::every, 4] = 9999
    return X


@pytest.mark.parametrize("lags", [0, 2])
def test_a_batch_may_have_as_many_bad_rows_as_the_history_and_no_more(lags):
    history = with_error_codes(1000, every=20, seed=0)
    monitor = Monitor(lags=lags, residual="linear").fit(history)
    assert monitor.expected_alarm_rate_ == pytest.approx(0.01 + 0.05 * (lags + 1), abs=0.005)
    for batch in (history, with_error_codes(2000, every=20, seed=1), low_rank(2000, seed=1)):
        drift = check(monitor, batch)
        assert drift.familiar
        assert drift.expected_alarm_rate == monitor.expected_alarm_rate_
        assert drift.error_ratio == pytest.approx(1, abs=0.2)
    assert check(monitor, history, false_alarm_rate=0.001).familiar
    assert not check(monitor, with_error_codes(2000, every=10, seed=1)).familiar


def test_the_commands_know_the_alarm_rate_of_the_history(cli):
    pd.DataFrame(with_error_codes(1000, every=20, seed=0)).add_prefix("c").to_csv(
        "history.csv", index=False
    )
    facts = cli("fit history.csv -o model --monitor --residual linear")
    assert facts["expected_alarm_rate"] == pytest.approx(0.06, abs=0.005)
    assert cli("check model history.csv")["expected_alarm_rate"] == facts["expected_alarm_rate"]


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
