"""Sorts captures into jobs. They are parted only on proof; jobs/ambiguity.py has the doubts."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from ranktape.importers.capture.facts import Capture
from ranktape.importers.capture.ranks import outside_session
from ranktape.store.capabilities import Capability
from ranktape.util.times import NEVER

# After less, a rank that begins anew is another attempt of its job.
MIN_GAP_BETWEEN_JOBS_NS = 600 * 10**9

Group = list[Capture]


def sort_into_jobs(captures: Sequence[Capture]) -> list[Group]:
    """The jobs, oldest first. Each job's captures keep the order of the inputs."""
    stating = [capture for capture in captures if capture.facts.world_size or _ranks([capture])]
    jobs = [job for group in _by_world_size(stating) for job in _by_time(group)]
    jobs.sort(key=lambda job: max(map(_end_ns, job)))
    if len(jobs) < 2:
        stating = [it for it in captures if Capability.SESSIONS in it.facts.capabilities]
        jobs = _by_session(stating)
    if len(jobs) < 2:
        return [list(captures)] if captures else []
    place = {capture: number for number, job in enumerate(jobs) for capture in job}
    for capture in set(captures) - place.keys():
        place[capture] = place[min(stating, key=lambda other: _distance_ns(other, capture))]
    return [
        [capture for capture in captures if place[capture] == number] for number in range(len(jobs))
    ]


def _by_session(captures: Group) -> list[Group]:
    """Each profiling session is a job. Its hosts name its folder by their own clocks."""
    folders: dict[Path, Group] = defaultdict(list)
    for capture in captures:
        folders[capture.path.absolute().parent].append(capture)
    if all(capture.facts.is_dated for capture in captures):
        order = sorted(folders, key=lambda it: min(own.facts.start_ns for own in folders[it]))
    else:
        order = sorted(folders, key=lambda folder: folder.name)
    sessions: list[Group] = []
    for folder in order:
        if not sessions or _is_another_session(sessions[-1], folders[folder]):
            sessions.append([])
        sessions[-1] += folders[folder]
    return sessions


def _is_another_session(session: Group, later: Group) -> bool:
    """Whether a host writes again, or all begin long after the session."""
    if {outside_session(it.path) for it in session} & {outside_session(it.path) for it in later}:
        return True
    if not all(capture.facts.is_dated for capture in session + later):
        return False
    ends = {capture.facts.host: _end_ns(capture) for capture in sorted(session, key=_end_ns)}
    if any(it.facts.host and ends.get(it.facts.host, NEVER) < it.facts.start_ns for it in later):
        return True
    return min(it.facts.start_ns for it in later) - max(ends.values()) > MIN_GAP_BETWEEN_JOBS_NS


def _by_world_size(captures: Group) -> list[Group]:
    """Only sizes from one source are compared: nsys may count nodes where PyTorch counts ranks."""
    sizes, groups = defaultdict(set), defaultdict(list)
    for capture in captures:
        groups[capture.facts.world_size].append(capture)
        sizes[capture.facts.format, capture.facts.rank_source].add(capture.facts.world_size)
    if all(len(stated - {None}) < 2 for stated in sizes.values()):
        return [captures] if captures else []
    groups.pop(None, None)
    return list(groups.values())


def _by_time(captures: Group) -> list[Group]:
    if not all(capture.facts.is_dated for capture in captures):
        return [captures]
    bursts: list[Group] = []
    end_ns = 0
    for capture in sorted(captures, key=lambda capture: capture.facts.start_ns):
        if not bursts or capture.facts.start_ns - end_ns > MIN_GAP_BETWEEN_JOBS_NS:
            bursts.append([])
        bursts[-1].append(capture)
        end_ns = max(end_ns, _end_ns(capture))
    jobs = bursts[:1]
    for burst in bursts[1:]:
        if _is_another_job(jobs[-1], burst):
            jobs.append(burst)
        else:
            jobs[-1] += burst
    return jobs


def _is_another_job(job: Group, later: Group) -> bool:
    """A gap alone may be a profiler's schedule, or a host's wrong clock."""
    before, after = _processes(job), _processes(later)
    hosts = {host for host, _ in before if host} & {host for host, _ in after}
    return before.isdisjoint(after) and bool(hosts or _ranks(job) & _ranks(later))


def _processes(captures: Group) -> set[tuple[str | None, int]]:
    return {
        (p.host or capture.facts.host, p.pid) for capture in captures for p in capture.facts.workers
    }


def _ranks(captures: Group) -> set[int | None]:
    """The ranks that the files state."""
    ranks = {capture.facts.rank for capture in captures}
    return (ranks | {p.rank for capture in captures for p in capture.facts.processes}) - {None}


def _end_ns(capture: Capture) -> int:
    return max(
        process.last_seen_ns or capture.facts.start_ns for process in capture.facts.processes
    )


def _distance_ns(one: Capture, other: Capture) -> int:
    return abs(one.facts.start_ns - other.facts.start_ns)
