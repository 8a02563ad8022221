import io

import pytest
from support.commands import wait_until

from ranktape.render.progress import ShownProgress

pytestmark = pytest.mark.quick


class Terminal(io.StringIO):
    def isatty(self):
        return True


def test_a_log_gets_lines():
    log = io.StringIO()
    with ShownProgress(log, log_every_s=0.01) as progress:
        progress.begin("Converting tapes", 8_000_000)
        progress.advance(2_000_000)
        wait_until(lambda: "ranktape: Converting tapes, 25% of 8 MB" in log.getvalue())

    assert "\x1b" not in log.getvalue()


def test_a_terminal_gets_a_bar(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    terminal = Terminal()
    with ShownProgress(terminal) as progress:
        progress.begin("Converting tapes", 100)
        progress.advance(25)
        wait_until(lambda: "25%" in terminal.getvalue())

    assert "Converting tapes" in terminal.getvalue()


def test_short_work_shows_nothing():
    log = io.StringIO()
    with ShownProgress(log) as progress:
        progress.begin("Converting tapes", 100)

    assert log.getvalue() == ""
