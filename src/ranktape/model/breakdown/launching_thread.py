"""The track of a GPU's host, and the links between the two."""

import numpy as np

from ranktape.arrays.grouping import IntArray
from ranktape.arrays.intervals import NOTHING, Intervals, joined, union
from ranktape.model.breakdown import tracks
from ranktape.model.breakdown.attribution import TimeAttributor
from ranktape.model.breakdown.gpu_first_pass import GpuFirstPass
from ranktape.model.breakdown.gpu_slices import GpuSlice
from ranktape.model.breakdown.gpu_work import Kind
from ranktape.model.breakdown.launch_edges import CudaApiStats, link_spacing_ns, thinned
from ranktape.model.breakdown.tracks import HostTrack, TimeCategory
from ranktape.model.collectives.calls import Calls
from ranktape.model.steps.steps import Steps


class HostTrackBuilder:
    def __init__(
        self,
        steps: Steps,
        phases: dict[str, Intervals],
        calls: Calls,
        first_pass: GpuFirstPass,
        api_stats: CudaApiStats,
    ) -> None:
        self._steps, self._first_pass, self._called = (
            steps.spans,
            first_pass,
            first_pass.launch_times(),
        )
        self._phases = tracks.phase_layers(phases, TimeCategory.BUSY)
        self._spacing_ns = link_spacing_ns(steps.spans)
        self._unseen = first_pass.blocked_in_calls()[~calls.on_gpu]
        if api_stats.long_calls < len(steps.spans) and not api_stats.some_always_wait:
            self._unseen = first_pass.unrecorded_waits()
        self._all_unseen = self._unseen.merged()
        self._attributor = TimeAttributor(steps.spans, steps, TimeCategory.BUSY + tracks.OTHER)
        self._attributor.cut(self._called)
        self._launches: list[Intervals] = []
        self._waits: list[Intervals] = []
        self._waiting = self._calling = NOTHING  # what lasts into the next slice

    def add(self, gpu_slice: GpuSlice) -> tuple[IntArray, IntArray]:
        """Returns where the GPU's track must be cut."""
        time_slice, work = gpu_slice.time_slice, gpu_slice.work
        # The host waits to synchronise or at a full queue, until a time of the GPU's frees it.
        spans = gpu_slice.calls.spans[gpu_slice.calls.may_have_waited]
        freed = np.minimum(
            spans.ends, work.done_by(spans.starts).clip(min=self._first_pass.start_ns)
        )
        waiting = Intervals(spans.starts, np.maximum(spans.starts, freed))
        unseen = self._unseen.ends[time_slice.holds(self._unseen.ends)]
        waits = self._last_ones(
            Intervals(np.append(freed, unseen), np.append(waiting.ends, unseen))
        )
        launches = Intervals(np.minimum(work.launches.ends, work.spans.starts), work.spans.starts)
        is_own = (work.kinds != Kind.COMMUNICATION) & time_slice.holds(launches.starts)
        launches = self._first_ones(launches[is_own])
        self._launches.append(launches)
        self._waits.append(waits)

        unseen_waiting = self._all_unseen.near(time_slice.start_ns, time_slice.end_ns)
        waiting = union(self._waiting, waiting, unseen_waiting)
        calling = joined(self._calling, gpu_slice.calls.spans)
        self._waiting, self._calling = (
            intervals[intervals.ends > time_slice.end_ns] for intervals in (waiting, calling)
        )
        self._attributor.cut(launches.starts, waits.ends)
        layers = [
            (TimeCategory.WAITING, waiting),
            (TimeCategory.IN_CALL, calling),
            *gpu_slice.near(self._phases),
        ]
        self._attributor.attribute(time_slice, layers)
        return launches.ends, waits.starts

    def make(self) -> HostTrack:
        waits, launches = self._last_ones(joined(*self._waits)), joined(*self._launches)
        at_ends = Intervals(self._steps.ends, self._first_pass.steps.ends)
        launches = joined(self._first_ones(launches), at_ends)
        timing = self._attributor.timing(self._called, launches.starts, waits.ends)
        return HostTrack(timing, launches, waits)

    def _first_ones(self, launches: Intervals) -> Intervals:
        return launches[thinned(launches.starts, self._spacing_ns)]

    def _last_ones(self, waits: Intervals) -> Intervals:
        return waits[thinned(waits.ends, self._spacing_ns, last=True)]
