"""Folders as other tools leave them, and URLs."""

import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import fsspec
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from quadpca import read_vectors
from quadpca.files.reading import signature
from tests.data import curved

X = curved(40, d=4, q=2)
FRAME = pd.DataFrame(X, columns=list("abcd"))


def write(folder, files):
    for name, frame in files.items():
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(frame, str):
            path.write_text(frame)
        else:
            (frame.to_feather if name.endswith("arrow") else frame.to_parquet)(path)


@pytest.mark.parametrize(
    "files",
    [
        {"data-00000-of-00001.arrow": FRAME, "cache-1f2e.arrow": FRAME, "dataset_info.json": "{}"},
        {"lang=de/n=1/0.parquet": FRAME[:9], "lang=en/n=1/0.parquet": FRAME[9:], "_SUCCESS": ""},
        {"0.parquet": FRAME[:0], "1.parquet": FRAME, "_temporary/0/2.parquet": FRAME},
        {"0.csv": "", "1.csv": "a,b,c,d\n", "2.csv": FRAME.to_csv(index=False)},
        {
            "0.csv": FRAME[:20].to_csv(index=False),
            "1.csv": FRAME[20:].to_csv(index=False, header=False),
        },
    ],
)
@pytest.mark.parametrize("scheme", ["", "file://"])
def test_a_folder_gives_each_live_row_once(tmp_path, files, scheme):
    write(tmp_path, files)
    assert_array_equal(read_vectors(f"{scheme}{tmp_path}"), X)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"train/0.arrow": FRAME, "test/0.arrow": FRAME}, r"folders \['test', 'train'\]"),
        ({"data/0.parquet": FRAME, "metadata/v1.json": "{}"}, "Iceberg"),
        ({"0.parquet": FRAME, ".hoodie/x": ""}, "Hudi"),
        ({"0.parquet": "version https://git-lfs.github.com/spec/v1\n"}, "git lfs pull"),
        ({"0.parquet": FRAME, "1.parquet": FRAME.assign(e=1.5)}, "column 'e'"),
        ({"0.parquet": FRAME, "1.parquet": FRAME[["a", "b"]]}, "0 columns named 'c'"),
    ],
)
def test_other_layouts_are_named(tmp_path, files, message):
    write(tmp_path, files)
    with pytest.raises(ValueError, match=message):
        read_vectors(tmp_path)


def test_a_delta_table_gives_its_live_rows(tmp_path):
    deltalake = pytest.importorskip("deltalake")
    for frame in (-FRAME, FRAME):
        frame = frame.assign(site="a b%")
        deltalake.write_deltalake(tmp_path, frame, mode="overwrite", partition_by="site")
    assert_array_equal(read_vectors(tmp_path), X)


@pytest.mark.filterwarnings("ignore::quadpca.files.plan.LeftOutWarning")
def test_an_id_must_be_distinct_across_shards(tmp_path):
    words = FRAME.assign(word=[f"w{i}" for i in range(40)])
    write(
        tmp_path,
        {"0.csv": words[:20].to_csv(), "1.csv": words[20:].reset_index(drop=True).to_csv()},
    )
    assert read_vectors(tmp_path).ids.tolist() == words.word.tolist()


def test_remote_shards_of_one_name(tmp_path):
    for i, part in enumerate(np.split(X, 2)):
        with fsspec.open(f"memory://{tmp_path.name}/{i}/part-0.npy", "wb") as file:
            np.save(file, part)
    assert_array_equal(read_vectors(f"memory://{tmp_path.name}/*/part-0.npy"), X)


def test_a_web_address_with_a_query_is_read_and_a_change_is_noticed(tmp_path):
    pytest.importorskip("aiohttp")
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/x.npy?download=true"
        stamps = []
        for values in (X, X, -X):
            np.save(tmp_path / "x.npy", values)
            assert_array_equal(read_vectors(url), values)
            stamps.append(signature(url))
        server.shutdown()
    assert stamps[0] == stamps[1] != stamps[2]


def test_an_input_is_not_replaced_under_another_name(cli):
    write(Path(), {"in.csv": FRAME.to_csv(), "parts/k=1/0.parquet": FRAME})
    cli("fit in.csv -o model -q 2")
    for source, output in (
        (Path("in.csv").resolve().as_uri(), "in.csv"),
        ("parts", "parts/k=1/0.parquet"),
    ):
        assert "overwrite an input" in cli(f"encode model {source} -o {output}", fails=True)
