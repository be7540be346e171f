import os
import signal
from pathlib import Path

import dask.array as da
import numpy as np
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal

from quadpca import Index, Monitor, ProbabilisticPCA, QuadraticPCA, load
from tests.data import curved, embeddings, with_gaps

X = curved(12_000)


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with LocalCluster(n_workers=2, **options) as cluster, Client(cluster) as client:
        yield client


@pytest.mark.parametrize(
    ("make", "data"),
    [
        (lambda: QuadraticPCA(3, scale=True), X),
        (lambda: QuadraticPCA(3, max_rows=3000), X),
        (lambda: ProbabilisticPCA(3, tol=0.01), with_gaps(X[:4000])),
    ],
)
def test_workers_give_the_local_model(client, make, data):
    chunked = da.from_array(data, (1700, 5))
    assert_allclose(
        make().fit(chunked).transform(chunked), make().fit(data).transform(data), atol=1e-8
    )
    assert make().fit(chunked).score(chunked) == pytest.approx(make().fit(data).score(data))


def test_a_monitor_and_errors_work_across_chunks(client):
    monitor = Monitor(3).fit(X[:2000])
    assert_allclose(monitor.spe(da.from_array(X, (5000, 12))), monitor.spe(X))
    with pytest.raises(ValueError, match="infinity at row 7000"):
        QuadraticPCA(3).fit(da.from_array(np.insert(X, 7000, np.inf, axis=0), (5000, 12)))


def test_commands_take_a_scheduler_and_a_url(client, cli):
    rows = embeddings(1500)
    Path("shards").mkdir()
    for i, part in enumerate(np.array_split(rows, 11)):
        np.save(f"shards/{i}.npy", part)
    remote = f"{Path('shards').resolve().as_uri()} --scheduler {client.scheduler.address}"
    for name, source in (("local", "shards"), ("remote", remote)):
        cli(f"fit {source} -o {name}.model -q 8")
        cli(f"encode local.model {source} -o {name}.npy")
        cli(f"compress {source} -o {name}.index --bytes 12 --max-model-bytes 99000")
    assert_allclose(
        load("remote.model").reconstruct(rows), load("local.model").reconstruct(rows), atol=1e-3
    )
    assert_allclose(np.load("remote.npy")["scores"], np.load("local.npy")["scores"], atol=1e-6)
    assert_array_equal(
        *(Index.open(f"{name}.index").search(rows[:50])[1] for name in ("local", "remote"))
    )


@pytest.mark.skipif(os.name != "posix", reason="needs SIGKILL")
def test_a_killed_worker_changes_nothing(client, tmp_path):
    def die_once(chunk, block_id=None):
        if block_id == (4, 0) and not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return chunk

    chunked = da.from_array(X, (1500, 12)).map_blocks(die_once, meta=X[:0])
    survivor = QuadraticPCA(3).fit(chunked)
    assert (tmp_path / "died").exists()
    assert_allclose(survivor.reconstruct(X), QuadraticPCA(3).fit(X).reconstruct(X), atol=1e-8)
