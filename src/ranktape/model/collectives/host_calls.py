"""Joins each call of a collective to the backend's ranges that carried it out."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ranktape.arrays.intervals import Times
from ranktape.store.schema import COLLECTIVES
from ranktape.util.times import NEVER

# NCCL's ranges end when the kernel is enqueued. Taking that for the end would hide every hang.
_BACKEND_WITH_TRUE_ENDS = "gloo"


def _filled(column: pa.ChunkedArray, default: int) -> Times:
    filled: Times = column.fill_null(default).to_numpy()
    return filled


def find_collectives(rows: pa.Table) -> pa.Table:
    """`rows` are one process's loop ranges."""
    calls = rows.filter(pc.equal(rows["kind"], "collective"))
    executions = rows.filter(pc.equal(rows["kind"], "backend"))
    enqueued_ns = _filled(calls["end_ns"], NEVER)
    before, after = _filled(calls["backend_id_before"], 0), _filled(calls["backend_id_after"], 0)

    # A backend's range took its id during the call, so the call's two ids bracket it.
    order = np.argsort(_filled(executions["backend_id"], 0))
    ids, ends = (
        _filled(executions["backend_id"], 0)[order],
        _filled(executions["end_ns"], NEVER)[order],
    )
    firsts, lasts = np.searchsorted(ids, before, "right"), np.searchsorted(ids, after)
    bounds = np.stack((firsts, lasts), axis=1).ravel()
    executed_ns = np.maximum.reduceat(np.append(ends, 0), bounds)[::2] if len(bounds) else bounds

    is_timed = pc.equal(calls["detail"], _BACKEND_WITH_TRUE_ENDS).fill_null(False).to_numpy()
    # MPI's calls say how they end: as they return, or when their request completes.
    is_blocking, has_request = (
        pc.equal(calls["category_name"], it).fill_null(False).to_numpy()
        for it in ("blocking", "nonblocking")
    )
    is_timed = is_timed | has_request
    has_execution = is_timed & (lasts > firsts)
    # An id was taken, but its range has not begun: the work is still in the backend's queue.
    is_queued = is_timed & ~has_execution & (after - before > 1)
    end_ns = np.where(has_execution, executed_ns, np.where(is_queued, NEVER, enqueued_ns))
    columns = {
        **{
            name: calls[name]
            for name in ("process_id", "tid", "name", "seq", "bytes", "start_ns", "range_id")
        },
        "group_name": calls["domain"],
        "dtype": pc.utf8_trim(calls["dtypes"], '["]'),
        "peer": calls["peer"].cast(pa.int32(), safe=False),
        "backend": calls["detail"],
        "enqueued_ns": calls["end_ns"],
        "end_ns": pa.array(end_ns, mask=end_ns == NEVER),
        "timing": pc.if_else(has_execution | is_queued | is_blocking, "backend", "enqueue"),
    }
    for field in COLLECTIVES.arrow:
        columns.setdefault(field.name, pa.nulls(calls.num_rows, field.type))
    return pa.table(columns, schema=COLLECTIVES.arrow)
