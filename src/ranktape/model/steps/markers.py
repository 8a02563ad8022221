"""Finds steps where no optimizer was watched: by a range's name, or by what repeats."""

import difflib
import itertools
import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa

from ranktape.arrays.grouping import IntArray, as_arrays, runs_of
from ranktape.arrays.intervals import NOTHING, Intervals
from ranktape.model.steps.guesses import (
    MIN_REPEATS,
    MOST_OF_THE_RECORDING,
    Repeated,
    are_even,
    is_iteration,
    loop_start_ns,
    marks_in_a_turn,
)
from ranktape.model.steps.phases import by_process
from ranktape.model.steps.serving import serving_steps
from ranktape.model.steps.sources import step_source
from ranktape.model.steps.steps import NO_STEPS, step_rows
from ranktape.store.pushdown import needs_only_landmarks, of_processes, on_landmarks
from ranktape.store.run import Run
from ranktape.util.errors import NoSuchRange
from ranktape.util.queries import load_query

_STEP_NAME = re.compile(
    r"\W*((train|training|global|mini)[ _.]?)?(step|iter|iteration|batch)\W*", re.I
)
_FORWARD = re.compile(r"\W*(forward|fwd)([ _]?(pass|step))?\W*", re.I)
_BACKWARD = re.compile(r"\W*(backward|bwd)([ _]?(pass|step))?\W*", re.I)
_UPDATE = re.compile(r"\W*((optimi[sz]er|optim)([ _.]?step)?|opt[ _.]step)\W*", re.I)
_PYTORCH_UPDATE = re.compile(r"Optimizer\.step#.*")
_PHASES = "|".join(name.pattern for name in (_FORWARD, _BACKWARD, _UPDATE, _PYTORCH_UPDATE))
_NO_STEP = re.compile(r".*(epoch|::|warm.?up|tun(e|ing)|compil|layer|attention|attn).*", re.I)
_NUMBER = re.compile(r"[ #_:=]+(\d+|\*)?$")
_MAX_TRIED = 8
_ON_ONE_THREAD = 0.75  # of a range's calls
_MAX_STEPS = 200_000  # anything more frequent is an operator
# Some exports give `ProfilerStep` no length. It is then so short, and so little of the recording.
_LONGEST_INSTANT_NS, _INSTANT_SHARE = 1_000_000, 0.01


@dataclass(frozen=True)
class _Choice:
    mark: Repeated
    source: str  # as in the `steps` table
    start_ns: int | None = None  # of the first step, where another range shows it


def marked_steps(run: Run, process_ids: Collection[int], name: str | None = None) -> pa.Table:
    """Rows of `step_bounds`. `name` is of the range that is a step; without it, one is sought."""
    if not process_ids and not name:
        return NO_STEPS
    condition = of_processes(process_ids)
    found = load_query("model.steps", "repeated_names", condition=condition, any_kind=bool(name))
    kept = [name, _NUMBER.sub("", name)] if name else ["ProfilerStep"]
    kept = [spelling.encode(errors="backslashreplace").decode() for spelling in kept]
    rows = run.sql(found, {"kept": kept, "phases": _PHASES}).fetchall()
    names = list(itertools.starmap(Repeated, rows))
    served = NO_STEPS if name else serving_steps(run, set(process_ids) - _learners(names))
    servers = set(served["process_id"].unique().to_pylist())
    tried = [
        choice
        for owner, own in itertools.groupby(names, lambda candidate: candidate.process_id)
        if owner not in servers
        for choice in (_named(list(own), name) if name else _likeliest(list(own)))
    ]
    if name and not tried:
        near = difflib.get_close_matches(
            name, {candidate.name for candidate in names if candidate.calls > 1}, 5, 0
        )
        known = f" The nearest names are {', '.join(f'`{it}`' for it in near)}." if near else ""
        raise NoSuchRange(f"no range is called `{name}`, so it cannot mark the steps.{known}")
    return pa.concat_tables([served, _steps_by(tried, run, condition)]) if tried else served


