"""What every sampler's process needs: its assignment, its tape, and its share of the node."""

import contextlib
import ctypes
import errno
import functools
import hashlib
import json
import math
import os
import select
import signal
import socket
import time
from collections.abc import Callable

from ranktape.agent.recorder import Recorder, label
from ranktape.agent.stacks import stack_label
from ranktape.record.metrics.sampler_process import ASSIGNMENT_VARIABLE, Assignment
from ranktape.record.recorder import find_recorder


def begin_sampling() -> tuple[Assignment, Callable[[float], bool]]:
    """This sampler's assignment, and a function that waits some seconds for the job to end."""
    # A scheduler signals every process of a job, whose last seconds are worth having.
    signal.pthread_sigmask(signal.SIG_SETMASK, {signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2})
    os.chdir("/")
    assignment = Assignment(**json.loads(os.environ[ASSIGNMENT_VARIABLE]))
    return assignment, _watch(assignment.job_pid)


def _watch(pid: int) -> Callable[[float], bool]:
    try:
        fd = os.pidfd_open(pid)
        return lambda seconds: bool(select.select([fd], [], [], seconds)[0])
    except (OSError, AttributeError):
        pass  # before Linux 5.3, or it has ended

    def poll(seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while True:
            with contextlib.suppress(PermissionError):
                try:
                    os.kill(pid, 0)
                except ProcessLookupError:
                    return True
            if (left := deadline - time.monotonic()) <= 0:
                return False
            time.sleep(min(left, 0.1))

    return poll


class Claims:
    """An abstract socket's name is a lock that leaves no file, and goes with its process."""

    def __init__(self, shared_as: str) -> None:
        self._shared_as = shared_as
        self._held: list[socket.socket] = []

    def take(self, subject: str) -> bool:
        key = os.fsencode(f"{os.getuid()} {self._shared_as} {subject}")
        try:
            claim = socket.socket(socket.AF_UNIX)
            claim.bind(b"\0ranktape-" + hashlib.sha256(key).hexdigest().encode())
            self._held.append(claim)
        except OSError as error:
            return error.errno != errno.EADDRINUSE  # twice is better than never
        return True


@functools.lru_cache(1 << 12)
def _switch_label(pid: int, core: int, state: str) -> bytes:
    return label("switch", state, domain=str(core), category=pid)


class SamplerTape:
    """A sampler's tape. The first write begins it, so a sampler on standby leaves none."""

    def __init__(self, subject: str) -> None:
        self._subject, self._is_begun = subject, False
        self._noted: set[tuple[str, str]] = set()
        self.recorder = Recorder(str(find_recorder()))
        if not self.recorder.start():
            raise SystemExit(1)
        self.is_recording: Callable[[], bool] = self.recorder.is_recording
        self._sample = self.recorder.function("sample", None, ctypes.c_char_p, ctypes.c_double)

    def _begun(self) -> Recorder:
        if not self._is_begun:
            self._is_begun = True
            self.recorder.fact("sampler", of=self._subject)
        return self.recorder

    def fact(self, subject: str, **values: object) -> None:
        self._begun().fact(subject, **values)

    def add(
        self, name: str, value: float, unit: str, device: int | None = None, pid: int | None = None
    ) -> None:
        if math.isfinite(value):
            self._begun()
            domain = "" if device is None else str(device)
            self._sample(label("metric", name, domain=domain, detail=unit, category=pid), value)

    def add_stack(self, pid: int, tid: int, time_ns: int, frames: list[str]) -> None:
        self._begun().stack(stack_label("cpu", frames, pid), tid, time_ns)

    def add_switch(self, pid: int, tid: int, time_ns: int, core: int, state: str) -> None:
        self._begun().stack(_switch_label(pid, core, state), tid, time_ns)

    def note(self, code: str, detail: str) -> None:
        """What is alike for every GPU or thread is said once."""
        if (code, detail) not in self._noted:
            self._noted.add((code, detail))
            self._begun().diagnostic(code, detail)
