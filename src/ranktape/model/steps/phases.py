"""Which phase a host was in, at any time."""

from collections.abc import Iterable

import numpy as np

from ranktape.arrays.grouping import BoolArray, IntArray, QueryFn, as_arrays, groups_of, runs_of
from ranktape.arrays.intervals import NOTHING, Intervals, union
from ranktape.model.steps.unmarked_phases import Launches, before_updates
from ranktape.store.time_slices import ALL_TIME, TimeSlice
from ranktape.util.queries import load_query

# Where two overlap, the earlier one here gets the time.
MARKED = (
    *("checkpoint", "evaluation", "gc", "data"),
    *("backward", "forward", "optimizer", "compiled", "autograd", "zero_grad", "operator"),
    *("graph_data", "asleep", "call"),  # within a call of TensorFlow's or JAX's
)
_COUNTS_AS = {
    "compiled": "forward",
    "operator": "forward",
    "autograd": "backward",
    "zero_grad": "other",
    "graph_data": "data",
    "asleep": "other",
    "call": "other",
}
_ON_ANY_THREAD = ("gc", "backward", "graph_data", "asleep", "call")
_ANY_THREAD = -1  # as in phase_ranges.sql
_NOT_FORWARD = ("data", "backward", "optimizer", "checkpoint")
_PHASE_GAP_NS = 1_000_000
_MIN_EVALUATED = 3  # at the end of an epoch, a loader is called twice more

_COLUMNS = ("tid", "phase", "start_ns", "end_ns")

PhaseRanges = dict[str, IntArray]  # those columns; `phase` is an index into MARKED


def phase_query(condition: str) -> str:
    return load_query("model.steps", "phase_ranges", condition=condition, phases=list(MARKED))


def read_phase_ranges(ask: QueryFn, condition: str) -> dict[int, PhaseRanges]:
    return by_process(as_arrays(ask(phase_query(condition))))


def by_process(rows: dict[str, IntArray]) -> dict[int, dict[str, IntArray]]:
    """`rows` are in order of process."""
    return {
        int(rows["process_id"][run.start]): {name: column[run] for name, column in rows.items()}
        for run in runs_of(rows["process_id"])
    }


def host_phases(
    slices: Iterable[tuple[PhaseRanges | None, TimeSlice]],
    tid: int | None,
    steps: Intervals,
    seeks_unmarked: bool = False,
    launches: Launches | None = None,
) -> dict[str, Intervals]:
    """Each slice has the ranges that reach into its time. The thread `tid` runs the loop.

    With `seeks_unmarked`, a backward pass or an update that no range shows is sought in other ways.
    """
    parts = [_compacted(_marked(ranges, tid, steps), time) for ranges, time in slices]
    phases = {phase: union(*(part[phase] for part in parts)) for phase in MARKED}
    if seeks_unmarked and launches and not len(phases["optimizer"]):
        phases["optimizer"] = launches.by_optimizer().merged(_PHASE_GAP_NS)
    if seeks_unmarked and not len(phases["backward"]):
        phases["backward"] = (launches and launches.by_autograd()) or _after_forward(phases)
    return _completed(phases, steps)


def _after_forward(phases: dict[str, Intervals]) -> Intervals:
    pauses = union(*(phases[phase] for phase in ("data", "checkpoint", "evaluation")))
    forward = union(phases["forward"], phases["compiled"])
    return before_updates(forward or _passes(phases), phases["optimizer"], pauses)


def compact_ranges(ranges: PhaseRanges) -> PhaseRanges:
    """The same phases in a few rows for each step, before the steps or their thread are known."""
    many = [MARKED.index("operator"), MARKED.index("backward")]
    few = {name: ranges[name][~np.isin(ranges["phase"], many)] for name in _COLUMNS}
    parts = [list(few.values())]
    for rows in groups_of(ranges["tid"]):
        own = {name: ranges[name][rows] for name in _COLUMNS}
        phases = _compacted(_marked(own, None, NOTHING), ALL_TIME)
        for index in many:
            spans = phases[MARKED[index]]
            alike = (np.full(len(spans), value) for value in (own["tid"][0], index))
            parts.append([*alike, spans.starts, spans.ends])
    return dict(zip(_COLUMNS, map(np.concatenate, zip(*parts, strict=True)), strict=True))


def _marked(ranges: PhaseRanges | None, tid: int | None, steps: Intervals) -> dict[str, Intervals]:
    phases, ends = dict.fromkeys(MARKED, NOTHING), steps.ends
    if ranges is None:
        return phases
    every = Intervals(ranges["start_ns"], ranges["end_ns"])
    for index, phase in enumerate(MARKED):
        is_own = ranges["phase"] == index
        if tid is not None and phase not in _ON_ANY_THREAD:
            is_own &= (ranges["tid"] == tid) | (ranges["tid"] == _ANY_THREAD)
        own = every[is_own]
        # What holds several steps is no phase of one, whatever it is called.
        own = own[np.searchsorted(ends, own.ends) - np.searchsorted(ends, own.starts, "right") < 2]
        phases[phase] = own.merged()
    return phases


