"""Finds steps where no optimizer was watched: by a range's name, or by what repeats."""

import difflib
import itertools
import re
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from ranktape.arrays.grouping import IntArray, as_arrays, runs_of, spread
from ranktape.arrays.intervals import Intervals
from ranktape.model.steps.sources import step_source
from ranktape.model.steps.steps import NO_STEPS, step_rows
from ranktape.store.pushdown import needs_only_landmarks, of_processes, on_landmarks
from ranktape.store.run import Run
from ranktape.util.errors import NoSuchRange
from ranktape.util.queries import load_query

_STEP_NAME = re.compile(
    r"\W*((train|training|global|mini)[ _.]?)?(step|iter|iteration|batch)\W*", re.I
)
_NO_STEP = re.compile(r".*(epoch|::).*", re.I)
_NUMBER = re.compile(r"[ #_:=]+(\d+|\*)?$")
_MIN_REPEATS, _MAX_TRIED = 4, 8
_MAX_STEPS = 200_000  # anything more frequent is an operator


@dataclass(frozen=True)
class _Candidate:
    process_id: int
    source: str  # `range` or `kernel`
    name: str
    calls: int
    reach: float  # the share of the recording from its first call to its last


def marked_steps(run: Run, process_ids: Collection[int], name: str | None = None) -> pa.Table:
    """Rows of `step_bounds`. `name` is of the range that is a step; without it, one is sought."""
    if not process_ids and not name:
        return NO_STEPS
    condition = of_processes(process_ids)
    found = load_query("model.steps", "repeated_names", condition=condition, any_kind=bool(name))
    kept = [name, _NUMBER.sub("", name)] if name else ["ProfilerStep"]
    kept = [spelling.encode(errors="backslashreplace").decode() for spelling in kept]
    names = list(itertools.starmap(_Candidate, run.sql(found, {"kept": kept}).fetchall()))
    tried = [
        choice
        for _, own in itertools.groupby(names, lambda candidate: candidate.process_id)
        for choice in (_named(list(own), name) if name else _likeliest(list(own)))
    ]
    if name and not tried:
        near = difflib.get_close_matches(
            name, {candidate.name for candidate in names if candidate.calls > 1}, 5, 0
        )
        known = f" The nearest names are {', '.join(f'`{it}`' for it in near)}." if near else ""
        raise NoSuchRange(f"no range is called `{name}`, so it cannot mark the steps.{known}")
    return _steps_by(tried, run, condition) if tried else NO_STEPS


_Choice = tuple[_Candidate, str]  # with what the `steps` table calls its source


def _named(names: list[_Candidate], name: str) -> list[_Choice]:
    wanted = (name, _NUMBER.sub("", name))
    return [
        (candidate, "range")
        for candidate in names
        if candidate.source == "range" and candidate.name in wanted
    ][:1]


def _likeliest(names: list[_Candidate]) -> list[_Choice]:
    """`names` come rarest first, and the rarest of a loop's names comes once in each turn."""
    ranges = [
        candidate
        for candidate in names
        if candidate.source == "range" and candidate.calls <= _MAX_STEPS
    ]
    telling = [
        *((candidate, "profiler") for candidate in ranges if candidate.name == "ProfilerStep"),
        *(
            (candidate, "range")
            for candidate in ranges
            if candidate.calls > 1 and _STEP_NAME.fullmatch(candidate.name)
        ),
        *(
            (candidate, "optimizer")
            for candidate in ranges
            if candidate.calls > 1 and candidate.name.startswith("Optimizer.step#")
        ),
    ]
    repeating = [
        (name, "pattern" if name.source == "range" else "kernel")
        for name in sorted(
            names, key=lambda candidate: (candidate.calls, candidate.source == "kernel")
        )
        if _MIN_REPEATS <= name.calls <= _MAX_STEPS
        and name.reach > 0.5
        and not (name.source == "range" and _NO_STEP.fullmatch(name.name))
    ]
    # What repeats around a single update is a layer.
    has_update = any(candidate.name.startswith("Optimizer.step#") for candidate in ranges)
    return telling[:1] if telling or has_update else repeating[:_MAX_TRIED]


def _steps_by(tried: list[_Choice], run: Run, condition: str) -> pa.Table:
    def ask(query: str) -> pa.Table:
        return run.sql(query).to_arrow()

    candidates = [
        {**vars(candidate), "candidate": index} for index, (candidate, _) in enumerate(tried)
    ]
    run.add_table("step_candidates", pa.Table.from_pylist(candidates))
    query = load_query("model.steps", "occurrences", condition=condition)
    rows = as_arrays(ask(on_landmarks(query) if needs_only_landmarks(ask, query) else query))
    run.sql("drop view step_candidates")
    windows = ask("select process_id, list(start_ns order by start_ns) from coverage group by all")
    openings = dict(zip(*windows.to_pydict().values(), strict=True))

    tables: dict[int, pa.Table] = {}
    for own in runs_of(rows["candidate"]):
        candidate, source = tried[rows["candidate"][own.start]]
        if (owner := candidate.process_id) in tables:
            continue
        tids, counts = np.unique(rows["tid"][own], return_counts=True)
        is_own = rows["tid"][own] == tids[counts.argmax()]
        marks = Intervals(rows["start_ns"][own], rows["end_ns"][own])[is_own]
        numbers, steps = _steps_at(marks, rows["number"][own][is_own], source, openings.get(owner))
        lengths = steps.ends - steps.starts
        if len(steps) and (not step_source(source).is_guess or _is_regular(lengths)):
            tid = None if source == "kernel" else int(tids[counts.argmax()])
            tables[owner] = step_rows(owner, tid, candidate.name, source, numbers, steps)
    return pa.concat_tables([NO_STEPS, *tables.values()])


def _is_regular(lengths: IntArray) -> bool:
    return len(lengths) >= _MIN_REPEATS - 1 and spread(lengths) < float(np.median(lengths)) / 4


def _steps_at(
    marks: Intervals, numbers: IntArray, source: str, openings: list[int] | None
) -> tuple[IntArray, Intervals]:
    """A step starts where the last one ended, so a loader outside the range is still in it."""
    is_outer = marks.ends > np.maximum.accumulate(np.append(marks.starts[0] - 1, marks.ends[:-1]))
    marks, numbers = marks[is_outer], numbers[is_outer]
    if numbers[0] < 0 or (np.diff(numbers) <= 0).any():
        numbers = np.arange(len(marks))
    window = np.searchsorted(openings or [], marks.ends)
    is_first = np.diff(window, prepend=-1) != 0
    steps = Intervals(np.where(is_first, marks.starts, np.roll(marks.ends, 1)), marks.ends)
    lengths = steps.ends - steps.starts
    is_whole = (lengths > 0) & (~is_first | (source in ("profiler", "range")))
    # The profiler opens one more step as it stops.
    is_whole[-1] &= source != "profiler" or lengths[-1] > np.median(lengths) / 10
    return numbers[is_whole], steps[is_whole]
