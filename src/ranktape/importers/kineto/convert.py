"""Converts a trace in two passes, since what its times count from may stand at its very end."""

import contextlib
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from ranktape.arrays.columns import for_each_distinct, release_memory
from ranktape.importers.capture.sink import Sink
from ranktape.importers.kineto import names
from ranktape.importers.kineto.kinds import kind_names
from ranktape.importers.kineto.placement import Placement
from ranktape.importers.kineto.ranges import without_zeros, write_ranges
from ranktape.importers.kineto.session import describe_job, name_threads
from ranktape.importers.kineto.staging import StagedEvents
from ranktape.importers.kineto.stream import EventStream
from ranktape.importers.kineto.tensors import write_tensors
from ranktape.importers.kineto.unplaced import find_unplaced_threads
from ranktape.importers.nsys import codes
from ranktape.store import schema
from ranktape.util.queries import load_query


def convert_trace(path: Path, sink: Sink) -> None:
    stream = EventStream(path, sink)
    with contextlib.closing(StagedEvents(sink)) as staged:
        for parsed in stream:
            staged.add(parsed)
            del parsed  # or two blocks would be held at once
        staged.finish()
        release_memory()
        staged.leave_out(find_unplaced_threads(staged, sink))
        placement = Placement(staged, stream.setting("baseTimeNanoseconds"), sink)
        write_ranges(staged.spools[schema.RANGES], placement, sink)
        devices = _write_gpu_tables(staged, placement, sink)
        for events in staged.spools[schema.METRICS]:
            sink.write(
                schema.METRICS, _by_query(schema.METRICS, events, placement.on_host(events), sink)
            )
        release_memory()
        sink.sum_up()
        write_tensors(staged.spools[schema.METRICS], placement, sink)
    name_threads(staged, placement, sink)
    describe_job(stream, placement.main, devices, sink)


def _write_gpu_tables(
    staged: StagedEvents, placement: Placement, sink: Sink
) -> set[tuple[int, int]]:
    """Gives the GPUs that have kernels or copies, each with its process's id."""
    devices: set[tuple[int, int]] = set()
    for table in (schema.KERNELS, schema.MEMOPS, schema.GPU_RANGES):
        for events in staged.spools[table]:
            sink.progress.advance(0)
            placed = placement.on_gpu(events)
            if table is schema.KERNELS:
                sink.write(table, placed | _kernel_columns(events))
            else:
                sink.write(table, _by_query(table, events, placed, sink))
            if table is not schema.GPU_RANGES:
                owners = placed["process_id"]
                for owner in np.unique(owners).tolist():
                    used = placed["device"].filter(owners == owner).unique().to_pylist()
                    devices.update((owner, device) for device in used)
    return devices


def _kernel_columns(events: pa.RecordBatch) -> dict[str, Any]:
    columns = {
        "name": events["name"],
        "short_name": for_each_distinct(events["name"], names.short_name),
        "context": events["context"],
        "correlation_id": events["correlation"],
        "registers": events["registers per thread"],
        "static_shared_bytes": events["shared memory"],
        "graph_node_id": without_zeros(events["graph node id"]),
        "payload": events["payload"],
    }
    for shape in ("grid", "block"):
        lengths = events[shape].value_lengths().fill_null(0).to_numpy()
        firsts, sizes = np.cumsum(lengths) - lengths, events[shape].flatten()
        for index, axis in enumerate("xyz"):
            columns[f"{shape}_{axis}"] = sizes.take(pa.array(firsts + index, mask=lengths <= index))
    return columns


def _by_query(
    table: schema.Table, events: pa.RecordBatch, placed: dict[str, Any], sink: Sink
) -> pa.Table:
    """The rows of a table that has few, whose names or arguments SQL takes apart."""
    columns = dict(zip(events.column_names, events.columns, strict=True)) | placed
    columns["kind"] = kind_names(events["kind"].to_numpy()).cast(pa.string())
    query = load_query(
        "importers.kineto",
        table.name,
        directions=list(codes.COPY_KINDS),
        abbreviations=list(codes.COPY_ABBREVIATIONS),
        memories=list(codes.MEMORY_KINDS),
    )
    sink.sql.register("placed", pa.table(columns))
    return sink.sql.sql(query).to_arrow_table().combine_chunks()
