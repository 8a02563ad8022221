"""The tracks of GPUs. A host's ranges time only the launching, and may be a step ahead.

So a kernel is in the phase that launched it, and a gap in the phase that kept the host meanwhile.
"""

from collections.abc import Iterator

import numpy as np

from ranktape.arrays.grouping import IntArray
from ranktape.arrays.intervals import NOTHING, Intervals, union
from ranktape.arrays.layers import Layer, categories_at
from ranktape.model.breakdown import tracks
from ranktape.model.breakdown.attribution import TimeAttributor
from ranktape.model.breakdown.gpu_first_pass import GpuFirstPass
from ranktape.model.breakdown.gpu_slices import GpuSlice
from ranktape.model.breakdown.gpu_waits import GpuSummary
from ranktape.model.breakdown.gpu_work import QUEUE_GAP_NS, Kind
from ranktape.model.breakdown.launch_edges import CudaApiStats
from ranktape.model.breakdown.launching_thread import HostTrackBuilder
from ranktape.model.breakdown.tracks import RankTrack, TimeCategory
from ranktape.model.collectives.calls import Calls
from ranktape.model.steps.steps import Steps
from ranktape.util.times import NEVER


class GpuTrackBuilder:
    def __init__(
        self,
        steps: Steps,
        phases: dict[str, Intervals],
        calls: Calls,
        first_pass: GpuFirstPass,
        api_stats: CudaApiStats,
    ) -> None:
        """`calls` are those that `first_pass` followed."""
        self._steps, self._phases, self._calls, self._first_pass = steps, phases, calls, first_pass
        self._blocked, self._called = first_pass.blocked_in_calls(), first_pass.launch_times()
        self._ahead, self._ready = _queued_behind(calls), calls.start_ns.copy()
        self._any_blocked, self._exposed = self._blocked.merged(), [NOTHING]
        # Which of it is waiting depends on the other ranks: see gpu_waits.py.
        self._waits = [
            (TimeCategory.TRANSFER, self._any_blocked),
            (TimeCategory.IN_CALL, first_pass.blocked_in_kernels().merged()),
        ]

        unexplained = (
            TimeCategory.IDLE_HOST_BOUND + tracks.OTHER
            if first_pass.has_launches
            else TimeCategory.IDLE_UNEXPLAINED
        )
        self._attributor = TimeAttributor(first_pass.steps, steps, unexplained)
        self._attributor.cut(calls.end_ns, calls.start_ns[self._ahead < 0])
        self._host_track = None
        if first_pass.has_launches and steps.tid is not None:
            self._host_track = HostTrackBuilder(steps, phases, calls, first_pass, api_stats)

    def add(self, gpu_slice: GpuSlice) -> None:
        time_slice, work, start_ns = gpu_slice.time_slice, gpu_slice.work, self._first_pass.start_ns
        # A kernel that queued could have started once the compute launched before it was done.
        queued = np.flatnonzero((self._ahead >= 0) & time_slice.holds(self._called))
        computed = work.computed_by(self._called[queued]).clip(min=start_ns)
        self._ready[queued] = np.minimum(self._ready[queued], computed)
        self._attributor.cut(self._ready[queued])
        if self._host_track:
            self._attributor.cut(*self._host_track.add(gpu_slice))
        if time_slice.end_ns < NEVER:
            # A later call may find that the GPU has been done since one of these.
            self._attributor.cut(np.append(work.spans.ends[gpu_slice.last_to_end], start_ns))
        self._attributor.attribute(time_slice, self._layers(gpu_slice))
        blocked = time_slice.clip(self._any_blocked.near(time_slice.start_ns, time_slice.end_ns))
        hiding = work.compute[blocked.covered_within(work.compute) > 0]
        self._exposed.append(blocked.without(hiding))

    def make(self, process_id: int) -> GpuSummary:
        host_track = self._host_track.make() if self._host_track else None
        links = (host_track.launches.ends, host_track.waits.starts) if host_track else ()
        timing = self._attributor.timing(self._ready, self._calls.end_ns, *links)
        if host_track:
            timing.pieces[:, tracks.IDLE_HOST_BOUND] = (
                0  # a replay has the host make the gaps again
            )
        track = RankTrack(
            process_id,
            None,
            self._first_pass.device,
            self._steps,
            timing,
            slice(0, len(self._calls)),
            self._blocked,
            self._ahead,
            host_track,
        )
        return GpuSummary(track, union(*self._exposed))

    def _layers(self, gpu_slice: GpuSlice) -> Iterator[Layer]:
        work, phases = gpu_slice.work, tracks.phase_layers(self._phases, TimeCategory.BUSY)
        middles = work.spans.starts + (work.spans.ends - work.spans.starts) // 2
        launched = work.launches.starts if self._first_pass.has_launches else middles
        categories = categories_at(launched, phases, TimeCategory.BUSY + tracks.OTHER)

        def by_phase(kind: Kind) -> Iterator[Layer]:
            for category in np.unique(categories[work.kinds == kind]):
                yield category, work.spans[(work.kinds == kind) & (categories == category)]

        yield from by_phase(Kind.COMPUTE)
        yield from gpu_slice.near(self._waits)
        yield from by_phase(Kind.COPY)
        gaps, launches = work.gaps
        held = Intervals(np.maximum(gaps.starts, launches.ends), gaps.ends)
        yield TimeCategory.IDLE_UNEXPLAINED, held[held.ends - held.starts > QUEUE_GAP_NS]
        yield TimeCategory.BUSY + tracks.OTHER, held[held.ends > held.starts]
        yield from gpu_slice.near(tracks.phase_layers(self._phases, TimeCategory.IDLE_HOST_BOUND))


def _queued_behind(calls: Calls) -> IntArray:
    """For each call, the one whose end let it start, or -1."""
    order = np.argsort(calls.end_ns)
    ahead = order[np.searchsorted(calls.end_ns[order], calls.start_ns, "right") - 1]
    gaps = calls.start_ns - calls.end_ns[ahead]
    is_queued = calls.on_gpu & (gaps >= 0) & (gaps < QUEUE_GAP_NS)
    return np.where(is_queued & (calls.start_ns[ahead] < calls.start_ns), ahead, -1)
