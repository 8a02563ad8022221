"""Makes the report's page for `view`, from the very tables that its timeline shows.

It is a process of its own. The first report of a large job can take a minute and a gigabyte, which
the server would keep, and Ctrl-C could not stop a thread.
"""

import contextlib
import os
import pickle
import subprocess
import sys
from pathlib import Path

from ranktape.parallel import Workers
from ranktape.store.run import Run
from ranktape.util.errors import RanktapeError
from ranktape.util.scratch import temporary_folder

_NICENESS = 10


class Reporter:
    def __init__(self) -> None:
        self._child: subprocess.Popen[bytes] | None = None

    def page_of(self, run: Run) -> bytes:
        """The run must stay open meanwhile. The child stores its summaries where the run does."""
        self._child = child = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
        )
        with contextlib.suppress(AttributeError, OSError):
            os.setpriority(os.PRIO_PROCESS, child.pid, _NICENESS)
        page = run.scratch / "report.html"
        order = pickle.dumps((run.origin, run.summaries, run.workers.resources, page))
        said = child.communicate(order)[1].decode(errors="replace").strip()
        if child.returncode:
            cause = (
                said.rpartition("ranktape: ")[2]
                if "ranktape: " in said
                else said.rpartition("\n")[2]
            )
            raise RanktapeError(cause or "the report was stopped before it was ready.")
        return page.read_bytes()

    def stop(self) -> None:
        if self._child:
            self._child.terminate()


def _write_page() -> None:
    from ranktape.analysis.analysis import Analysis
    from ranktape.analysis.page.contents import gather_contents
    from ranktape.render.web.report_page import report_page

    origin, summaries, resources, page = pickle.load(sys.stdin.buffer)  # from our own parent
    with Run(origin, temporary_folder(), Workers(resources)) as run:
        run.summaries = summaries
        text = report_page(gather_contents(Analysis(run)))
    Path(page).write_bytes(text.encode(errors="backslashreplace"))


if __name__ == "__main__":
    try:
        _write_page()
    except (RanktapeError, OSError) as error:
        sys.exit(f"ranktape: {error}")
