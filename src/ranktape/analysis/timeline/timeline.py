"""A job's timeline. A process is indexed when it is first looked at."""

import itertools
import threading
from collections import Counter, deque
from collections.abc import Iterator, Mapping
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

import numpy as np
import pyarrow as pa

from ranktape.analysis.timeline.backlog import Backlog
from ranktape.analysis.timeline.catalog import Catalog, Track, TrackGroup
from ranktape.analysis.timeline.fetching import Fetcher, timeline_query
from ranktape.analysis.timeline.index import RowIndex
from ranktape.analysis.timeline.overview import fetch_overview
from ranktape.analysis.timeline.reading import RowBuilder
from ranktape.analysis.timeline.rows import NO_ROWS, Rows, concatenated, encoded, level_for
from ranktape.store.pushdown import narrowed
from ranktape.store.run import Run
from ranktape.store.time_slices import (
    ALL_TIME,
    LOAD_PER_BATCH,
    TimeSlice,
    batches_by_load,
    slices_by_load,
)
from ranktape.util.errors import RanktapeError
from ranktape.util.queries import Row

Window = tuple[int, int]

_WORTH_AN_OVERVIEW = 5  # batches; fewer are indexed within about a second
_MOST_BINS = 2048
_OVERVIEWS_AT_ONCE = 8  # whose bins fit in a query's memory
_EACH_RANGE = "select *, 1 as calls from ranges"
_FOLDED = (TrackGroup.STEPS, TrackGroup.PHASES, TrackGroup.COLLECTIVES, TrackGroup.STREAM)


