"""`fit --monitor` and `check`."""

import io
import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose

from quadpca import MixturePCA, Monitor, load
from quadpca.cli import main
from tests.data import low_rank, process
from tests.monitor.plants import campaigns


@pytest.fixture
def plant(cli):
    """history.csv, and today.csv: a spike in row 20, and no readings in row 30."""
    times = pd.date_range("2024-01-01", periods=700, freq="min").astype(str).rename("time")
    frame = pd.DataFrame(process(700, 6, memory=0.5), times).add_prefix("tag")
    frame.iloc[[7, 620], 2] = 9999
    frame.iloc[630] = np.nan
    frame[:600].to_csv("history.csv")
    frame[600:].to_csv("today.csv")
    return frame


@pytest.mark.parametrize("options", ["--monitor", "-q 3"])
def test_a_column_without_readings_is_ignored(cli, plant, options):
    X = np.insert(plant.to_numpy(), 1, np.nan, axis=1)
    np.save("history.npy", X[10:600])
    np.save("today.npy", X[600:])
    cli(f"fit history.npy -o m {options}")
    cli("check m today.npy -o verdicts.csv")
    verdicts = pd.read_csv("verdicts.csv")
    assert verdicts.loc[20, ["alarm", "column_1"]].tolist() == [True, 3]


def test_every_setting_reaches_the_monitor(cli, plant):
    options = "-q all --false-alarm-rate 0.02 --residual linear --lags 2 --smoothing 0.5 --modes 1"
    options += " --no-robust --no-scale --snv --savgol 3,1,0 --seed 3"
    options += " --noise-floor 0.1 --drift 2 --consecutive 3 --no-detect-stuck"
    cli(f"fit history.csv -o m --monitor {options}")
    settings = {"false_alarm_rate": 0.02, "residual": "linear", "lags": 2, "smoothing": 0.5}
    settings |= {"n_modes": 1, "robust": False, "scale": False, "snv": True, "savgol": (3, 1, 0)}
    settings |= {"noise_floor": 0.1, "drift": 2, "consecutive": 3, "detect_stuck": False}
    assert load("m").get_params() == Monitor("all", random_state=3, **settings).get_params()
    assert cli("fit history.csv -o m --monitor --limits box --scale")["limits"] == "box"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--lags 2", "--lags does not apply without --monitor"),
        ("--monitor --bytes 8", "--monitor does not apply with --bytes"),
        ("--monitor --alpha 1", "--alpha does not apply with --monitor"),
        ("--monitor --smoothing 2", "--smoothing 2.0 is not valid"),
    ],
)
def test_options_that_do_not_fit_are_refused(cli, plant, options, message):
    assert message in cli(f"fit history.csv -o m {options}", fails=True)


def test_fit_names_gross_rows_and_a_dominant_column(plant):
    def notes(options):
        return CliRunner().invoke(main, f"fit history.csv -o m {options}").stderr

    assert "(tag2 has a wild value): rows ['2024-01-01 00:07:00']" in notes("--monitor")
    assert "Column 'tag2' holds 100%" in notes("")
    assert "holds" not in notes("--scale") + notes("--monitor")


@pytest.mark.parametrize("output", ["rows.csv", "rows.parquet", "-"])
def test_the_table_has_each_rows_verdict(cli, plant, output):
    cli("fit history.csv -o m --monitor --lags 2")
    if output == "-":
        result = CliRunner().invoke(main, "check m - --top 2", input=plant[600:].to_csv())
        table = pd.read_csv(io.StringIO(result.stdout))
    else:
        assert cli(f"check m today.csv --top 2 -o {output}")["unread_rows"] == 1
        table = (pd.read_csv if output.endswith("csv") else pd.read_parquet)(output)
    monitor, today = load("m"), plant[600:]
    assert table["id"].tolist() == today.index.tolist()
    assert_allclose(table[["t2", "spe"]].T, monitor.statistics(today))
    assert table["alarm"].tolist() == (monitor.predict(today) == -1).tolist()
    assert table["mode"].tolist() == [0] * 30 + [-1] + [0] * 69
    assert table["column_1"][20] == "tag2"
    parts = monitor.contributions(today).iloc[20]
    assert table["share_2"][20] == pytest.approx(parts.nlargest(2).iloc[1] / parts.sum())


