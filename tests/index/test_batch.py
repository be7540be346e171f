"""A write that returns is stored, whatever Ctrl-C or a fork has done before it."""

import faulthandler
import multiprocessing
import os
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from quadpca import Codec, Index
from tests.data import embeddings
from tests.index.faults import in_a_child, interrupt

X = embeddings(300, seed=1)

pytestmark = pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")


@pytest.fixture(autouse=True)
def no_waiting_for_the_disk(monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: None)


def write_a_pair(index):
    with index.batch():
        index.add(X[1], 1)
        index.add(X[2], 2)


def check_that_writes_go_on(index):
    """The pair is all there or all absent, the lock is free, and a new row is stored."""
    other = Index.open(index.path, timeout=0) if index.path else index
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(other.delete, [1, 2]).result() in (0, 2)
        index.add(X[3], 3)
        assert_array_equal(pool.submit(other.get, [0, 3]).result(), X[[0, 3]])
    assert index.delete([1, 2, 3]) == 1


@pytest.mark.parametrize("on_disk", [False, True])
def test_an_interrupt_at_any_step(tmp_path, on_disk):
    index, errors = Index.create(tmp_path if on_disk else None, Codec(8), timeout=0), []
    index.add(X[0])
    for step in range(0, 2500, 23) if on_disk else range(1000):
        errors.append(interrupt(lambda: write_a_pair(index), step))  # kept, as a notebook keeps it
        check_that_writes_go_on(index)
    assert errors[0]
    assert not errors[-1], "the steps end before the write does"


def test_real_signals_at_random_moments(tmp_path):
    def run():
        faulthandler.dump_traceback_later(120, exit=True, file=sys.__stderr__)  # never hang
        index, errors = Index.create(tmp_path, Codec(8), timeout=0), []
        index.add(X[0])
        start = time.perf_counter()
        write_a_pair(index)
        duration = time.perf_counter() - start
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        for delay in np.random.default_rng(0).uniform(1e-6, duration, 150):
            check_that_writes_go_on(index)
            try:
                signal.setitimer(signal.ITIMER_REAL, delay)
                write_a_pair(index)
                signal.setitimer(signal.ITIMER_REAL, 0)
            except KeyboardInterrupt as error:
                errors.append(error)
        check_that_writes_go_on(index)
        assert errors

    assert in_a_child(run) == 0


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_child_forked_inside_a_batch_writes_after_it(tmp_path):
    index, context = Index.create(tmp_path, Codec(8)), multiprocessing.get_context("fork")
    index.add(X[0])
    ended = context.Event()
    child = context.Process(target=lambda: ended.wait() and index.add(X[3], 3))
    with index.batch():
        index.add(X[1], 1)
        child.start()
        index.add(X[2], 2)
    ended.set()
    child.join()
    assert_array_equal(index.get(range(4)), X[:4])
    assert index.verify() == []


def test_a_child_can_neither_join_nor_end_its_parents_batch(tmp_path):
    index = Index.create(tmp_path, Codec(8), timeout=0)
    index.add(X[0])

    def child():
        assert len(index) == 1
        with pytest.raises(RuntimeError, match="cannot be committed here"):
            stack.close()
        with pytest.raises(TimeoutError, match="Another writer"):
            index.add(X[3], 3)

    with ExitStack() as stack:
        stack.enter_context(index.batch())
        index.add(X[1], 1)
        in_a_child(child)
    assert_array_equal(Index.open(tmp_path).get(index.ids), X[:2])


def test_a_child_has_its_own_copy_of_an_index_in_memory():
    index = Index.create(None, Codec(8), timeout=0)
    index.add(X[0])
    with index.batch():
        index.add(X[1], 1)
        in_a_child(lambda: assert_array_equal(index.get([0, *index.add(X[3], 3)]), X[[0, 3]]))
    assert_array_equal(index.get(index.ids), X[:2])


@pytest.mark.parametrize("on_disk", [False, True])
def test_without_a_timeout_a_writer_waits_its_turn(tmp_path, on_disk):
    index = Index.create(tmp_path if on_disk else None, Codec(8), timeout=None)
    with ThreadPoolExecutor(1) as pool, index.batch():
        later = pool.submit(index.add, X[1])
        index.add(X[0])
    assert later.result() == [1]
