"""Adds to the table `steps` those of a monitored job whose events are gone."""

import numpy as np
import pyarrow as pa

from ranktape.analysis.history.history import History
from ranktape.runformat.part import Part
from ranktape.store.history import IS_ONE_CALL, PHASES, Records
from ranktape.store.run import Run
from ranktape.store.schema import PHASES as COLUMNS

_ROWS_AT_ONCE = 1 << 17


def add_summarised_steps(target: Run) -> None:
    """`target` has the steps that its events show in `steps_rows`."""
    history = History()
    history.look_in(map(Part, target.origin.monitored))
    target.sql("create temp table shown as select process_id, step from steps_rows")
    for attempt, logs in enumerate(history.attempts):
        for log in logs.logs.values():
            while len(records := log.read(_ROWS_AT_ONCE)):
                target.add_table("summarised", _rows(records))
                target.sql(
                    """insert into steps_rows by name
                       select $id as process_id, coalesce(p.rank, $rank) as rank, p.pid,
                           coalesce(p.attempt, $attempt) as attempt, 'step' as name,
                           'summary' as source, summarised.* replace (
                               start_ns + coalesce(clock_offset_ns, 0) as start_ns,
                               end_ns + coalesce(clock_offset_ns, 0) as end_ns
                           )
                       from summarised left join (
                           select rank, pid, attempt, clock_offset_ns from processes
                           where process_id = $id
                       ) as p on true
                       where step not in (select step from shown where process_id = $id)""",
                    {"id": log.process_id, "rank": log.rank, "attempt": attempt},
                )
    target.sql("drop table shown; drop view if exists summarised")


def _rows(records: Records) -> pa.Table:
    marked = [name for name in COLUMNS if name in PHASES and name != "other"]
    times = {name: records["own_ns"][:, PHASES.index(name)].astype(np.int64) for name in marked}
    times["collective"] = records["in_collective_ns"].sum(axis=1).astype(np.int64)
    times["other"] = records["length_ns"] - sum(times.values())
    bounds = {"start": records["end_ns"] - records["length_ns"], "end": records["end_ns"]}
    columns = {f"{name}_ns": own for name, own in (bounds | times).items()}
    is_one_call = records["flags"] & IS_ONE_CALL > 0
    for name in ("forward_ns", "backward_ns", "optimizer_ns"):
        columns[name] = pa.array(columns[name], mask=is_one_call)
    return pa.table({"step": records["step"], **columns})
