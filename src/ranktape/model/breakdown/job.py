"""Joins the processes' summaries of one attempt. Workers read the events; only summaries meet."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial

from ranktape.arrays.columns import release_memory
from ranktape.arrays.grouping import runs_of
from ranktape.model.breakdown import tasks, time_slices
from ranktape.model.breakdown.dataloader_wait import DataloaderWait
from ranktape.model.breakdown.detail import detailed_steps, with_detail_of
from ranktape.model.breakdown.events import ProcessTask
from ranktape.model.breakdown.gpu_memory import fill_memory_peaks
from ranktape.model.breakdown.gpu_time import GpuTime
from ranktape.model.breakdown.gpu_waits import gpu_track, moved_gpu_time
from ranktape.model.breakdown.host_tracks import host_track
from ranktape.model.breakdown.partial import partial_summaries
from ranktape.model.breakdown.sleeps import with_sleeps_as_waits
from ranktape.model.breakdown.tasks import BreakdownTask, ProcessBreakdown, run_task
from ranktape.model.breakdown.tracks import NO_CALLS, WORK, RankTrack
from ranktape.model.collectives.calls import Calls
from ranktape.model.collectives.job import job_matches, matched_collectives
from ranktape.model.collectives.waits import MatchedCollectives
from ranktape.model.job_clock import JobClock, clock_of
from ranktape.model.steps.steps import Steps, read_steps
from ranktape.store.layout import TableFile
from ranktape.store.run import Run
from ranktape.store.subsets import Subsets
from ranktape.util.queries import Row

_LOAD_IN_A_SECOND = 400_000


@dataclass
class JobBreakdown:
    attempt: int
    processes: dict[int, Row]  # the rows of `rank_processes`, in order of rank
    matches: MatchedCollectives
    tracks: list[RankTrack] = field(default_factory=list)
    gpus: list[GpuTime] = field(default_factory=list)
    dataloader_wait: dict[int, DataloaderWait] = field(default_factory=dict)  # by process
    unknown_phases: dict[int, frozenset[str]] = field(default_factory=dict)  # likewise

    @property
    def pace_setters(self) -> dict[int, RankTrack]:
        """A track for each process id. Of a process's several GPUs, the busiest stands for it."""
        by_busy = sorted(self.tracks, key=lambda track: track.timing.times[:, : len(WORK)].sum())
        return {track.process_id: track for track in by_busy}

    @property
    def clock_error_ns(self) -> int | None:
        """None if some ranks' clocks could not be compared."""
        if len({clock_of(row) for row in self.processes.values()}) < 2:
            return 0
        errors = [row["clock_error_ns"] for row in self.processes.values()]
        return None if None in errors else max(errors)


def compute_breakdown(run: Run, attempt: int) -> JobBreakdown:
    processes = _rank_processes(run, attempt)
    joined = run.stored("breakdown", attempt, lambda: _join(run, attempt, processes))
    return JobBreakdown(attempt, processes, matched_collectives(run, attempt), *joined)


def summarise_ranks(run: Run) -> None:
    """Stores what a later `compute_breakdown` needs of these processes, in any job they are of."""
    for (attempt,) in run.sql("select distinct attempt from processes").fetchall():
        processes = _rank_processes(run, attempt)
        for _ in _summaries(run, _process_tasks(run, processes, job_matches(run).calls)):
            pass


def _rank_processes(run: Run, attempt: int) -> dict[int, Row]:
    rows = time_slices.sized_processes(run, f"attempt = {int(attempt)}")
    return {row["process_id"]: row for row in rows}


def _rows_by_process(calls: Calls) -> dict[int, slice]:
    return {int(calls.process_id[own.start]): own for own in runs_of(calls.process_id)}


def _process_tasks(run: Run, processes: dict[int, Row], calls: Calls) -> dict[int, ProcessTask]:
    """`calls` are the job's, on their processes' own clocks."""
    with run.on_own_clocks() as own:
        steps = read_steps(own)
    rows, found = _rows_by_process(calls), {}
    for owner, process in processes.items():
        if process["kernels"] or owner in steps:
            own_calls = calls[rows.get(owner, NO_CALLS)]
            # A node that sees only its own ranks comes to the same number.
            ranks = max(process["world_size"] or 0, len(processes))
            count = len(steps[owner].numbers) if owner in steps else 0
            detailed = detailed_steps(count, len(own_calls), ranks)
            found[owner] = ProcessTask(owner, process, steps.get(owner), own_calls, detailed)
    return found


