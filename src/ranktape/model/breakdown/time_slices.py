"""Says how far around each time slice of a large process its GPU work and calls must be read."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ranktape.arrays.grouping import IntArray, as_arrays
from ranktape.store.pushdown import of_processes
from ranktape.store.run import Run
from ranktape.store.time_slices import LOAD_PER_BATCH as LOAD_PER_BATCH
from ranktape.store.time_slices import TimeSlice as TimeSlice
from ranktape.store.time_slices import (
    batches_by_load,
    bins_by_load,
)
from ranktape.util.queries import Row, load_query
from ranktape.util.times import NEVER

_RANGES_FOR_A_KERNEL = 5  # take as much memory, since most are left unread
_MAX_BINS, _MIN_SHIFT = 100_000, 20
_WIDEST_MARGIN = 500_000  # correlation ids that start again would otherwise ask for everything


@dataclass(frozen=True)
class PaddedSlice:
    time_slice: TimeSlice
    work: (
        TimeSlice  # also the rest of a graph's nodes, and what the slice's calls launch or outlast
    )
    calls: TimeSlice  # also those that launch that work


def sized_processes(run: Run, condition: str) -> list[Row]:
    """In order of rank, with what `load_of` counts."""
    return run.sql(f"from rank_processes where {condition} order by rank, host, pid").to_pylist()


def load_of(counts: Row) -> Any:
    return counts["kernels"] + counts["ranges"] / _RANGES_FOR_A_KERNEL


def batches_of(processes: list[Row]) -> Iterator[list[Row]]:
    return batches_by_load(processes, load_of, LOAD_PER_BATCH)


def plan_slices(run: Run, process: Row) -> list[PaddedSlice]:
    shift = max((process["life_ns"] // _MAX_BINS).bit_length(), _MIN_SHIFT)
    condition = of_processes([process["process_id"]])
    query = load_query("model.breakdown", "bins", condition=condition, shift=shift, never=NEVER)
    bins = as_arrays(run.sql(query).to_arrow())
    if not len(bins["bin"]):
        return [PaddedSlice(TimeSlice(), TimeSlice(), TimeSlice())]
    bounds = np.concatenate(([-NEVER], bins["bin"][1:] << shift, [NEVER]))
    loads = np.cumsum(load_of(bins))
    slices = bins_by_load(load_of(bins), LOAD_PER_BATCH)
    around = (_around(bins, bounds, loads, own) for own in slices)
    return [
        PaddedSlice(*(TimeSlice(int(bounds[it.start]), int(bounds[it.stop])) for it in three))
        for three in around
    ]


def _around(
    bins: dict[str, IntArray], bounds: IntArray, loads: Any, own: slice
) -> tuple[slice, slice, slice]:
    """The bins of a slice, of its work and of its calls. Correlation ids count up with time."""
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
