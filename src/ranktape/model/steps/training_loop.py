"""Finds steps from PyTorch's optimizer, backward and forward. docs/slow.md gives the rules."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from ranktape.arrays.columns import replace_column
from ranktape.arrays.grouping import IntArray
from ranktape.arrays.intervals import NOTHING, Intervals, Stretch, Times, union
from ranktape.model.steps.steps import NO_STEPS, step_rows
from ranktape.util.times import NEVER

_MIN_FOR_A_HABIT = 3


@dataclass(frozen=True)
class _Loop:
    """The finished ranges of the thread that runs the loop, each in order of start."""

    fetches: Intervals
    forwards: Intervals  # outermost module calls
    without_grad: NDArray[np.bool_]  # for each forward
    evaluating: NDArray[np.bool_]
    compiled: Intervals
    backwards: Intervals
    updates: Intervals  # outermost optimizer steps
    optimizers: list[str]  # for each update: its optimizer, or the framework that counts them
    continues: NDArray[np.bool_]  # for each update, whether it is in the step of the one before

    @property
    def training(self) -> Intervals:
        return union(self.forwards[~self.without_grad], self.backwards)

    @property
    def work(self) -> Intervals:
        return union(self.fetches, self.forwards, self.compiled, self.backwards)


def of_kinds(rows: pa.Table, *kinds: str) -> pa.Table:
    return rows.filter(pc.is_in(rows["kind"], pa.array(kinds)))


def intervals_of(rows: pa.Table) -> Intervals:
    return Intervals(rows["start_ns"].to_numpy(), rows["end_ns"].to_numpy())


def _is_continued(updates: pa.Table) -> NDArray[np.bool_]:
    is_continued: NDArray[np.bool_] = (
        pc.equal(updates["category_name"], "continued").fill_null(False).to_numpy()
    )
    return is_continued


def _next_start(intervals: Intervals, times: Times) -> Times:
    return np.append(intervals.starts, NEVER)[np.searchsorted(intervals.starts, times)]


def _read_loop(rows: pa.Table) -> _Loop:
    fetches = intervals_of(of_kinds(rows, "data")).merged()
    backwards = intervals_of(of_kinds(rows, "backward")).merged()
    # Transforms in a loader and recomputation in backward are module calls too.
    modules = of_kinds(rows, "module")
    modules = modules.filter(union(fetches, backwards).covered_within(intervals_of(modules)) == 0)
    # A scaler's step holds its optimizer's, as a wrapping optimizer's does.
    updates = of_kinds(rows, "optimizer")
    ends = updates["end_ns"].to_numpy()
    updates = updates.filter(ends > np.concatenate(([0], np.maximum.accumulate(ends)))[:-1])
    return _Loop(
        fetches,
        intervals_of(modules),
        pc.is_valid(modules["category_name"]).to_numpy(),
        pc.equal(modules["category_name"], "evaluation").fill_null(False).to_numpy(),
        intervals_of(of_kinds(rows, "op")).merged(),
        backwards,
        intervals_of(updates),
        pc.coalesce(updates["domain"], updates["detail"]).to_pylist(),
        _is_continued(updates),
    )


def _ends_by_optimizer(loop: _Loop) -> Times:
    """Groups updates into steps. Two optimizers that take turns, as a GAN's do, share a step."""
    firsts = np.flatnonzero(~loop.continues)
    lasts = np.append(firsts[1:], len(loop.updates))[: len(firsts)] - 1
    updates = Intervals(loop.updates.starts[firsts], loop.updates.ends[lasts])
    optimizers = [loop.optimizers[first] for first in firsts]
    if len(set(optimizers)) <= 1:
        return updates.ends
    follows_work = (_next_start(loop.work, updates.ends[:-1]) < updates.starts[1:]).tolist()
    follows_fetch = (_next_start(loop.fetches, updates.ends[:-1]) < updates.starts[1:]).tolist()
    never = len(optimizers)
    next_turn = [never] * never
    upcoming: dict[str, int] = {}
    for index in reversed(range(never)):
        next_turn[index] = upcoming.get(optimizers[index], never)
        upcoming[optimizers[index]] = index

    ends_step = np.ones(never, bool)
    leader, in_step, partners = 0, {optimizers[0]}, set()
    for index, optimizer in enumerate(optimizers[1:], 1):
        pair = optimizers[leader], optimizer
        takes_turns = next_turn[leader] < next_turn[index] or pair in partners
        joins = not follows_work[index - 1] or (takes_turns and not follows_fetch[index - 1])
        if joins and optimizer not in in_step:
            ends_step[index - 1] = False
            in_step.add(optimizer)
            partners.add(pair)
        else:
            leader, in_step = index, {optimizer}
    return updates.ends[ends_step]


def _ends_by_fetch(loop: _Loop) -> Times:
    """A batch ends with its last forward; a fetch that found the loader empty is no batch."""
    calls = union(loop.forwards, loop.compiled)
    batch_of_call = np.searchsorted(loop.fetches.starts, calls.starts)
    is_last = np.diff(batch_of_call, append=-1) != 0
    return calls[is_last & (batch_of_call > 0)].ends


def _step_ends(loop: _Loop) -> tuple[str, Times]:
    if not loop.continues.all():
        return "optimizer", _ends_by_optimizer(loop)
    # One pass alone may be a first step that never finished, so these need two.
    for source, ends in (
        ("backward", loop.backwards.ends),
        ("data", _ends_by_fetch(loop)),
        ("forward", union(loop.forwards, loop.compiled).ends),
    ):
        if len(ends) > 1:
            return source, ends
    return "", NOTHING.ends


