import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from quadpca import QuadraticPCA, plots
from tests.data import curved, low_rank

HOSTILE = "<script>document.write('ran')</script>$\\oops$"


@pytest.fixture
def page(cli):
    frame = pd.DataFrame(curved(2000, q=2), [f"{HOSTILE}{i}" for i in range(2000)]).add_prefix(
        HOSTILE
    )
    frame.to_csv("<b>.csv")
    (4 * frame).to_csv("other.csv")
    facts = cli("report <b>.csv -o report.html --against other.csv -q 1,2,4,6 --bytes 8,12")
    assert (facts["worthwhile"], facts["components"]) == (True, 2)
    return Path("report.html").resolve()


def test_the_page_is_self_contained_and_text_stays_text(page):
    html = page.read_text(encoding="utf-8")
    assert [source[:15] for source in re.findall('(?:src|href)="(.*?)"', html)] == [
        "data:image/png;"
    ] * 7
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
    assert (dom.count("<img"), dom.count("<b>")) == (7, 0)


def test_gaussian_data_gets_a_plain_no(cli):
    np.save("x.npy", low_rank(300))
    assert "not worth it" in cli("report x.npy -o report.html -q 2,3")["verdict"]


def test_plots_draw_the_models_own_numbers():
    X = curved(200)
    model = QuadraticPCA(3).fit(X)
    X[17] += 9
    assert np.allclose(
        plots.scores(model, X).axes[0].collections[0].get_offsets(), model.transform(X)[:, :2]
    )
    assert np.allclose(plots.loadings(model).axes[0].lines[1].get_ydata(), model.components_[1])
    assert plots.worst_rows(model, X).axes[0].get_title("left") == "row 17"
    assert (
        plots.guard_comparison(model, 9 * X).axes[0].collections[1].get_offsets()[:, 1].max()
        <= 1 + 1e-9
    )
