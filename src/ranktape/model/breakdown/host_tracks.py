"""The lanes of ranks that use no GPU."""

from collections.abc import Iterator, Mapping

import numpy as np

from ranktape.arrays.grouping import IntArray, as_arrays, groups_of
from ranktape.arrays.intervals import NOTHING, Intervals, union
from ranktape.model.breakdown import tracks
from ranktape.model.breakdown.attribution import TimeAttributor
from ranktape.model.breakdown.time_slices import TimeSlice
from ranktape.model.breakdown.tracks import RankTrack, Steps, TimeCategory
from ranktape.model.collectives.calls import POINT_TO_POINT, Calls
from ranktape.model.collectives.waits import MatchedCollectives
from ranktape.store.run import Run
from ranktape.util.queries import load_query
from ranktape.util.times import NEVER

_SHORTEST_WAIT_NS = 50_000  # a shorter pause is Python at work
_LATEST_STAMP_NS = 30_000_000
_SCHEDULER_NS = 6_000_000  # how long a busy scheduler may take to run a thread whose wait is over
_OVERRIDING = 4  # so many of the marked phases outrank a wait


def read_activity(
    run: Run, steps: Mapping[int, Steps], called: Mapping[int, IntArray]
) -> dict[int, Intervals]:
    """When each loop that called collectives was seen to be at work. The ranges stream past."""
    if not called:
        return {}
    found: dict[int, list[Intervals]] = {it: [] for it in called}
    threads = ", ".join(f"({it}, {steps[it].tid or 0})" for it in called)
    query = load_query("model.breakdown", "activity", threads=threads)
    for batch in run.sql(query).arrow_batches(250_000):
        rows = as_arrays(batch)
        for own in groups_of(rows["process_id"]):
            owner, starts, ends = (
                rows["process_id"][own[0]],
                rows["start_ns"][own],
                rows["end_ns"][own],
            )
            makes_call = called[owner].searchsorted(starts) < called[owner].searchsorted(ends)
            is_work = rows["is_work"][own] & ~makes_call
            signs = np.concatenate((starts[~is_work], ends[~is_work]))
            work = Intervals(starts, ends)[is_work]
            found[owner].append(union(work, Intervals(signs, signs), bridging_ns=_SHORTEST_WAIT_NS))
    return {it: union(*parts, bridging_ns=_SHORTEST_WAIT_NS) for it, parts in found.items()}


def _blocked(calls: Calls, latest_ns: IntArray, activity: Intervals) -> tuple[Intervals, Intervals]:
    """For each call, the silence up to its end. Also the silence after that."""
    silences = Intervals(np.append(-1, activity.ends), np.append(activity.starts, NEVER))
    places = np.searchsorted(silences.starts, calls.end_ns) - 1
    around, ends = silences[places], calls.end_ns.copy()
    is_silent = around.ends >= ends
    starts = np.where(is_silent, around.starts.clip(calls.start_ns), ends)
    starts = np.where(calls.enqueued_ns >= ends, calls.start_ns, starts)
    waking = Intervals(ends, around.ends)[is_silent & (around.ends - ends < _SCHEDULER_NS)]

    # gloo wakes the loop before it stamps the end, and may then lose its core to the loop.
    order = np.argsort(ends)
    unexplained = silences[np.setdiff1d(np.arange(1, len(silences) - 1), places[is_silent])]
    owners = order[np.searchsorted(ends[order], unexplained.ends).clip(max=len(ends) - 1)]
    woken = Intervals(unexplained.starts.clip(calls.start_ns[owners]), unexplained.ends)
    lengths, lateness = woken.ends - woken.starts, ends[owners] - woken.ends
    fits = (latest_ns[owners] <= woken.ends) & (lateness >= 0) & (lateness < _LATEST_STAMP_NS)
    fits &= lengths > np.maximum((ends - starts)[owners], 4 * _SHORTEST_WAIT_NS)
    fits &= ~calls.are(POINT_TO_POINT)[owners]  # the loop itself stamps those
    chosen = np.flatnonzero(fits)[np.argsort(lengths[fits])]  # so that the longest is put last
    starts[owners[chosen]] = woken.starts[chosen]
    ends[owners[chosen]] = woken.ends[chosen]
    return Intervals(starts, ends), waking


def host_track(
    process_id: int,
    rank: int | None,
    steps: Steps,
    phases: dict[str, Intervals],
    matches: MatchedCollectives,
    calls: slice,
    activity: Intervals,
) -> RankTrack:
    own = matches.calls[calls]
    blocked, waking = (
        _blocked(own, matches.latest_ns[calls], activity) if len(own) else (NOTHING, NOTHING)
    )

    def layers() -> Iterator[tracks.Layer]:
        marked = tracks.phase_layers(phases, TimeCategory.BUSY)
        yield from marked[:_OVERRIDING]
        yield from tracks.blocked_layers(matches, calls, blocked)
        yield TimeCategory.IN_CALL, union(Intervals(own.start_ns, own.enqueued_ns), waking)
        yield from marked[_OVERRIDING:]

    attributor = TimeAttributor(steps.spans, steps, TimeCategory.BUSY + tracks.OTHER)
    attributor.cut(own.start_ns, blocked.ends)
    attributor.attribute(TimeSlice(), layers())
    timing = attributor.timing(own.start_ns, blocked.ends)
    return RankTrack(process_id, rank, None, steps, timing, calls, blocked, np.full(len(own), -1))
