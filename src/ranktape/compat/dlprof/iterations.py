"""As in DLProf, an iteration ends where the key op ends, and they leave no time between them."""

import numpy as np
import pyarrow as pa

from ranktape.arrays.intervals import NOTHING, Intervals
from ranktape.model.compute.rules import Rules
from ranktape.model.opening import with_steps
from ranktape.model.operators.rank_processes import RankProcess
from ranktape.model.operators.slices import operator_query
from ranktape.model.operators.tables import attribute
from ranktape.model.steps.finder import steps_ending_at
from ranktape.model.steps.steps import Steps, read_steps
from ranktape.store.pushdown import of_processes
from ranktape.store.run import Run
from ranktape.util.code_version import code_version
from ranktape.util.queries import load_query


def _condition(workers: list[RankProcess]) -> str:
    return of_processes(worker.process_id for worker in workers)


def with_key_op(run: Run, workers: list[RankProcess], key: str, rules: Rules | None) -> Run | None:
    """The job with a step for each key op. With `rules`, it may be named as the reports do."""
    condition = _condition(workers)

    def find(own: Run) -> pa.Table:
        query = load_query("compat.dlprof", "key_ranges", condition=condition)
        found = own.sql(query, {"key": key}).to_arrow()
        if rules and not found.num_rows:
            attribute(own, workers, read_steps(own), rules, prefix="trial_")
            found = own.sql(load_query("compat.dlprof", "key_calls"), {"key": key}).to_arrow()
        return steps_ending_at(found, key)

    keyed = with_steps(run, (key, condition, bool(rules), code_version("compat.dlprof")), find)
    return keyed if keyed.sql("from step_bounds limit 1").fetchone() else None


def with_iterations(run: Run, first: int, last: int) -> Run:
    """The job with only those steps, counted from 0 in each process."""
    place = "row_number() over (partition by process_id order by end_ns) - 1"
    query = f"from step_bounds qualify {place} between {int(first)} and {int(last)}"
    return with_steps(run, query, lambda own: own.sql(query).to_arrow())


def lay_iterations(run: Run, workers: list[RankProcess]) -> dict[int, Steps]:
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
        follows_break = np.append(True, starts[1:] > ends[:-1])
        iterations[process_id] = Steps(
            np.arange(len(ends)), Intervals(starts, ends), None, follows_break, "range", "iteration"
        )
    return iterations
