"""Completes the `steps` table with those that a name or a pattern gives."""

import pyarrow as pa

from ranktape.model.steps.markers import marked_steps
from ranktape.store.pushdown import of_processes
from ranktape.store.run import Run
from ranktape.store.schema import STEPS
from ranktape.util.queries import load_query

_GRAPH_LAUNCH = "cudaGraphLaunch"


def mark_steps(run: Run, name: str) -> None:
    """Each range of that name ends a step, in place of whatever else marked them."""
    mains = [it for (it,) in run.sql("select process_id from processes where role = 'main'")]
    _replace(run, mains, name, "false")


def find_more_steps(run: Run) -> None:
    """A capture's were sought when it was read. A run stores only those that PyTorch marks."""
    found = run.sql(load_query("model.steps", "unmarked")).fetchall()
    if replaying := [it for it, _, replays in found if replays]:
        _replace(run, replaying, _GRAPH_LAUNCH, f"not {of_processes(replaying)}")
    elif found and not any(steps for _, steps, _ in found):
        _replace(run, [it for it, _, _ in found], None, "true")


def _replace(run: Run, process_ids: list[int], name: str | None, kept: str) -> None:
    with run.connection() as sql:
        found = marked_steps(sql, of_processes(process_ids), name)
    if found.num_rows:
        replace_steps(run, found, kept)


def replace_steps(run: Run, found: pa.Table, kept: str) -> None:
    """`kept` is a condition on the earlier ones."""
    with run.connection() as sql:
        sql.register("found_steps", found)
        sql.execute(load_query("model.steps", "more_steps", kept=kept))
        sql.unregister("found_steps")


def keep_steps(run: Run, first: int, last: int) -> None:
    """By their place in each process, from 0."""
    place = "row_number() over (partition by process_id order by end_ns) - 1"
    replace_steps(
        run, STEPS.arrow.empty_table(), f"true qualify {place} between {first} and {last}"
    )
