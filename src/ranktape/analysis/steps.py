"""Completes the `steps` table with those that a name or a pattern gives."""

from ranktape.ingest.training.marks import marked_steps
from ranktape.ingest.training.phases import of_processes
from ranktape.store.run import Run

_WITH_RANKS = "select p.rank, p.attempt, p.pid, found.* from found_steps as found join processes as p using (process_id)"


def mark_steps(run: Run, name: str) -> None:
    """Each range of that name ends a step, in place of whatever else marked them."""
    mains = [it for (it,) in run.sql("select process_id from processes where role = 'main'")]
    _replace(run, mains, name, "false")


def find_more_steps(run: Run) -> None:
    """A run of a job without PyTorch has none stored. A capture's were sought when it was read."""
    if run.sql(
        "from steps semi join (from processes where format = 'tape') using (process_id) limit 1"
    ).fetchall():
        return
    query = "select process_id from processes where role = 'main' and format = 'tape'"
    if mains := [it for (it,) in run.sql(query)]:
        _replace(run, mains, None, "true")


def _replace(run: Run, process_ids: list[int], name: str | None, kept: str) -> None:
    with run.connection() as sql:
        found = marked_steps(sql, of_processes(process_ids or [0]), name)
        if found.num_rows:
            sql.register("found_steps", found)
            sql.execute(
                f"create or replace temp table every_step as (from steps where {kept}) union all by name ({_WITH_RANKS})"
            )
            sql.unregister("found_steps")
            sql.execute("create or replace view steps as from every_step")
