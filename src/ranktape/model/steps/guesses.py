"""Judges whether what repeats is a job's iteration. No steps are better than wrong ones."""

import re
from dataclasses import dataclass

import numpy as np

from ranktape.arrays.grouping import IntArray, as_arrays, spread
from ranktape.arrays.intervals import Intervals
from ranktape.store.run import Run
from ranktape.util.queries import load_query

MIN_REPEATS = 4  # fewer cannot be seen to be even
MOST_OF_THE_RECORDING = 0.5

_MOSTLY_BREAKS = 2.5  # the mean turn after the first two, in median turns
_SHORTEST_STEP_NS = 200_000  # a shorter turn is a few operators
# The loop's own kinds of work, wherever they run, are so much of the kernel time and of the
# operations. The rest is start-up.
_MIN_OWN_TIME, _MIN_OWN_OPERATIONS = 0.8, 2 / 3
_MIN_INSIDE = 1 / 3  # of the operations; a warm-up or a reference run may be as long as the loop
_MOST_MARKS_IN_A_TURN, _MOST_COUNTED = 8, 48
_MOST_LAYERS = 100
_FEW_TURNS, _LITTLE_REACH = 13, 0.05  # so few, in so little of the time, are a cold pass's layers
_ALIKE, _NEARLY_ALL = 0.1, 0.9  # stretches a turn apart differ by less; and so many do
_LONGER_LOOP_EXTENT = 1 / 3  # of the loop; what comes in each of two passes spans half of them
_UPDATES = re.compile(r"adam|sgd|rmsprop", re.I)  # in a kernel's name


@dataclass(frozen=True)
class Repeated:
    """A name that might mark a process's steps."""

    process_id: int
    source: str  # `range` or `kernel`
    name: str
    calls: int
    first_ns: int
    last_ns: int
    reach: float  # the share of the recording from its first call to its last
    is_step: bool  # the job said so to its profiler, as with `StepTraceAnnotation`

    @property
    def is_update(self) -> bool:
        """An optimizer's kernel comes after all layers, whatever else comes only now and then."""
        return self.source == "kernel" and bool(_UPDATES.search(self.name))


def are_even(lengths_ns: IntArray) -> bool:
    """Long breaks between turns show several loops, of which this is one."""
    if len(lengths_ns) > MIN_REPEATS and lengths_ns[2:].mean() > _MOSTLY_BREAKS * np.median(
        lengths_ns
    ):
        return False
    usual_ns = float(np.median(lengths_ns))
    return len(lengths_ns) >= MIN_REPEATS - 1 and spread(lengths_ns) < usual_ns / 4


