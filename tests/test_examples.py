import os
import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.data import embeddings

ROOT = Path(__file__).parents[1]
POSTGRES = os.environ.get("QUADPCA_TEST_POSTGRES")


@pytest.fixture
def run(tmp_path):
    def run(name, *arguments):
        command = [sys.executable, "-X", "utf8", ROOT / "examples" / name, *arguments]
        return subprocess.check_output(command, cwd=tmp_path, encoding="utf-8")

    return run


@pytest.mark.skipif(not find_spec("sentence_transformers"), reason="needs the examples extra")
def test_text_search(run, tmp_path):
    things = [
        "cat",
        "train",
        "violin",
        "volcano",
        "soup",
        "lawyer",
        "tulip",
        "rocket",
        "river",
        "coin",
    ]
    lines = [f"A {thing} was seen on day {day}." for thing in things for day in range(12)]
    (tmp_path / "documents.txt").write_text("\n".join(lines))
    assert run("text_search.py", "documents.txt", "a string instrument").count("violin") == 3


@pytest.mark.skipif(not find_spec("transformers"), reason="needs the examples extra")
def test_a_language_model_loses_less_than_through_pca(run):
    whole, *rebuilt = map(int, re.findall(r"\d+", run("language_model.py", "16")))
    for pca, quadratic in zip(rebuilt[::2], rebuilt[1::2], strict=True):
        assert whole < quadratic < 0.9 * pca
    assert len(rebuilt) == 4


@pytest.mark.skipif(not POSTGRES, reason="needs a server: run the tests through .ci/postgres")
def test_codes_in_postgresql_rerank_its_short_list(run, tmp_path):
    X = embeddings(2000, d=96)
    Q = embeddings(50, d=96, seed=1)
    np.save(tmp_path / "x.npy", X)
    np.save(tmp_path / "q.npy", Q)
    output = run("pgvector_rerank.py", POSTGRES, "x.npy", "q.npy")
    alone, reranked = map(float, re.findall(r": ([\d.]+)", output))
    assert alone < 0.7
    assert reranked > 0.8


def test_spectra(run, tmp_path):
    rng, nm = np.random.default_rng(0), np.arange(850, 890, 2)
    fat = rng.uniform(0, 1, (80, 1))
    spectra = np.exp(-(((nm - 865 - 8 * fat) / 8) ** 2)) * rng.uniform(1, 2, (80, 1))
    frame = pd.DataFrame(spectra + 0.003 * rng.standard_normal((80, 20)), columns=nm)
    frame.assign(fat=fat).to_csv(tmp_path / "meat.csv", sep=";", decimal=",", index_label="sample")
    output = run("spectra.py", "meat.csv", "850..888", "fat")
    assert "is worth it" in output
    assert float(output.split()[-1]) > 0.99
