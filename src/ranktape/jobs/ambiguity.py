"""Says when what was sorted into one job may be several, whose ranks must not be compared."""

import itertools
from collections import defaultdict
from collections.abc import Iterator

from ranktape.diagnostics import Diagnostic
from ranktape.jobs.grouping import Job
from ranktape.store.process import Process
from ranktape.util.wording import as_runs

_CLOCK_SKEW_NS = 60 * 10**9  # between hosts
_START_SKEW_NS = 600 * 10**9  # between ranks that are started by hand, and fail at once


def doubts_about(job: Job) -> list[Diagnostic]:
    return [Diagnostic("jobs_ambiguous", reason) for reason in itertools.islice(_reasons(job), 1)]


def _reasons(job: Job) -> Iterator[str]:
    if not job.launches or job.identity.key_is_given:
        return
    mains = [process for process in job.processes if process.role == "main"]
    recorded = [launch for launch in job.launches if any(p.is_supervised for p in launch.processes)]
    if len(recorded) > 1 and all(process.rank is None for process in mains):
        yield f"{len(recorded)} copies of one command ran at once, and none states a rank"
    if len(recorded) > 1 and job.may_be_mixed:
        yield "another job with the same ranks ran at the same time, and has no key of its own"
    by_attempt, by_rank = defaultdict(list), defaultdict(list)
    for process in sorted(mains, key=lambda process: process.recorded.start_ns):
        if process.rank is not None:
            by_attempt[process.attempt].append(process)
            if not process.is_supervised:
                by_rank[process.rank, process.format].append(process)
    for (rank, _), processes in by_rank.items():
        if any(itertools.starmap(_are_rivals, itertools.pairwise(processes))):
            yield f"two processes were rank {rank} at the same time"
    if by_attempt:
        yield from _gaps(by_attempt[max(by_attempt)])


def _are_rivals(first: Process, second: Process) -> bool:
    one, other = first.recorded, second.recorded
    return (one.host, one.pid) != (other.host, other.pid) and other.start_ns < one.last_seen_ns


def _gaps(processes: list[Process]) -> Iterator[str]:
    """`processes` come in the order of their starts."""
    last = processes[0]  # the one that ends last so far
    for count, process in enumerate(processes):
        gap_ns = process.recorded.start_ns - last.recorded.last_seen_ns
        if last.state != "running" and gap_ns > _allowed_gap_ns(last, process):
            early, late = (
                as_runs({process.rank or 0 for process in side})
                for side in (processes[:count], processes[count:])
            )
            yield f"ranks {early} ended {gap_ns / 1e9:,.1f} s before ranks {late} began"
        last = max(last, process, key=lambda process: process.recorded.last_seen_ns)


def _allowed_gap_ns(first: Process, second: Process) -> float:
    if first.is_supervised and second.is_supervised:
        return float("inf") if first.identity.job_key else _START_SKEW_NS
    host = first.recorded.host
    return 0 if host and host == second.recorded.host else _CLOCK_SKEW_NS
