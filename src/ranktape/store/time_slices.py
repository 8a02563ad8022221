"""Cuts a job into pieces that fit in memory: batches of small processes, slices of a large one."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from ranktape.arrays.grouping import BoolArray, as_arrays, runs_of
from ranktape.arrays.intervals import Intervals, Times
from ranktape.store.pushdown import of_processes, only_of
from ranktape.store.run import Run
from ranktape.util.times import NEVER

# Rows that are worked on at once, in Arrow and NumPy. With fewer, planning queries dominates.
LOAD_PER_BATCH = 300_000

_BIN_BITS = 22  # slices begin at multiples of about 4 ms

_Process = TypeVar("_Process")


@dataclass(frozen=True)
class TimeSlice:
    """From `start_ns` to just before `end_ns`. An event belongs to the slice in which it starts."""

    start_ns: int = -NEVER
    end_ns: int = NEVER

    def holds(self, times: Times) -> BoolArray:
        return (times >= self.start_ns) & (times < self.end_ns)

    def within(self, ordered: Times) -> slice:
        return slice(*ordered.searchsorted([self.start_ns, self.end_ns]).tolist())

    def clip(self, intervals: Intervals) -> Intervals:
        return intervals.clipped(self.start_ns, self.end_ns)

    def condition(self, overlapping: bool = False) -> str:
        """Picks the slice's events in SQL. `overlapping` adds those under way at its start."""
        begins = f"start_ns >= {self.start_ns}"
        if overlapping:
            begins = f"({begins} or end_ns > {self.start_ns} or end_ns is null)"
        return f"{begins} and start_ns < {self.end_ns}"


ALL_TIME = TimeSlice()


def batches_by_load(
    processes: Iterable[_Process], load_of: Callable[[_Process], float], max_load: float
) -> Iterator[list[_Process]]:
    """Keeps the processes' order. One whose load is above `max_load` has a batch to itself."""
    batch: list[_Process] = []
    load = 0.0
    for process in processes:
        if batch and load + load_of(process) > max_load:
            yield batch
            batch, load = [], 0.0
        batch.append(process)
        load += load_of(process)
    if batch:
        yield batch


def bins_by_load(loads: NDArray[Any], max_load: float) -> list[slice]:
    """The bins that make up each slice. `loads` has shape (bins,), in the order of time."""
    return list(runs_of(np.cumsum(loads) // max_load))


def slices_by_load(
    run: Run, process_id: int, events: str, max_load: float, window: TimeSlice = ALL_TIME
) -> list[TimeSlice]:
    """Slices that cover `window`, with about `max_load` of the process's events in each.

    `events` is a query that gives each event's `process_id`, `start_ns` and `load`.
    """
    query = f"""select start_ns >> {_BIN_BITS} << {_BIN_BITS} as bin_ns, sum(load)::bigint as load
                from ({events}) where {of_processes([process_id])} and {window.condition()}
                group by all order by all"""
    bins = as_arrays(run.sql(only_of(run, query, [process_id])).to_arrow())
    cuts = [int(bins["bin_ns"][own.start]) for own in bins_by_load(bins["load"], max_load)[1:]]
    bounds = [window.start_ns, *cuts, window.end_ns]
    return list(itertools.starmap(TimeSlice, itertools.pairwise(bounds)))