def _learners(names: list[Repeated]) -> set[int]:
    """A process that trains may hold an inference server too."""
    return {mark.process_id for mark in _called(names, _PYTORCH_UPDATE, _UPDATE, _BACKWARD)}


def _called(names: list[Repeated], *patterns: re.Pattern[str]) -> list[Repeated]:
    """The ranges with such names, those of the first pattern first."""
    ranges = [mark for mark in names if mark.source == "range" and mark.calls <= _MAX_STEPS]
    return [mark for pattern in patterns for mark in ranges if pattern.fullmatch(mark.name)]


def _named(names: list[Repeated], name: str) -> list[_Choice]:
    wanted = (name, _NUMBER.sub("", name))
    return [
        _Choice(candidate, "range")
        for candidate in names
        if candidate.source == "range" and candidate.name in wanted
    ][:1]


def _likeliest(names: list[Repeated]) -> list[_Choice]:
    """`names` come rarest first, and the rarest of a loop's names comes once in each turn."""
    updates = [_Choice(mark, "optimizer") for mark in _called(names, _PYTORCH_UPDATE, _UPDATE)]
    if stated := [mark for mark in names if mark.is_step]:
        # Keras marks its validation's steps too.
        return [_Choice(max(stated, key=lambda it: ("train" in it.name, it.calls)), "range")]
    if profiled := _called(names, re.compile("ProfilerStep")):
        # A script that never calls the profiler's `step` has its whole loop in one.
        if profiled[0].calls == 1 and updates and updates[0].mark.calls >= MIN_REPEATS:
            return updates[:1]
        return [_Choice(profiled[0], "profiler")]
    # Several backward passes before a single update are one step's micro-batches.
    endings = updates or [_Choice(mark, "backward") for mark in _called(names, _BACKWARD)]
    for choice in (*(_Choice(mark, "range") for mark in _called(names, _STEP_NAME)), *endings):
        if choice.mark.calls > 1:
            return [choice]
    forwards = _called(names, _FORWARD)
    if not endings:
        return _guesses(names, forwards)
    # What repeats around a single update is a layer.
    if [mark.calls for mark in forwards] == [1] and forwards[0].first_ns < endings[0].mark.first_ns:
        return [_Choice(endings[0].mark, endings[0].source, forwards[0].first_ns)]
    return []


def _guesses(names: list[Repeated], forwards: list[Repeated]) -> list[_Choice]:
    """Nothing that comes more often than the forward pass is a step."""
    most = max((mark.calls for mark in forwards), default=_MAX_STEPS)
    repeating = [
        mark
        for mark in names
        if (2 if mark in forwards else MIN_REPEATS) <= mark.calls <= most
        and not (mark.source == "range" and _NO_STEP.fullmatch(mark.name))
    ]
    repeating.sort(key=lambda mark: (mark.calls, mark.source == "kernel"))
    # A long start-up leaves the loop little of the recording, and has rare names of its own.
    far = [mark for mark in repeating if mark.reach > MOST_OF_THE_RECORDING][:_MAX_TRIED]
    near = [mark for mark in repeating if mark.reach <= MOST_OF_THE_RECORDING]
    tried = {*far, *sorted(near, key=lambda mark: -mark.reach)[:_MAX_TRIED]}
    tried.update([mark for mark in repeating if mark.is_update][:1])
    return [
        _Choice(mark, "pattern" if mark.source == "range" else "kernel")
        for mark in repeating
        if mark in tried
    ]