class Timeline:
    """Times count from `origin_ns`. Several threads may use it, if they query under `lock`."""

    def __init__(self, run: Run, window: Window | None = None) -> None:
        """With a `window`, on the job's clock, nothing outside it is read."""
        self.run, self.lock, self.catalog = run, threading.RLock(), Catalog()
        [(self.origin_ns,)] = run.sql("select coalesce(min(start_ns), 0) from processes")
        self._window = TimeSlice(*window or ())
        self._within = self._window.condition(overlapping=True)
        loads = timeline_query("loads", ranges=_EACH_RANGE if window else "from tallied_ranges()")
        condition = self._within if window else "start_ns is not null"
        query = timeline_query("sizes", loads=loads, condition=condition)
        sizes = run.sql(self._in_window(query) if window else query).fetchall()
        self.sizes: dict[int, int] = {process_id: load for process_id, load, _, _ in sizes}
        self.processes = [
            row
            for row in _with_ids(run.sql(timeline_query("processes")).to_pylist())
            if row["process_id"] in self.sizes or row["role"] == "main"
        ]
        self.ids = {row["process_id"]: row["id"] for row in self.processes if row["process_id"]}
        lasts = {process_id: last_ns for process_id, _, _, last_ns in sizes}
        ends = [
            process["end_ns"]
            for process in self.processes
            if process["role"] == "main" and process["end_ns"]
        ]
        self.first_ns = min((first_ns for _, _, first_ns, _ in sizes), default=self.origin_ns)
        self.last_ns = max([self.first_ns, *lasts.values(), *ends, *(window or ())[1:]])
        for item in self.processes:
            if item["process_id"] in lasts:
                is_alive = item["state"] == "running" or item["end_ns"] is None
                lasts[item["process_id"]] = max(
                    lasts[item["process_id"]], self.last_ns if is_alive else item["end_ns"]
                )
        self.fetcher, self._reader = Fetcher(run, self.lock), RowBuilder(self.catalog, lasts)
        self._index = RowIndex(Path(mkdtemp(dir=run.scratch), "rows"))
        self.backlog = Backlog(self.sizes, self._window)
        self._bin_bits = level_for(self.last_ns - self.first_ns, _MOST_BINS)
        self.last_signs = lasts  # until then, a process's unfinished events are drawn
        self._threads = {
            (owner, tid): name
            for owner, tid, name in run.sql("select process_id, tid, name from threads")
        }
        self._pids = {process["process_id"]: process["pid"] for process in self.processes}

    def close(self) -> None:
        self._index.close()

    def _in_window(self, query: str) -> str:
        """The query, made to skip the stored rows outside the window, whatever their clock."""
        everyone = [row["process_id"] for row in self.run.origin.processes]
        return narrowed(self.run, query, everyone, self._window.start_ns, self._window.end_ns, True)

    def define_last_signs(self) -> None:
        """As a table, for queries that measure unfinished events."""
        columns = {"process_id": [*self.last_signs], "last_ns": [*self.last_signs.values()]}
        table = pa.table({name: pa.array(own, pa.int64()) for name, own in columns.items()})
        self.run.add_table("last_signs", table)

    def count_names(self) -> int:
        """Roughly how many names the ranges have, in the process that has the most."""
        query = f"""select coalesce(max(names), 0) from (
                    select approx_count_distinct(without_arguments(name)) as names
                    from ranges where {self._within} and end_ns is not null group by process_id
                )"""
        [(count,)] = self.run.sql(self._in_window(query))
        return int(count)

    def outline(self) -> Row:
        shown = ("rank", "attempt", "pid", "host", "role", "state", "task")
        return {
            "origin_ns": str(self.origin_ns),
            "start": self.first_ns - self.origin_ns,
            "end": self.last_ns - self.origin_ns,
            "isEmpty": not self.sizes,
            "hasHistory": bool(self.run.origin.monitored),
            "processes": [{name: row[name] for name in ("id", *shown)} for row in self.processes],
        }

    def index(self, process_ids: list[int], in_full: list[int] | None = None) -> None:
        deque(self.indexing(process_ids, in_full=in_full), maxlen=0)

    def take_overviews(self, process_ids: list[int]) -> None:
        """Of those that are unread, if their index would be long in coming."""
        lacking = [
            owner
            for owner in self.backlog.unread(process_ids)
            # A smaller one's overview would have nearly as many rows as its index.
            if owner not in self.backlog.overviews and self.sizes[owner] > LOAD_PER_BATCH / 3
        ]
        if sum(self.sizes[owner] for owner in lacking) <= _WORTH_AN_OVERVIEW * LOAD_PER_BATCH:
            return
        for batch in batches_by_load(lacking, lambda _: 1, _OVERVIEWS_AT_ONCE):
            with self.lock:
                overview = fetch_overview(self.run, self.fetcher, batch, self._bin_bits)
            rows = self._reader.read_overview(overview)
            self.backlog.overviews |= {owner: rows.get(owner, NO_ROWS) for owner in batch}

    def focus(self, start: float, end: float) -> TimeSlice:
        """Where the events begin that reach into a view, but for an overview's long ones."""
        first, last = self.origin_ns + int(start), self.origin_ns + int(end)
        return TimeSlice(first - (2 << self._bin_bits), last + 1)

    def indexing(
        self, process_ids: list[int], focus: TimeSlice = ALL_TIME, in_full: list[int] | None = None
    ) -> Iterator[None]:
        """Indexes processes, and pauses after each slice. It may be given up at any pause.

        Small processes come first, and then what lies in `focus`.
        """
        unread = self.backlog.unread(process_ids)
        small = [owner for owner in unread if self.sizes[owner] <= LOAD_PER_BATCH]
        large = [owner for owner in unread if self.sizes[owner] > LOAD_PER_BATCH]
        for batch in batches_by_load(small, self.sizes.__getitem__, LOAD_PER_BATCH):
            yield from self._read(batch, [self._window], in_full)
        for within, owner in itertools.product((focus, ALL_TIME), large):
            if not self.backlog.is_cut(owner):
                loads = timeline_query("loads", ranges=_EACH_RANGE)
                with self.lock:
                    cuts = slices_by_load(self.run, owner, loads, LOAD_PER_BATCH, self._window)
                self.backlog.cut(owner, cuts)
            for slices in self.backlog.stretches(owner, within):
                yield from self._read([owner], slices, in_full)

    def _read(
        self, batch: list[int], slices: list[TimeSlice], in_full: list[int] | None
    ) -> Iterator[None]:
        resumes = slices[0].start_ns != self._window.start_ns
        read = self._reader.read(self.fetcher.fetch(batch, slices, in_full, resumes))
        for time_slice, by_process in zip(slices, read, strict=True):
            for owner in batch:
                try:
                    self._index.add(owner, by_process.get(owner, NO_ROWS))
                except OSError as error:
                    advice = "Set TMPDIR to another disk."
                    raise RanktapeError(f"{self.run.scratch}: {error.strerror}. {advice}") from None
                if self.backlog.strike(owner, time_slice):
                    for track in self.tracks(owner):
                        track.overview_depths = 0
            yield

    def tracks(self, process_id: int) -> list[Track]:
        """A process's tracks as they are shown: the loop's thread first, and then the busiest."""
        pid = self._pids.get(process_id)

        def place(track: Track) -> tuple[Any, ...]:
            group, a, b = track.key
            if group == TrackGroup.SWITCHES:  # the loop's comes just before its thread
                return a != pid, TrackGroup.COLLECTIVES, 1, -track.events, a
            if group in (TrackGroup.THREAD, TrackGroup.PYTHON, TrackGroup.SAMPLES):
                return track.is_minor, group, a != pid, -track.events, a, b
            if group == TrackGroup.METRIC:
                return False, len(TrackGroup), a, track.label  # below the stacks
            return (
                track.is_minor and group == TrackGroup.NOTES,
                min(group, TrackGroup.STREAM),
                a,
                b,
                group,
            )

        return sorted(self.catalog.tracks_of[process_id].copy().values(), key=place)

    def folded(self, process_id: int) -> list[Track]:
        """The tracks of a process's one line. With no phases, its first thread stands in."""
        tracks = self.tracks(process_id)
        threads = [track for track in tracks if track.key.group == TrackGroup.THREAD]
        has_phases = any(track.key.group == TrackGroup.PHASES for track in tracks)
        return [track for track in tracks if track.key.group in _FOLDED] + threads[: not has_phases]

    def rows(
        self, wanted: Mapping[int, list[str] | None], start: float, end: float, pixels: int
    ) -> Rows:
        """`wanted` has the keys of each process's tracks, beside those of its folded line."""
        first, last = self.origin_ns + int(start), self.origin_ns + int(end)
        level, pieces = level_for(end - start, pixels), []
        for owner, keys in wanted.items():
            named = [
                track for track in self.tracks(owner) if keys is None or str(track.key) in keys
            ]
            numbers = [track.number for track in (*self.folded(owner), *named)]
            stand_ins = self.backlog.stand_ins(owner)
            pieces.append(self._index.read(owner, first, last, level, numbers, stand_ins))
        return concatenated(pieces)

    def picture(self, process_ids: list[int], rows: Rows) -> Row:
        """The rows with their tracks and names, as picture.js reads them."""
        used, names = np.unique(rows["name"], return_inverse=True)
        return {
            "tracks": {self.ids[owner]: self._described(owner) for owner in process_ids},
            "names": [self.catalog.names[number] for number in used],
            "rows": encoded(rows, names, self.origin_ns),
        }

    def _described(self, process_id: int) -> list[Row]:
        folded = {track.number for track in self.folded(process_id)}
        return [
            {
                **track.described(),
                "label": self._label(process_id, track),
                "inFold": track.number in folded,
            }
            for track in self.tracks(process_id)
        ]

    def _label(self, process_id: int, track: Track) -> str:
        group, a, b = track.key
        name = self._threads.get((process_id, a)) or "thread"
        thread = name if str(a) in name else f"{name} {a}"
        labels: dict[int, str] = {
            TrackGroup.THREAD: thread,
            TrackGroup.PYTHON: f"Python calls, {thread}",
            TrackGroup.SAMPLES: f"{'CPU' if b else 'Python'} samples, {thread}",
            TrackGroup.SWITCHES: f"Scheduling, {thread}",
            TrackGroup.STREAM: f"GPU {a}, stream {b}",
            TrackGroup.NOTES: f"GPU {a}, stream {b}, notes",
            TrackGroup.METRIC: track.label if a < 0 else f"GPU {a}: {track.label}",
        }
        return labels.get(group, TrackGroup(group).name.lower())


def _with_ids(processes: list[Row]) -> list[Row]:
    """Ids such as `r2` and `r2p4711`. Unlike a capture's `process_id`, they hold in any copy."""
    seen: Counter[str] = Counter()
    for row in processes:
        has_own_rank = row["role"] == "main" and row["rank"] is not None
        parts = {"r": row["rank"], "a": row["attempt"] or None, "p": row["pid"] or 0}
        name = "".join(
            f"{letter}{number}"
            for letter, number in parts.items()
            if number is not None and not (letter == "p" and has_own_rank)
        )
        seen[name] += 1
        row["id"] = name if seen[name] == 1 else f"{name}-{seen[name]}"
    return processes
