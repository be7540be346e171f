import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from quadpca.report import page as report_page
from tests.data import curved, low_rank, rippled
from tests.quadratic.test_series import wandering

HOSTILE = "<script>document.write('ran')</script>$\\oops$"


@pytest.fixture
def page(cli):
    ids = [f"{HOSTILE}{i}" for i in range(1000)]
    frame = pd.DataFrame(curved(1000, q=2), ids).add_prefix(HOSTILE)
    (4 * frame).to_csv("other.csv")
    frame.iloc[5, 3] = 9999
    frame.assign(kind=[HOSTILE, "_plain"] * 500).to_csv("<b>.csv")
    options = "--against other.csv -q 1,2 --bytes 8 --label-column kind"
    facts = cli(f"report <b>.csv -o report.html {options}")
    assert (facts["worthwhile"], facts["components"]) == (True, 2)
    return Path("report.html").resolve()


def test_the_page_is_self_contained_and_text_stays_text(page):
    html = page.read_text(encoding="utf-8")
    assert [source[:15] for source in re.findall('(?:src|href)="(.*?)"', html)] == [
        "data:image/png;"
    ] * 10
    assert "&lt;b&gt;.csv" in html
    assert "<script" not in html


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_chromium_shows_the_verdict_first(page):
    flags = [
        "--headless",
        "--disable-gpu",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        "--no-first-run",
        "--disable-quic",
    ]
    flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    command = [
        "chromium",
        *flags,
        f"--user-data-dir={page.parent / 'profile'}",
        "--dump-dom",
        page.as_uri(),
    ]
    dom = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout
    assert re.search(r'<body><h1>[^<]*</h1>\s*<p id="verdict">The quadratic is worth it', dom)
    assert (dom.count("<img"), dom.count("<b>")) == (10, 0)


def test_gaussian_data_gets_a_plain_no(cli):
    np.save("x.npy", low_rank(300))
    assert "not worth it" in cli("report x.npy -o report.html -q 2,3")["verdict"]


def test_outliers_outside_the_sample_are_named_and_do_not_sway_the_fit(monkeypatch):
    monkeypatch.setattr(report_page, "_MOST_ROWS", 400)
    frame = pd.DataFrame(curved(1200, q=2), [f"lot {i}" for i in range(1200)]).add_prefix("tag ")
    wrong = [*range(300, 306), 1199]  # the sample takes one row in three
    frame.iloc[wrong, 4] = 9999
    frame.iloc[50] = np.nan
    report = report_page.build_report(frame, "title", components=[1, 2, 4])
    assert (report.worthwhile, report.components) == (True, 2)
    assert "Left out of the fits" in report.notices[0]
    for row in wrong:
        assert re.search(f"<td>lot {row}</td><td>{row}</td><td>[^<]*</td><td>tag 4<", report.html)
    assert "<td>tag 4 has a wild value</td>" in report.html
    assert "It cannot judge 1 row" in report.html
    assert re.search("<td>lot 50</td><td>50</td>(<td></td>)*<td>too few readings", report.html)


def test_the_page_states_its_preprocessing_and_a_dominant_column(cli):
    frame = pd.DataFrame(low_rank(60, d=7)).add_prefix("c")
    frame.assign(c2=1000 * frame.c2).to_csv("x.csv", index=False)
    (notice,) = cli("report x.csv -o report.html -q 2 --no-scale")["notices"]
    assert re.match("Column 'c2' holds 100% .* --scale", notice)
    assert "centred, and not scaled" in Path("report.html").read_text(encoding="utf-8")

    assert not cli("report x.csv -o report.html -q 2")["notices"]
    assert "scaled to unit variance" in Path("report.html").read_text(encoding="utf-8")

    frame.to_csv("x.csv", index=False)
    assert not cli("report x.csv -o report.html -q 2 --scale --snv --savgol 5,2,1")["notices"]
    steps = "SNV .* then .*window 5, order 2, derivative 1.* then .* scaled to unit variance"
    assert re.search(steps, Path("report.html").read_text(encoding="utf-8"))


def test_one_column_has_no_error_to_draw_and_still_gets_a_page():
    report = report_page.build_report(low_rank(30)[:, :1], "title")
    assert "keeps 100.0% of the variance" in report.verdict


def test_it_says_what_landmarks_would_add(cli):
    for name, X in {"waves": rippled(600), "series": wandering(0.01)[:1500, :10]}.items():
        np.save(f"{name}.npy", X)
    assert (
        "landmarks take the held-out error from"
        in cli("report waves.npy -o page.html -q 2,3")["landmarks"]
    )
    found = cli("report series.npy -o page.html -q 3,4")  # which has no curve, only a path
    assert "less than 5%" in found["landmarks"]
    assert not found["worthwhile"]
