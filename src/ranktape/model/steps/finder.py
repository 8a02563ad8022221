"""Finds steps. Each strategy gives rows of `step_bounds`, and the first that finds any wins."""

from collections.abc import Callable, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ranktape.arrays.columns import split_by_process
from ranktape.arrays.grouping import as_arrays
from ranktape.arrays.intervals import Intervals, Stretch
from ranktape.model.steps.markers import marked_steps
from ranktape.model.steps.phases import by_process
from ranktape.model.steps.requests import steps_from_requests, steps_from_rollouts
from ranktape.model.steps.step_calls import steps_from_calls
from ranktape.model.steps.steps import NO_STEPS, step_rows
from ranktape.model.steps.training_loop import steps_from_loop
from ranktape.store.pushdown import of_processes
from ranktape.store.run import Run
from ranktape.store.schema import STEP_BOUNDS
from ranktape.util.queries import load_query

# Each takes one process's loop ranges in order of start, and its windows if it had any.
LOOP_STRATEGIES: tuple[Callable[[pa.Table, list[Stretch]], pa.Table], ...] = (
    steps_from_calls,
    steps_from_requests,
    steps_from_loop,
)

_GRAPH_LAUNCH = "cudaGraphLaunch"


def find_process_steps(run: Run, loops: Mapping[int, pa.Table]) -> dict[int, pa.Table]:
    """The steps that each process shows by itself. `loops` has the processes' loop ranges."""
    # Segments 1 and 2 have steps of their own, which are kept where none can be found again.
    kept = run.sql(f"select {', '.join(STEP_BOUNDS.arrow.names)} from steps order by start_ns")
    found = split_by_process(kept.to_arrow().cast(STEP_BOUNDS.arrow))
    windows = _windows(run)
    if earlier := found.keys() - loops.keys():
        query = load_query("model.steps", "loop_ranges", condition=of_processes(earlier))
        loops = {**loops, **split_by_process(run.sql(query).to_arrow())}
    for owner in loops:
        for strategy in LOOP_STRATEGIES:
            if (steps := strategy(loops[owner], windows.get(owner, []))).num_rows:
                found[owner] = steps
                break

    if replaying := _replaying(run, found):
        found |= split_by_process(marked_steps(run, replaying, _GRAPH_LAUNCH))
    unmarked = [owner for owner in run.origin.imported if owner not in found]
    return found | split_by_process(marked_steps(run, unmarked))


def _windows(run: Run) -> dict[int, list[Stretch]]:
    windows: dict[int, list[Stretch]] = {}
    query = "select process_id, start_ns, end_ns, whole_after_ns from windows order by start_ns"
    for owner, *window in run.sql(query):
        windows.setdefault(owner, []).append(Stretch(*window))
    return windows


def _rollouts(run: Run, own: Mapping[int, pa.Table]) -> dict[int, pa.Table]:
    """Beside ranks that train, one that only calls its model generates for them."""
    sources = {owner: steps["source"][0].as_py() for owner, steps in own.items()}
    calling = [owner for owner, source in sources.items() if source == "forward"]
    if not calling or "optimizer" not in sources.values():
        return {}
    rows = run.sql(
        "select process_id, tid, kind, start_ns, end_ns from ranges where end_ns is not null "
        "and (kind in ('collective', 'backend') or kind = 'module' and depth = 0) "
        f"and {of_processes(calling)} order by start_ns"
    )
    windows = _windows(run)
    found = {
        owner: steps_from_rollouts(loop, windows.get(owner, []))
        for owner, loop in split_by_process(rows.to_arrow()).items()
    }
    return {owner: steps for owner, steps in found.items() if steps.num_rows}


def _replaying(run: Run, found: Mapping[int, pa.Table]) -> list[int]:
    if not found or not any(file.table in ("kernels", "gpu_ranges") for file in run.origin.files):
        return []
    stepped = ", ".join(
        f"({owner}, {steps.num_rows}, {pc.max(steps['end_ns']).as_py()})"
        for owner, steps in found.items()
    )
    return [
        owner for (owner,) in run.sql(load_query("model.steps", "graph_replays", stepped=stepped))
    ]


def find_job_steps(run: Run, own: Mapping[int, pa.Table], step_range: str | None) -> pa.Table:
    """The ranks' steps. `own` is of `find_process_steps`, and `step_range` overrules it."""
    mains = [row["process_id"] for row in run.origin.processes if row["role"] == "main"]
    if step_range is not None:
        named = marked_steps(run, mains, step_range)
        if named.num_rows:
            return named
    of_mains = {owner: own[owner] for owner in mains if owner in own}
    found = list((of_mains | _rollouts(run, of_mains)).values())
    # Beside ranks that train, one with no steps is a parameter server or an evaluator.
    recorded = set(mains).intersection(run.origin.hooked)
    if own.keys().isdisjoint(recorded):
        found.append(marked_steps(run, sorted(recorded)))
    return pa.concat_tables([NO_STEPS, *found])


def steps_ending_at(ranges: pa.Table, name: str) -> pa.Table:
    """DLProf's iterations: each ends where one of these ranges does. They are in order of end."""
    tables = [NO_STEPS]
    for owner, own in by_process(as_arrays(ranges)).items():
        # Under autocast an operator holds another of its name.
        later_starts = np.minimum.accumulate(own["start_ns"][:0:-1])[::-1]
        ends = own["end_ns"][own["start_ns"] < np.append(later_starts, own["end_ns"][-1] + 1)]
        spans = Intervals(np.append(own["start_ns"].min(), ends[:-1]), ends)
        tid, numbers = int(own["tid"][0]), np.arange(len(ends))
        tables.append(step_rows(owner, tid, name, "range", numbers, spans))
    return pa.concat_tables(tables)
