"""Notices that a job's steps and collectives have ceased, and has a child find out why."""

import enum
import math
import mmap
import os
import signal
import statistics
import sys
import tempfile
from collections import deque
from collections.abc import Callable

from ranktape.record.forked_call import Background, cause_of
from ranktape.util.scratch import temporary_folder

_MIN_TIMEOUT_S = 15
_LONGEST_BACK_OFF_S = 600
_LONGEST_CAUSE = 500
_PAUSE_S = 2  # a shorter gap says nothing about how long this job may pause


class Stall(enum.IntEnum):
    """What a look found."""

    HEALTHY = 0  # ranks wait for one that is rightly busy, or another supervisor is still looking
    FAULT = 1  # which has been printed
    UNEXPLAINED = 2


class StallWatch:
    """Watches for a stall. It only reads the job's progress, and never signals the job."""

    def __init__(self, timeout_s: float | None) -> None:
        """With no `timeout_s`, the timeout follows the pauses that the job has got over."""
        self._fixed_s = timeout_s
        self._pauses: deque[float] = deque(maxlen=5)
        self._progress = 0
        self._moved_at = 0.0
        self._due_after_s = float("inf")  # a job that has made no step may never mean to
        self._check: Background | None = None
        self._finding = mmap.mmap(-1, 9)  # by the child: the progress, and its `Stall`
        # Why a look failed. It is written before the look, since the child may be killed.
        self._fault = mmap.mmap(-1, _LONGEST_CAUSE)
        self.fault = ""
        self._is_called_off = False

    @property
    def is_healthy(self) -> bool:
        """Whether a stall would be looked into, and none is known that may be a hang."""
        return math.isfinite(self._due_after_s) and self._stall() == Stall.HEALTHY

    def still_s(self, now: float) -> float:
        return now - self._moved_at

    def _stall(self) -> Stall:
        is_current = self._finding[:8] == _as_bytes(self._progress)
        return Stall(self._finding[8]) if is_current else Stall.HEALTHY

    def tick(self, now: float, progress: int, explain: Callable[[], Stall] | None) -> None:
        """`explain` runs in a child. It is None outside a window."""
        still_s = self.still_s(now)
        if progress != self._progress:
            if self._progress and still_s > _PAUSE_S:
                self._pauses.append(still_s)
            self._progress, self._moved_at, self._due_after_s = progress, now, self._timeout_s()
            if self._check:
                self._check.signal(signal.SIGTERM)
        self._collect()
        is_due = now - self._moved_at > self._due_after_s
        if explain and is_due and not self._check and self._stall() != Stall.FAULT:
            self._due_after_s = still_s + min(max(still_s, 1), _LONGEST_BACK_OFF_S)
            try:
                self._check = Background(lambda: self._run(explain), keep_stderr=True)
            except OSError as error:
                self.fault = f"cannot start a process: {error.strerror}"

    def _collect(self) -> None:
        if self._check and self._check.is_done():
            self._check = None
            self.fault = self.fault or self._fault[:].rstrip(b"\0").decode(errors="replace")

    def _set_fault(self, cause: str) -> None:
        self._fault[:] = cause.encode(errors="replace")[:_LONGEST_CAUSE].ljust(
            _LONGEST_CAUSE, b"\0"
        )

    def _timeout_s(self) -> float:
        if self._fixed_s is not None:
            return self._fixed_s
        # One pause alone is most likely the start-up.
        usual_s = statistics.median_low(self._pauses) if len(self._pauses) > 1 else 0
        return max(_MIN_TIMEOUT_S, 2 * usual_s)

    def _run(self, explain: Callable[[], Stall]) -> None:
        os.nice(10)  # the job may go on
        signal.signal(signal.SIGTERM, self._stop)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])
        stall = Stall.UNEXPLAINED
        self._set_fault("its process died, perhaps for lack of memory")
        try:
            # A live run's tables are large, and must not stay when the look is called off.
            with temporary_folder() as scratch:
                tempfile.tempdir = str(scratch)
                stall = explain()
            self._set_fault("")
        except Exception as error:  # DuckDB turns the call to stop into one
            self._set_fault("" if self._is_called_off else cause_of(error))
        self._finding[:] = _as_bytes(self._progress) + bytes([stall])

    def _stop(self, *_: object) -> None:
        self._is_called_off = True
        self._set_fault("")
        sys.exit()

    def close(self, timeout_s: float = 1) -> None:
        self._collect()
        if self._check:
            self._check.signal(signal.SIGTERM)
            self._check.wait(timeout_s)


def _as_bytes(progress: int) -> bytes:
    return progress.to_bytes(8, "little")