def test_each_line_is_answered_before_the_next_is_sent(cli, plant):
    Monitor().fit(plant[:600]).save("m")
    header, *lines = plant[619:621].to_csv().splitlines()
    command = [sys.executable, "-m", "quadpca", "check", "m", "-", "--json"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as run:
        print(header, file=run.stdin)
        alarms = []
        for line in lines:
            print(line, file=run.stdin, flush=True)
            alarms.append(json.loads(run.stdout.readline())["alarm"])
    assert (alarms, run.returncode) == ([False, True], 0)


def test_a_bad_line_is_flagged_and_the_check_goes_on(cli, plant):
    cli("fit history.csv -o m --monitor")
    header, *lines = plant[600:612].to_csv().splitlines()
    start, _ = lines[3].rsplit(",", 1)
    bad = [
        lines[1][:45],
        header,
        f"{start},Bad Input",
        f"{start},inf",
        f"{start},1e999",
        f"{start},1,2",
    ]
    mixed = [line for pair in zip(lines, bad, strict=False) for line in pair] + lines[6:]
    text = "\n".join([header, *mixed]).encode().replace(b"Input", b"\xff")
    result = CliRunner().invoke(main, "check m -", input=text)
    table = pd.read_csv(io.StringIO(result.stdout))
    flagged = table["problem"].notna()
    assert flagged.tolist() == [False, True] * 6 + [False] * 6
    assert table["alarm"][flagged].all()
    assert table["problem"][3] == "line 5 repeats the header. Send the header only once."
    assert table["id"][5] == plant.index[603]
    assert_allclose(table["excess"][~flagged], load("m").excess(plant[600:612]))


def test_a_short_list_is_a_bad_line(cli):
    Monitor().fit(low_rank(100, d=3)).save("m")
    text = 'id,v\nx,"[0.1,1,2]"\ny,"[0.1,1]"\nz,"[0.2,1,2]"\n'
    table = pd.read_csv(io.StringIO(CliRunner().invoke(main, "check m -", input=text).stdout))
    assert table["problem"].notna().tolist() == [False, True, False]


def test_check_gives_the_smallest_faults_and_names_coarse_rounding(cli, plant):
    cli("fit history.csv -o m --monitor")
    plant[100:500].round(4).to_csv("fine.csv")
    plant[100:500].round({"tag1": -1}).to_csv("coarse.csv")
    drift = cli("check m fine.csv")
    assert drift["rounded"] == {}
    assert drift["smallest_faults"] == dict(zip(plant, load("m").smallest_faults_, strict=True))
    assert "'tag1' to 10" in cli("check m coarse.csv", exit_code=3, as_json=False)


def test_rows_without_readings_are_reported(cli, plant):
    cli("fit history.csv -o m --monitor")
    gappy = plant[100:500].copy()
    gappy[::4] = np.nan
    gappy.to_csv("stamped.csv")
    drift = cli("check m stamped.csv", exit_code=3)
    assert (drift["unread_rows"], drift["missing_share"]) == (100, 0.25)
    assert "25.0% have too few readings" in drift["reasons"][0]
    gappy.to_csv("bare.csv", index=False)
    assert "100 lines hold only delimiters" in cli("check m bare.csv", as_json=False)


def test_the_table_never_replaces_an_input(cli, plant):
    cli("fit history.csv -o m --monitor")
    assert "overwrite an input" in cli("check m today.csv -o today.csv", fails=True)


def test_info_and_check_take_modes_and_mixtures(cli):
    X = np.vstack(campaigns(600))
    Monitor().fit(X).save("monitor")
    MixturePCA(3, 2).fit(X).save("mixture")
    assert cli("info monitor")["mode_shares"] == cli("info mixture")["shares"] == [0.667, 0.333]
    np.save("rare.npy", campaigns(600, seed=1)[1])
    np.save("noisy.npy", low_rank(300, noise=0.4, seed=1))
    for model in ("monitor", "mixture"):
        assert cli(f"check {model} rare.npy")["error_ratio"] == pytest.approx(1, abs=0.2)
        assert "their error is" in cli(f"check {model} noisy.npy", exit_code=3)["reasons"][-1]
