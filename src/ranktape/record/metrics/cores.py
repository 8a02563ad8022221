"""Surveys the cores of each of the job's processes that waits for one: who else wants them.

It runs in a thread of the host's sampler. A job that does not wait costs one small read a process.
"""

import contextlib
import os
import re
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from ranktape.record.metrics.host import Cgroup, Readings
from ranktape.record.metrics.sampler_process import Assignment
from ranktape.record.metrics.sampler_setup import SamplerTape
from ranktape.record.process_tree import stat_fields, threads_of, with_descendants
from ranktape.runformat.core_survey import FIGURES

_CHECKS_PER_SURVEY = 4
_FIRST_SURVEY_S = 0.5  # a live finding comes within a few seconds, and needs its reason by then
_LONGEST_SEARCH_S = 30  # between searches for new processes, which mostly come early in a job
_MIN_WAIT = 0.05  # of the time, in a process's first thread
_MIN_BUSY = 0.1  # of the time, for which a busy thread runs or waits to
_MIN_OF_BUSIEST = 0.01  # of the busiest thread's time on a core; less is a timer or a heartbeat
_NO_POOL = re.compile(rb"gloo|nccl|ranktape|pt_autograd|pt_data_pin|tcpstore|cuda", re.IGNORECASE)
_TICKS_PER_S = os.sysconf("SC_CLK_TCK")


class Usage(NamedTuple):
    """A thread's totals in seconds, or else their rates."""

    running: float
    waiting: float


def _usage(paths: Iterable[tuple[int, str]]) -> dict[int, Usage]:
    found = {}
    for key, path in paths:
        with contextlib.suppress(OSError, ValueError):
            fd = os.open(path, os.O_RDONLY)
            try:
                running_ns, waiting_ns, _ = map(int, os.read(fd, 80).split())
            finally:
                os.close(fd)
            found[key] = Usage(running_ns / 1e9, waiting_ns / 1e9)
    return found


def _first_threads(pids: list[int]) -> dict[int, Usage]:
    return _usage((pid, f"/proc/{pid}/schedstat") for pid in pids)


def _rates(before: dict[int, Usage], after: dict[int, Usage], seconds: float) -> dict[int, Usage]:
    return {
        key: Usage((now.running - then.running) / seconds, (now.waiting - then.waiting) / seconds)
        for key, now in after.items()
        if (then := before.get(key)) and now.running >= then.running
    }


@dataclass(frozen=True)
class _Snapshot:
    time_s: float
    first_threads: dict[int, Usage]  # of every process
    busy_s: dict[int, float]  # by core
    threads: dict[int, dict[int, Usage]]  # of each process that waits
    cgroups: dict[int, Readings]  # likewise

    @staticmethod
    def take(pids: list[int], waiting: list[int]) -> "_Snapshot":
        threads = {
            pid: _usage((tid, f"/proc/{pid}/task/{tid}/schedstat") for tid in threads_of(pid))
            for pid in waiting
        }
        return _Snapshot(
            time.monotonic(), _first_threads(pids), _busy_seconds(), threads, _cgroups(waiting)
        )


def _busy_seconds() -> dict[int, float]:
    found = {}
    for name, *ticks in map(str.split, Path("/proc/stat").read_text().splitlines()):
        if name.startswith("cpu") and name != "cpu":
            user, nice, system, _, _, irq, soft_irq = map(int, ticks[:7])
            found[int(name[3:])] = (user + nice + system + irq + soft_irq) / _TICKS_PER_S
    return found


def _cgroups(pids: list[int]) -> dict[int, Readings]:
    memberships = {}
    for pid in pids:
        with contextlib.suppress(OSError):
            memberships[pid] = Path(f"/proc/{pid}/cgroup").read_text()
    readings = {membership: Cgroup(membership).read() for membership in {*memberships.values()}}
    return {pid: readings[membership] for pid, membership in memberships.items()}


