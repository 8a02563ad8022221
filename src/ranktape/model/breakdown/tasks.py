"""A worker's piece of a survey: a few small processes, or a large one."""

from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from ranktape.arrays.intervals import NOTHING
from ranktape.model.breakdown.dataloader_wait import (
    DataloaderWait,
    fetches_of,
    find_dataloader_wait,
)
from ranktape.model.breakdown.detail import with_detail_of
from ranktape.model.breakdown.events import read_events
from ranktape.model.breakdown.gpu_time import GpuTime
from ranktape.model.breakdown.gpus import break_down_gpus
from ranktape.model.breakdown.host_tracks import host_track, read_activity
from ranktape.model.breakdown.tracks import NO_CALLS, RankTrack, Steps
from ranktape.model.collectives.waits import MatchedCollectives
from ranktape.store.run import Run
from ranktape.store.subsets import ProcessSubset


@dataclass(frozen=True)
class BreakdownTask:
    share: ProcessSubset
    processes: list[dict[str, Any]]
    steps: dict[int, Steps]  # by process, like the next
    matches: dict[int, MatchedCollectives]
    detailed: int | None  # how many steps keep their detail; None for all


@dataclass
class BreakdownResult:
    tracks: list[RankTrack] = field(default_factory=list)  # each counts its calls from 0
    gpus: list[GpuTime] = field(default_factory=list)
    dataloader_wait: dict[int, DataloaderWait] = field(default_factory=dict)


def run_task(task: BreakdownTask, threads: int = 1) -> BreakdownResult:
    with task.share.opened(threads) as run:
        found = run.frugally(lambda: _read(task, run))
    if task.detailed:
        found.tracks = [with_detail_of(track, task.detailed) for track in found.tracks]
    pa.default_memory_pool().release_unused()
    return found


def _read(task: BreakdownTask, run: Run) -> BreakdownResult:
    found, on_hosts = BreakdownResult(), {}
    ranks = {process["process_id"]: process["rank"] for process in task.processes}
    calls = {it: slice(0, len(own.calls)) for it, own in task.matches.items()}
    for source in read_events(run, task.processes, task.steps):
        owner, fetches = source.process_id, fetches_of(source.phases)
        marked = task.steps.get(owner)
        gpus = break_down_gpus(
            source, ranks[owner], marked, task.matches[owner], calls[owner], fetches
        )
        found.gpus += gpus.times
        found.tracks += gpus.tracks
        if dataloader_wait := find_dataloader_wait(
            fetches, marked.spans if marked else NOTHING, gpus
        ):
            found.dataloader_wait[owner] = dataloader_wait
        if marked and not gpus.tracks:
            on_hosts[owner] = source.phases
    called = {
        on_host: task.matches[on_host].calls.start_ns
        for on_host in on_hosts
        if calls[on_host] != NO_CALLS
    }
    activity = read_activity(run, task.steps, called)
    for owner, phases in on_hosts.items():
        marked, signs = task.steps[owner], activity.get(owner, NOTHING)
        found.tracks.append(
            host_track(
                owner, ranks[owner], marked, phases, task.matches[owner], calls[owner], signs
            )
        )
    return found
