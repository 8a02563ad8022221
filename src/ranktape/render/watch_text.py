"""What `watch` shows: a view that is redrawn on a terminal, and plain lines in a log."""

import math
import shlex
import statistics
import time
from collections.abc import Iterator
from itertools import pairwise
from typing import TextIO

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.text import Text

from ranktape.analysis.digest import ledger_lines
from ranktape.analysis.history.status import Status
from ranktape.analysis.report import HistoryFacts
from ranktape.render.blocks import milliseconds, new_table, plain, write_blocks
from ranktape.render.goodput_text import TITLES, goodput_title
from ranktape.render.history_text import episode_table
from ranktape.render.plain import for_terminal
from ranktape.util.wording import counted, duration, named_ranks

_LOG_EVERY_S = 30
_LATE_STEPS, _LATE_S = 3, 5  # after both, the age of the last step is shown
_LEVELS, _ASCII_LEVELS = "▁▂▃▄▅▆▇█", "_.-=+*#@"
_BAR_WIDTH, _LONGEST_SPARKLINE = 24, 100
_FEW_ROWS, _MANY_ROWS, _TALL = 4, 8, 36  # rows of a table, below and above so many lines


def open_view(name: str, out: TextIO) -> "LogView | TerminalView":
    console = Console(file=out, highlight=False)
    if out.isatty() and not console.is_dumb_terminal:
        return TerminalView(name, out, console)
    return LogView(name, out)


class LogView:
    def __init__(self, name: str, out: TextIO) -> None:
        self._name, self._out = name, out
        self._shown_at, self._awaited = -math.inf, ""

    def tell(self, message: str) -> None:
        self._out.write(_stamped(message) + "\n")
        self._out.flush()

    def wait(self, message: str) -> None:
        if message != self._awaited:
            self._awaited, self._shown_at = message, -math.inf
            self.tell(message)

    def show(self, status: Status) -> None:
        if time.monotonic() >= self._shown_at + _LOG_EVERY_S:
            self._awaited, self._shown_at = "", time.monotonic()
            self.tell(status_line(status))

    def end(self, status: Status) -> None:
        is_ascii = Console(file=self._out).options.ascii_only
        write_blocks(
            lambda width: status_blocks(self._name, status, width, _MANY_ROWS, is_ascii), self._out
        )
        self._out.flush()

    def close(self) -> None:
        pass


