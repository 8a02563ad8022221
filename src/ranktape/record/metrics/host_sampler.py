"""The process that samples the host's metrics and, if asked, the job's CPU stacks."""

import contextlib
import errno
import itertools
import resource
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ranktape.record.metrics import host
from ranktape.record.metrics.memory import Workers, read_shared_memory
from ranktape.record.metrics.perf_events import ThreadSampler
from ranktape.record.metrics.sampler_process import Assignment
from ranktape.record.metrics.sampler_setup import Claims, SamplerTape, begin_sampling
from ranktape.record.metrics.symbols import Symbols
from ranktape.record.process_tree import threads_of, with_descendants

_STACKS_PERIOD_S = 0.05
_KILLS_PERIOD_S = 4


class _Stacks:
    def __init__(self, rate_hz: float, tape: SamplerTape) -> None:
        self._rate_hz, self._tape = rate_hz, tape
        self._threads: dict[tuple[int, int], ThreadSampler | None] = {}
        self._symbols: dict[int, Symbols] = {}
        self._files: dict[str, Any] = {}
        with contextlib.suppress(OSError, ValueError):  # each thread takes a descriptor
            most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
            resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))

    def follow(self, pids: list[int]) -> None:
        """Writes the samples so far, and from now on samples just these processes."""
        for (pid, tid), sampler in self._threads.items():
            if sampler:
                self._write(pid, tid, sampler)
        wanted = {(pid, tid) for pid in pids for tid in threads_of(pid)}
        for key in self._threads.keys() - wanted:
            if sampler := self._threads.pop(key):
                sampler.close()
        self._symbols = {pid: self._symbols.get(pid) or Symbols(pid, self._files) for pid in pids}
        for symbols in self._symbols.values():
            symbols.refresh()
        for pid, tid in wanted - self._threads.keys():
            self._threads[pid, tid] = self._open(tid)

    def _open(self, tid: int) -> ThreadSampler | None:
        try:
            return ThreadSampler(tid, self._rate_hz)
        except OSError as error:
            if error.errno != errno.ESRCH:
                has_others = any(self._threads.values())
                self._tape.note(
                    "cpu_samples_lost" if has_others else "cpu_sampling_refused", _cause(error)
                )
            return None

    def _write(self, pid: int, tid: int, sampler: ThreadSampler) -> None:
        name_of = self._symbols[pid].name_of
        for time_ns, addresses in sampler.take():
            # A return address may be the first byte of the next function.
            callers = itertools.takewhile(bool, (name_of(address - 1) for address in addresses[1:]))
            frames = [(addresses and name_of(addresses[0])) or "[unknown]", *callers]
            self._tape.add_stack(pid, tid, time_ns, [str(frame) for frame in reversed(frames)])
        if sampler.lost:
            self._tape.note("cpu_samples_lost", "the sampler fell behind")


def _cause(error: OSError) -> str:
    with contextlib.suppress(OSError):
        level = Path("/proc/sys/kernel/perf_event_paranoid").read_text().strip()
        return f"{error.strerror}, with perf_event_paranoid at {level}"
    return str(error.strerror)


class _Metrics:
    def __init__(self, assignment: Assignment, tape: SamplerTape) -> None:
        self._assignment, self._tape = assignment, tape
        self._claims, self._has_node = Claims(assignment.shared_as), False
        self._rates: dict[object, host.Rates] = {}
        self._workers, self._cgroup = Workers(assignment.host_period_s), host.Cgroup("")

    def sample(self, pids: list[int]) -> None:
        self._has_node = self._has_node or self._claims.take("node")
        subjects: dict[tuple[str, int | None], host.Readings] = {
            ("process", pid): host.read_process(pid) for pid in pids if self._assignment.sees_job
        }
        if self._has_node:
            subjects["node", None] = host.read_node()
        if self._assignment.sees_job:
            job_pid = self._assignment.job_pid
            with contextlib.suppress(OSError):
                self._cgroup = host.Cgroup(Path(f"/proc/{job_pid}/cgroup").read_text())
            subjects["cgroup", job_pid] = self._cgroup.read() | read_shared_memory()
            for pid, readings in self._workers.read(pids).items():
                subjects["workers", pid] = readings
        self._rates = {subject: self._rates.get(subject) or host.Rates() for subject in subjects}
        for subject, readings in subjects.items():
            for name, value in self._rates[subject].of(readings).items():
                self._tape.add(name, value, host.UNITS[name], pid=subject[1])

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


def main() -> None:
    assignment, job_has_ended = begin_sampling()
    tape = SamplerTape("cpu" if assignment.cpu_hz else "host")
    stacks = _Stacks(assignment.cpu_hz, tape) if assignment.cpu_hz else None
    metrics = _Metrics(assignment, tape)
    pids, due, has_ended = [assignment.job_pid], 0.0, False
    while not has_ended:
        is_recording = tape.is_recording()
        # Those already found are kept, since an orphan is still the job's.
        pids = with_descendants(pids) if is_recording else pids
        if stacks:
            stacks.follow(pids if is_recording else [])
        if not is_recording:
            metrics.pause()
        elif assignment.host_metrics and time.monotonic() >= due:
            due = time.monotonic() + assignment.host_period_s
            metrics.sample(pids)
        wait_s = max(due - time.monotonic(), 0) if is_recording else 4 * _STACKS_PERIOD_S
        has_ended = metrics.wait(job_has_ended, _STACKS_PERIOD_S if stacks else wait_s)
    if stacks:
        stacks.follow([])


if __name__ == "__main__":
    main()
