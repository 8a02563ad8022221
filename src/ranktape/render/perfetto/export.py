"""Writes track events. The numbers are those of the fields in Perfetto's trace.proto."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from ranktape.model.breakdown import time_slices
from ranktape.render.perfetto.packets import ANNOTATIONS, CATEGORIES, NAMES, Packets
from ranktape.render.perfetto.tracks import Tracks
from ranktape.render.perfetto.wire import (
    Encoded,
    constant,
    fixed,
    integers,
    joined,
    message,
    only_where,
    sized,
)
from ranktape.store.pushdown import narrowed, of_processes
from ranktape.store.run import Run
from ranktape.store.time_slices import TimeSlice
from ranktape.util.queries import load_query

_TYPE, _TRACK, _NAME, _CATEGORY, _ANNOTATION, _FLOWS, _VALUE = 9, 11, 10, 3, 4, 47, 44
_BEGIN, _END, _INSTANT, _COUNTER = 1, 2, 3, 4
_ANNOTATIONS = (
    "correlation_id",
    "bytes",
    "registers",
    "grid",
    "block",
    "shapes",
    "dtypes",
    "payload",
)


def write_perfetto(run: Run, path: Path) -> None:
    [(origin_ns,)] = run.sql(load_query("render.perfetto", "origin"))
    with path.open("wb") as out:
        packets = Packets(out, origin_ns)
        packets.intern(ANNOTATIONS, pa.array(_ANNOTATIONS))
        tracks = Tracks(run, packets)
        for query in _queries_for_slices(run):
            for batch in run.sql(query).arrow_batches():
                _write_slices(batch, packets, tracks)
        _write_counters(run, packets, tracks)


def _queries_for_slices(run: Run) -> Iterator[str]:
    """Small processes come together and a large one in stretches, so that no sort spills."""

    def query(owners: list[int], time_slice: TimeSlice) -> str:
        within = time_slice.condition()
        return load_query(
            "render.perfetto", "slices", condition=of_processes(owners), within=within
        )

    for batch in time_slices.batches_of(time_slices.sized_processes(run, "true")):
        owners = [row["process_id"] for row in batch]
        if time_slices.load_of(batch[0]) <= time_slices.LOAD_PER_BATCH:
            yield query(owners, TimeSlice())
            continue
        for padded in time_slices.plan_slices(run, batch[0]):
            yield narrowed(
                run,
                query(owners, padded.time_slice),
                owners[:1],
                padded.work.start_ns,
                padded.work.end_ns,
            )


def _write_slices(batch: pa.RecordBatch, packets: Packets, tracks: Tracks) -> None:
    """Each end follows its begin at once. Perfetto sorts by time, and keeps ties in order."""
    track, is_mark = integers(_TRACK, tracks.of_slices(batch)), batch["is_mark"].to_numpy(False)
    flows = batch["flows"]
    begins = packets.events(
        batch["start_ns"],
        integers(_TYPE, np.where(is_mark, _INSTANT, _BEGIN)),
        track,
        integers(_NAME, packets.intern(NAMES, batch["name"])),
        integers(_CATEGORY, packets.intern(CATEGORIES, batch["category"])),
        fixed(_FLOWS, flows.flatten().to_numpy(), flows.value_lengths().fill_null(0).to_numpy()),
        *_annotations(batch),
    )
    ends = packets.events(batch["end_ns"], constant(_TYPE, _END), track)
    has_end = batch["end_ns"].is_valid().to_numpy(False) & ~is_mark
    packets.write(joined(begins, only_where(has_end, ends)))


def _annotations(batch: pa.RecordBatch) -> list[Encoded]:
    fields = []
    for name_id, name in enumerate(_ANNOTATIONS, 1):
        column = batch[name]
        if column.null_count < len(column):
            value = integers(4, column) if pa.types.is_integer(column.type) else sized(6, column)
            annotation = message(_ANNOTATION, constant(1, name_id), value)
            fields.append(only_where(column.is_valid(), annotation))
    return fields


def _write_counters(run: Run, packets: Packets, tracks: Tracks) -> None:
    run.sql(
        """create or replace temp table counters as
           select *, row_number() over (order by process_id, device, name, unit) - 1 as counter
           from (select distinct process_id, device, name, unit from metrics)"""
    )
    counters = run.sql(
        "select process_id, concat('GPU ' || device || ' ', name), unit "
        "from counters order by counter"
    ).fetchall()
    if not counters:
        return
    ids = tracks.add_counters(*map(list, zip(*counters, strict=True)))
    readings = """
        select counter, start_ns, value from metrics join counters
        on metrics.process_id = counters.process_id and metrics.name = counters.name
            and metrics.device is not distinct from counters.device
            and metrics.unit is not distinct from counters.unit
        where value is not null"""
    for batch in run.sql(readings).arrow_batches():
        track = integers(_TRACK, ids[batch["counter"].to_numpy()])
        value = fixed(_VALUE, batch["value"].to_numpy(), np.ones(len(batch), np.int64))
        packets.write(packets.events(batch["start_ns"], constant(_TYPE, _COUNTER), track, value))