def _compacted(phases: dict[str, Intervals], time: TimeSlice) -> dict[str, Intervals]:
    """Joins operators, and autograd's nodes, wherever no moment's phase changes by it."""

    def is_inside(own: Intervals) -> BoolArray:
        return (own.starts > time.start_ns) & (own.ends < time.end_ns)

    def bridged(own: Intervals, obstacles: Intervals) -> Intervals:
        inner = own[is_inside(own)]
        gaps = Intervals(inner.ends[:-1], inner.starts[1:])
        is_short = gaps.ends - gaps.starts <= _PHASE_GAP_NS
        return union(own, gaps[is_short & (obstacles.covered_within(gaps) == 0)])

    others, operators = union(*(phases[it] for it in _NOT_FORWARD)), phases["operator"]
    operators = operators[(others.covered_within(operators) == 0) | ~is_inside(operators)]
    rivals = (phases[it] for it in ("data", "forward", "optimizer", "compiled"))
    backward = bridged(phases["backward"], union(operators, *rivals))
    return {**phases, "operator": bridged(operators, others), "backward": backward}


def _completed(phases: dict[str, Intervals], steps: Intervals) -> dict[str, Intervals]:
    if not any(map(len, phases.values())):
        return phases
    if len(phases["call"]):
        return _around_calls(phases)
    phases["optimizer"] = _after_closures(
        phases["optimizer"], union(phases["forward"], phases["backward"])
    )
    for phase in ("backward", "forward"):
        phases[phase] = _without_updates(phases[phase], phases["optimizer"])
    phases["autograd"] = phases["backward"].merged(_PHASE_GAP_NS)
    phases["operator"] = NOTHING if len(phases["forward"]) else _passes(phases)
    phases["evaluation"] = union(phases["evaluation"], _extra_batches(phases, steps))
    return phases


def _around_calls(phases: dict[str, Intervals]) -> dict[str, Intervals]:
    """What the loop does while JAX runs an earlier step holds nothing up."""
    calls, inside = phases["call"], phases["graph_data"]
    outside = {name: phases[name].without(calls) for name in ("checkpoint", "gc", "data")}
    outside["data"] = union(outside["data"], inside.within(calls))
    kept = {name: phases[name] for name in ("evaluation", "asleep", "call")}
    return dict.fromkeys(MARKED, NOTHING) | kept | outside


def _after_closures(updates: Intervals, passes: Intervals) -> Intervals:
    """An optimizer that runs the passes itself, in a closure, has only the time after the last."""
    if not len(passes):
        return updates
    last = passes[np.searchsorted(passes.ends, updates.ends, "right") - 1]
    is_inside = (last.starts >= updates.starts) & (last.ends <= updates.ends)
    return Intervals(np.where(is_inside, last.ends, updates.starts), updates.ends)


def _without_updates(passes: Intervals, updates: Intervals) -> Intervals:
    """A range that is named after a pass may hold the optimizer's step too."""
    inner = updates[passes.covered_within(updates) == updates.ends - updates.starts]
    return passes.without(inner) if len(inner) else passes


def _passes(phases: dict[str, Intervals]) -> Intervals:
    """Where nothing marks a forward pass, it is the operators between two other phases."""
    others = union(*(phases[it] for it in _NOT_FORWARD))
    operators = phases["operator"][others.covered_within(phases["operator"]) == 0]
    if not len(phases["backward"]) or not len(operators):
        return operators.merged(_PHASE_GAP_NS)
    is_first = np.diff(np.searchsorted(others.starts, operators.starts), prepend=-1) != 0
    return Intervals(operators.starts[is_first], operators.ends[np.roll(is_first, -1)])


def _extra_batches(phases: dict[str, Intervals], spans: Intervals) -> Intervals:
    """An evaluation that nothing marks, inside a step: batches beyond the usual number."""
    fetches, ends = phases["data"].starts, spans.ends
    firsts, lasts = np.searchsorted(fetches, spans.starts), np.searchsorted(fetches, ends)
    counts = lasts - firsts
    usual = int(np.median(counts)) if len(counts) else 0
    steps = np.flatnonzero(counts >= usual + _MIN_EVALUATED)
    if not usual or not len(steps):
        return NOTHING
    backwards, firsts = phases["backward"].starts, firsts[steps]
    learns = np.searchsorted(backwards, ends[steps]) > np.searchsorted(
        backwards, fetches[lasts[steps] - 1]
    )
    return Intervals(
        np.where(learns, fetches[firsts], fetches[firsts + usual]),
        np.where(learns, fetches[lasts[steps] - usual], ends[steps]),
    )


def unmarked_phases(phases: dict[str, Intervals]) -> frozenset[str]:
    marked = {counts_as(phase) for phase, spans in phases.items() if len(spans)}
    return frozenset(map(counts_as, MARKED)) - marked - {"other"}


def counts_as(marked: str) -> str:
    return _COUNTS_AS.get(marked, marked)
