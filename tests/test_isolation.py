"""Importing and using quadpca changes nothing for other code in the process."""

import subprocess
import sys
from pathlib import Path

import numba
import numpy as np
import pytest
from numba.experimental import jitclass
from threadpoolctl import threadpool_info, threadpool_limits

from quadpca import Index
from tests.data import codec, embeddings

# Its dependencies are imported first, since some of them do add warning filters of their own.
SCRIPT = """
import csv, logging, os, random, signal, sys, warnings
import matplotlib.figure, numba.core.event, numba.np.arraymath, numpy as np, pyarrow.dataset
import scipy.stats, sklearn.cluster, threadpoolctl

def state():
    return {
        "warnings": list(warnings.filters),
        "environment": dict(os.environ),
        "threads": threadpoolctl.threadpool_info(),
        "matplotlib": dict(dict.items(matplotlib.rcParams)),
        "pyplot": "matplotlib.pyplot" in sys.modules,
        "numpy": (np.geterr(), np.get_printoptions(), np.random.get_state()[1].tolist()),
        "random": random.getstate(),
        "scikit-learn": sklearn.get_config(),
        "arrow": (pyarrow.cpu_count(), pyarrow.io_thread_count()),
        "logging": (logging.root.level, list(logging.root.handlers)),
        "signals": [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)],
        "limits": (csv.field_size_limit(), sys.getrecursionlimit()),
        "numba": {key: value for key, value in vars(numba.config).items() if key.isupper()},
        "listeners": sum(map(len, numba.core.event._registered.values())),
    }

threadpoolctl.threadpool_limits(2)
before = state()

from quadpca import *
from quadpca.cli import main
from tests.data import embeddings, with_gaps

X, table = embeddings(400, d=12), os.path.join(sys.argv[1], "rows.csv")
np.savetxt(table, X, delimiter=",")
Index.create(None, Codec(8).fit(read_vectors(table))).add(np.tile(X, (20, 1)))
QuadraticPCA(2).fit(with_gaps(X))
Monitor(2).fit(X).predict(X)
main(["report", table, "-o", table + ".html"], standalone_mode=False)

after = state()
print("changed:", [key for key in before if before[key] != after[key]])
"""


def test_no_global_setting_changes(tmp_path):
    command = [sys.executable, "-c", SCRIPT, tmp_path]
    done = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True)
    assert done.stdout.endswith("changed: []\n"), done.stdout + done.stderr


def test_other_numba_code_compiles():
    @jitclass([("count", numba.int64)])
    class Counter:
        def __init__(self):
            self.count = 1 << 2

    namespace = {}
    exec("def doubled(x): return x + x", namespace)
    assert numba.njit(namespace["doubled"])(Counter().count) == 8


def test_a_callback_has_all_the_blas_threads_and_its_failure_leaves_them():
    X, seen = embeddings(1000), []
    index = Index.create(None, codec())
    index.add(X)

    def fetch(ids):
        seen.append(threadpool_info())
        if len(seen) > 2:
            raise ConnectionError
        return X[ids]

    with threadpool_limits(2):
        before = threadpool_info()
        with pytest.raises(ConnectionError) as kept:  # a notebook keeps the traceback too
            index.search(np.tile(X, (2, 1)), k=1, originals=fetch)
        assert kept.traceback
        assert [*seen, threadpool_info()] == [before] * 4
