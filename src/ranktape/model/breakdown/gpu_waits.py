"""Joins a GPU's summary to the job: its clock, and which of its blocked time was waiting."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ranktape.arrays.intervals import Intervals
from ranktape.arrays.layers import attribute_time, cuts_of
from ranktape.model.breakdown.gpu_time import GpuTime
from ranktape.model.breakdown.tracks import (
    CATEGORIES,
    FIXED,
    HostTrack,
    RankTrack,
    TimeCategory,
    TrackTimes,
    blocked_layers,
)
from ranktape.model.collectives.waits import MatchedCollectives
from ranktape.model.job_clock import JobClock
from ranktape.model.steps.steps import Steps
from ranktape.util.times import NEVER


@dataclass(frozen=True)
class GpuSummary:
    """What one GPU did, on its process's clock."""

    track: RankTrack  # all its blocked time counts as TRANSFER
    exposed: Intervals  # that time, merged: when a call blocked it and no kernel computed


def gpu_track(
    summary: GpuSummary, steps: Steps, clock: JobClock, own: MatchedCollectives
) -> RankTrack:
    """`steps` and the process's `own` calls are on the job's clock."""
    track, host = summary.track, summary.track.host_track
    timing, blocked = _moved(track.timing, clock), clock.spans(track.blocked)
    if len(blocked):
        _split_blocked(timing, steps, clock.spans(summary.exposed), blocked, own)
    if host:
        launches, waits = clock.spans(host.launches), clock.spans(host.waits)
        host = HostTrack(_moved(host.timing, clock), launches, waits)
    return replace(track, marked=steps, timing=timing, blocked=blocked, host_track=host)


def _split_blocked(
    timing: TrackTimes,
    steps: Steps,
    exposed: Intervals,
    blocked: Intervals,
    own: MatchedCollectives,
) -> None:
    hidden = Intervals(np.append(-NEVER, exposed.ends), np.append(exposed.starts, NEVER))
    layers = [(TimeCategory.BUSY, hidden), *blocked_layers(own, blocked)]
    cuts = cuts_of(timing.steps.starts, timing.steps.ends, timing.cuts)
    between = attribute_time(cuts, layers, TimeCategory.BUSY, CATEGORIES)
    split = between[:, TimeCategory.WAITING : TimeCategory.PAUSE]
    so_far = np.vstack((np.zeros(split.shape[1]), np.cumsum(split, axis=0)))
    at_starts, at_ends, at_cuts = (
        so_far[cuts.searchsorted(times)]
        for times in (timing.steps.starts, timing.steps.ends, timing.cuts)
    )
    gaps = (at_starts - np.roll(at_ends, 1, axis=0)) * ~steps.follows_break[:, None]
    for times, found in ((timing.times, at_ends - at_starts), (timing.before, gaps)):
        times[:, TimeCategory.TRANSFER] = 0
        times[:, TimeCategory.WAITING : TimeCategory.PAUSE] += found
    timing.pieces[:, FIXED] += np.diff(at_cuts[:, TimeCategory.IN_CALL - TimeCategory.WAITING])


def _moved(timing: TrackTimes, clock: JobClock) -> TrackTimes:
    times, before, pieces = (
        durations * np.float32(clock.rate)
        for durations in (timing.times, timing.before, timing.pieces)
    )
    cuts, calls = clock.times(timing.cuts), clock.times(timing.calls)
    return TrackTimes(clock.spans(timing.steps), times, before, cuts, pieces, calls)


def moved_gpu_time(gpu: GpuTime, clock: JobClock) -> GpuTime:
    def moved(columns: dict[str, Any]) -> dict[str, Any]:
        durations = {
            name: np.rint(column * clock.rate).astype(np.int64)
            for name, column in columns.items()
            if name.endswith("_ns") and clock.drift_ppm
        }
        bounds = {name: clock.times(columns[name]) for name in {"start_ns", "end_ns"} & {*columns}}
        return columns | durations | bounds

    idle = replace(
        gpu.idle_gaps,
        whole=moved(gpu.idle_gaps.whole),
        steps=moved(gpu.idle_gaps.steps),
        long_gaps=clock.spans(gpu.idle_gaps.long_gaps),
    )
    return replace(gpu, whole=moved(gpu.whole), steps=moved(gpu.steps), idle_gaps=idle)
