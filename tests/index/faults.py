"""Stop a write at each of its steps."""

import errno
import itertools
import os
import signal
import sqlite3
import sys
import traceback

import pytest

_STEPS = ("fsync", "replace", "unlink", "rmdir")


def _fail_at(step, patch, fault, names):
    count = itertools.count()

    def guarded(real):
        def call(*args, **kwargs):
            if next(count) == step:
                fault()
            return real(*args, **kwargs)

        return call

    for name in names:
        patch.setattr(os, name, guarded(getattr(os, name)))
    return count


def full_disk(write, step):
    """Whether `write` ran as far as this step, where the disk is full."""

    def fault():
        raise OSError(errno.ENOSPC, "No space left on device")

    with pytest.MonkeyPatch.context() as patch:
        count = _fail_at(step, patch, fault, ["fsync"])
        try:
            write()
        except OSError as error:
            if error.errno != errno.ENOSPC:
                raise
    return next(count) > step


def kill(write, step):
    """Whether `write`, in another process, ran as far as this step, where it is killed."""

    def doomed():
        _fail_at(step, pytest.MonkeyPatch(), lambda: signal.raise_signal(signal.SIGKILL), _STEPS)
        write()

    return in_a_child(doomed) == -9


def short_write(write, step):
    """Whether `write` failed in a process whose files cannot grow past a size set by `step`."""
    resource = pytest.importorskip("resource")

    def limited():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100 * 4**step,) * 2)
        try:
            write()
        except (OSError, sqlite3.OperationalError):
            os._exit(2)

    return in_a_child(limited) == 2


def interrupt(write, step):
    """The KeyboardInterrupt that stops `write` at its `step`-th chance, if it has so many.

    Python looks for signals on entering a function, even an `__exit__`, and after a call to C.
    """
    count = itertools.count()

    def watch(frame, event, _):
        is_ours = "quadpca" in frame.f_code.co_filename or "contextlib" in frame.f_code.co_filename
        if event in ("call", "c_return") and is_ours and next(count) == step:
            raise KeyboardInterrupt

    sys.setprofile(watch)
    try:
        write()
    except KeyboardInterrupt as error:
        return error
    finally:
        sys.setprofile(None)


def in_a_child(function):
    if not hasattr(os, "fork"):
        pytest.skip("needs fork")
    if not (child := os.fork()):
        try:
            function()
            os._exit(0)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(1)
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert code != 1, "the child raised an error"
    return code