def _join(
    run: Run, attempt: int, processes: dict[int, Row]
) -> tuple[list[RankTrack], list[GpuTime], dict[int, DataloaderWait], dict[int, frozenset[str]]]:
    unmoved = job_matches(run)
    wanted = _process_tasks(run, processes, unmoved.calls)
    matches = matched_collectives(run, attempt)
    rows = _rows_by_process(matches.calls)
    tracks: dict[int, list[RankTrack]] = {owner: [] for owner in wanted}
    gpus: dict[int, list[GpuTime]] = {owner: [] for owner in wanted}
    waits, unknown = {}, {}
    for owner, summary in _summaries(run, wanted):
        clock, calls = JobClock.of(processes[owner]), rows.get(owner, NO_CALLS)
        gpus[owner] = [moved_gpu_time(gpu, clock) for gpu in summary.gpu_times]
        unknown[owner] = summary.unknown_phases
        if summary.dataloader_wait:
            waits[owner] = summary.dataloader_wait
        for track in _tracks(wanted[owner], summary, clock, matches[calls]):
            own_calls = NO_CALLS if track.calls == NO_CALLS else calls
            tracks[owner].append(replace(track, rank=processes[owner]["rank"], calls=own_calls))
    times = [gpu for own in gpus.values() for gpu in own]
    fill_memory_peaks(run, times)
    release_memory()
    in_order = {owner: waits[owner] for owner in wanted if owner in waits}
    every = with_sleeps_as_waits([track for own in tracks.values() for track in own])
    return every, times, in_order, unknown


def _tracks(
    process: ProcessTask, summary: ProcessBreakdown, clock: JobClock, own: MatchedCollectives
) -> list[RankTrack]:
    if process.steps is None:
        return []
    steps = replace(process.steps, spans=clock.spans(process.steps.spans))
    if summary.host is None:
        return [gpu_track(gpu, steps, clock, own) for gpu in summary.gpu_tracks]
    track = host_track(process.process_id, summary.host, steps, clock, own)
    return [with_detail_of(track, process.detailed)]


def _summaries(run: Run, wanted: dict[int, ProcessTask]) -> Iterator[tuple[int, ProcessBreakdown]]:
    subsets = Subsets(run)

    def compute(missing: list[int]) -> Iterator[dict[int, ProcessBreakdown]]:
        summarised: set[TableFile] = set()
        left = []
        for process in (wanted[owner] for owner in missing):
            has_gpu = process.size["kernels"]
            done = {} if has_gpu else partial_summaries(subsets, process.process_id)
            summarised.update(done)
            ranges = process.size["ranges"] - sum(summary.ranges for summary in done.values())
            size = process.size | {"ranges": ranges}
            left.append(replace(process, size=size, partial=tuple(done.values())))
        by_id = {process.process_id: process for process in left}
        sizes = [process.size for process in left]
        batches = [[row["process_id"] for row in rows] for rows in time_slices.batches_of(sizes)]
        work = (
            BreakdownTask(
                subsets.subset(owners, tasks.TABLES, summarised), [by_id[key] for key in owners]
            )
            for owners in batches
        )
        loads = list(map(time_slices.load_of, sizes))
        here = partial(run_task, threads=run.workers.resources.threads)
        are_brief = max(loads) <= time_slices.LOAD_PER_BATCH
        seconds = sum(loads) / _LOAD_IN_A_SECOND
        return run.workers.map(run_task, work, len(batches), seconds, here, are_brief)

    keys = {owner: (_key_of(process.steps), process.detailed) for owner, process in wanted.items()}
    return subsets.stored("breakdown", keys, compute)


def _key_of(steps: Steps | None) -> object:
    if steps is None:
        return None
    arrays = (steps.numbers, steps.spans.starts, steps.spans.ends, steps.follows_break)
    return steps.tid, steps.source, steps.mark, [array.tobytes() for array in arrays]
