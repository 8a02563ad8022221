"""Writes track events. The numbers are those of the fields in Perfetto's trace.proto."""

import itertools
from collections import Counter
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa

from ranktape.ingest.capture.nesting import Numbers
from ranktape.ingest.columns import NEVER
from ranktape.present.perfetto.lanes import assign_lanes
from ranktape.present.perfetto.wire import (
    Encoded,
    constant,
    content_of,
    fixed,
    integers,
    joined,
    message,
    only_where,
    sized,
)
from ranktape.queries import load_query
from ranktape.store.run import Run

_PACKET, _TIMESTAMP, _SEQUENCE, _SEQUENCE_FLAGS = 1, 8, 10, 13
_TRACK_EVENT, _INTERNED, _TRACK_DESCRIPTOR = 11, 12, 60
_TYPE, _TRACK, _NAME, _CATEGORY, _ANNOTATION, _FLOWS, _VALUE = 9, 11, 10, 3, 4, 47, 44
_BEGIN, _END, _INSTANT, _COUNTER = 1, 2, 3, 4
_INTERNED_CATEGORIES, _INTERNED_NAMES, _INTERNED_ANNOTATIONS = 1, 2, 3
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
_LARGEST_PID = 1 << 22

# The ids of tracks: a slice track's own number with its lane above it, then these.
_LANE_SHIFT, _PROCESS_TRACKS, _COUNTER_TRACKS = 28, 1 << 60, 1 << 61


def write_perfetto(run: Run, path: Path) -> None:
    run.sql(load_query("present.perfetto", "prepare"))
    [(origin,)] = run.sql(
        """select coalesce(least((select min(start_ns) from processes),
               (select min(start_ns) from slices), (select min(start_ns) from metrics)), 0)"""
    )
    with path.open("wb") as out:
        writer = _Writer(run, out, origin)
        writer.write_names()
        tracks = _tracks_of_slices(run)
        writer.write_tracks(np.unique(tracks).tolist())
        writer.write_slices(tracks)
        writer.write_counters()


def _tracks_of_slices(run: Run) -> Numbers:
    found = run.sql(f"select track, start_ns, coalesce(end_ns, {NEVER}) from slices").to_arrow()
    tracks, starts, ends = (column.to_numpy() for column in found.columns)
    tracks = np.array(tracks)
    del found
    bounds = [0, *(np.flatnonzero(np.diff(tracks)) + 1), len(tracks)]
    for own in itertools.starmap(slice, itertools.pairwise(bounds)):
        tracks[own] |= assign_lanes(starts[own], ends[own]) << _LANE_SHIFT
    return tracks


