"""Cuts a large process into stretches of time, and says how far around each must be read."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ranktape.arrays.grouping import BoolArray, IntArray, as_arrays, runs_of
from ranktape.arrays.intervals import Intervals
from ranktape.store.pushdown import of_processes
from ranktape.store.run import Run
from ranktape.util.queries import load_query

Row = dict[str, Any]

FAR = 1 << 62
LOAD_PER_BATCH = 300_000

_RANGES_FOR_A_KERNEL = 5  # take as much memory, since most are left unread
_MAX_BINS, _MIN_SHIFT = 100_000, 20
_WIDEST_MARGIN = 500_000  # correlation ids that start again would otherwise ask for everything


@dataclass(frozen=True)
class TimeSlice:
    """The time that a slice answers for. A process's cores leave none out."""

    start_ns: int = -FAR
    end_ns: int = FAR

    def holds(self, times: IntArray) -> BoolArray:
        return (times >= self.start_ns) & (times < self.end_ns)

    def within(self, ordered: IntArray) -> slice:
        return slice(*ordered.searchsorted([self.start_ns, self.end_ns]).tolist())

    def clip(self, intervals: Intervals) -> Intervals:
        return intervals.clipped(self.start_ns, self.end_ns)


@dataclass(frozen=True)
class PaddedSlice:
    time_slice: TimeSlice
    work: TimeSlice  # also the rest of a graph's nodes, and what the core's calls launch or outlast
    calls: TimeSlice  # also those that launch that work


def sized_processes(run: Run, condition: str) -> list[Row]:
    """In order of rank, with what `load_of` counts."""
    return run.sql(load_query("model.breakdown", "workers", condition=condition)).to_pylist()


def load_of(counts: Row) -> Any:
    return counts["kernels"] + counts["ranges"] / _RANGES_FOR_A_KERNEL


def batches_of(processes: list[Row]) -> Iterator[list[Row]]:
    """A large process has one to itself."""
    batch: list[Row] = []
    load = 0
    for row in processes:
        if batch and load + load_of(row) > LOAD_PER_BATCH:
            yield batch
            batch, load = [], 0
        batch.append(row)
        load += load_of(row)
    if batch:
        yield batch


def plan_slices(run: Run, process: Row) -> list[PaddedSlice]:
    shift = max((process["life_ns"] // _MAX_BINS).bit_length(), _MIN_SHIFT)
    condition = of_processes([process["process_id"]])
    query = load_query("model.breakdown", "bins", condition=condition, shift=shift, far=FAR)
    bins = as_arrays(run.sql(query).to_arrow())
    if not len(bins["bin"]):
        return [PaddedSlice(TimeSlice(), TimeSlice(), TimeSlice())]
    bounds = np.concatenate(([-FAR], bins["bin"][1:] << shift, [FAR]))
    loads = np.cumsum(load_of(bins))
    around = (_around(bins, bounds, loads, own) for own in runs_of(loads // LOAD_PER_BATCH))
    return [
        PaddedSlice(*(TimeSlice(int(bounds[it.start]), int(bounds[it.stop])) for it in three))
        for three in around
    ]


def _around(
    bins: dict[str, IntArray], bounds: IntArray, loads: Any, own: slice
) -> tuple[slice, slice, slice]:
    """The bins of a core, of its work and of its calls. Correlation ids count up with time."""
    earliest, latest = loads.searchsorted(
        [loads[own.start] - _WIDEST_MARGIN, loads[own.stop - 1] + _WIDEST_MARGIN]
    )

    def hull(kind: str, first_id: int, last_id: int) -> slice:
        has_some = (bins[f"last_{kind}"] >= first_id) & (bins[f"first_{kind}"] <= last_id)
        places = earliest + np.flatnonzero(has_some[earliest:latest])
        return slice(places.min(initial=own.start), places.max(initial=own.stop - 1) + 1)

    first_id = min(bins["first_work"][own].min(), bins["first_call"][own].min())
    work = hull("work", first_id, max(bins["last_work"][own].max(), bins["last_call"][own].max()))
    returned = min(int(bounds.searchsorted(bins["returned_ns"][own].max())), latest)
    work = slice(work.start, max(work.stop, returned))

    # A lost launch is timed by the call before it.
    first_id, before = bins["first_work"][work].min(), bins["last_call"]
    if (is_before := (before > 0) & (before < first_id)).any():
        first_id = before[is_before].max()
    return own, work, hull("call", first_id, bins["last_work"][work].max())