class TerminalView(LogView):
    """Messages scroll away above the view, and the last view stays."""

    def __init__(self, name: str, out: TextIO, console: Console) -> None:
        super().__init__(name, out)
        self._console = console
        self._live = Live(
            console=console,
            auto_refresh=False,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self._last: RenderableType | None = None

    def tell(self, message: str) -> None:
        self._console.print(Text(_stamped(message)))

    def wait(self, message: str) -> None:
        self._draw(plain(message))

    def show(self, status: Status) -> None:
        console = self._console
        rows = _MANY_ROWS if console.height >= _TALL else _FEW_ROWS
        is_ascii = console.options.ascii_only
        self._draw(Group(*status_blocks(self._name, status, console.width, rows, is_ascii)))

    def _draw(self, view: RenderableType) -> None:
        self._last = view
        self._live.start()
        self._live.update(view, refresh=True)

    def end(self, status: Status) -> None:
        self._last = None
        self._live.stop()
        super().end(status)

    def close(self) -> None:
        self._live.stop()
        if self._last:
            self._console.print(self._last)


def _stamped(message: str) -> str:
    lines = "\n".join(map(for_terminal, message.split("\n")))
    return f"{time.strftime('%b %d %H:%M:%S')}  {lines}"


def status_line(status: Status) -> str:
    """Such as "step 1,200: 61 ms a step, goodput 74%; open: straggler on rank 2"."""
    line = "no step yet"
    if history := status.history:
        line = (
            f"step {history['last_step']:,}{_age(status)}: "
            f"{duration(1e6 * history['recent_ms'])} a step, "
            f"goodput {history['goodput']['share']:.0%}"
        )
    findings = [
        own["kind"].replace("_", " ") + (f" on {named_ranks(own['ranks'])}" if own["ranks"] else "")
        for own in status.open_findings
    ]
    return line + (f"; open: {', '.join(findings)}" if findings else "")


def _age(status: Status) -> str:
    if not (history := status.history) or status.has_ended:
        return ""
    age_s = status.time_s - history["end_s"]
    is_late = age_s > max(_LATE_STEPS * history["recent_ms"] / 1e3, _LATE_S)
    return f" ({duration(1e9 * age_s)} ago)" if is_late else ""


def status_blocks(
    name: str, status: Status, width: int, rows: int, is_ascii: bool = False
) -> Iterator[RenderableType]:
    """The gravest first, since a terminal that is too low cuts off the end."""
    history = status.history
    state = "ended" if status.has_ended else "running"
    if history:
        state += f" {'after' if status.has_ended else 'at'} step {history['last_step']:,}"
    else:
        state += " with fewer than two steps"
    yield Text.assemble(plain(name, "bold"), f"  {state}{_age(status)}")
    for finding in status.open_findings:
        style = "bold red" if finding is status.stop else "bold yellow"
        title = finding["kind"].replace("_", " ").capitalize()
        yield Text.assemble(plain(title, style), "  ", plain(finding["summary"]))
    if history:
        yield from _goodput(history)
        yield from _step_time(history, width, _ASCII_LEVELS if is_ascii else _LEVELS)
        yield from _ranks(history, status, rows, "#" if is_ascii else "━")
        yield from _episodes(history, rows)
    if status.has_ended:
        yield plain(f"For the whole verdict: ranktape report {shlex.quote(name)}", "dim")


def _goodput(history: HistoryFacts) -> Iterator[RenderableType]:
    _, *lines = ledger_lines(history["goodput"])
    lost = ", ".join(f"{TITLES[line.kind]} {line.share:.0%}" for line in lines if line.share)
    yield Text.assemble("\n", (goodput_title(history["goodput"]), "bold"), (f"  {lost}", "dim"))


def _step_time(history: HistoryFacts, width: int, levels: str) -> Iterator[RenderableType]:
    """The whole job from left to right. It is drawn from zero, so that noise looks flat."""
    times = [point["mean_ms"] for point in history["curve"]]
    columns = min(width, _LONGEST_SPARKLINE, len(times))
    edges = [column * len(times) // columns for column in range(columns + 1)]
    means = [sum(times[start:end]) / (end - start) for start, end in pairwise(edges)]
    top_ms = max(means)
    recent, mean, top = (
        duration(1e6 * ms) for ms in (history["recent_ms"], history["mean_ms"], top_ms)
    )
    note = f"  {mean} on average; below, from step {history['first_step']:,} on, up to {top}"
    yield Text.assemble("\n", (f"Step time is {recent}", "bold"), (note, "dim"))
    heights = (round((len(levels) - 1) * ms / top_ms) if top_ms > 0 else 0 for ms in means)
    yield Text("".join(levels[max(height, 0)] for height in heights), "cyan")


def _ranks(history: HistoryFacts, status: Status, rows: int, bar: str) -> Iterator[RenderableType]:
    own_ms = {row["rank"]: ms for row in history["ranks"] if (ms := row["recent_own_ms"])}
    if not own_ms:
        return
    shown, note = list(own_ms), "own time in a recent step, outside collectives"
    if len(own_ms) > rows:
        shown = sorted(own_ms, key=lambda rank: -own_ms[rank])[:rows]
        median = duration(1e6 * statistics.median(own_ms.values()))
        note = f"the slowest {rows} of {len(own_ms):,} by own time; the median is {median}"
    hosts = {row["rank"]: row["host"] for row in history["ranks"]}
    late = [own for own in status.open_episodes if own["kind"] == "straggler"]
    culprits, longest_ms = {rank for own in late for rank in own["ranks"]}, max(own_ms.values())
    table = new_table("own ms", text=("rank", "host"))
    table.add_column(no_wrap=True)
    for rank in shown:
        length = round(_BAR_WIDTH * own_ms[rank] / longest_ms)
        drawn = Text(bar * length, "yellow" if rank in culprits else "cyan")
        table.add_row(str(rank), plain(hosts[rank]), milliseconds(own_ms[rank]), drawn)
    yield Text.assemble("\n", ("Ranks", "bold"), (f"  {note}", "dim"))
    yield table


def _episodes(history: HistoryFacts, rows: int) -> Iterator[RenderableType]:
    if not (episodes := history["episodes"]):
        yield Text("\nNo episode of a straggler or a slowdown.")
        return
    note = f"  the last {rows}" if len(episodes) > rows else ""
    yield Text.assemble("\n", (counted(len(episodes), "episode"), "bold"), (note, "dim"))
    yield episode_table(episodes[-rows:])
