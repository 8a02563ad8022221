"""What the server shows: the timeline of its inputs, and their report."""

import contextlib
import os
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

from ranktape.analysis.timeline.indexer import Indexer
from ranktape.analysis.timeline.timeline import Timeline
from ranktape.parallel import Workers
from ranktape.store.run import Run
from ranktape.util.errors import RanktapeError
from ranktape.util.progress import Progress
from ranktape.util.scratch import temporary_folder

_FIRST_SCREEN = 48  # ranks
_QUERY_BYTES = 300 * 10**6  # beyond it, DuckDB works on the disk


class Viewing:
    def __init__(
        self,
        open_run: Callable[[Progress], Run],
        inputs: list[str],
        job: str | None,
        step_range: str | None,
        progress: Progress,
        workers: Workers | None = None,
    ) -> None:
        """`open_run` opens the inputs as they are by then. The report is given the same options."""
        self._open_run, self._workers = open_run, workers or Workers()
        self.inputs, self._job, self._step_range = inputs, job, step_range
        self._scratch = temporary_folder()
        self._reporter: subprocess.Popen[str] | None = None
        self._page: Path | None = None
        self._reporting, self._changing = threading.Lock(), threading.Lock()
        self._users: dict[Indexer, int] = {}
        self._current = self._open(progress)

    def _open(self, progress: Progress) -> Indexer:
        run = self._open_run(progress)
        run.limit_memory(_QUERY_BYTES)
        indexer = Indexer(Timeline(run))
        self._users[indexer] = 0
        ranks = [
            process["process_id"]
            for process in indexer.timeline.processes
            if process["role"] == "main"
        ]
        indexer.wait_for_rows(ranks[:_FIRST_SCREEN], 0)
        return indexer

    @contextlib.contextmanager
    def using(self) -> Iterator[Indexer]:
        """The current timeline. One that a refresh replaced closes after its last request."""
        with self._changing:
            indexer = self._current
            self._users[indexer] += 1
        try:
            yield indexer
        finally:
            with self._changing:
                self._users[indexer] -= 1
                if indexer is not self._current and not self._users[indexer]:
                    del self._users[indexer]
                    indexer.close()

    def refresh(self) -> None:
        fresh = self._open(Progress())
        with self.using():
            self._current = fresh
        with self._reporting:
            self._page = None

    def report(self) -> Path:
        """The report's page, made by `ranktape report` in a process of its own.

        A thread would not do. The first report of a large job can take a minute and a gigabyte,
        which this process would keep, and Ctrl-C could not stop it. The child stores its
        summaries, so that work is not done again.
        """
        with self._reporting:
            if self._page is None:
                page = Path(self._scratch.name, "report.html")
                flags = [
                    f"--{name}={value}" for name, value in self._report_options().items() if value
                ]
                command = [
                    "report",
                    "--format=html",
                    f"--output={page}",
                    *flags,
                    "--",
                    *self.inputs,
                ]
                self._reporter = subprocess.Popen(
                    [sys.executable, "-P", "-m", "ranktape", *command],
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.PIPE,
                    text=True,
                    errors="replace",
                )
                with contextlib.suppress(AttributeError, OSError):
                    os.setpriority(os.PRIO_PROCESS, self._reporter.pid, 10)
                said = self._reporter.communicate()[1].strip().rpartition("ranktape: ")[2]
                if self._reporter.returncode:
                    raise RanktapeError(said or "the report was stopped before it was ready.")
                self._page = page
            return self._page

    def _report_options(self) -> dict[str, object]:
        resources = self._workers.resources
        return {
            "job": self._job,
            "step-range": self._step_range,
            "memory-limit": resources.memory_bytes,
            "workers": resources.workers,
            "scheduler": resources.scheduler,
        }

    def stop_reporting(self) -> None:
        if self._reporter:
            self._reporter.terminate()

    def close(self) -> None:
        self.stop_reporting()
        for indexer in self._users:
            indexer.close()
        self._scratch.cleanup()
