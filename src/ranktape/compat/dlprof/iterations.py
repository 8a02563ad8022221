"""As in DLProf, an iteration ends where the key op ends, and they leave no time between them."""

import numpy as np
import pyarrow as pa

from ranktape.arrays.grouping import as_arrays
from ranktape.arrays.intervals import NOTHING, Intervals
from ranktape.model.compute.rules import Rules
from ranktape.model.operators.slices import Worker, operator_query
from ranktape.model.operators.tables import attribute
from ranktape.model.operators.turns import Turns, read_steps
from ranktape.model.steps.finder import replace_steps
from ranktape.model.steps.phases import by_process
from ranktape.store.pushdown import of_processes
from ranktape.store.run import Run
from ranktape.store.schema import STEPS
from ranktape.util.queries import load_query


def _condition(workers: list[Worker]) -> str:
    return of_processes(worker.process_id for worker in workers)


def mark_key_op(run: Run, workers: list[Worker], key: str, rules: Rules | None) -> bool:
    """Makes the `steps` table follow it. With `rules`, it may also be named as the reports do."""
    query = load_query("compat.dlprof", "key_ranges", condition=_condition(workers))
    found = run.sql(query, {"key": key}).to_arrow()
    if rules and not found.num_rows:
        attribute(run, workers, read_steps(run), rules, prefix="trial_")
        found = run.sql(load_query("compat.dlprof", "key_calls"), {"key": key}).to_arrow()
    tables = []
    for process_id, own in by_process(as_arrays(found)).items():
        # Under autocast an operator holds another of its name.
        is_outer = own["start_ns"] < np.append(
            np.minimum.accumulate(own["start_ns"][:0:-1])[::-1], own["end_ns"][-1] + 1
        )
        ends = own["end_ns"][is_outer]
        alike = {
            "process_id": process_id,
            "tid": int(own["tid"][0]),
            "name": key,
            "source": "range",
        }
        columns = {it.name: pa.repeat(alike.get(it.name), len(ends)) for it in STEPS.arrow}
        starts = np.append(own["start_ns"].min(), ends[:-1])
        columns |= {"step": np.arange(len(ends)), "start_ns": starts, "end_ns": ends}
        tables.append(pa.table(columns).cast(STEPS.arrow))
    if tables:
        replace_steps(run, pa.concat_tables(tables), "false")
    return bool(tables)


def lay_iterations(run: Run, workers: list[Worker]) -> dict[int, Turns]:
    """One for each step, and a last for whatever follows. Without steps, that is the only one."""
    query = load_query(
        "compat.dlprof", "extents", condition=_condition(workers), work=operator_query("work")
    )
    steps, iterations = read_steps(run), {}
    for process_id, first_ns, last_ns, reopened in run.sql(query):
        step_ends = (steps[process_id].spans if process_id in steps else NOTHING).ends
        ends = np.append(step_ends, max(last_ns, *step_ends[-1:], first_ns))
        # The time between two windows is in no iteration.
        openings = np.array([first_ns, *(reopened or ())], np.int64)
        opened = openings[np.searchsorted(openings[1:], ends)].clip(min=first_ns)
        starts = np.maximum(np.append(first_ns, ends[:-1]), opened).clip(max=ends)
        iterations[process_id] = Turns(np.arange(len(ends)), Intervals(starts, ends))
    return iterations
