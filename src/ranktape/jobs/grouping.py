"""Sorts what was written to one output into jobs, and says which earlier ones may be removed."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field

from ranktape.jobs.ranks import ancestors
from ranktape.runformat.identity import Identity, same_job
from ranktape.runformat.part import Part
from ranktape.store.process import Process

# A job with ranks missing may only be slow to start them.
_TIMEOUT_FOR_MISSING_RANKS_NS = 3600 * 10**9


@dataclass(eq=False)
class Launch:
    """Processes that surely belong to one job: a supervisor's, or one tree without one."""

    part: Part
    processes: list[Process]
    identity: Identity  # its rank is not used: see `ranks`
    ranks: dict[int, int]  # rank: how often its launcher had restarted it at first
    command: str
    launcher: Hashable
    start_ns: int
    end_ns: int | None  # None while it runs

    def overlaps(self, other: "Launch") -> bool:
        return not (self.ended_before(other.start_ns) or other.ended_before(self.start_ns))

    def ended_before(self, time_ns: int) -> bool:
        return self.end_ns is not None and self.end_ns <= time_ns


@dataclass(eq=False)
class Job:
    launches: list[Launch] = field(default_factory=list)
    ranks: dict[int, int] = field(default_factory=dict)
    may_be_mixed: bool = False  # with another that ran at once, and that nothing tells from it

    @property
    def identity(self) -> Identity:
        return self.launches[0].identity

    @property
    def start_ns(self) -> int:
        return min(launch.start_ns for launch in self.launches)

    @property
    def processes(self) -> list[Process]:
        return [process for launch in self.launches for process in launch.processes]

    @property
    def is_complete(self) -> bool:
        return len(self.ranks) >= (self.identity.world_size or 0)

    @property
    def is_false_start(self) -> bool:
        """Whether the job failed before its first step, as after a typo."""
        processes = self.processes
        has_failed = any(p.state == "failed" and not p.is_bystander for p in processes)
        return has_failed and not any(process.recorded.step_source for process in processes)

    def add(self, launch: Launch) -> None:
        self.launches.append(launch)
        self.ranks.update(launch.ranks)

    def has_room_for(self, launch: Launch) -> bool:
        """A rank seen again starts a new job, unless its launcher says that it restarted it."""
        return all(
            launch.ranks[rank] > self.ranks[rank] for rank in launch.ranks if rank in self.ranks
        )


def launches_of(part: Part, processes: list[Process]) -> list[Launch]:
    if part.facts is not None:
        return [_supervised(part, processes)]
    trees: dict[Process, list[Process]] = defaultdict(list)
    for process in processes:
        trees[(ancestors(process) or [process])[-1]].append(process)
    launches = [_from_processes(part, tree) for tree in trees.values()]
    ranked = [launch for launch in launches if launch.ranks]
    unranked = [p for launch in launches if not launch.ranks for p in launch.processes]
    if ranked:
        for process in unranked:
            start_ns = process.recorded.start_ns
            min(ranked, key=lambda launch: abs(launch.start_ns - start_ns)).processes.append(
                process
            )
        return ranked
    if not unranked:
        return []
    # All that ran under one `ranktape env` belongs together, on whichever host.
    launch = _from_processes(part, unranked)
    if not launch.identity.key_is_given:
        token = part.path.name.rpartition("-")[2]
        launch.identity = Identity(job_key=f"env:{token}", key_is_given=True)
    return [launch]


def _from_processes(part: Part, processes: list[Process]) -> Launch:
    ranked = [process for process in processes if process.rank is not None]
    first = (ranked or processes)[0]
    own = [process for process in processes if not process.is_bystander] or processes
    running = any(process.state == "running" for process in own)
    return Launch(
        part,
        processes,
        first.identity,
        {p.rank: p.identity.restarts for p in reversed(ranked) if p.rank is not None},
        processes[0].recorded.command or "",
        (first.recorded.host, processes[0].recorded.ppid),
        min(process.recorded.start_ns for process in own),
        None if running else max(process.recorded.last_seen_ns for process in own),
    )


def _supervised(part: Part, processes: list[Process]) -> Launch:
    facts = part.facts
    assert facts is not None
    launch = _from_processes(part, processes)
    own = facts.identity
    # A wrapper with a rank is placed by it, even if its job failed before recording anything.
    if own.rank is not None and (not own.is_batch_script or not launch.ranks):
        launch.identity, launch.ranks = own, {own.rank: own.restarts}
    elif own.key_is_given:
        launch.identity = own
    launch.command, launch.start_ns = facts.command, facts.start_ns
    launch.launcher = (facts.host, facts.launcher_pid)
    if launch.end_ns is not None and part.end is not None:
        launch.end_ns = part.end.end_ns
    elif part.supervisor_is_alive:
        launch.end_ns = None
    return launch


