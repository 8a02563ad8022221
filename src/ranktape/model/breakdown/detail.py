"""Bounds what a replay needs. In a large job, only the middle steps keep their cuts and pieces."""

from dataclasses import replace

from ranktape.arrays.grouping import BoolArray, IntArray
from ranktape.model.breakdown.tracks import HostTrack, RankTrack, TrackTimes

MAX_CUTS = 400_000
MIN_STEPS = 16

_CUTS_IN_A_STEP = 50  # beside those at its calls


def detailed_steps(steps: int, calls: int, ranks: int) -> int | None:
    """How many of one rank's steps keep their detail. None if all may."""
    cuts = (_CUTS_IN_A_STEP * steps + calls) * ranks
    return None if cuts <= MAX_CUTS else max(steps * MAX_CUTS // cuts, MIN_STEPS)


def with_detail_of(track: RankTrack, steps: int | None) -> RankTrack:
    if steps is None or len(track.steps) <= steps:
        return track
    first = (len(track.steps) - steps) // 2
    places = range(first, first + steps)
    timing, host_track = _trimmed(track.timing, places), track.host_track
    if host_track:
        host = _trimmed(host_track.timing, places)
        launches, waits = host_track.launches, host_track.waits
        host_track = HostTrack(
            host,
            launches[_holds(host, launches.starts) & _holds(timing, launches.ends)],
            waits[_holds(timing, waits.starts) & _holds(host, waits.ends)],
        )
    return replace(track, timing=timing, host_track=host_track, detailed=places)


def _trimmed(timing: TrackTimes, places: range) -> TrackTimes:
    bounds = timing.steps.starts[places[0]], timing.steps.ends[places[-1]]
    first, last = timing.cuts.searchsorted(bounds)
    # Copied, so that the rest is freed.
    return replace(
        timing, cuts=timing.cuts[first : last + 1].copy(), pieces=timing.pieces[first:last].copy()
    )


def _holds(timing: TrackTimes, times: IntArray) -> BoolArray:
    is_inside: BoolArray = (times >= timing.cuts[0]) & (times <= timing.cuts[-1])
    return is_inside
