"""Sends each table of `stats` or `analyze` to the console, a file or a command."""

import itertools
import shlex
import subprocess
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TextIO

from ranktape.app.messages import say
from ranktape.compat.nsys.answers import Scope, answer
from ranktape.compat.nsys.catalog import Request
from ranktape.compat.nsys.tables.lines import lines_of
from ranktape.compat.nsys.tables.style import SUFFIXES, Style
from ranktape.render.files import replacing
from ranktape.store.run import Run
from ranktape.util.errors import RanktapeError
from ranktape.util.progress import Progress


@dataclass(frozen=True)
class Order:
    """One table to make."""

    request: Request
    style: Style
    output: str = "-"


@dataclass
class Printer:
    console: TextIO
    quiet: bool = False
    overwrite: bool = False
    stem: Path = Path()  # what an output of `.` stands for
    filters: Sequence[str] = ()  # nsys puts them in the names of files
    status: int = 0
    _has_printed: bool = False
    _pending_note: str = ""  # said once the progress bar is gone

    def prepare(
        self, run: Run, order: Order, scope: Scope, progress: Progress
    ) -> Iterator[str] | None:
        request, file = order.request, self._file_of(order)
        if request.kind is None or (file and file.exists() and not self.overwrite):
            return None
        progress.begin(f"Working out {request.kind.name}", 0)
        found = answer(run, request, scope)
        self._pending_note = f"{request.kind.name}: {found.note}." if found and found.note else ""
        on_terminal = order.output == "-" and self.console.isatty()
        return lines_of(run, found, order.style, _title(request), on_terminal) if found else None

    def deliver(self, order: Order, lines: Iterator[str] | None) -> None:
        request, kind, file = order.request, order.request.kind, self._file_of(order)
        if self._pending_note:
            self._note(self._pending_note)
            self._pending_note = ""
        if kind is None:
            say(f"SKIPPED {request.typed}: ranktape does not have this report of nsys's.")
            if file and not file.exists():
                _write_file(file, iter(()))
        elif file and file.exists() and not self.overwrite:
            say(f"SKIPPED {request.typed}: {file} exists. Use --force-overwrite true.")
        elif lines is None:
            needs = kind.needs.format(**request.numbers)
            needs += f" where {' and '.join(self.filters)}" if self.filters else ""
            self._note(
                f"{kind.name}: no {needs}." if kind.advice else f"SKIPPED {kind.name}: no {needs}."
            )
            if file:
                _write_file(file, iter(()))  # as nsys does, so that no earlier table stays there
        elif file:
            _write_file(file, lines)
            self._note(f"wrote {file}")
        elif order.output.startswith("@"):
            self.console.flush()
            self.status = _pipe(order.output[1:], lines) or self.status
        else:
            self._print(order, lines)

    def _print(self, order: Order, lines: Iterator[str]) -> None:
        request = order.request
        self.console.write("\n" if self._has_printed or order.style.is_aligned else "")
        if order.style.is_aligned and request.kind:
            self.console.write(f" ** {_title(request)}:\n\n")
            if advice := request.kind.advice.format(**request.numbers):
                self.console.write(textwrap.indent(textwrap.fill(advice, 90), " ") + "\n\n")
        # Many at a time, since containers often set PYTHONUNBUFFERED.
        self.console.writelines(iter(lambda: "".join(itertools.islice(lines, 1000)), ""))
        self.console.flush()
        self._has_printed = True

    def _note(self, message: str) -> None:
        if not self.quiet:
            say(message)

    def _file_of(self, order: Order) -> Path | None:
        if order.output == "-" or order.output.startswith("@"):
            return None
        base = Path(order.output)
        if order.output == ".":
            base = self.stem
        elif order.output.endswith("/"):
            base /= self.stem.name
        report, *arguments = order.request.typed.split(":")
        name = "_".join([report, *self.filters, *arguments]).replace("/", "-")
        return base.parent / f"{base.name}_{name}.{SUFFIXES[order.style.name]}"


def _title(request: Request) -> str:
    assert request.kind is not None
    return f"{request.kind.title} ({':'.join([request.kind.name, *sorted(request.flags)])})"


def _write_file(path: Path, lines: Iterator[str]) -> None:
    with replacing(path) as draft, draft.open("w", encoding="utf-8", newline="") as out:
        out.writelines(lines)


def _pipe(command: str, lines: Iterator[str]) -> int:
    """As in nsys, no shell reads the command."""
    try:
        process = subprocess.Popen(
            shlex.split(command) or [""], stdin=subprocess.PIPE, encoding="utf-8"
        )
    except (OSError, ValueError) as error:
        cause = getattr(error, "strerror", error)
        raise RanktapeError(f"cannot run {command!r}: {cause}. Check what follows the @.") from None
    assert process.stdin is not None
    try:
        with process.stdin:
            process.stdin.writelines(lines)
    except BrokenPipeError:  # as with @head
        pass
    if status := process.wait():
        say(f"{command} ended with status {status}.")
    return int(status != 0)
