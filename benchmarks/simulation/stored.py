"""Writes Arrow tables and their processes as a run, as if it had been recorded and converted."""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ranktape.importers.tape.events import ROW_SCHEMA, STORED_COLUMNS
from ranktape.importers.tape.loop_ranges import loop_ranges_of, step_sources
from ranktape.store import schema
from ranktape.store.process import Recorded
from ranktape.store.segment_writer import SegmentWriter
from ranktape.store.segments import Source

_ROWS_PER_GROUP = 1 << 17


def rank_process(rank: int, world_size: int, host: str, start_ns: int, end_ns: int) -> Recorded:
    """A rank that torchrun started and that finished. Its `process_id` is its rank plus 1."""
    environment = {
        "RANK": str(rank),
        "WORLD_SIZE": str(world_size),
        "TORCHELASTIC_RUN_ID": "job",
        "TORCHELASTIC_RESTART_COUNT": "0",
    }
    return Recorded(
        process_id=rank + 1,
        pid=4100 + rank,
        start_ns=start_ns,
        last_seen_ns=end_ns,
        host=host,
        command="python train.py",
        clock="tsc",
        environment=environment,
        exit_code=0,
        python_version="3.11.7",
        pytorch_version="2.13.0",
    )


def write_tables(
    path: Path,
    processes: Sequence[Recorded],
    tables: Mapping[schema.Table, pa.Table],
    most_parts: int = 4,
) -> Path:
    """Each table needs `process_id`, and the columns that it lacks are null.

    Unless they are given, `coverage` is each process's life, and `steps` and `collectives` are
    derived as they are from tapes. For that, a range of kind `collective` may have `seq`, `bytes`
    and `peer`. Each host has a part, until there would be over `most_parts`; then they share.
    """
    lives = [
        {"process_id": it.process_id, "start_ns": it.start_ns, "end_ns": it.last_seen_ns}
        for it in processes
    ]
    tables = {schema.COVERAGE: pa.Table.from_pylist(lives), **tables}
    hosts = list(dict.fromkeys(it.host for it in processes))
    for share in np.array_split(np.array(hosts, object), min(len(hosts), most_parts)):
        own = [replace(it, diagnostics=[*it.diagnostics]) for it in processes if it.host in share]
        ids = pa.array([it.process_id for it in own])
        rows = {
            table: _completed(it.filter(pc.is_in(it["process_id"], ids)), table)
            for table, it in tables.items()
            if it.num_rows
        }
        _write_part(path / "parts" / f"{share[0]}-000000000000", own, rows)
    return path


def _completed(rows: pa.Table, table: schema.Table) -> pa.Table:
    wanted = ROW_SCHEMA if table is schema.RANGES else table.arrow
    if unknown := set(rows.column_names) - set(wanted.names):
        raise ValueError(f"{table.name} stores no {', '.join(sorted(unknown))}")
    columns = [
        rows[it.name].cast(it.type)
        if it.name in rows.column_names
        else pa.nulls(len(rows), it.type)
        for it in wanted
    ]
    return pa.table(columns, schema=wanted)


def _write_part(part: Path, processes: list[Recorded], rows: dict[schema.Table, pa.Table]) -> None:
    with contextlib.closing(SegmentWriter(part / "tables")) as writer:
        for table, its_rows in rows.items():
            stored = its_rows.select(STORED_COLUMNS) if table is schema.RANGES else its_rows
            for first in range(0, stored.num_rows, _ROWS_PER_GROUP):
                writer.write(table, stored.slice(first, _ROWS_PER_GROUP))
        if schema.RANGES in rows:
            _add_model_inputs(writer, processes, rows[schema.RANGES])
        sources = {
            f"{it.pid}-{it.process_id:016x}": Source(it.process_id, 0, 0, False, True)
            for it in processes
        }
        writer.commit(0, sources, processes)


def _add_model_inputs(writer: SegmentWriter, processes: list[Recorded], ranges: pa.Table) -> None:
    """What the conversion of a tape writes beside the events."""
    writer.write(schema.LOOP_RANGES, loop_ranges := loop_ranges_of(ranges))
    sources = step_sources(loop_ranges)
    for process in processes:
        process.step_source = sources.get(process.process_id, process.step_source)
