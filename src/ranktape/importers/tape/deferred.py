"""Rows that can be completed only once all of a process's events are written.

They wait in files of their own in the draft, since there may be millions of them.
"""

from collections.abc import Iterator
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from ranktape.store import schema
from ranktape.store.schema import Table

GPU_WORK = (schema.KERNELS, schema.MEMOPS, schema.GPU_RANGES)
DEFERRED = {
    table.name: replace(table, name=f"deferred_{table.name}")
    for table in (schema.RANGES, *GPU_WORK)
}


def split_deferred(table: Table, rows: pa.Table) -> Iterator[tuple[Table, pa.Table]]:
    """Defers launches that were made during a capture, and GPU work that has no end."""
    if table is schema.RANGES and _may_hold_captured(rows):
        is_deferred = pc.and_(
            pc.is_valid(rows["correlation_id"]),
            pc.equal(rows["category_name"], "captured").fill_null(False),
        )
    elif table in GPU_WORK and rows["end_ns"].null_count:
        is_deferred = pc.is_null(rows["end_ns"])
    else:
        yield table, rows
        return
    yield table, rows.filter(pc.invert(is_deferred))
    yield DEFERRED[table.name], rows.filter(is_deferred)


def _may_hold_captured(ranges: pa.Table) -> bool:
    return any(
        "captured" in chunk.dictionary.to_pylist() for chunk in ranges["category_name"].chunks
    )