def group_into_jobs(launches: list[Launch]) -> list[Job]:
    """The jobs, oldest first."""
    alike: list[list[Launch]] = []
    for launch in sorted(launches, key=lambda launch: launch.start_ns):
        group = next((group for group in alike if _are_alike(group[0], launch)), None)
        if group is None:
            alike.append(group := [])
        group.append(launch)
    return sorted((job for group in alike for job in _split(group)), key=lambda job: job.start_ns)


def _are_alike(first: Launch, second: Launch) -> bool:
    one, other = first.identity, second.identity
    if one.key_is_given or other.key_is_given:
        return one.job_key == other.job_key
    return (
        same_job(one.job_key, other.job_key)
        and one.world_size == other.world_size
        and bool(first.ranks) == bool(second.ranks)
    )


def _split(launches: list[Launch]) -> list[Job]:
    """Tells apart launches whose keys and world sizes cannot."""
    if launches[0].identity.key_is_given:
        return [_job_of(launches)]
    if not launches[0].ranks:
        return _copies_of_one_program(launches)
    in_turn = _in_turn(launches)
    if len(in_turn) > 1 and launches[0].identity.world_size:
        # Two jobs that ran at once are told apart by a trait that makes each of them whole.
        traits: list[Callable[[Launch], Hashable]] = [
            lambda launch: launch.command,
            lambda launch: launch.launcher,
        ]
        for trait in traits:
            by_trait = defaultdict(list)
            for launch in launches:
                by_trait[trait(launch)].append(launch)
            jobs = [job for group in by_trait.values() for job in _in_turn(group)]
            if len(by_trait) > 1 and all(job.is_complete for job in jobs):
                return jobs
    for job, later in itertools.pairwise(in_turn):
        if any(launch.overlaps(later.launches[0]) for launch in job.launches):
            job.may_be_mixed = later.may_be_mixed = True
    return in_turn


def _job_of(launches: list[Launch]) -> Job:
    job = Job()
    for launch in launches:
        job.add(launch)
    return job


def _in_turn(launches: list[Launch]) -> list[Job]:
    jobs = [Job()]
    for launch in launches:
        if not jobs[-1].has_room_for(launch):
            early = _early_ranks(jobs[-1], launch)
            jobs[-1] = _job_of([other for other in jobs[-1].launches if other not in early])
            jobs.append(_job_of(early))
        jobs[-1].add(launch)
    return jobs


def _early_ranks(job: Job, newcomer: Launch) -> list[Launch]:
    """Launches that filled gaps in an ended job, but ran with the new one that `newcomer` shows."""
    early = [launch for launch in job.launches if launch.overlaps(newcomer)]
    rest = [launch for launch in job.launches if launch not in early]
    if not early or not rest or not _job_of(early).has_room_for(newcomer):
        return []
    return early if all(launch.ended_before(early[0].start_ns) for launch in rest) else []


def _copies_of_one_program(launches: list[Launch]) -> list[Job]:
    """With no ranks to go by, only the same command running at the same time is the same job."""
    jobs: list[Job] = []
    for launch in launches:
        job = next(
            (
                job
                for job in jobs
                if job.launches[0].command == launch.command
                and any(launch.overlaps(other) for other in job.launches)
            ),
            None,
        )
        if job is None:
            jobs.append(job := Job())
        job.add(launch)
    return jobs


def replaced_parts(jobs: list[Job], current: Job) -> list[Part]:
    """The parts that hold nothing but jobs that provably finished before `current` began."""
    if current.is_false_start:
        return []

    def is_replaced(job: Job) -> bool:
        if job is current or not all(
            launch.ended_before(current.start_ns) for launch in job.launches
        ):
            return False
        if job.ranks and _are_alike(job.launches[0], current.launches[0]):
            # Until each of its ranks has been seen again, it may hold an early rank of ours.
            return job.ranks.keys() <= current.ranks.keys()
        long_ago = current.start_ns - _TIMEOUT_FOR_MISSING_RANKS_NS
        return job.is_complete or all(launch.ended_before(long_ago) for launch in job.launches)

    kept = {launch.part for job in jobs if not is_replaced(job) for launch in job.launches}
    return list({launch.part for job in jobs for launch in job.launches} - kept)