def _step_starts(loop: _Loop, ends: Times, trains: bool) -> Times:
    """A step starts where the last one ended, or after the evaluation that followed that one."""
    activity = union(loop.work, loop.updates)
    starts = np.concatenate((activity.starts[:1], ends[:-1]))
    if not trains:
        return starts
    training = union(loop.training, loop.updates)
    if len(loop.fetches):  # then a batch that nothing was learnt from is an evaluation
        next_fetch = _next_start(loop.fetches, loop.forwards.ends)
        evaluating = loop.without_grad & (next_fetch < _next_start(training, loop.forwards.ends))
    else:
        evaluating = loop.evaluating
    evaluated = loop.forwards.ends[evaluating & (loop.forwards.ends < ends[-1])]
    steps = np.searchsorted(ends, evaluated)
    leads_step = evaluated <= _next_start(training, starts[steps])
    # What precedes every step is part of it, as a teacher's pass on a batch of its own is.
    if len(np.unique(steps[leads_step & (steps > 0)])) == len(ends) - 1 >= _MIN_FOR_A_HABIT:
        return starts
    resumed = np.minimum(_next_start(activity, evaluated), ends[steps])
    np.maximum.at(starts, steps[leads_step], resumed[leads_step])
    return starts


def _without_evaluations(rows: pa.Table, evaluations: Intervals) -> pa.Table:
    """What a framework marks as an evaluation is no part of training, whatever it does."""
    starts = rows["start_ns"].to_numpy()
    is_inside = evaluations.covered_within(Intervals(starts, starts + 1)) > 0
    return rows.filter(~is_inside)


def _after_evaluations(steps: Intervals, evaluations: Intervals, loop: _Loop) -> Intervals:
    """An evaluation that comes before a step's training is between the steps."""
    evaluated = evaluations.ends[evaluations.ends < steps.ends[-1]]
    places, starts = np.searchsorted(steps.ends, evaluated), steps.starts.copy()
    leads_step = evaluated <= _next_start(union(loop.training, loop.updates), starts[places])
    np.maximum.at(starts, places[leads_step], evaluated[leads_step])
    return Intervals(starts, steps.ends)


def _loop_thread(rows: pa.Table) -> int | None:
    for kind in ("optimizer", "backward", "module", "op"):
        tids, counts = np.unique(of_kinds(rows, kind)["tid"].to_numpy(), return_counts=True)
        if len(tids):
            return int(tids[counts.argmax()])
    return None


def steps_from_loop(rows: pa.Table, windows: list[Stretch]) -> pa.Table:
    """`rows` are one process's loop ranges, in order of start. No step spans two windows."""
    if not windows:
        return _numbered_by_job(_steps_in(rows), rows)
    starts, found, count = rows["start_ns"].to_numpy(), [NO_STEPS], 0
    for window in windows:
        own = rows[slice(*np.searchsorted(starts, [window.start_ns, window.end_ns]))]
        steps = _steps_in(own)
        if window.whole_after_ns is None:
            steps = steps.slice(1)
        else:
            steps = steps.filter(pc.greater(steps["end_ns"], window.whole_after_ns))
        numbers = _recorded_numbers(steps, own)
        if numbers is None:
            numbers = np.arange(count, count + steps.num_rows)
        found.append(replace_column(steps, "step", pa.array(numbers)))
        count += steps.num_rows
    return pa.concat_tables(found)


def _recorded_numbers(steps: pa.Table, rows: pa.Table) -> IntArray | None:
    """The range of a step's first update has the step's number, as the process counted it."""
    if "seq" not in rows.column_names:
        return None
    updates = of_kinds(rows, "optimizer")
    updates = updates.filter(~_is_continued(updates)).select(["start_ns", "seq"]).drop_null()
    if not updates.num_rows:
        return None
    leading = np.searchsorted(updates["start_ns"].to_numpy(), steps["start_ns"].to_numpy())
    numbers: IntArray = updates["seq"].to_numpy()[leading.clip(max=updates.num_rows - 1)]
    return numbers


def _numbered_by_job(steps: pa.Table, rows: pa.Table) -> pa.Table:
    """A framework numbers each step. A plain loop counts on from its first, which may resume."""
    numbers = _recorded_numbers(steps, rows)
    if numbers is None or not steps.num_rows:
        return steps
    is_by_framework = pc.any(pc.is_valid(of_kinds(rows, "optimizer")["domain"])).as_py()
    if not is_by_framework or (np.diff(numbers) <= 0).any():
        numbers = numbers[0] + np.arange(steps.num_rows)
    return replace_column(steps, "step", pa.array(numbers))


def _steps_in(rows: pa.Table) -> pa.Table:
    rows = rows.filter(pc.is_valid(rows["end_ns"]))
    tid = _loop_thread(rows)
    if tid is None:
        return NO_STEPS
    rows = rows.filter(pc.equal(rows["tid"], tid))
    evaluations = intervals_of(of_kinds(rows, "evaluation")).merged()
    training = _without_evaluations(rows, evaluations)
    # In a process that only evaluates, that is the work which has steps.
    is_training = of_kinds(training, "optimizer").num_rows > 0
    loop = _read_loop(training if is_training else rows)
    source, ends = _step_ends(loop)
    if not source:
        return NO_STEPS
    spans = Intervals(_step_starts(loop, ends, source in ("optimizer", "backward")), ends)
    if is_training:
        spans = _after_evaluations(spans, evaluations, loop)
    owner = rows["process_id"][0].as_py()
    return step_rows(owner, tid, "step", source, np.arange(len(spans)), spans)
