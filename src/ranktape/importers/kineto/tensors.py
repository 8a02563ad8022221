"""Writes a trace's `[memory]` events as those of tensors, with the holders that its ranges show."""

import numpy as np
import pyarrow as pa

from ranktape.arrays import nesting
from ranktape.arrays.grouping import IntArray
from ranktape.arrays.keys import key_of
from ranktape.importers.capture.sink import Sink
from ranktape.importers.capture.spool import Spool
from ranktape.importers.kineto.kinds import EventKind
from ranktape.importers.kineto.placement import Placement
from ranktape.store import schema
from ranktape.util.queries import load_query
from ranktape.util.times import NEVER

# The first of these that has a range around an allocation says who holds it.
_AROUND = (
    ("backward", "kind = 'op' and detail = 'backward'"),
    ("activations", "kind = 'python' and name like 'nn.Module: %'"),
    ("update", "name like 'Optimizer.step#%'"),
    ("activations", "kind = 'op' and sequence_nr >= 0"),  # without `with_stack`
)


def write_tensors(spool: Spool, placement: Placement, sink: Sink) -> None:
    """After `sum_up`, since it reads the ranges."""
    batches = []
    for events in spool:
        chosen = events.filter(events["kind"].to_numpy() == EventKind.MEMORY)
        if len(chosen):
            batches.append(pa.table({**placement.on_host(chosen), "payload": chosen["payload"]}))
    if not batches:
        return
    placed = pa.concat_tables(batches)
    sink.sql.register("placed", placed.append_column("place", pa.array(np.arange(len(placed)))))
    rows = sink.sql.sql(load_query("importers.kineto", "tensors")).to_arrow_table().combine_chunks()
    if not len(rows):
        return
    is_open = np.asarray(rows["name"].to_numpy() == "allocate")
    holders, modules = np.full((2, len(rows)), None)
    holders[is_open] = "other"
    for holder, condition in _AROUND:
        ranges = sink.sql.sql(
            "select process_id, tid, start_ns, end_ns, "
            f"if(kind = 'python', name[12:], null) as module from ranges where {condition}"
        ).to_arrow_table()
        around = _innermost(ranges, rows)
        found = is_open & (around >= 0)
        holders[found], modules[found] = holder, ranges["module"].to_numpy()[around[found]]
        is_open &= ~found
    rows = rows.drop_columns("tid").append_column("holder", pa.array(holders, pa.string()))
    sink.write(schema.TENSORS, rows.append_column("module", pa.array(modules, pa.string())))


def _innermost(ranges: pa.Table, instants: pa.Table) -> IntArray:
    """For each instant, the row of the innermost range around it on its thread, or -1."""

    def both(name: str, of_instants: str | None = None) -> IntArray:
        columns = ranges[name], instants[of_instants or name]
        return np.concatenate([column.fill_null(NEVER).to_numpy() for column in columns])

    threads = key_of(both("process_id"), both("tid"))
    starts, ends = both("start_ns"), both("end_ns", "start_ns")
    order = nesting.outer_first(starts, ends, np.arange(len(starts)), threads)
    parents = nesting.parents_of(threads[order], ends[order])
    above = nesting.nearest_above(parents, order < len(ranges))
    return np.where(above < 0, -1, order[above])[nesting.positions(order)[len(ranges) :]]
