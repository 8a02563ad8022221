"""Reads one attempt of a job into lanes. Workers read the events, and only their sums meet here."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa

from ranktape.arrays.grouping import as_arrays, runs_of
from ranktape.arrays.intervals import Intervals
from ranktape.model.breakdown import time_slices
from ranktape.model.breakdown.dataloader_wait import DataloaderWait
from ranktape.model.breakdown.detail import detailed_steps
from ranktape.model.breakdown.gpu_memory import fill_memory_peaks
from ranktape.model.breakdown.gpu_time import GpuTime
from ranktape.model.breakdown.tasks import BreakdownResult, BreakdownTask, run_task
from ranktape.model.breakdown.tracks import NO_CALLS, RankTrack, Steps
from ranktape.model.collectives.align import clock_of
from ranktape.model.collectives.calls import read_calls
from ranktape.model.collectives.waits import MatchedCollectives, match_collectives
from ranktape.model.steps.phases import by_process, phase_query
from ranktape.store.pushdown import needs_only_landmarks
from ranktape.store.run import Run
from ranktape.store.subsets import Subsets
from ranktape.util.queries import Row, load_query

_LOAD_IN_A_SECOND = 400_000


@dataclass
class JobBreakdown:
    attempt: int
    processes: dict[int, Row]  # those that stand for ranks, in order of rank
    matches: MatchedCollectives
    tracks: list[RankTrack] = field(default_factory=list)
    gpus: list[GpuTime] = field(default_factory=list)
    dataloader_wait: dict[int, DataloaderWait] = field(default_factory=dict)  # by process

    @property
    def clock_error_ns(self) -> int | None:
        """None if some ranks' clocks could not be compared."""
        if len({clock_of(row) for row in self.processes.values()}) < 2:
            return 0
        errors = [row["clock_error_ns"] for row in self.processes.values()]
        return None if None in errors else max(errors)


def compute_breakdown(run: Run, attempt: int) -> JobBreakdown:
    def ask(query: str) -> pa.Table:
        return run.sql(query).to_arrow()

    rows = time_slices.sized_processes(
        run, f"attempt = {int(attempt)} and (role = 'main' or kernels > 0)"
    )
    processes = {row["process_id"]: row for row in rows}
    error_ns = max((row["clock_error_ns"] or 0 for row in rows), default=0)
    breakdown = JobBreakdown(
        attempt, processes, match_collectives(read_calls(ask, attempt), error_ns)
    )
    owners = breakdown.matches.calls.process_id
    calls = {int(owners[run.start]): run for run in runs_of(owners)}
    for found in _run_tasks(run, breakdown, _read_steps(run, attempt), calls):
        breakdown.gpus += found.gpus
        breakdown.dataloader_wait |= found.dataloader_wait
        breakdown.tracks += [
            replace(
                rank_track,
                calls=NO_CALLS if rank_track.calls == NO_CALLS else calls[rank_track.process_id],
            )
            for rank_track in found.tracks
        ]
    fill_memory_peaks(run, breakdown.gpus)
    order = {process_id: place for place, process_id in enumerate(processes)}
    breakdown.tracks.sort(key=lambda track: order[track.process_id])
    return breakdown


def _run_tasks(
    run: Run, breakdown: JobBreakdown, steps: dict[int, Steps], calls: dict[int, slice]
) -> Iterator[BreakdownResult]:
    rows = [
        row for row in breakdown.processes.values() if row["kernels"] or row["process_id"] in steps
    ]
    if not rows:
        return iter(())
    is_outlined = _has_only_phases(run, breakdown, rows)
    if is_outlined:
        counted = run.sql("select process_id, count(*) from landmarks() group by all")
        sizes: dict[int, int] = dict(counted)
        rows = [row | {"ranges": sizes.get(row["process_id"], 0)} for row in rows]
    batches, sharing = list(time_slices.batches_of(rows)), Subsets(run, only_landmarks=is_outlined)
    detailed = detailed_steps(
        [len(each.numbers) for each in steps.values()], len(breakdown.matches.calls)
    )

    def task_of(batch: list[Row]) -> BreakdownTask:
        owners = [row["process_id"] for row in batch]
        return BreakdownTask(
            sharing.share(owners),
            batch,
            {owner: steps[owner] for owner in owners if owner in steps},
            {owner: breakdown.matches[calls.get(owner, NO_CALLS)] for owner in owners},
            detailed,
        )

    def here(task: BreakdownTask) -> BreakdownResult:
        return run_task(task, run.workers.resources.threads)

    seconds = sum(map(time_slices.load_of, rows)) / _LOAD_IN_A_SECOND
    are_brief = max(map(time_slices.load_of, rows)) <= time_slices.LOAD_PER_BATCH
    tasks = map(task_of, batches)
    return run.workers.map(run_task, tasks, len(batches), seconds, here, are_brief)


def _has_only_phases(run: Run, breakdown: JobBreakdown, rows: list[Row]) -> bool:
    """With no GPU and no collective, a lane is made of its phases, which may all be landmarks."""
    if len(breakdown.matches.calls) or any(row["kernels"] for row in rows):
        return False
    return needs_only_landmarks(lambda it: run.sql(it).to_arrow(), phase_query("true"))


def _read_steps(run: Run, attempt: int) -> dict[int, Steps]:
    rows = run.sql(load_query("model.breakdown", "steps", attempt=int(attempt))).to_arrow()
    return {
        process_id: Steps(
            own["step"],
            Intervals(own["start_ns"], own["end_ns"]),
            int(own["tid"][0]) if own["tid"][0] >= 0 else None,
            np.diff(own["opened_ns"], prepend=-1) != 0,
            str(own["source"][0]),
            str(own["name"][0]),
        )
        for process_id, own in by_process(as_arrays(rows)).items()
    }