class _Writer:
    def __init__(self, run: Run, out: BinaryIO, origin: int) -> None:
        self._run, self._out, self._origin = run, out, origin
        processes = run.sql(load_query("present.perfetto", "processes")).to_pylist()
        self._processes = {
            row["process_id"]: {**row, "track": _PROCESS_TRACKS + number}
            for number, row in enumerate(processes)
        }

    @staticmethod
    def _packets(*fields: Encoded | bytes) -> Encoded:
        return message(_PACKET, *fields, constant(_SEQUENCE, 1))

    def _events(self, times: pa.Array, *fields: Encoded | bytes) -> Encoded:
        since_origin = times.fill_null(self._origin).to_numpy() - self._origin
        return self._packets(integers(_TIMESTAMP, since_origin), message(_TRACK_EVENT, *fields))

    def _write(self, packets: Encoded) -> None:
        self._out.write(content_of(packets))

    def write_names(self) -> None:
        def intern(table: int, ids: Any, names: Any) -> None:
            entries = message(table, integers(1, ids), sized(2, names))
            self._write(self._packets(sized(_INTERNED, entries)))

        self._write(self._packets(integers(_SEQUENCE_FLAGS, [1])))  # nothing is interned yet
        intern(_INTERNED_ANNOTATIONS, list(range(1, len(_ANNOTATIONS) + 1)), _ANNOTATIONS)
        categories = "names where name_id in (select category_id from slices)"
        for table, source in ((_INTERNED_NAMES, "names"), (_INTERNED_CATEGORIES, categories)):
            for batch in self._run.sql(f"select name_id, name from {source}").arrow_batches():
                intern(table, *batch.columns)

    def write_tracks(self, used: list[int]) -> None:
        processes = list(self._processes.values())
        pids, titles = ([it[key] for it in processes] for key in ("shown_pid", "title"))
        described = message(3, integers(1, pids), sized(6, titles))
        self._describe([it["track"] for it in processes], described)

        known = {
            row["track"]: row
            for row in self._run.sql(
                """select track, process_id, label, tid, name from tracks
                   left join (select process_id, tid, min(name) as name from threads group by all)
                   using (process_id, tid)"""
            ).to_pylist()
        }
        uses = Counter(row["tid"] for row in known.values()) + Counter(pids)
        spare_tids = itertools.count(2 * _LARGEST_PID)
        threads, others = [], []
        for track in used:
            row = known[track & (1 << _LANE_SHIFT) - 1]
            process, tid = self._processes[row["process_id"]], row["tid"]
            if row["label"] or track != row["track"]:
                name = row["label"] or f"{row['name'] or 'thread'} {tid} overlapping"
                others.append((track, process["track"], name))
            elif tid == process["pid"]:
                threads.append((track, process["shown_pid"], process["shown_pid"], row["name"]))
            elif uses[tid] == 1 and 0 < tid <= _LARGEST_PID:
                threads.append((track, process["shown_pid"], tid, row["name"]))
            else:  # as with pids, Perfetto needs each thread's id to be its own
                name = f"{row['name'] or 'thread'} (tid {tid})"
                threads.append((track, process["shown_pid"], next(spare_tids), name))
        if threads:
            tracks, pids, tids, names = map(list, zip(*threads, strict=True))
            self._describe(
                tracks, message(4, integers(1, pids), integers(2, tids), sized(5, names))
            )
        if others:
            tracks, parents, names = map(list, zip(*others, strict=True))
            self._describe(tracks, integers(5, parents), sized(2, names))

    def _describe(self, tracks: list[int], *fields: Encoded) -> None:
        self._write(self._packets(message(_TRACK_DESCRIPTOR, integers(1, tracks), *fields)))

    def write_slices(self, tracks: Numbers) -> None:
        """Each end follows its begin at once. Perfetto sorts by time, and keeps ties in order."""
        done = 0
        for batch in self._run.sql("from slices").arrow_batches():
            track = integers(_TRACK, tracks[done : done + len(batch)])
            done += len(batch)
            is_mark = batch["is_mark"].to_numpy(False)
            begins = self._events(
                batch["start_ns"],
                integers(_TYPE, np.where(is_mark, _INSTANT, _BEGIN)),
                track,
                integers(_NAME, batch["name_id"]),
                integers(_CATEGORY, batch["category_id"]),
                _flows(batch),
                *_annotations(batch),
            )
            ends = self._events(batch["end_ns"], constant(_TYPE, _END), track)
            has_end = batch["end_ns"].is_valid().to_numpy(False) & ~is_mark
            self._write(joined(begins, only_where(has_end, ends)))

    def write_counters(self) -> None:
        counters = self._run.sql(
            "select counter, process_id, concat('GPU ' || device || ' ', name), unit from counters"
        ).fetchall()
        if counters:
            numbers, owners, names, units = map(list, zip(*counters, strict=True))
            self._describe(
                [_COUNTER_TRACKS + number for number in numbers],
                integers(5, [self._processes[owner]["track"] for owner in owners]),
                sized(2, names),
                message(8, sized(6, units)),
            )
        readings = """
            select counter, start_ns, value from metrics join counters
            on metrics.process_id = counters.process_id and metrics.name = counters.name
                and metrics.device is not distinct from counters.device
                and metrics.unit is not distinct from counters.unit
            where value is not null"""
        for batch in self._run.sql(readings).arrow_batches():
            track = integers(_TRACK, _COUNTER_TRACKS + batch["counter"].to_numpy())
            value = fixed(_VALUE, batch["value"].to_numpy(), np.ones(len(batch), np.int64))
            self._write(self._events(batch["start_ns"], constant(_TYPE, _COUNTER), track, value))


def _flows(batch: pa.RecordBatch) -> Encoded:
    """Perfetto draws an arrow between the two slices that carry one id."""
    first = batch["flow"].fill_null(0).to_numpy()
    counts = np.where(first > 0, batch["flows"].fill_null(0).to_numpy(), 0)
    ids = np.repeat(first - (np.cumsum(counts) - counts), counts) + np.arange(counts.sum())
    return fixed(_FLOWS, ids, counts)


def _annotations(batch: pa.RecordBatch) -> list[Encoded]:
    fields = []
    for name_id, name in enumerate(_ANNOTATIONS, 1):
        column = batch[name]
        if column.null_count < len(column):
            value = integers(4, column) if pa.types.is_integer(column.type) else sized(6, column)
            annotation = message(_ANNOTATION, constant(1, name_id), value)
            fields.append(only_where(column.is_valid(), annotation))
    return fields
