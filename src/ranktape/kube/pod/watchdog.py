"""The sidecar's first process, which starts its work again after a crash.

The kubelet could, but a container's restarts count towards a Job's backoffLimit, and meanwhile the
pod is not ready.
"""

import contextlib
import os
import signal
from collections.abc import Callable

from ranktape.record.collection import Say
from ranktape.record.forked_call import Background

ENDING = {signal.SIGTERM, signal.SIGINT}

_TICK_S = 0.2
_LONGEST_PAUSE_S = 60


def keep_running(work: Callable[[], None], has_finished: Callable[[], bool], say: Say) -> None:
    """Returns only once it has been told to end. `work` finds that signal pending."""

    def in_own_group() -> None:
        os.setpgid(0, 0)
        work()

    signal.pthread_sigmask(signal.SIG_BLOCK, ENDING)
    is_ending, pause_s = False, 1
    while True:
        is_last_try, worker = is_ending, Background(in_own_group, keep_stderr=True)
        while not is_ending and not worker.is_done():
            is_ending = bool(signal.sigtimedwait(ENDING, _TICK_S))
            reap()
        with contextlib.suppress(ProcessLookupError):
            worker.signal(signal.SIGTERM)
        while not worker.is_done(_TICK_S):
            reap()
        with contextlib.suppress(OSError):
            os.killpg(worker.pid, signal.SIGKILL)
        if is_last_try or (is_ending and has_finished()):
            return
        say("the sidecar has failed, and starts again. The job goes on.")
        is_ending = is_ending or bool(signal.sigtimedwait(ENDING, pause_s))
        pause_s = min(2 * pause_s, _LONGEST_PAUSE_S)


def reap() -> None:
    with contextlib.suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            pass
