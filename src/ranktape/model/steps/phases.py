"""Which phase a host was in, at any time."""

import itertools
from collections.abc import Iterable

import numpy as np

from ranktape.arrays.grouping import BoolArray, IntArray, QueryFn, as_arrays, runs_of
from ranktape.arrays.intervals import NOTHING, Intervals, union
from ranktape.store.pushdown import of_processes
from ranktape.util.queries import load_query
from ranktape.util.times import NEVER

# Where two overlap, the earlier one here gets the time.
MARKED = (
    *("checkpoint", "evaluation", "gc", "data"),
    *("backward", "forward", "optimizer", "compiled", "autograd", "operator"),
)
_ON_ANY_THREAD = ("gc", "backward")
_NOT_FORWARD = ("data", "backward", "optimizer", "checkpoint")
_PHASE_GAP_NS = 1_000_000
_MIN_EVALUATED = 3  # at the end of an epoch, a loader is called twice more

PhaseRanges = dict[str, IntArray]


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
    ranges: PhaseRanges | None, tid: int | None, steps: Intervals
) -> dict[str, Intervals]:
    """`tid` runs the loop."""
    return _completed(_marked(ranges, tid, steps), steps)


def host_phases_in_slices(
    slices: Iterable[tuple[PhaseRanges | None, int, int]], tid: int | None, steps: Intervals
) -> dict[str, Intervals]:
    """Each slice has the ranges that reach into a stretch of time, and then its bounds."""
    parts = [_compacted(_marked(ranges, tid, steps), *bounds) for ranges, *bounds in slices]
    return _completed({phase: union(*(part[phase] for part in parts)) for phase in MARKED}, steps)


def read_long_phases(
    ask: QueryFn, process_id: int, tid: int | None, steps: Intervals, slices: int
) -> dict[str, Intervals]:
    """Reads a process whose ranges are too many to hold, in so many equal stretches of its loop."""
    first, span = int(steps.starts[0]), int(steps.ends[-1] - steps.starts[0])
    bounds = [-NEVER, *(first + span * it // slices for it in range(1, slices)), NEVER]

    def read(start_ns: int, end_ns: int) -> tuple[PhaseRanges | None, int, int]:
        condition = f"{of_processes([process_id])} and end_ns >= {start_ns} and start_ns < {end_ns}"
        return read_phase_ranges(ask, condition).get(process_id), start_ns, end_ns

    return host_phases_in_slices(itertools.starmap(read, itertools.pairwise(bounds)), tid, steps)


def _marked(ranges: PhaseRanges | None, tid: int | None, steps: Intervals) -> dict[str, Intervals]:
    phases, ends = dict.fromkeys(MARKED, NOTHING), steps.ends
    if ranges is None:
        return phases
    every = Intervals(ranges["start_ns"], ranges["end_ns"])
    for index, phase in enumerate(MARKED):
        is_own = ranges["phase"] == index
        if tid is not None and phase not in _ON_ANY_THREAD:
            is_own &= ranges["tid"] == tid
        own = every[is_own]
        # What holds several steps is no phase of one, whatever it is called.
        own = own[np.searchsorted(ends, own.ends) - np.searchsorted(ends, own.starts, "right") < 2]
        phases[phase] = own.merged()
    return phases


def _compacted(phases: dict[str, Intervals], start_ns: int, end_ns: int) -> dict[str, Intervals]:
    """Joins operators, and autograd's nodes, wherever no moment's phase changes by it."""

    def is_inside(own: Intervals) -> BoolArray:
        return (own.starts > start_ns) & (own.ends < end_ns)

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
    phases["autograd"] = phases["backward"].merged(_PHASE_GAP_NS)
    phases["operator"] = NOTHING if len(phases["forward"]) else _passes(phases)
    phases["evaluation"] = union(phases["evaluation"], _extra_batches(phases, steps))
    return phases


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


def counts_as(marked: str) -> str:
    return {"compiled": "forward", "operator": "forward", "autograd": "backward"}.get(
        marked, marked
    )
