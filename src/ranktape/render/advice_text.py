"""What to change, for the terminal."""

from collections.abc import Iterator

from rich.console import RenderableType
from rich.table import Table

from ranktape.analysis.findings import duration
from ranktape.analysis.report import Report, Row
from ranktape.render.blocks import heading, plain

_MAX_IN_FULL = 3


def advice_blocks(advice: list[Row]) -> Iterator[RenderableType]:
    if not advice:
        return
    table = Table.grid(padding=(0, 1))
    table.add_column(justify="right")
    table.add_column(overflow="fold")
    for number, row in enumerate(advice, 1):
        table.add_row(f"{number}.", plain(row["summary"], "bold"))
        for line in row["evidence"] if number <= _MAX_IN_FULL else ():
            table.add_row("", plain(line, "dim"))
        table.add_row("", plain(f"{saving(row)}: {row['change']}"))
    yield heading("Advice", "the largest saving first; savings do not add up")
    yield table


def no_advice(report: Report) -> str:
    is_damaged = any(it["severity"] == "error" for it in report["diagnostics"])
    if is_damaged or not (report["steps"] or report["gpu_time"]):
        return "Too little was recorded to give advice."
    return "Nothing in the trace calls for a change."


def saving(advice: Row) -> str:
    if advice["saving_ms"] is None:
        return "What to do"
    if advice["saving_ms_per_step"] is None:
        time = duration(advice["saving_ms"] * 1e6)
    else:
        time = f"{duration(advice['saving_ms_per_step'] * 1e6)} a step"
    return f"To save up to {time} ({advice['saving_share']:.0%})"