def _ancestors(pids: Iterable[int]) -> dict[int, set[int]]:
    """Within the job. `pids` has parents first."""
    found: dict[int, set[int]] = {}
    for pid in pids:
        with contextlib.suppress(OSError, IndexError):
            parent = int(stat_fields(pid)[1])
            found[pid] = {parent, *found.get(parent, ())}
    return found


def _count_pool(pid: int, threads: dict[int, Usage]) -> int:
    """The threads that compute, and not those that serve a backend or take turns with the loop."""
    least = _MIN_OF_BUSIEST * max(thread.running for thread in threads.values())
    return sum(
        not _NO_POOL.search(Path(f"/proc/{pid}/task/{tid}/comm").read_bytes())
        for tid, thread in threads.items()
        if sum(thread) > _MIN_BUSY and thread.running > least
    )


def _survey(before: _Snapshot, after: _Snapshot) -> dict[int, Readings]:
    seconds, found = after.time_s - before.time_s, {}
    firsts = _rates(before.first_threads, after.first_threads, seconds)
    ancestors = _ancestors(after.first_threads)
    for pid in before.threads.keys() & after.threads.keys():
        with contextlib.suppress(OSError, ValueError, LookupError):  # it may have ended
            threads = _rates(before.threads[pid], after.threads[pid], seconds)
            children = [
                usage
                for child, usage in firsts.items()
                if pid in ancestors.get(child, ()) and sum(usage) > _MIN_BUSY
            ]
            cores = os.sched_getaffinity(pid)
            figures: Readings = {
                "online": len(after.busy_s),
                "allowed": len(cores),
                "first": min(cores),
                "busy": sum(after.busy_s[core] - before.busy_s[core] for core in cores) / seconds,
                "used": sum(thread.running for thread in threads.values()),
                "awaited": sum(thread.waiting for thread in threads.values()),
                "threads": _count_pool(pid, threads),
                "children": len(children),
                "used_by_children": sum(child.running for child in children),
            }
            found[pid] = figures | _quota(before.cgroups[pid], after.cgroups[pid], seconds)
    return found


def _quota(before: Readings, after: Readings, seconds: float) -> Readings:
    name = "Cgroup CPU Throttled"
    if name not in before or name not in after:
        return {}
    throttled = min(max(after[name] - before[name], 0) / seconds, 100)
    return {"quota": after["Cgroup CPU Limit"], "throttled": throttled}


def watch_cores(
    assignment: Assignment, tape: SamplerTape, job_has_ended: Callable[[float], bool]
) -> None:
    began_s = checked_s = time.monotonic()
    period_s, search_due_s, survey_due_s = assignment.host_period_s, began_s, began_s
    pids, checked = [assignment.job_pid], dict[int, Usage]()
    last: _Snapshot | None = None
    pause_s, met = 0.0, set[int]()
    while not job_has_ended(pause_s):
        now_s, pause_s = time.monotonic(), period_s / _CHECKS_PER_SURVEY
        if not tape.is_recording():
            checked, last = {}, None
            continue
        if now_s >= search_due_s:
            search_due_s = now_s + min((now_s - began_s) / 4, _LONGEST_SEARCH_S)
            pids = with_descendants(pids)
        earlier, checked = checked, _first_threads(pids)
        rates, checked_s = _rates(earlier, checked, now_s - checked_s), now_s
        waiting = [pid for pid, rate in rates.items() if rate.waiting > _MIN_WAIT]
        has_new = not met.issuperset(waiting)
        met = {*met, *waiting}.intersection(pids)
        if not waiting:
            last, survey_due_s = None, min(survey_due_s, now_s + pause_s)
        elif has_new or now_s >= survey_due_s:
            pids = with_descendants(pids)
            snapshot = _Snapshot.take(pids, waiting)
            surveyed = _survey(last, snapshot) if last else {}
            for pid, figures in surveyed.items():
                for key, value in figures.items():
                    tape.add(FIGURES[key].metric, value, FIGURES[key].unit, pid=pid)
            last, survey_due_s = snapshot, now_s + period_s
            if has_new or not surveyed:
                survey_due_s, pause_s = now_s + _FIRST_SURVEY_S, min(pause_s, _FIRST_SURVEY_S)
