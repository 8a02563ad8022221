"""A diff, for a terminal or a log."""

from collections.abc import Iterator
from typing import TextIO

from rich.console import RenderableType
from rich.padding import Padding
from rich.table import Table
from rich.text import Text

from ranktape.analysis.diff.result import ChangeRow, Diff
from ranktape.analysis.kinds import kind_named
from ranktape.model.breakdown.time_by_name import noun, readable
from ranktape.render.blocks import heading, milliseconds, new_table, plain, write_blocks
from ranktape.render.verdict_text import style_of
from ranktape.util.wording import as_runs, counted

_STYLES = {"slower": "bold red", "faster": "bold green"}


def write_diff(diff: Diff, out: TextIO) -> None:
    write_blocks(lambda _: _blocks(diff), out)


def _blocks(diff: Diff) -> Iterator[RenderableType]:
    yield plain(diff["summary"], _STYLES.get(diff["state"], "bold"))
    yield Text()
    for letter, side in (("A", diff["before"]), ("B", diff["after"])):
        size = f"{counted(side['ranks'], 'rank')}, {counted(side['steps']['timed'], 'step')}"
        yield plain(f"{letter}: {side['input']} ({size})")
        for finding in side["findings"]:
            line = f"{kind_named(finding['kind']).title}: {finding['summary']}"
            yield Padding(plain(line, style_of(finding["kind"])), (0, 0, 0, 3))

    yield heading("Phases", "mean ms per step; * is more than noise")
    table = _table("phase", "ranks")
    _add(table, diff["step"], "step", "all")
    for phase in diff["phases"]:
        _add(table, phase, phase["name"], as_runs(phase["ranks"]) if phase["ranks"] else "all")
    yield table
    if diff["collectives"]:
        yield heading("Collectives", "their transfers, overlapped or not")
        table = _table("collective")
        for collective in diff["collectives"]:
            _add(table, collective, collective["name"])
        yield table
    if diff["names"] and diff["state"] != "same":
        yield heading("Modules, operators and kernels", "on the ranks that changed most")
        table = _table("kind", "name", "calls")
        for row in diff["names"]:
            calls = dict.fromkeys(
                f"{count:,.0f}" for count in (row["calls_before"], row["calls_after"])
            )
            _add(
                table,
                row,
                noun(row["kind"]),
                readable((row["kind"], row["name"])),
                " → ".join(calls),
            )
        yield table


def _table(*text: str) -> Table:
    return new_table("A", "B", "change", "noise", text=text)


def _add(table: Table, row: ChangeRow, *names: str) -> None:
    change = ("+" if row["change_ms"] > 0 else "") + milliseconds(row["change_ms"])
    table.add_row(
        *map(plain, names),
        milliseconds(row["before_ms"]),
        milliseconds(row["after_ms"]),
        Text(f"* {change}", "bold") if row["is_clear"] else Text(change),
        milliseconds(row["noise_ms"]),
    )
