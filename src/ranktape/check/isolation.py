"""Runs a check in a child process, so that a crash or an endless query costs only that check."""

import multiprocessing
import signal
import time
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import TypeVar

from ranktape.check.trials import TrialFailed, kill_tree
from ranktape.util.errors import RanktapeError

T = TypeVar("T")

_EXIT_S = 1
_LONGEST_POLL_S = 86_400


def isolated(work: Callable[[], T], deadline: float) -> T:
    """The caller must not have opened a run, since DuckDB's threads do not survive a fork."""
    context = multiprocessing.get_context("fork")
    reader, writer = context.Pipe(duplex=False)
    child = context.Process(target=_answer, args=(work, writer))
    timeout_s = min(max(deadline - time.monotonic(), 0), _LONGEST_POLL_S)
    child.start()
    try:
        writer.close()
        if not reader.poll(timeout_s):
            raise TrialFailed(f"no answer in {timeout_s:.0f} s")
        try:
            answer: T | RanktapeError = reader.recv()
        except EOFError:
            child.join(_EXIT_S)
            raise TrialFailed(f"its process ended with status {child.exitcode}") from None
        child.join(_EXIT_S)
    finally:
        reader.close()
        if child.pid and child.is_alive():
            kill_tree(child.pid)
            child.join(_EXIT_S)
    if isinstance(answer, RanktapeError):
        raise answer
    return answer


def _answer(work: Callable[[], object], writer: Connection) -> None:
    # The parent ends this process and its jobs. A handler, unlike SIG_IGN, is not inherited.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: None)
    try:
        writer.send(work())
    except RanktapeError as error:
        writer.send(error)
