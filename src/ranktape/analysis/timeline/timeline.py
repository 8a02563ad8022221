"""A job's timeline. A process is indexed when it is first looked at."""

import threading
from collections import Counter, deque
from collections.abc import Iterator, Mapping
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

import numpy as np

from ranktape.analysis.timeline.catalog import Catalog, Track, TrackGroup
from ranktape.analysis.timeline.fetching import Fetcher, timeline_query
from ranktape.analysis.timeline.index import RowIndex
from ranktape.analysis.timeline.reading import RowBuilder
from ranktape.analysis.timeline.rows import Rows, concatenated, encoded, level_for
from ranktape.store.pushdown import narrowed
from ranktape.store.run import Run
from ranktape.store.time_slices import LOAD_PER_BATCH, TimeSlice, batches_by_load, slices_by_load
from ranktape.util.errors import RanktapeError
from ranktape.util.queries import Row

Window = tuple[int, int]

_FOLDED = (TrackGroup.STEPS, TrackGroup.PHASES, TrackGroup.COLLECTIVES, TrackGroup.STREAM)


class Timeline:
    """Times count from `origin_ns`. Several threads may use it, if they query under `lock`."""

    def __init__(self, run: Run, window: Window | None = None) -> None:
        """With a `window`, on the job's clock, nothing outside it is read."""
        self.run, self.lock, self.catalog = run, threading.RLock(), Catalog()
        [(self.origin_ns,)] = run.sql("select coalesce(min(start_ns), 0) from processes")
        self._window = TimeSlice(*window or ())
        self._within = self._window.condition(overlapping=True)
        query = timeline_query("sizes", loads=timeline_query("loads"), condition=self._within)
        sizes = run.sql(self._in_window(query) if window else query).fetchall()
        self.sizes: dict[int, int] = {process_id: load for process_id, load, _, _ in sizes}
        self.processes = [
            row
            for row in run.sql(timeline_query("processes")).to_pylist()
            if row["process_id"] in self.sizes or row["role"] == "main"
        ]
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
        self._indexed: set[int] = set()
        self._rows_read: Counter[int] = Counter()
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

    def count_names(self) -> int:
        """Roughly how many names the ranges have, in the process that has the most."""
        query = f"""select coalesce(max(names), 0) from (
                    select approx_count_distinct(without_arguments(name)) as names
                    from ranges where {self._within} and end_ns is not null group by process_id
                )"""
        [(count,)] = self.run.sql(self._in_window(query))
        return int(count)

    def outline(self) -> Row:
        shown = ("rank", "attempt", "pid", "host", "role", "state")
        return {
            "origin_ns": str(self.origin_ns),
            "start": self.first_ns - self.origin_ns,
            "end": self.last_ns - self.origin_ns,
            "isEmpty": not self.sizes,
            "processes": [
                {
                    "id": str(row["process_id"] or f"missing-{place}"),
                    **{name: row[name] for name in shown},
                }
                for place, row in enumerate(self.processes)
            ],
        }

    def index(self, process_ids: list[int], in_full: list[int] | None = None) -> None:
        deque(self.indexing(process_ids, in_full), maxlen=0)

    def indexing(self, process_ids: list[int], in_full: list[int] | None = None) -> Iterator[None]:
        """Indexes processes, and pauses after each piece, which can be drawn at once."""
        with self.lock:
            batches = list(self._batches(self.unread(process_ids)))
        for batch, slices in batches:
            for owner, rows in self._reader.read(self.fetcher.fetch(batch, slices, in_full)):
                try:
                    self._index.add(owner, rows)
                except OSError as error:
                    advice = "Set TMPDIR to another disk."
                    raise RanktapeError(f"{self.run.scratch}: {error.strerror}. {advice}") from None
                self._rows_read[owner] += len(rows)
                yield
            self._indexed.update(batch)
            yield

    def unread(self, process_ids: list[int]) -> list[int]:
        return [
            process_id
            for process_id in process_ids
            if process_id in self.sizes and process_id not in self._indexed
        ]

    def share_read(self, process_ids: list[int]) -> float:
        if not (unread := self.unread(process_ids)):
            return 1
        left = sum(max(self.sizes[owner] - self._rows_read[owner], 0) for owner in unread)
        return min(
            1 - left / sum(self.sizes.get(process_id, 0) for process_id in process_ids), 0.99
        )

    def _batches(self, process_ids: list[int]) -> Iterator[tuple[list[int], list[TimeSlice]]]:
        """Small processes come first, so that they can be drawn while a large one is read."""
        ordered = sorted(process_ids, key=lambda owner: self.sizes[owner] > LOAD_PER_BATCH)
        for batch in batches_by_load(ordered, self.sizes.__getitem__, LOAD_PER_BATCH):
            if self.sizes[batch[0]] <= LOAD_PER_BATCH:
                yield batch, [self._window]
            else:
                loads = timeline_query("loads")
                yield batch, slices_by_load(self.run, batch[0], loads, LOAD_PER_BATCH, self._window)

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
                return False, group, a, track.label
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
            pieces.append(self._index.read(owner, first, last, level, numbers))
        return concatenated(pieces)

    def picture(self, process_ids: list[int], rows: Rows) -> Row:
        """The rows with their tracks and names, as picture.js reads them."""
        used, names = np.unique(rows["name"], return_inverse=True)
        return {
            "tracks": {str(process_id): self._described(process_id) for process_id in process_ids},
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
