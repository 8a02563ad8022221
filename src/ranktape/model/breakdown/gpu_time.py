"""Where a GPU's time goes. docs/development/analysis.md compares the definitions with HTA's."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ranktape.arrays.grouping import IntArray
from ranktape.arrays.intervals import union
from ranktape.model.breakdown.gpu_first_pass import GpuFirstPass
from ranktape.model.breakdown.gpu_idle import IdleBreakdown
from ranktape.model.breakdown.gpu_slices import GpuSlice
from ranktape.model.breakdown.gpu_work import QUEUE_GAP_NS, Kind


@dataclass(frozen=True)
class GpuTime:
    process_id: int
    device: int
    whole: dict[str, Any]  # from its first work to its last
    steps: dict[str, Any]  # a column of each
    idle_gaps: IdleBreakdown


class GpuTimeCounter:
    """Sums each slice's share of the first pass's windows."""

    def __init__(self, first_pass: GpuFirstPass) -> None:
        self._first_pass = first_pass
        self._sums: dict[str, IntArray] = {}

    def add(self, gpu_slice: GpuSlice) -> None:
        for name, column in (self._times(gpu_slice) | self._launches(gpu_slice)).items():
            self._sums[name] = self._sums.get(name, 0) + column

    def result(self, process_id: int, numbers: IntArray, idle_gaps: IdleBreakdown) -> GpuTime:
        windows = self._first_pass.windows
        columns: dict[str, Any] = {"start_ns": windows.starts, "end_ns": windows.ends, **self._sums}
        columns["peak_memory_bytes"] = np.full(len(windows), np.nan)  # see gpu_memory.py
        whole = {name: it[:1] for name, it in columns.items()}
        steps = {name: it[1:] for name, it in columns.items()}
        return GpuTime(
            process_id, self._first_pass.device, whole, steps | {"step": numbers}, idle_gaps
        )

    def _times(self, gpu_slice: GpuSlice) -> dict[str, IntArray]:
        work, windows = gpu_slice.work, gpu_slice.time_slice.clip(self._first_pass.windows)
        communication = work.of(Kind.COMMUNICATION).merged()
        computing, communicating = (
            spans.covered_within(windows) for spans in (work.compute, communication)
        )
        in_kernels = union(work.compute, communication).covered_within(windows)
        gaps, launches = work.gaps
        was_launched = launches.starts <= gaps.starts
        is_short = gaps.ends - gaps.starts < QUEUE_GAP_NS
        between_kernels, other = (
            gaps[was_launched & it].covered_within(windows) for it in (is_short, ~is_short)
        )
        busy = work.busy.covered_within(windows)
        idle = windows.ends - windows.starts - busy
        return {
            "compute_ns": computing,
            "communication_ns": communicating,
            "overlap_ns": computing + communicating - in_kernels,
            "copy_ns": work.of(Kind.COPY).merged().covered_within(windows),
            "bare_copy_ns": busy - in_kernels,
            "idle_ns": idle,
            "idle_host_ns": idle - between_kernels - other,
            "idle_between_kernels_ns": between_kernels,
            "idle_other_ns": other,
        }

    def _launches(self, gpu_slice: GpuSlice) -> dict[str, IntArray]:
        work, windows = gpu_slice.work[gpu_slice.own], self._first_pass.windows
        launched = work.spans.starts[work.has_launch]
        delays = (launched - work.launches.ends[work.has_launch]).clip(min=0)
        so_far = np.append(0, np.cumsum(delays))
        firsts = np.searchsorted(launched, windows.starts)
        lasts = np.searchsorted(launched, windows.ends + (windows.ends == self._first_pass.end_ns))
        return {"launches": lasts - firsts, "launch_delay_ns": so_far[lasts] - so_far[firsts]}
