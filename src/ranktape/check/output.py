"""Checks, for a terminal or a log. Each is written as it comes, since some take minutes."""

from collections.abc import Iterable
from typing import TextIO

from rich.console import Console
from rich.table import Table
from rich.text import Text

from ranktape.check.result import Check
from ranktape.render.plain import for_terminal

_LOG_WIDTH = 100
_NAME_WIDTH = 13
_STYLES = {"ok": "green", "warning": "yellow", "failed": "bold red", "skipped": "dim"}


def write_checks(checks: Iterable[Check], out: TextIO, name_width: int = _NAME_WIDTH) -> None:
    console = Console(file=out, width=None if out.isatty() else _LOG_WIDTH, highlight=False)
    for check in checks:
        line = Table.grid(padding=(0, 2))
        line.add_column(width=name_width)
        line.add_column(width=max(map(len, _STYLES)))
        line.add_column(overflow="fold")
        text = f"{check.summary}. {check.remedy}" if check.remedy else check.summary
        line.add_row(
            check.name, Text(check.status, _STYLES[check.status]), Text(for_terminal(text))
        )
        with console.capture() as captured:
            console.print(line)
        out.write("".join(f"{it.rstrip()}\n" for it in captured.get().splitlines()))
        out.flush()
