"""Reads the ranges and the GPU work that are attributed to operators, a time slice at a time."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ranktape.model.operators.rank_processes import RankProcess, Window
from ranktape.model.steps.steps import Steps
from ranktape.store.pushdown import narrowed, of_processes, only_of
from ranktape.store.run import Run
from ranktape.store.time_slices import LOAD_PER_BATCH, TimeSlice, batches_by_load, slices_by_load
from ranktape.util.queries import load_query
from ranktape.util.times import NEVER

_RANGES = "select process_id, start_ns, 1 as load from ranges"


def operator_query(name: str, **fragments: object) -> str:
    work = load_query("model.operators", "work")
    return load_query("model.operators", name, work=work, never=NEVER, **fragments)


@dataclass(frozen=True)
class ProcessBatch:
    """Several processes whole, or one in slices."""

    workers: list[RankProcess]
    slices: list[TimeSlice]
    window: Window | None = None  # None where the slices cover all time

    @property
    def condition(self) -> str:
        return of_processes(process.process_id for process in self.workers)


def plan_batches(
    run: Run, workers: list[RankProcess], windows: Mapping[int, Window] | None = None
) -> Iterator[ProcessBatch]:
    """A process of which only a window is read has a batch to itself."""
    windows = windows or {}

    def load_of(process: RankProcess) -> float:
        return math.inf if process.process_id in windows else process.ranges + process.work

    for members in batches_by_load(workers, load_of, LOAD_PER_BATCH):
        window = windows.get(members[0].process_id)
        slices = [TimeSlice(*window or ())]
        if members[0].ranges > LOAD_PER_BATCH:
            slices = slices_by_load(run, members[0].process_id, _RANGES, LOAD_PER_BATCH, slices[0])
        yield ProcessBatch(members, slices, window)


def read_slices(
    run: Run, batch: ProcessBatch, domain: str | None
) -> Iterator[tuple[pa.Table, pa.Table, int]]:
    """Each slice's ranges, its GPU work, and when the next begins.

    Work is shared out by correlation id, so each piece is read once, and not before its launch.
    """
    owners = [process.process_id for process in batch.workers]
    read_up_to: int | None = None
    for index, time_slice in enumerate(batch.slices):
        start_ns, end_ns = time_slice.start_ns, time_slice.end_ns
        is_last = index == len(batch.slices) - 1
        within = time_slice.condition(overlapping=not index)
        query = operator_query("host_rows", condition=f"{batch.condition} and {within}")
        if len(owners) == 1:
            query = narrowed(run, query, owners[:1], start_ns, end_ns, not index)
        else:
            query = only_of(run, query, owners)
        ranges = run.sql(query, {"domain": domain}).to_arrow()
        ids = ranges["correlation_id"].filter(pc.greater_equal(ranges["correlation_id"], 0))
        if read_up_to is None and batch.window and len(ids):
            read_up_to = pc.min(ids).as_py() - 1
        wanted = "true" if read_up_to is None else f"correlation_id > {read_up_to}"
        if is_last and not batch.window:
            wanted = f"({wanted} or correlation_id is null)"
        elif len(ids):
            read_up_to = max(pc.max(ids).as_py(), read_up_to or 0)
            wanted += f" and correlation_id <= {read_up_to}"
        else:
            wanted = "false"
        query = operator_query("work_rows", condition=f"{batch.condition} and {wanted}")
        work = run.sql(only_of(run, query, owners)).to_arrow()
        yield ranges, work, NEVER if is_last else end_ns


def read_lead_in(
    run: Run, batch: ProcessBatch, steps: Mapping[int, Steps], domain: str | None
) -> Iterator[tuple[pa.Table, pa.Table, int]]:
    """The step before a window, which may hold the forward calls of its first backward ones."""
    if batch.window:
        start_ns, end_ns = batch.window
        own = steps.get(batch.workers[0].process_id)
        step_ns = np.median(own.spans.ends - own.spans.starts) if own else (end_ns - start_ns) / 4
        window = start_ns - int(min(step_ns, end_ns - start_ns)), start_ns
        yield from read_slices(
            run, ProcessBatch(batch.workers, [TimeSlice(*window)], window), domain
        )
