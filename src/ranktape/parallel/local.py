"""A pool of processes on this machine. loky's need no guard around a script's main code."""

import contextlib
import os
import signal
import threading
import time
from collections.abc import Callable
from concurrent.futures import BrokenExecutor, Future
from typing import Any

import loky

from ranktape.parallel.tasks import OutOfReach, Task
from ranktape.startup import helper_variables

_WATCH_S = 0.2
_ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


class LocalPool:
    def __init__(self, size: int) -> None:
        self.width = 2 * size
        self._executor = None
        os.environ.update(helper_variables)  # loky's `env` does not reach its resource tracker
        with contextlib.suppress(OSError, NotImplementedError):  # no /dev/shm for its locks
            self._executor = loky.ProcessPoolExecutor(
                size, initializer=_follow, initargs=(os.getpid(),), env=_ONE_THREAD
            )

    def submit(self, function: Callable[[Task], object], task: Task) -> Future[Any] | None:
        with contextlib.suppress(OSError, BrokenExecutor):
            return self._executor.submit(function, task) if self._executor else None
        return None

    def result(self, ticket: Future[Any] | None) -> Any:
        if ticket is None:
            raise OutOfReach("no other could be started")
        try:
            return ticket.result()
        except BrokenExecutor:
            raise OutOfReach("a worker was killed, perhaps for lack of memory") from None

    def close(self) -> None:
        if self._executor:
            self._executor.shutdown(kill_workers=True)


def _follow(parent: int) -> None:
    """A worker ends with its parent, however that ends, and leaves Ctrl-C to it."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(_WATCH_S)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    if os.name == "posix":
        threading.Thread(target=watch, daemon=True).start()
