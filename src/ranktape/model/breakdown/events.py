"""Reads what a survey needs: small processes together, and a large one a slice at a time."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial

import pyarrow as pa

from ranktape.arrays.grouping import as_arrays
from ranktape.arrays.intervals import NOTHING, Intervals
from ranktape.model.breakdown import time_slices
from ranktape.model.breakdown.gpu_work import Work, work_by_device
from ranktape.model.breakdown.launch_edges import ThreadCalls, thread_calls
from ranktape.model.breakdown.time_slices import PaddedSlice, TimeSlice
from ranktape.model.breakdown.tracks import Steps
from ranktape.model.steps.phases import (
    by_process,
    host_phases,
    host_phases_in_slices,
    read_phase_ranges,
)
from ranktape.store.pushdown import narrowed, of_processes
from ranktape.store.run import Run
from ranktape.util.queries import Row, load_query

_SHORTEST_EXCUSE_NS = 200_000


@dataclass(frozen=True)
class SliceEvents:
    time_slice: TimeSlice
    work: dict[int, Work]  # by device: what starts in the core, and some of what follows
    calls: ThreadCalls  # those that start in it


@dataclass(frozen=True)
class ProcessEvents:
    process_id: int
    phases: dict[str, Intervals]
    slices: Iterable[SliceEvents]  # in order, and as often as is wished; none without GPU work


def read_events(run: Run, batch: list[Row], steps: Mapping[int, Steps]) -> Iterator[ProcessEvents]:
    if time_slices.load_of(batch[0]) > time_slices.LOAD_PER_BATCH:
        yield _in_slices(run, batch[0], steps)
        return

    def ask(query: str) -> pa.Table:
        return run.sql(query).to_arrow()

    owners = [row["process_id"] for row in batch]
    work = by_process(as_arrays(ask(_query("gpu_work", owners))))
    calls = by_process(as_arrays(ask(_query("cuda_calls", owners)))) if work else {}
    ranges = read_phase_ranges(ask, _phase_condition(owners, steps))
    pa.default_memory_pool().release_unused()
    for owner in owners:
        slices = [_slice(TimeSlice(), work[owner], calls.get(owner))] if owner in work else []
        yield ProcessEvents(owner, host_phases(ranges.get(owner), *_loop(steps.get(owner))), slices)


def _in_slices(run: Run, process: Row, steps: Mapping[int, Steps]) -> ProcessEvents:
    owner, readings = process["process_id"], time_slices.plan_slices(run, process)
    condition = _phase_condition([owner], steps)
    ranges = (
        (
            read_phase_ranges(partial(_ask, run, owner, padded.time_slice, True), condition).get(
                owner
            ),
            padded.time_slice.start_ns,
            padded.time_slice.end_ns,
        )
        for padded in readings
    )
    phases = host_phases_in_slices(ranges, *_loop(steps.get(owner)))
    return ProcessEvents(owner, phases, _Slices(run, owner, readings if process["kernels"] else []))


@dataclass(frozen=True)
class _Slices:
    run: Run
    owner: int
    readings: list[PaddedSlice]

    def __iter__(self) -> Iterator[SliceEvents]:
        for padded in self.readings:
            yield _slice(
                padded.time_slice,
                self._read("gpu_work", padded.work),
                self._read("cuda_calls", padded.calls),
            )

    def _read(self, name: str, time: TimeSlice) -> Row:
        return as_arrays(_ask(self.run, self.owner, time, False, _query(name, [self.owner])))


def _ask(run: Run, owner: int, time: TimeSlice, overlapping: bool, query: str) -> pa.Table:
    return run.sql(narrowed(run, query, owner, time.start_ns, time.end_ns, overlapping)).to_arrow()


def _query(name: str, owners: list[int]) -> str:
    return load_query("model.breakdown", name, condition=of_processes(owners))


def _slice(time_slice: TimeSlice, work: Row, calls: Row | None) -> SliceEvents:
    calls = calls if calls and len(calls["tid"]) else None
    devices = {
        each.device: each[each.spans.starts.searchsorted(time_slice.start_ns) :]
        for each in work_by_device(work, calls)
    }
    return SliceEvents(time_slice, devices, thread_calls(work, calls, time_slice))


def _loop(steps: Steps | None) -> tuple[int | None, Intervals]:
    return (steps.tid, steps.spans) if steps else (None, NOTHING)


def _phase_condition(owners: list[int], steps: Mapping[int, Steps]) -> str:
    """Without steps, ranges only explain gaps, so the many short ones are left unread."""
    condition, stepping = of_processes(owners), [owner for owner in owners if owner in steps]
    if len(stepping) < len(owners):
        is_long = f"end_ns - start_ns > {_SHORTEST_EXCUSE_NS}"
        condition += f" and ({is_long} or {of_processes(stepping)})"
    return condition
