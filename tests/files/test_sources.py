"""Folders as other tools leave them, and URLs."""

import gzip
import json
import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import fsspec
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from quadpca import read_vectors
from quadpca.files.distributed import open_on_workers
from quadpca.files.listing import signature
from quadpca.files.options import Options
from tests.data import curved

X = curved(40, d=4, q=2)
FRAME = pd.DataFrame(X, columns=list("abcd"))


def saved_to_disk(*names):
    state = {"_data_files": [{"filename": name} for name in names]}
    return {"state.json": json.dumps(state), "dataset_info.json": "{}"}


@contextmanager
def serving(folder, handler=SimpleHTTPRequestHandler):
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(handler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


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
        {"b.arrow": FRAME[:9], "a.arrow": FRAME[9:], "old.arrow": FRAME}
        | saved_to_disk("b.arrow", "a.arrow"),
        {"dataset_dict.json": '{"splits": ["train"]}', "train/0.arrow": FRAME, "old/0.arrow": FRAME}
        | {f"train/{name}": text for name, text in saved_to_disk("0.arrow").items()},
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
        ({"dataset_dict.json": '{"splits": ["train", "test"]}'}, r"splits \['train', 'test'\]"),
        ({"0.arrow": FRAME} | saved_to_disk("0.arrow", "1.arrow"), "lacks '1.arrow'"),
        (saved_to_disk() | {"state.json": '{"_data_f'}, "state.json is damaged"),
        (saved_to_disk() | {"state.json": '{"_indices_data_files": [1]}'}, "flatten_indices"),
        (
            {"x-train.arrow": FRAME, "x-test.arrow": FRAME}
            | {"dataset_info.json": '{"splits": {"train": {}, "test": {}}}'},
            r"\*-train\*",
        ),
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


@pytest.mark.filterwarnings("ignore::quadpca.LeftOutWarning")
def test_a_delta_table_gives_its_live_rows_and_its_partitions(tmp_path):
    deltalake = pytest.importorskip("deltalake")
    sites, years = np.repeat(["a b%", "c"], 20), np.repeat(range(2020, 2028), 5)
    for frame in (-FRAME, FRAME):
        frame = frame.assign(site=sites, year=years)
        deltalake.write_deltalake(tmp_path, frame, mode="overwrite", partition_by=["site", "year"])
    deltalake.DeltaTable(tmp_path).delete("year = 2027")
    vectors = read_vectors(tmp_path)
    assert_array_equal(vectors, X[:35])
    assert_array_equal(vectors.labels("site"), sites[:35])
    assert_array_equal(read_vectors(tmp_path, columns="year")[:, 0], years[:35])


@pytest.mark.parametrize("cleaned", [0, 3])
def test_a_delta_table_keeps_the_order_of_commits_and_may_gain_a_column(tmp_path, cleaned):
    deltalake = pytest.importorskip("deltalake")
    for start in range(0, 40, 5):
        part = pa.table(
            {name: FRAME[name][start : start + 5] for name in "abcd"[: 3 + (start > 9)]}
        )
        deltalake.write_deltalake(tmp_path, part, mode="append", schema_mode="merge")
        if start == 20:
            deltalake.DeltaTable(tmp_path).create_checkpoint()
    for commit in sorted(tmp_path.glob("_delta_log/*.json"))[:cleaned]:
        commit.unlink()
    expected = X.copy()
    expected[:10, 3] = np.nan
    assert_array_equal(read_vectors(tmp_path), expected)
    assert_array_equal(open_on_workers(str(tmp_path), Options())[3:22], expected[3:22])


@pytest.mark.parametrize("start", ["file://", "file:", "file://localhost"])
def test_a_file_url_is_decoded(tmp_path, start):
    np.save(path := tmp_path / "café 100%.npy", X)
    assert_array_equal(read_vectors(path.as_uri().replace("file://", start)), X)


@pytest.mark.parametrize(("name", "layers"), [("x.csv.gz", 1), ("x.csv.gz", 2), ("x.csv", 1)])
def test_a_server_may_call_gzip_an_encoding(tmp_path, name, layers):
    pytest.importorskip("aiohttp")

    class Handler(SimpleHTTPRequestHandler):
        def end_headers(self):
            self.send_header("Content-Encoding", "gzip")
            super().end_headers()

    body = FRAME.to_csv(index=False).encode()
    for _ in range(layers):
        body = gzip.compress(body)
    (tmp_path / name).write_bytes(body)
    with serving(tmp_path, Handler) as address:
        assert_array_equal(read_vectors(f"{address}/{name}"), X)


def test_wavelengths_name_the_columns_of_a_later_file_in_any_order(tmp_path):
    spectra = pd.DataFrame(1100 + 5 * X, columns=[1100, 1102, 1104, 1106])
    spectra[:20].set_axis([f"s{i}" for i in range(20)]).to_csv(tmp_path / "0.csv")
    spectra[20:].iloc[:, [2, 0, 3, 1]].rename(columns=float).to_csv(tmp_path / "1.csv", index=False)
    assert_array_equal(read_vectors(tmp_path, leave_out=[0]), spectra)
    assert_array_equal(read_vectors(tmp_path / "1.csv", expected=list(spectra)), spectra[20:])


@pytest.mark.filterwarnings("ignore::quadpca.LeftOutWarning")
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
    with serving(tmp_path) as address:
        url = f"{address}/x.npy?download=true"
        stamps = []
        for values in (X, X, -X):
            np.save(tmp_path / "x.npy", values)
            assert_array_equal(read_vectors(url), values)
            stamps.append(signature(url))
    assert stamps[0] == stamps[1] != stamps[2]


def test_an_input_is_not_replaced_under_another_name(cli):
    write(Path(), {"in.csv": FRAME.to_csv(), "parts/k=1/0.parquet": FRAME})
    cli("fit in.csv -o model -q 2")
    for source, output in (
        (Path("in.csv").resolve().as_uri(), "in.csv"),
        ("parts", "parts/k=1/0.parquet"),
    ):
        assert "overwrite an input" in cli(f"encode model {source} -o {output}", fails=True)
