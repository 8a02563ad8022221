"""Sampled CPU stacks."""

import pyarrow as pa
import pyarrow.compute as pc

from ranktape.importers.nsys.database import Slice
from ranktape.importers.nsys.export import Export
from ranktape.store.schema import SAMPLES

_SAMPLES_PER_BATCH = 20_000

_STACKS = """
    select any_value(start) as start, any_value(globalTid) as globalTid,
        coalesce(list(symbol order by stackDepth desc) filter (symbol is not null), []) as symbols
    from (from sampled where number between $first and $last) as own
    left join (from frames where id between $first_id and $last_id) using (id)
    group by number order by number
"""


def convert_samples(export: Export) -> None:
    database, sql = export.database, export.sink.sql
    # With no cycles, a row is the stack at a context switch.
    is_mixed = database.has("COMPOSITE_EVENTS", "cpuCycles")
    clauses = "where cpuCycles > 0" if is_mixed else "where true"
    if not _stage(export, "events", "COMPOSITE_EVENTS", "id start globalTid", clauses):
        return
    _stage(export, "frames", "SAMPLING_CALLCHAINS", "id symbol stackDepth", "where true")
    sql.execute(
        "create table sampled as select *, row_number() over (order by id) as number from events"
    )
    groups = sql.execute(
        f"""select min(number), max(number), min(id), max(id) from sampled
            group by number // {_SAMPLES_PER_BATCH} order by 1"""
    ).fetchall()
    for bounds in groups:
        named = dict(zip(("first", "last", "first_id", "last_id"), bounds, strict=True))
        rows = sql.sql(_STACKS, params=named).to_arrow_table()
        _write(export, {name: rows[name].combine_chunks() for name in rows.column_names})
    sql.execute("drop table events; drop table frames; drop table sampled")


def _stage(export: Export, name: str, table: str, columns: str, clauses: str) -> int:
    sql, count = export.sink.sql, 0
    sql.execute(
        f"create table {name} ({', '.join(f'{column} bigint' for column in columns.split())})"
    )
    for rows in export.database.read(table, pa.table, columns, clauses=clauses):
        sql.from_arrow(rows).insert_into(name)
        count += len(rows)
    return count


def _write(export: Export, rows: Slice) -> None:
    offsets = rows["symbols"].offsets
    frames = export.strings(rows["symbols"].values).dictionary_decode()
    has_frames = pc.greater(offsets[1:], offsets[:-1])
    columns = {
        **export.on_thread({**rows, "end": rows["start"]}),
        "name": frames.take(pc.if_else(has_frames, pc.subtract(offsets[1:], 1), None)),
        "kind": "cpu",
        "stack": pa.ListArray.from_arrays(offsets, frames),
    }
    export.sink.write(SAMPLES, columns)
