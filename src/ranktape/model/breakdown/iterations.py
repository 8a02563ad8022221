"""Gives generators and learners the same steps: the iterations that they share."""

from dataclasses import replace

import numpy as np

from ranktape.arrays.grouping import IntArray
from ranktape.arrays.intervals import Intervals
from ranktape.model.breakdown.tracks import RankTrack, TrackTimes

_MORE_STEPS = 1.5  # times as many as the other role has; fewer are a difference at the edges


def in_shared_iterations(tracks: list[RankTrack]) -> list[RankTrack]:
    """A role that takes several steps in each of the other's has them joined. Needs one clock."""
    generators = [track for track in tracks if track.marked.capabilities.generates]
    learners = [track for track in tracks if track.marked.source == "optimizer"]
    if not generators or not learners:
        return tracks
    generator, learner = generators[0], learners[0]

    def shared(track: RankTrack) -> RankTrack:
        source, count = track.marked.source, len(track.steps)
        if source == "optimizer" and count > _MORE_STEPS * len(generator.steps):
            places = generator.steps.starts[1:].searchsorted(track.steps.ends)
            return _joined(track, generator.marked.numbers[places])
        if track.marked.capabilities.generates and count > _MORE_STEPS * len(learner.steps):
            places = learner.steps.ends[:-1].searchsorted(track.steps.starts)
            return _joined(track, learner.marked.numbers[places])
        return track

    return list(map(shared, tracks))


def _joined(track: RankTrack, numbers: IntArray) -> RankTrack:
    """`numbers` has each step's iteration."""
    firsts = np.flatnonzero(np.diff(numbers, prepend=-1))
    lasts = np.append(firsts[1:], len(numbers)) - 1

    def spans(steps: Intervals) -> Intervals:
        return Intervals(steps.starts[firsts], steps.ends[lasts])

    def timing(own: TrackTimes) -> TrackTimes:
        times = np.add.reduceat(own.times + own.before, firsts) - own.before[firsts]
        return replace(own, steps=spans(own.steps), times=times, before=own.before[firsts])

    marked, host, detailed = track.marked, track.host_track, track.detailed
    if detailed:
        detailed = range(firsts.searchsorted(detailed.start), lasts.searchsorted(detailed.stop))
    return replace(
        track,
        marked=replace(marked.only(firsts), numbers=numbers[firsts], spans=spans(marked.spans)),
        timing=timing(track.timing),
        host_track=host and replace(host, timing=timing(host.timing)),
        detailed=detailed,
    )
