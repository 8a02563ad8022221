"""Gives each slice its track, and describes a track when it is first used."""

import itertools
from collections import Counter, defaultdict

import numpy as np
import pyarrow as pa

from ranktape.arrays.grouping import IntArray, runs_of
from ranktape.arrays.nesting import SubTracks
from ranktape.render.perfetto.packets import Packets
from ranktape.render.perfetto.wire import integers, message, sized
from ranktape.store.run import Run
from ranktape.util.queries import Row, load_query
from ranktape.util.times import NEVER

_LARGEST_PID = 1 << 22


class Tracks:
    def __init__(self, run: Run, packets: Packets) -> None:
        self._packets, self._numbers = packets, itertools.count(1)
        self._sub_tracks: dict[int, SubTracks] = defaultdict(SubTracks)
        self._ids: dict[int, list[int]] = defaultdict(list)  # by track and sub-track
        rows = run.sql(load_query("render.perfetto", "processes")).to_pylist()
        self._processes = {row["process_id"]: row | {"track": next(self._numbers)} for row in rows}
        pids, titles = ([row[key] for row in rows] for key in ("shown_pid", "title"))
        packets.describe(
            [process["track"] for process in self._processes.values()],
            message(3, integers(1, pids), sized(6, titles)),
        )
        names = run.sql("select process_id, tid, min(name) from threads group by all")
        self._thread_names = {(owner, tid): name for owner, tid, name in names}
        threads = run.sql("select distinct process_id, tid from ranges")
        self._uses = Counter(tid for _, tid in threads) + Counter(pids)
        self._spare_tids = itertools.count(2 * _LARGEST_PID)

    def of_slices(self, batch: pa.RecordBatch) -> IntArray:
        """A track's slices must come in order, from one batch to the next."""
        keys, starts = batch["track"].to_numpy(), batch["start_ns"].to_numpy()
        ends, tracks = batch["end_ns"].fill_null(NEVER).to_numpy(), np.empty(len(batch), np.int64)
        for own in runs_of(keys):
            key = int(keys[own.start])
            ids, sub_tracks = self._ids[key], self._sub_tracks[key].assign(starts[own], ends[own])
            for sub_track in range(len(ids), sub_tracks.max() + 1):
                [row] = batch.select(["process_id", "label", "tid"]).slice(own.start, 1).to_pylist()
                ids.append(self._add_sub_track(row, sub_track))
            tracks[own] = np.array(ids)[sub_tracks]
        return tracks

    def add_counters(self, owners: list[int], names: list[str], units: list[str]) -> IntArray:
        tracks = [next(self._numbers) for _ in owners]
        parents = [self._processes[owner]["track"] for owner in owners]
        fields = integers(5, parents), sized(2, names), message(8, sized(6, units))
        self._packets.describe(tracks, *fields)
        return np.array(tracks)

    def _add_sub_track(self, row: Row, sub_track: int) -> int:
        track, tid = next(self._numbers), row["tid"]
        process = self._processes[row["process_id"]]
        name = self._thread_names.get((row["process_id"], tid))
        if row["label"] or sub_track:
            name = row["label"] or f"{name or 'thread'} {tid} overlapping"
            self._packets.describe([track], integers(5, [process["track"]]), sized(2, [name]))
            return track
        if tid == process["pid"]:
            tid = process["shown_pid"]
        elif self._uses[tid] != 1 or not 0 < tid <= _LARGEST_PID:
            # As with pids, Perfetto needs each thread's id to be its own.
            name, tid = f"{name or 'thread'} (tid {tid})", next(self._spare_tids)
        fields = integers(1, [process["shown_pid"]]), integers(2, [tid]), sized(5, [name])
        self._packets.describe([track], message(4, *fields))
        return track