def marks_in_a_turn(run: Run, mark: Repeated, starts_ns: IntArray) -> int:
    """A kernel may come several times in an iteration, which then has uneven counts between."""
    starts_ns = starts_ns[len(starts_ns) // 2 :][:_MOST_COUNTED]
    before = _kernels_before(run, mark, starts_ns)
    for count in range(1, min(_MOST_MARKS_IN_A_TURN, len(before) // 3) + 1):
        if any(_repeats(np.diff(own), count) for own in (before, starts_ns)):
            return count
    return 1


def _kernels_before(run: Run, mark: Repeated, times_ns: IntArray) -> IntArray:
    """How many kernels start between the first of those times and each."""
    query = f"""select start_ns from kernels where process_id = {mark.process_id}
        and start_ns between {times_ns[0]} and {times_ns[-1]} order by start_ns"""
    starts_ns: IntArray = as_arrays(run.sql(query).to_arrow())["start_ns"]
    return starts_ns.searchsorted(times_ns)


def _has_a_longer_beat(run: Run, mark: Repeated, ends_ns: IntArray) -> bool:
    """Every so many turns have other kernels, as the last layer's turn has the model's head."""
    counts = np.diff(_kernels_before(run, mark, ends_ns[-_MOST_LAYERS * MIN_REPEATS :]))
    spacings = np.diff(np.flatnonzero(counts != np.median(counts)))
    return len(spacings) > 1 and spacings.min() == spacings.max() >= MIN_REPEATS


def _repeats(sizes: IntArray, period: int) -> bool:
    is_alike = np.abs(sizes[period:] - sizes[:-period]) <= _ALIKE * sizes[period:]
    return bool(is_alike.mean() >= _NEARLY_ALL)


def is_iteration(run: Run, mark: Repeated, turns: Intervals) -> bool:
    """Whether the turns between the marks cover the GPU's work, and are no layers of a model."""
    bounds = {"owner": mark.process_id, "first_ns": mark.first_ns, "last_ns": mark.last_ns}
    query = load_query("model.steps", "work_around", on_host=mark.source == "range", **bounds)
    work = as_arrays(run.sql(query).to_arrow())
    if not work["computes"].any():
        return mark.reach > MOST_OF_THE_RECORDING
    if np.median(turns.ends - turns.starts) < _SHORTEST_STEP_NS or not _covers(work, mark):
        return False
    if mark.is_update:
        return True
    if mark.source == "kernel" and mark.calls < _FEW_TURNS and mark.reach < _LITTLE_REACH:
        return False
    if _holds_two_turns(work, mark):
        return False
    if _is_in_a_longer_loop(work, mark) or _is_layer(run, work, mark):
        return False
    return mark.source != "kernel" or not _has_a_longer_beat(run, mark, turns.ends)


def loop_start_ns(run: Run, mark: Repeated, turn_ns: int) -> int | None:
    """The start of a range that holds the whole loop, and no more than one turn before its mark."""
    query = f"""select max(start_ns) from ranges
        where process_id = {mark.process_id} and kind in ('nvtx', 'annotation')
            and start_ns between {mark.first_ns - turn_ns} and {mark.first_ns}
            and end_ns >= {mark.last_ns}"""
    [(start_ns,)] = run.sql(query)
    return None if start_ns is None else int(start_ns)


def _covers(work: dict[str, IntArray], mark: Repeated) -> bool:
    calls, is_own = work["before"] + work["inside"] + work["after"], _is_in_most_turns(work, mark)
    kernel_ns = work["total_ns"] * work["computes"]
    return bool(
        kernel_ns[is_own].sum() >= _MIN_OWN_TIME * kernel_ns.sum()
        and calls[is_own].sum() >= _MIN_OWN_OPERATIONS * calls.sum()
        and work["inside"].sum() >= _MIN_INSIDE * calls.sum()
    )


def _is_in_most_turns(work: dict[str, IntArray], mark: Repeated) -> np.ndarray:
    return 2 * work["inside"] >= mark.calls - 1


def _holds_two_turns(work: dict[str, IntArray], mark: Repeated) -> bool:
    """Far more kernels come twice in a turn than once, as where a solver alternates directions."""
    calls = (work["before"] + work["inside"] + work["after"])[work["computes"]]
    once, twice = (np.count_nonzero(abs(calls - times * mark.calls) <= 1) for times in (1, 2))
    return mark.source == "kernel" and bool(twice > once)


def _is_in_a_longer_loop(work: dict[str, IntArray], mark: Repeated) -> bool:
    """A kernel that comes back only after many turns, as an embedding does after all layers."""
    is_rare = work["computes"] & (work["inside"] > 0) & ~_is_in_most_turns(work, mark)
    comes_back = work["extent_ns"] > _LONGER_LOOP_EXTENT * (mark.last_ns - mark.first_ns)
    return bool(
        (is_rare & comes_back & (work["before"] + work["inside"] + work["after"] > 1)).any()
    )


def _is_layer(run: Run, work: dict[str, IntArray], mark: Repeated) -> bool:
    """Ranges may name the layers. Otherwise it takes two signs, since a true loop may show one."""
    [(syncs, passes)] = run.sql(load_query("model.steps", "loop_signs", owner=mark.process_id))
    if passes and mark.calls > passes + 1:
        return True
    attentions = work["inside"][work["is_attention"]].max(initial=0)
    has_one_attention = 0 < attentions < 2 * (mark.calls - 1)
    has_head = (work["computes"] & (work["before"] + work["inside"] == 0)).any()
    never_waits = 2 * syncs < mark.calls
    return sum(map(bool, (has_one_attention, has_head, never_waits))) >= 2
