"""Finds each process's calls of collectives, and when each one ended."""

from collections.abc import Mapping

import pyarrow as pa

from ranktape.arrays.columns import split_by_process
from ranktape.model.collectives.host_calls import find_collectives
from ranktape.store.pushdown import of_processes
from ranktape.store.run import Run
from ranktape.store.schema import COLLECTIVES, COMMUNICATORS, KERNELS
from ranktape.util.queries import load_query

_FROM_GPU = ["communicator", "gpu_start_ns", "correlation_id", "group_peer"]


def find_process_collectives(run: Run, loops: Mapping[int, pa.Table]) -> dict[int, pa.Table]:
    """Rows of `collectives` by process id. `loops` has the processes' loop ranges."""
    tables = {file.table for file in run.origin.files}
    recorded = [row["process_id"] for row in run.origin.processes if row["format"] == "tape"]
    captured = [row["process_id"] for row in run.origin.processes if row["format"] != "tape"]
    called = pa.concat_tables(
        [COLLECTIVES.arrow.empty_table(), *map(find_collectives, loops.values())]
    )
    found = [called]
    if recorded and not tables.isdisjoint((KERNELS.name, COMMUNICATORS.name)):
        # No call is seen while a graph is replayed.
        replayed = f"graph_node_id is not null and {of_processes(recorded)}"
        found = [_with_nccl(run, called, recorded), _from_kernels(run, replayed)]
    if captured and KERNELS.name in tables:
        found.append(_from_kernels(run, of_processes(captured)))
    if captured:
        found.append(_rows(run, "host_collectives", condition=of_processes(captured)))
    return split_by_process(pa.concat_tables(found))


def _with_nccl(run: Run, called: pa.Table, process_ids: list[int]) -> pa.Table:
    run.sql(load_query("store", "nccl_ranges"))
    run.sql(f"delete from nccl_ranges where not {of_processes(process_ids)}")
    run.add_table("pytorch_collectives", called.drop_columns(_FROM_GPU))
    return _rows(run, "nccl_collectives")


def _from_kernels(run: Run, condition: str) -> pa.Table:
    return _rows(run, "kernel_collectives", condition=condition)


def _rows(run: Run, query: str, **fragments: str) -> pa.Table:
    """A column that the query lacks is null."""
    rows = run.sql(load_query("model.collectives", query, **fragments)).to_arrow()
    columns = {field.name: pa.nulls(rows.num_rows, field.type) for field in COLLECTIVES.arrow}
    columns |= {name: rows[name] for name in rows.column_names if name in columns}
    return pa.table(columns).cast(COLLECTIVES.arrow)
