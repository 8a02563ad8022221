"""Finds steps where no optimizer was watched: by a range's name, or by what repeats."""

import difflib
import itertools
import re
from collections.abc import Callable
from dataclasses import dataclass

import duckdb
import numpy as np
import pyarrow as pa

from ranktape.arrays.grouping import IntArray, QueryFn, as_arrays, runs_of, spread
from ranktape.arrays.intervals import NOTHING, Intervals, union
from ranktape.model.steps.phases import (
    counts_as,
    host_phases,
    phase_query,
    read_long_phases,
    read_phase_ranges,
)
from ranktape.store.pushdown import needs_only_landmarks, of_processes, on_landmarks
from ranktape.store.schema import PHASES, STEPS
from ranktape.util.errors import RanktapeError
from ranktape.util.queries import load_query

_STEP_NAME = re.compile(
    r"\W*((train|training|global|mini)[ _.]?)?(step|iter|iteration|batch)\W*", re.I
)
_NO_STEP = re.compile(r".*(epoch|::).*", re.I)
_NUMBER = re.compile(r"[ #_:=]+(\d+|\*)?$")
_MIN_REPEATS, _MAX_TRIED = 4, 8
_MAX_STEPS = 200_000  # anything more frequent is an operator

RANGES_PER_BATCH = 1_500_000


@dataclass(frozen=True)
class _Candidate:
    process_id: int
    source: str  # `range` or `kernel`
    name: str
    calls: int
    reach: float  # the share of the recording from its first call to its last


def marked_steps(
    sql: duckdb.DuckDBPyConnection, condition: str = "true", name: str | None = None
) -> pa.Table:
    """The steps of the processes that meet the condition. `name` is of the range that is one."""

    def ask(query: str) -> pa.Table:
        return sql.sql(query).to_arrow_table()

    found = load_query("model.steps", "repeated_names", condition=condition, any_kind=bool(name))
    kept = [name, _NUMBER.sub("", name)] if name else ["ProfilerStep"]
    kept = [it.encode(errors="backslashreplace").decode() for it in kept]
    names = list(itertools.starmap(_Candidate, sql.execute(found, {"kept": kept}).fetchall()))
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
        raise RanktapeError(f"no range is called `{name}`, so it cannot mark the steps.{known}")
    return _steps_by(tried, sql, ask, condition) if tried else STEPS.arrow.empty_table()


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


def _steps_by(
    tried: list[_Choice], sql: duckdb.DuckDBPyConnection, ask: QueryFn, condition: str
) -> pa.Table:
    candidates = [{**vars(each), "candidate": index} for index, (each, _) in enumerate(tried)]
    sql.register("step_candidates", pa.Table.from_pylist(candidates))
    query = load_query("model.steps", "occurrences", condition=condition)
    rows = as_arrays(_sparing(ask, query)(query))
    sql.unregister("step_candidates")
    phases_of = _phase_reader(_sparing(ask, phase_query(condition)), condition)
    windows = ask("select process_id, list(start_ns order by start_ns) from coverage group by all")
    openings = dict(zip(*windows.to_pydict().values(), strict=True))

    tables: dict[int, pa.Table] = {}
    for run in runs_of(rows["candidate"]):
        candidate, source = tried[rows["candidate"][run.start]]
        if (owner := candidate.process_id) in tables:
            continue
        tids, counts = np.unique(rows["tid"][run], return_counts=True)
        is_own = rows["tid"][run] == tids[counts.argmax()]
        marks = Intervals(rows["start_ns"][run], rows["end_ns"][run])[is_own]
        numbers, steps = _steps_at(marks, rows["number"][run][is_own], source, openings.get(owner))
        lengths = steps.ends - steps.starts
        is_guess = source in ("pattern", "kernel")
        if len(steps) and (not is_guess or _is_regular(lengths)):
            tid = None if source == "kernel" else int(tids[counts.argmax()])
            tables[owner] = _table(
                candidate, source, tid, numbers, steps, phases_of(owner, tid, steps)
            )
    return pa.concat_tables([STEPS.arrow.empty_table(), *tables.values()])


def _sparing(ask: QueryFn, query: str) -> QueryFn:
    """One that reads only landmarks, if those are all that this query needs."""
    return (lambda it: ask(on_landmarks(it))) if needs_only_landmarks(ask, query) else ask


def _phase_reader(
    ask: QueryFn, condition: str
) -> Callable[[int, int | None, Intervals], dict[str, Intervals]]:
    """Small processes are read together, and a large one in slices when it is asked for."""
    query = f"select process_id, count(*) from ranges where {condition} group by all"
    sizes = zip(*ask(query).to_pydict().values(), strict=True)
    large = {it: size for it, size in sizes if size > RANGES_PER_BATCH}
    small = read_phase_ranges(
        ask, f"{condition} and not {of_processes(large)}" if large else condition
    )

    def phases_of(owner: int, tid: int | None, steps: Intervals) -> dict[str, Intervals]:
        if owner in large:
            return read_long_phases(ask, owner, tid, steps, large[owner] // RANGES_PER_BATCH + 1)
        return host_phases(small.get(owner), tid, steps)

    return phases_of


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


def _table(
    mark: _Candidate,
    source: str,
    tid: int | None,
    numbers: IntArray,
    steps: Intervals,
    phases: dict[str, Intervals],
) -> pa.Table:
    times = {phase: np.zeros(len(steps), np.int64) for phase in PHASES}
    covered = NOTHING
    for phase, intervals in phases.items():
        covered = union(covered, intervals)
        column = counts_as(phase) if counts_as(phase) in PHASES else "other"
        times[column] += covered.covered_within(steps) - sum(times.values())
    times["other"] += steps.ends - steps.starts - sum(times.values())
    alike = {"process_id": mark.process_id, "tid": tid, "name": mark.name, "source": source}
    columns = {
        **{name: [value] * len(steps) for name, value in alike.items()},
        **{f"{phase}_ns": values for phase, values in times.items()},
        "collective_ns": [None] * len(steps),
        "step": numbers,
        "start_ns": steps.starts,
        "end_ns": steps.ends,
    }
    return pa.table(columns, schema=STEPS.arrow)
