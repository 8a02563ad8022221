"""The tracks of ranks that use no GPU."""

from dataclasses import dataclass, field, replace

import numpy as np

from ranktape.arrays.grouping import IntArray
from ranktape.arrays.intervals import NOTHING, Intervals, union
from ranktape.model.breakdown import tracks
from ranktape.model.breakdown.attribution import TimeAttributor
from ranktape.model.breakdown.host_activity import SHORTEST_WAIT_NS
from ranktape.model.breakdown.tracks import RankTrack, TimeCategory
from ranktape.model.collectives.calls import POINT_TO_POINT, Calls
from ranktape.model.collectives.waits import MatchedCollectives
from ranktape.model.job_clock import JobClock
from ranktape.model.steps.steps import Steps
from ranktape.store.time_slices import ALL_TIME
from ranktape.util.times import NEVER

_LATEST_STAMP_NS = 30_000_000  # by which gloo may stamp a collective's end after waking the loop
_SCHEDULER_NS = 6_000_000  # how long a busy scheduler may take to run a thread whose wait is over
_OVERRIDING = 4  # so many of the marked phases outrank a wait


@dataclass(frozen=True)
class HostSummary:
    """What a loop's thread did, on its own clock."""

    phases: dict[str, Intervals]
    blocked: Intervals = NOTHING  # (calls,): the silence up to each call's end
    waking: Intervals = NOTHING  # the short silences after that
    # Longer silences just before a call's end, shortest first, and the index of each one's call.
    # One was the real wait if the last rank had come by its end, which only the match can tell.
    early_waits: Intervals = NOTHING
    early_calls: IntArray = field(default_factory=lambda: NOTHING.starts)


def summarise_host(phases: dict[str, Intervals], calls: Calls, activity: Intervals) -> HostSummary:
    if not len(calls):
        return HostSummary(phases)
    silences = Intervals(np.append(-1, activity.ends), np.append(activity.starts, NEVER))
    places = np.searchsorted(silences.starts, calls.end_ns) - 1
    around, ends = silences[places], calls.end_ns
    is_silent = around.ends >= ends
    starts = np.where(is_silent, around.starts.clip(calls.start_ns), ends)
    starts = np.where(calls.enqueued_ns >= ends, calls.start_ns, starts)
    waking = Intervals(ends, around.ends)[is_silent & (around.ends - ends < _SCHEDULER_NS)]

    # gloo wakes the loop before it stamps the end, and may then lose its slice to the loop.
    order = np.argsort(ends)
    unexplained = silences[np.setdiff1d(np.arange(1, len(silences) - 1), places[is_silent])]
    owners = order[np.searchsorted(ends[order], unexplained.ends).clip(max=len(ends) - 1)]
    woken = Intervals(unexplained.starts.clip(calls.start_ns[owners]), unexplained.ends)
    lengths, lateness = woken.ends - woken.starts, ends[owners] - woken.ends
    fits = (lateness >= 0) & (lateness < _LATEST_STAMP_NS)
    fits &= lengths > np.maximum((ends - starts)[owners], 4 * SHORTEST_WAIT_NS)
    fits &= ~calls.are(POINT_TO_POINT)[owners]  # the loop itself stamps those
    chosen = np.flatnonzero(fits)[np.argsort(lengths[fits])]
    return HostSummary(phases, Intervals(starts, ends), waking, woken[chosen], owners[chosen])


def host_track(
    process_id: int, summary: HostSummary, steps: Steps, clock: JobClock, own: MatchedCollectives
) -> RankTrack:
    """`steps` and the process's `own` calls are on the job's clock."""
    calls, blocked, early = (
        own.calls,
        clock.spans(summary.blocked),
        clock.spans(summary.early_waits),
    )
    was_wait = own.latest_ns[summary.early_calls] <= early.ends
    blocked.starts[summary.early_calls[was_wait]] = early.starts[was_wait]  # the longest wins
    blocked.ends[summary.early_calls[was_wait]] = early.ends[was_wait]

    phases = {phase: clock.spans(spans) for phase, spans in summary.phases.items()}
    marked = tracks.phase_layers(phases, TimeCategory.BUSY)
    calling = union(Intervals(calls.start_ns, calls.enqueued_ns), clock.spans(summary.waking))
    standing = list(tracks.blocked_layers(own, blocked))
    # A wait within a checkpoint or an evaluation is another rank's time, not this one's.
    waiting = dict(standing)[TimeCategory.WAITING]
    paused = union(*(phases[pause] for pause in tracks.PAUSES))
    layers = [
        (TimeCategory.WAITING, paused.within(waiting)),
        *marked[:_OVERRIDING],
        *standing,
        (TimeCategory.IN_CALL, calling),
        *marked[_OVERRIDING:],
    ]
    attributor = TimeAttributor(steps.spans, steps, TimeCategory.BUSY + tracks.OTHER)
    attributor.cut(calls.start_ns, blocked.ends)
    attributor.attribute(ALL_TIME, layers)
    timing = attributor.timing(calls.start_ns, blocked.ends)
    count = len(calls)
    track = RankTrack(
        process_id, None, None, steps, timing, slice(0, count), blocked, np.full(count, -1)
    )
    if steps.capabilities.has_phases:
        return track
    in_script = steps.spans.merged().without(union(*phases.values()))
    return replace(track, asleep=phases["asleep"].without(phases["data"]), in_script=in_script)
