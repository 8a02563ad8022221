"""What the server shows: its inputs as they were at one moment, as a timeline and as a report."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from ranktape.analysis.timeline.indexer import Indexer
from ranktape.analysis.timeline.timeline import Timeline
from ranktape.store.run import Run
from ranktape.util.progress import Progress
from ranktape.viewer.reporter import Reporter

_FIRST_SCREEN = 48  # ranks
_QUERY_BYTES = 300 * 10**6  # beyond it, DuckDB works on the disk


@dataclass(eq=False)
class Snapshot:
    indexer: Indexer
    read_s: float  # on the monotonic clock
    contents: object  # equal for the same events
    page: bytes | None = None
    users: int = 0

    @property
    def timeline(self) -> Timeline:
        return self.indexer.timeline

    @property
    def is_running(self) -> bool:
        return any(row["state"] == "running" for row in self.timeline.run.origin.processes)


class Viewing:
    def __init__(
        self, open_run: Callable[[Progress], Run], inputs: list[str], progress: Progress
    ) -> None:
        """`open_run` opens the inputs as they are by then."""
        self._open_run, self.inputs, self.reporter = open_run, inputs, Reporter()
        self._reporting, self._changing, self._refreshing = (threading.Lock() for _ in range(3))
        read_s = time.monotonic()
        self._current = _snapshot_of(open_run(progress), read_s)
        self._open = [self._current]

    @contextlib.contextmanager
    def using(self) -> Iterator[Snapshot]:
        """The current snapshot. One that a refresh replaced closes after its last request."""
        with self._changing:
            snapshot = self._current
            snapshot.users += 1
        try:
            yield snapshot
        finally:
            with self._changing:
                snapshot.users -= 1
                is_over = snapshot is not self._current and not snapshot.users
            if is_over:
                self._open.remove(snapshot)
                snapshot.indexer.close()

    def refresh(self) -> None:
        """If a finished job is as it was, its index and its report are kept."""
        with self._refreshing, self.using() as earlier:
            read_s = time.monotonic()
            run = self._open_run(Progress())
            if not earlier.is_running and _contents(run) == earlier.contents:
                run.close()
                earlier.read_s = read_s
            else:
                self._open.append(fresh := _snapshot_of(run, read_s))
                self._current = fresh

    def report(self) -> bytes:
        with self._reporting, self.using() as snapshot:
            if snapshot.page is None:
                snapshot.page = self.reporter.page_of(snapshot.timeline.run)
            return snapshot.page

    def close(self) -> None:
        self.reporter.stop()
        for snapshot in self._open:
            snapshot.indexer.close()


def _snapshot_of(run: Run, read_s: float) -> Snapshot:
    run.limit_memory(_QUERY_BYTES)
    indexer = Indexer(Timeline(run))
    ranks = [row["process_id"] for row in indexer.timeline.processes if row["role"] == "main"]
    indexer.wait_for_rows([owner for owner in ranks if owner][:_FIRST_SCREEN], 0)
    return Snapshot(indexer, read_s, _contents(run))


def _contents(run: Run) -> object:
    origin = run.origin
    return sorted(map(origin.fingerprint, origin.event_files)), origin.small_tables
