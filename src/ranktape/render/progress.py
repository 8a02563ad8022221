"""Shows long work on stderr: a bar on a terminal, and a line every 10 s in a log."""

import contextlib
import threading
import time
from typing import TextIO

from ranktape.util.progress import Progress

_QUIET_START_S = 0.5  # short work shows nothing
_REDRAW_S = 0.1
_LOG_EVERY_S = 10.0


class ShownProgress(Progress):
    """A context manager. It draws from its own thread, so a long query still shows life."""

    def __init__(self, stream: TextIO, log_every_s: float = _LOG_EVERY_S) -> None:
        self._stream = stream
        self._log_every_s = log_every_s
        self._task, self._total, self._done = "Opening", 0, 0
        self._finished = threading.Event()
        self._thread = threading.Thread(target=self._show, daemon=True)

    def begin(self, task: str, total_bytes: int) -> None:
        self._task, self._total, self._done = task, total_bytes, 0

    def advance(self, done_bytes: int) -> None:
        self._done = min(self._done + done_bytes, self._total)

    def __enter__(self) -> "ShownProgress":
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._finished.set()
        self._thread.join()

    def _show(self) -> None:
        with contextlib.suppress(OSError, AttributeError):  # stderr may be closed
            if self._stream.isatty():
                self._draw_bar()
            else:
                self._log_lines()

    def _log_lines(self) -> None:
        started = time.monotonic()
        while not self._finished.wait(self._log_every_s):
            total = self._total
            share = f", {self._done / total:.0%} of {total / 1e6:,.0f} MB" if total else ""
            elapsed_s = time.monotonic() - started
            print(
                f"ranktape: {self._task}{share}, {elapsed_s:.0f} s", file=self._stream, flush=True
            )

    def _draw_bar(self) -> None:
        if self._finished.wait(_QUIET_START_S):
            return
        from rich import progress as bars
        from rich.console import Console

        console = Console(file=self._stream)
        bar = bars.Progress(
            bars.TextColumn("{task.description}"),
            bars.BarColumn(),
            bars.TaskProgressColumn(),
            bars.TimeElapsedColumn(),
            console=console,
            auto_refresh=False,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        with bar:
            console.show_cursor()  # a kill could not bring it back
            task = bar.add_task(self._task)
            while not self._finished.wait(_REDRAW_S):
                bar.tasks[0].total = self._total or None
                bar.update(task, description=self._task, completed=self._done, refresh=True)