def _steps_by(tried: list[_Choice], run: Run, condition: str) -> pa.Table:
    def ask(query: str) -> pa.Table:
        return run.sql(query).to_arrow()

    candidates = [{**vars(choice.mark), "candidate": index} for index, choice in enumerate(tried)]
    run.add_table("step_candidates", pa.Table.from_pylist(candidates))
    query = load_query("model.steps", "occurrences", condition=condition)
    rows = as_arrays(ask(on_landmarks(query) if needs_only_landmarks(ask, query) else query))
    run.sql("drop view step_candidates")
    covered = ask("select process_id, start_ns, end_ns from coverage order by process_id, start_ns")
    windows = {
        owner: Intervals(own["start_ns"], own["end_ns"])
        for owner, own in by_process(as_arrays(covered)).items()
    }

    tables: dict[int, pa.Table] = {}
    # Names that come equally often are of one loop, which need be judged only once.
    judged: set[tuple[int, str, int, bool]] = set()
    for own in runs_of(rows["candidate"]):
        choice = tried[rows["candidate"][own.start]]
        if (owner := choice.mark.process_id) in tables:
            continue
        tids, counts = np.unique(rows["tid"][own], return_counts=True)
        is_own = rows["tid"][own] == tids[counts.argmax()]
        # Where threads take turns, one thread's loop holds the others' iterations too.
        if choice.source == "pattern" and is_own.mean() < _ON_ONE_THREAD:
            continue
        marks = Intervals(rows["start_ns"][own], rows["end_ns"][own])[is_own]
        every = marks_in_a_turn(run, choice.mark, marks.starts) if choice.source == "kernel" else 1
        steps_of = partial(
            _steps_at,
            marks[::every],
            rows["number"][own][is_own][::every],
            windows.get(owner, NOTHING),
        )
        numbers, steps = steps_of(choice)
        if not len(steps):
            continue
        if step_source(choice.source).is_guess:
            loop = owner, choice.source, choice.mark.calls, choice.mark.is_update
            is_regular = choice.mark.calls < MIN_REPEATS or are_even(steps.ends - steps.starts)
            if not is_regular or loop in judged:
                continue
            judged.add(loop)
            if not is_iteration(run, choice.mark, steps):
                continue
        if choice.source == "pattern":
            start_ns = loop_start_ns(run, choice.mark, int(np.median(steps.ends - steps.starts)))
            numbers, steps = steps_of(replace(choice, start_ns=start_ns))
        tid = None if choice.source == "kernel" else int(tids[counts.argmax()])
        tables[owner] = step_rows(owner, tid, choice.mark.name, choice.source, numbers, steps)
    return pa.concat_tables([NO_STEPS, *tables.values()])


def _steps_at(
    marks: Intervals, numbers: IntArray, windows: Intervals, choice: _Choice
) -> tuple[IntArray, Intervals]:
    """A step starts where the last one ended, so a loader outside the range is still in it."""
    is_outer = marks.ends > np.maximum.accumulate(np.append(marks.starts[0] - 1, marks.ends[:-1]))
    marks, numbers = marks[is_outer], numbers[is_outer]
    if numbers[0] < 0 or (np.diff(numbers) <= 0).any():
        numbers = np.arange(len(marks))
    window = np.searchsorted(windows.starts, marks.ends)
    is_first = np.diff(window, prepend=-1) != 0
    is_last = np.roll(is_first, -1)
    if choice.source == "profiler" and _are_instants(marks, windows):
        closed = windows.ends[(window - 1).clip(min=0)]
        marks = Intervals(marks.starts, np.where(is_last, closed, np.roll(marks.starts, -1)))
        if _are_instants(marks, windows):
            return NOTHING.starts, NOTHING
    steps = Intervals(np.where(is_first, marks.starts, np.roll(marks.ends, 1)), marks.ends)
    is_whole = ~is_first | (choice.source in ("profiler", "range"))
    if choice.start_ns is not None:
        steps.starts[0], is_whole[0] = choice.start_ns, True
    lengths = steps.ends - steps.starts
    is_whole &= lengths > 0
    if choice.source == "profiler":  # which opens one more step as it stops
        is_whole &= ~is_last | (lengths > np.median(lengths) / 10)
    return numbers[is_whole], steps[is_whole]


def _are_instants(marks: Intervals, windows: Intervals) -> bool:
    lengths, recorded_ns = marks.ends - marks.starts, (windows.ends - windows.starts).sum()
    if len(marks) > 1 and np.median(marks.starts[1:] - marks.ends[:-1]) < np.median(lengths):
        return False  # they follow one another, so the steps are that short
    return bool(
        lengths.max() < _LONGEST_INSTANT_NS and lengths.sum() < _INSTANT_SHARE * recorded_ns
    )
