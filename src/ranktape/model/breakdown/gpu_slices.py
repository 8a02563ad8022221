"""One GPU during one slice, with as much of the work around it as makes the slice's times exact."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ranktape.arrays.grouping import IntArray
from ranktape.arrays.layers import Layer
from ranktape.model.breakdown.events import SliceEvents
from ranktape.model.breakdown.gpu_first_pass import GpuFirstPass
from ranktape.model.breakdown.gpu_work import Kind, Work, joined_work
from ranktape.model.breakdown.launch_edges import CudaApiStats, CudaCalls
from ranktape.model.breakdown.time_slices import TimeSlice


@dataclass(frozen=True)
class GpuSlice:
    time_slice: TimeSlice
    work: Work  # never empty. Before the slice it has holes.
    calls: CudaCalls  # those that start in the slice
    earlier: int  # items that started before the slice

    @cached_property
    def own(self) -> slice:
        """Of the work: what starts in the slice."""
        return self.time_slice.within(self.work.spans.starts)

    def started_by(self, times: IntArray) -> IntArray:
        """How many of all the GPU's items. The times are not before the slice."""
        return self.work.spans.starts.searchsorted(times) + int(self.earlier - self.own.start)

    def near(self, layers: Iterable[Layer]) -> list[Layer]:
        """They must be merged."""
        return [
            (category, spans.near(self.time_slice.start_ns, self.time_slice.end_ns))
            for category, spans in layers
        ]

    @cached_property
    def last_to_end(self) -> IntArray:
        """Of all that has started by the slice's end, and of its compute."""
        ends = self.work.spans.ends[: self.own.stop]
        every = np.arange(len(ends))
        kinds = (every, every[self.work.kinds[every] == Kind.COMPUTE])
        return np.array([kind[ends[kind].argmax()] for kind in kinds if len(kind)], np.int64)

    def still_needed(self) -> Work:
        is_needed = self.work.spans.ends[: self.own.stop] >= self.time_slice.end_ns
        is_needed[self.last_to_end] = is_needed[-1:] = True
        return self.work[np.flatnonzero(is_needed)]


def gpu_slices(
    slices: Iterable[SliceEvents], first_passes: list[GpuFirstPass], api_stats: CudaApiStats
) -> Iterator[GpuSlice]:
    """For each slice, each GPU's."""
    held, counts = [first_pass.nothing for first_pass in first_passes], [0] * len(first_passes)
    for piece in slices:
        calls = api_stats.judge(piece.calls)
        for index, first_pass in enumerate(first_passes):
            work = joined_work(held[index], piece.work.get(first_pass.device, first_pass.nothing))
            gpu_slice = GpuSlice(
                piece.time_slice,
                first_pass.followed(work, piece.time_slice.end_ns),
                calls,
                counts[index],
            )
            yield gpu_slice
            held[index] = gpu_slice.still_needed()
            counts[index] += gpu_slice.own.stop - gpu_slice.own.start
