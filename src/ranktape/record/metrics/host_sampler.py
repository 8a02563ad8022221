"""The process that samples the host's metrics and, if asked, the job's stacks and switches."""

import contextlib
import ctypes
import threading
import time
from collections.abc import Callable
from pathlib import Path

from ranktape.record.metrics import host
from ranktape.record.metrics.cores import watch_cores
from ranktape.record.metrics.links import LinkSampler
from ranktape.record.metrics.memory import Workers, read_shared_memory
from ranktape.record.metrics.ports import Ports
from ranktape.record.metrics.sampler_process import Assignment
from ranktape.record.metrics.sampler_setup import Claims, SamplerTape, begin_sampling
from ranktape.record.metrics.thread_events import Follower, Stacks, Switches
from ranktape.record.process_tree import with_descendants

_STACKS_PERIOD_S = 0.05
_KILLS_PERIOD_S = 4


class _Metrics:
    def __init__(self, assignment: Assignment, tape: SamplerTape) -> None:
        self._assignment, self._tape = assignment, tape
        self._claims, self._has_node = Claims(assignment.shared_as), False
        self._rates: dict[object, host.Rates] = {}
        self._workers, self._cgroup = Workers(assignment.host_period_s), host.Cgroup("")
        self._tell_history = tape.recorder.function(
            "set_worker_memory", None, ctypes.c_uint32, ctypes.c_float
        )
        self._ports, self._links = Ports(), LinkSampler(tape)
        if assignment.host_metrics and assignment.sees_job:
            self._links.start()

    def sample(self, pids: list[int]) -> None:
        self._has_node = self._has_node or self._claims.take("node")
        subjects: dict[tuple[str, int | None], host.Readings] = {
            ("process", pid): host.read_process(pid) for pid in pids if self._assignment.sees_job
        }
        if self._has_node:
            subjects["node", None] = host.read_node()
        self._links.pids = pids
        if self._assignment.sees_job:
            job_pid = self._assignment.job_pid
            with contextlib.suppress(OSError):
                self._cgroup = host.Cgroup(Path(f"/proc/{job_pid}/cgroup").read_text())
            subjects["cgroup", job_pid] = (
                self._cgroup.read() | self._cgroup.read_kills() | read_shared_memory()
            )
        self._rates = {subject: self._rates.get(subject) or host.Rates() for subject in subjects}
        for subject, readings in subjects.items():
            for name, value in self._rates[subject].of(readings).items():
                self._tape.add(name, value, host.UNITS[name], pid=subject[1])
        # These take longer, and would put the rates' times off.
        for metric in self._ports.read() if self._has_node else ():
            self._tape.add(*metric)
        for pid, total in self._workers.read(pids).items() if self._assignment.sees_job else ():
            self._tape.add("Worker Memory", total, "B", pid=pid)
            self._tell_history(pid, total)

    def wait(self, job_has_ended: Callable[[float], bool], seconds: float) -> bool:
        """OOM kills are counted meanwhile and at the end, since one may be why the job stops."""
        deadline = time.monotonic() + seconds
        while True:
            left_s = max(deadline - time.monotonic(), 0)
            has_ended = job_has_ended(min(left_s, _KILLS_PERIOD_S))
            is_over = has_ended or left_s <= _KILLS_PERIOD_S
            if self._assignment.sees_job and self._rates and (has_ended or not is_over):
                for name, count in self._cgroup.read_kills().items():
                    self._tape.add(name, count, "", pid=self._assignment.job_pid)
            if is_over:
                return has_ended

    def pause(self) -> None:
        self._rates = {}
        self._ports.forget()


def main() -> None:
    assignment, job_has_ended = begin_sampling()
    tape = SamplerTape("cpu" if assignment.cpu_hz else "host")
    followers: list[Follower] = [Stacks(assignment.cpu_hz, tape)] if assignment.cpu_hz else []
    followers += [Switches(tape)] if assignment.context_switches else []
    if assignment.host_metrics and assignment.sees_job:
        arguments = (assignment, tape, job_has_ended)
        threading.Thread(target=watch_cores, args=arguments, daemon=True).start()
    metrics = _Metrics(assignment, tape)
    pids, due, has_ended = [assignment.job_pid], 0.0, False
    while not has_ended:
        is_recording = tape.is_recording()
        # Those already found are kept, since an orphan is still the job's.
        pids = with_descendants(pids) if is_recording else pids
        for follower in followers:
            follower.follow(pids if is_recording else [])
        if not is_recording:
            metrics.pause()
        elif assignment.host_metrics and time.monotonic() >= due:
            due = time.monotonic() + assignment.host_period_s
            metrics.sample(pids)
        wait_s = max(due - time.monotonic(), 0) if is_recording else 4 * _STACKS_PERIOD_S
        has_ended = metrics.wait(job_has_ended, _STACKS_PERIOD_S if followers else wait_s)
    for follower in followers:
        follower.follow([])


if __name__ == "__main__":
    main()
