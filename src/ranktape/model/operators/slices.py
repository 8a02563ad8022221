"""Cuts a job into pieces that fit in memory: many small processes, or a stretch of a large one."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ranktape.arrays.columns import NEVER
from ranktape.arrays.grouping import as_arrays, runs_of
from ranktape.model.operators.turns import Turns
from ranktape.store.pushdown import narrowed, of_processes, only_of
from ranktape.store.run import Run
from ranktape.util.queries import load_query

Window = tuple[int, int]

RANGES_PER_BATCH = 300_000


def operator_query(name: str, **fragments: object) -> str:
    work = load_query("model.operators", "work")
    return load_query("model.operators", name, work=work, never=NEVER, **fragments)


@dataclass(frozen=True)
class Worker:
    process_id: int
    rank: int | None
    attempt: int
    is_recorded: bool  # by ranktape
    has_operators: bool  # other than as NVTX ranges
    ranges: int
    work: int  # kernels, copies and graphs


def find_workers(run: Run, condition: str = "true") -> list[Worker]:
    return [Worker(*row) for row in run.sql(operator_query("workers", condition=condition))]


@dataclass(frozen=True)
class Batch:
    """Several processes whole, or one in slices."""

    workers: list[Worker]
    cuts: tuple[int, ...] = ()
    window: Window | None = None

    @property
    def condition(self) -> str:
        return of_processes(worker.process_id for worker in self.workers)

    @property
    def stretches(self) -> list[Window]:
        first, last = self.window or (-NEVER, NEVER)
        bounds = [first, *(cut for cut in self.cuts if first < cut < last), last]
        return list(itertools.pairwise(bounds))


def plan_batches(
    run: Run, workers: list[Worker], windows: Mapping[int, Window] | None = None
) -> Iterator[Batch]:
    small: list[Worker] = []
    size = 0
    for worker in workers:
        window = windows.get(worker.process_id) if windows else None
        if small and (window or size + worker.ranges + worker.work > RANGES_PER_BATCH):
            yield Batch(small)
            small, size = [], 0
        if window or worker.ranges > RANGES_PER_BATCH:
            yield Batch([worker], _cuts(run, worker, window), window)
        else:
            small.append(worker)
            size += worker.ranges + worker.work
    if small:
        yield Batch(small)


def _cuts(run: Run, worker: Worker, window: Window | None) -> tuple[int, ...]:
    if worker.ranges <= RANGES_PER_BATCH:
        return ()
    condition = of_processes([worker.process_id])
    if window:
        condition += f" and start_ns between {window[0]} and {window[1]}"
    query = only_of(run, operator_query("density", condition=condition), [worker.process_id])
    rows = as_arrays(run.sql(query).to_arrow())
    runs = runs_of(np.cumsum(rows["events"]) // RANGES_PER_BATCH)
    return tuple(int(rows["start_ns"][run.start]) for run in runs)[1:]


def read_slices(
    run: Run, batch: Batch, domain: str | None
) -> Iterator[tuple[pa.Table, pa.Table, int]]:
    """Each slice's ranges, its GPU work, and when the next begins.

    Work is shared out by correlation id, so each piece is read once, and not before its launch.
    """
    stretches, owners = batch.stretches, [worker.process_id for worker in batch.workers]
    read_up_to: int | None = None
    for index, (start_ns, end_ns) in enumerate(stretches):
        is_last = index == len(stretches) - 1
        begins = f"start_ns >= {start_ns}" if index else f"coalesce(end_ns, {NEVER}) > {start_ns}"
        query = operator_query(
            "host_rows", condition=f"{batch.condition} and {begins} and start_ns < {end_ns}"
        )
        if len(owners) == 1:
            query = narrowed(run, query, owners[0], start_ns, end_ns, not index)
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
    run: Run, batch: Batch, turns: Mapping[int, Turns], domain: str | None
) -> Iterator[tuple[pa.Table, pa.Table, int]]:
    """The step before a window, which may hold the forward calls of its first backward ones."""
    if batch.window:
        start_ns, end_ns = batch.window
        own = turns.get(batch.workers[0].process_id)
        step_ns = np.median(own.spans.ends - own.spans.starts) if own else (end_ns - start_ns) / 4
        window = start_ns - int(min(step_ns, end_ns - start_ns)), start_ns
        yield from read_slices(run, Batch(batch.workers, window=window), domain)
