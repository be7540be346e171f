import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from quadpca import Codec, Index, load
from tests.data import codec, embeddings

X = embeddings(600)
FIXTURES = Path(__file__).parents[1] / "fixtures"


def test_frames_make_the_round_trip_also_through_a_file(tmp_path):
    frame = pd.DataFrame(X).add_prefix("x")
    Codec().fit(frame).save(tmp_path / "codec")
    loaded = load(tmp_path / "codec").set_output(transform="pandas")
    codes = loaded.transform(frame)
    assert list(loaded.feature_names_in_) == list(frame)
    assert list(codes) == [f"codec{byte}" for byte in range(8)]
    assert_array_equal(loaded.inverse_transform(codes), loaded.decode(loaded.encode(X)))


@pytest.mark.parametrize("metric", ["cosine", "dot", "l2"])
@pytest.mark.parametrize("n", [2, 3, 5, 20])
def test_a_codec_of_very_few_rows_gives_them_back(n, metric):
    assert -Codec(48, metric=metric).fit(X[:n]).score(X[:n]) < 0.01


def test_the_default_size_is_a_bit_a_column():
    assert Codec().fit(embeddings(50, d=96)).n_bytes_ == 12


def test_a_codec_is_searched_in_a_pipeline():
    pipeline = make_pipeline(StandardScaler(), Codec(8, metric="l2"))
    grid = {"codec__n_bytes": [8, 24], "codec__quadratic": [True, False]}
    search = GridSearchCV(pipeline, grid, cv=2).fit(X, np.arange(len(X)) % 3)
    assert search.best_params_["codec__n_bytes"] == 24
    assert np.mean((search.inverse_transform(search.transform(X)) - X) ** 2) < 0.02 * X.var()


@pytest.mark.parametrize(
    "path",
    sorted([*FIXTURES.glob("*/*codec*[cl]"), *FIXTURES.glob("*/*index")]),
    ids=lambda path: path.name,
)
def test_released_files_have_predict_as_quadratic(path):
    stored = b"".join(file.read_bytes() for file in [path, *path.glob("*")] if file.is_file())
    loaded = load(path)
    loaded = loaded.codec if isinstance(loaded, Index) else loaded
    (predict,) = re.findall(rb'"predict\\?": (true|false)', stored)
    assert loaded.get_params()["quadratic"] is (predict == b"true")


def test_commands_and_searches_do_not_import_scikit_learn(tmp_path):
    codec().save(tmp_path / "codec")
    np.save(tmp_path / "x.npy", X[:20])
    Index.create(tmp_path / "index", codec()).add(X)
    program = """
import sys, numpy, quadpca
from quadpca.cli import main

quadpca.Index.open("index").search(numpy.eye(48))
for line in "encode codec x.npy -o c.npy", "decode codec c.npy -o y.npy", "search index x.npy":
    main(line.split(), standalone_mode=False)
assert "sklearn" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
    assert np.load(tmp_path / "y.npy").shape == (20, 48)


def test_a_frame_of_codes_decodes_to_a_frame_unless_its_columns_were_moved():
    frame = pd.DataFrame(X[:200], index=range(5, 205)).add_prefix("x")
    fitted = Codec(12, metric="l2").set_output(transform="pandas").fit(frame)
    codes = fitted.transform(frame)
    expected = pd.DataFrame(fitted.decode(codes.to_numpy()), frame.index, frame.columns)
    pd.testing.assert_frame_equal(fitted.inverse_transform(codes), expected)
    with pytest.raises(ValueError, match="order"):
        fitted.inverse_transform(codes.sort_index(axis=1))
