"""Runs work in a child process that can be abandoned.

A call into a stalled network filesystem may never return, nor can its thread be killed, so the
supervisor makes no such call itself.
"""

import contextlib
import errno
import fcntl
import itertools
import os
import pickle
import select
import signal
import sys
import time
import traceback
from collections.abc import Callable, Collection
from typing import TypeVar

from ranktape.parallel import memory
from ranktape.util.errors import RanktapeError

T = TypeVar("T")

_POLL_S = 0.05


class Abandoned(Exception):
    """The work ran out of time, was interrupted, or failed. The message says which."""


def call_with_timeout(
    work: Callable[[], T],
    limit_s: float,
    *,
    keep_stderr: bool = False,
    stop_on: Collection[int] = (),
) -> T:
    """`stop_on` are signals that the caller has blocked; one that is pending ends the wait."""
    reader, writer = os.pipe()
    pid = os.fork()
    if pid == 0:
        _run_child(work, writer, keep_stderr)
    os.close(writer)
    deadline = time.monotonic() + limit_s
    answer = b""
    with open(reader, "rb", buffering=0) as pipe:
        waiting = select.poll()
        waiting.register(pipe, select.POLLIN)
        while True:
            if (is_late := time.monotonic() >= deadline) or _is_told_to_stop(stop_on):
                os.kill(pid, signal.SIGKILL)
                raise Abandoned(f"it took over {limit_s:g} s" if is_late else "it was interrupted")
            if waiting.poll(1000 * _POLL_S):
                if not (received := pipe.read(1 << 16)):
                    break
                answer += received
    _, status = os.waitpid(pid, 0)
    if not answer:
        raise Abandoned(_cause_of_death(status))
    result: T | RanktapeError | Abandoned = pickle.loads(answer)
    if isinstance(result, RanktapeError | Abandoned):
        raise result
    return result


def _is_told_to_stop(stop_on: Collection[int]) -> bool:
    """A blocked signal stays pending even if it is ignored, as SIGHUP is under nohup."""
    pending = signal.sigpending().intersection(stop_on)
    return any(signal.getsignal(it) != signal.SIG_IGN for it in pending)


class Background:
    """Work that goes on beside the supervisor's own. Its result is not wanted."""

    def __init__(
        self, work: Callable[[], object], keep_stderr: bool = False, kept: Collection[int] = ()
    ) -> None:
        """`kept` are the descriptors that it needs."""
        self._pipe, writer = os.pipe()
        self.pid = os.fork()
        if self.pid == 0:
            _run_child(work, writer, keep_stderr, kept)
        os.close(writer)
        self._is_done = False

    def is_done(self, timeout_s: float = 0) -> bool:
        """Whether the child has ended. Its pipe tells, since the supervisor reaps any child."""
        if not self._is_done:
            waiting = select.poll()
            waiting.register(self._pipe, select.POLLIN)
            if waiting.poll(1000 * timeout_s):
                os.close(self._pipe)
                self._is_done = True
        return self._is_done

    def signal(self, number: int) -> None:
        if not self.is_done():
            os.kill(self.pid, number)

    def wait(self, timeout_s: float, stop_on: Collection[int] = ()) -> None:
        deadline = time.monotonic() + timeout_s
        while time.monotonic() < deadline and not _is_told_to_stop(stop_on):
            if self.is_done(_POLL_S):
                return
        self.signal(signal.SIGKILL)


def cause_of(error: BaseException) -> str:
    """The error as one line, in place of a traceback."""
    if isinstance(error, RanktapeError | Abandoned):
        return str(error).rstrip(".")
    if isinstance(error, OSError) and error.filename:
        note = memory.address_limit_note() if error.errno == errno.ENOMEM else ""
        return f"{error.filename}: {error.strerror}{note}"
    said = next((it for it in reversed(str(error).splitlines()) if it.strip()), "")
    cause = ": ".join(filter(None, [type(error).__name__, said.strip().rstrip(".")[:300]]))
    for frame in traceback.extract_tb(error.__traceback__)[-1:]:
        cause += f" (at {frame.filename}:{frame.lineno})"
    return cause + memory.address_limit_note()


def _cause_of_death(status: int) -> str:
    code = os.waitstatus_to_exitcode(status)
    if code == -signal.SIGKILL:
        return "its process was killed, perhaps for lack of memory"
    how = f"died ({signal.strsignal(-code)})" if code < 0 else f"ended with status {code}"
    return f"its process {how}{memory.address_limit_note()}"


def close_files_but(kept: Collection[int]) -> None:
    """Closes the other descriptors, lest a pipe be kept open. The streams become /dev/null."""
    null = os.open(os.devnull, os.O_RDWR)
    for stream in {0, 1, 2} - set(kept):
        os.dup2(null, stream)
    edges = sorted({2, *(it for it in kept if it > 2), os.sysconf("SC_OPEN_MAX")})
    for below, above in itertools.pairwise(edges):
        os.closerange(below + 1, above)


def _run_child(
    work: Callable[[], object], writer: int, keep_stderr: bool, kept: Collection[int] | None = None
) -> None:
    """`kept` are further descriptors for work in the background, whose result nobody reads."""
    keep_stderr = keep_stderr and writer != 2  # the pipe has the number of a stderr that was closed
    try:
        writer = fcntl.fcntl(writer, fcntl.F_DUPFD_CLOEXEC, 3)
        close_files_but([writer, *(kept or ()), *([2] if keep_stderr else [])])
        memory.fit_address_limit()
        result: object
        try:
            result = work()
        except RanktapeError as error:
            result = error
        except Exception as error:
            result = Abandoned(cause_of(error))
            if kept is not None:
                print(f"ranktape: work beside the job failed: {result}.", file=sys.stderr)
        with open(writer, "wb") as pipe:
            pickle.dump(result, pipe)
    finally:
        with contextlib.suppress(Exception):
            sys.stderr.flush()
        os._exit(0)
