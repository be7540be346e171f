import multiprocessing
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from quadpca._data.parallel import imap, thread_count


@pytest.fixture(autouse=True)
def _two_threads():
    with threadpool_limits(2, "blas"):
        if thread_count() != 2:
            pytest.skip("needs a BLAS whose threads can be set")
        yield


def blas_threads():
    return {info["num_threads"] for info in threadpool_info() if info["user_api"] == "blas"}


def threads_used():
    """It returns only if two items run at once."""
    both = threading.Barrier(2, timeout=20)
    return set(imap(lambda _: (both.wait(), threading.current_thread())[1], range(2)))


def test_calls_share_their_threads_and_restore_blas():
    assert threads_used() == threads_used()
    assert blas_threads() == {2}


def test_a_second_caller_is_parallel_too():
    with ThreadPoolExecutor(1) as other:
        for _ in imap(abs, range(2)):
            assert len(other.submit(threads_used).result()) == 2


def test_work_that_waits_for_another_caller_finishes():
    def through_a_thread(n):
        with ThreadPoolExecutor(1) as other:
            return other.submit(lambda: sum(imap(abs, range(n)))).result(20)

    assert list(imap(through_a_thread, range(3, 7))) == [3, 6, 10, 15]


@pytest.mark.parametrize("ours_first", [False, True])
def test_a_limit_in_another_thread_does_not_outlive_it(ours_first):
    """scikit-learn's KMeans sets such a limit."""
    with ThreadPoolExecutor(1) as other:
        other.submit(int).result()
        ours = imap(abs, range(9))
        if ours_first:
            next(ours)
        theirs = other.submit(threadpool_limits, 1, "blas").result()
        if ours_first:
            ours.close()
        else:
            next(ours)
        other.submit(theirs.restore_original_limits).result()
        ours.close()
    assert blas_threads() == {2}


def test_an_error_restores_blas():
    with pytest.raises(ZeroDivisionError):
        list(imap(lambda n: 1 / n, range(9)))
    assert blas_threads() == {2}


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.parametrize("during_a_call", [False, True])
def test_a_forked_child_has_threads_of_its_own(during_a_call):
    def child():
        assert blas_threads() == {2}
        assert len(threads_used()) == 2

    call = imap(abs, range(2))
    next(call) if during_a_call else list(call)
    process = multiprocessing.get_context("fork").Process(target=child)
    process.start()
    process.join()
    call.close()
    assert process.exitcode == 0
