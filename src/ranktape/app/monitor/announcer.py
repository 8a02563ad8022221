"""Says a finding: on stderr, in the findings' file, and to the user's command."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import IO, TYPE_CHECKING, TypedDict

from ranktape.app.messages import say

if TYPE_CHECKING:
    from ranktape.analysis.findings import Finding

_HOOK_TIMEOUT_S, _LAST_HOOKS_S = 60, 5
_MAX_HOOKS = 8


class Announcement(TypedDict):
    """A line of the findings' file. docs/monitor.md explains the keys."""

    id: str
    event: str
    time_s: float
    run: str
    kind: str
    ranks: list[int]
    hosts: list[str]
    cause: str
    where: str | None
    summary: str
    advice: str
    since_step: int | None
    start_s: float
    cost_ms_per_step: float | None
    lost_s: float
    kept: str | None


def start_of(
    finding: "Finding", id_: str, run: str, hosts: list[str], since_step: int | None, start_s: float
) -> Announcement:
    """For a finding that is no episode, and so has no cost in a step and no kept steps."""
    return Announcement(
        id=id_,
        event="start",
        time_s=time.time(),
        run=run,
        kind=finding.kind,
        ranks=finding.ranks,
        hosts=hosts,
        cause=finding.cause,
        where=finding.where,
        summary=finding.summary,
        advice=finding.advice,
        since_step=since_step,
        start_s=start_s,
        cost_ms_per_step=None,
        lost_s=0,
        kept=None,
    )


class Announcer:
    def __init__(
        self, file: Path | None, hook: str | None, show: Callable[[str], None] = say
    ) -> None:
        self._file, self._hook, self._show = file, hook, show
        self._running: dict[subprocess.Popen[bytes], float] = {}  # with their deadlines

    def announce(self, announcement: Announcement) -> None:
        """Each way is tried, whatever became of the others."""
        line = json.dumps(announcement).encode() + b"\n"
        if self._file:
            with contextlib.suppress(OSError), self._file.open("ab") as file:
                file.write(line)
        if self._hook:
            self._start_hook(self._hook, line)
        has_begun = announcement["event"] == "start"
        lines = [f"{announcement['kind'].replace('_', ' ')}{'' if has_begun else ' ended'}."]
        lines[0] += f" {announcement['summary']}"
        if has_begun:
            lines.append(announcement["advice"])
        elif kept := announcement["kept"]:
            lines.append(
                f"Some steps are kept in full: ranktape report {announcement['run']}/{kept}"
            )
        self._show("\n  ".join(filter(None, lines)))

    def _start_hook(self, command: str, line: bytes) -> None:
        self.tend()
        if len(self._running) >= _MAX_HOOKS:
            self._show(f"--on-finding was not run, since {_MAX_HOOKS} of its calls still run.")
            return
        try:
            with _in_memory() as stdin:
                stdin.write(line)
                stdin.seek(0)
                process = subprocess.Popen(
                    command,
                    shell=True,
                    stdin=stdin,
                    stdout=2,  # stdout is the job's
                    start_new_session=True,
                    preexec_fn=None if sys.platform == "win32" else _unblock_signals,
                )
        except OSError as error:
            self._show(f"cannot run --on-finding: {error.strerror}.")
            return
        self._running[process] = time.monotonic() + _HOOK_TIMEOUT_S

    def tend(self) -> None:
        """Collects the commands that have ended, and ends those that take too long."""
        for process, deadline in list(self._running.items()):
            if (status := process.poll()) is not None:
                del self._running[process]
                if status > 0:
                    self._show(f"--on-finding ended with status {status}.")
            elif time.monotonic() > deadline:
                self._running[process] = float("inf")
                with contextlib.suppress(OSError):
                    process.kill() if sys.platform == "win32" else os.killpg(process.pid, 9)
                self._show(f"--on-finding took over {_HOOK_TIMEOUT_S} s, and was ended.")

    def wait(self) -> None:
        """Before the end, which in a container or under Slurm would end the commands too."""
        deadline = time.monotonic() + _LAST_HOOKS_S
        while self._running and time.monotonic() < deadline:
            time.sleep(0.02)
            self.tend()


def _in_memory() -> IO[bytes]:
    """A full disk is no reason to page nobody."""
    if sys.platform == "linux":
        return open(os.memfd_create("finding"), "w+b")
    return tempfile.TemporaryFile()


def _unblock_signals() -> None:
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
