"""Stop a write at each of its steps."""

import errno
import itertools
import os
import signal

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
    if not hasattr(os, "fork"):
        pytest.skip("needs fork and SIGKILL")
    if not (child := os.fork()):
        status = 1
        try:
            _fail_at(step, pytest.MonkeyPatch(), lambda: signal.raise_signal(9), _STEPS)
            write()
            status = 0
        finally:
            os._exit(status)
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert code in (0, -9)
    return code == -9
