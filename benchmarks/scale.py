"""The commands on corpora of up to 10,000,000 rows, and on very long snapshots.

This writes 12 GB to the temporary folder.
"""

import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil

from benchmarks import datasets
from benchmarks.measure import Table
from benchmarks.snapshots import pulse
from quadpca import load
from quadpca.files.npy import write_npy


def command(line, folder):
    """Its seconds, start-up included, and its peak private memory in MB."""
    start, peak = time.perf_counter(), 0
    arguments = [sys.executable, "-m", "quadpca", *line.split()]
    process = psutil.Popen(arguments, cwd=folder, stdout=subprocess.DEVNULL)
    while process.poll() is None:
        with suppress(psutil.Error):
            memory = process.memory_info()
            peak = max(peak, memory.rss - memory.shared)  # mapped files are the system's to drop
        time.sleep(0.01)
    if process.returncode:
        raise RuntimeError(line)
    return time.perf_counter() - start, peak / 1e6


def corpora(folder):
    base, rng = datasets.wordnet_minilm().base, np.random.default_rng(0)
    for i in range(100):
        first, second = rng.integers(len(base), size=(2, 100_000))
        np.save(folder / f"{i:02}.npy", (base[first] + 0.6 * base[second]).astype(np.float16))
    table = Table("Shards of 384 float16 values", "command", "rows", "seconds", "private MB")
    for n, shards in (("1,000,000", "0?.npy"), ("10,000,000", "??.npy")):
        for line in (
            f"fit {shards} -o model -q 32",
            f"encode model {shards} -o codes",
            f"compress {shards} -o index{len(n)} --bytes 48 --no-predict",
        ):
            table.add(
                line.replace(f" {shards}", "").replace(f"index{len(n)}", "index"),
                n,
                *command(line, folder),
            )


def snapshots(folder):
    parts = (pulse(500_000, slice(i, i + 20)) for i in range(0, 2000, 20))
    write_npy(folder / "pulse.npy", np.dtype(np.float32), (2000, 500_000), parts)
    figures = command("fit pulse.npy -o model -q 15 --basis greedy --hold-out rows", folder)
    rows = np.load(folder / "pulse.npy", mmap_mode="r")[::100]
    error = np.linalg.norm(load(folder / "model").reconstruct(rows) - rows) / np.linalg.norm(rows)
    table = Table(
        "2,000 snapshots of 500,000 float32 values",
        "command",
        "seconds",
        "private MB",
        "relative error on them",
    )
    table.add("fit -q 15 --basis greedy --hold-out rows", *figures, f"{error:.1e}")


def run(data):
    for job in (corpora, snapshots):
        with tempfile.TemporaryDirectory() as folder:
            job(Path(folder))
