"""What the terminal's reports are made of."""

from collections.abc import Callable, Iterable, Iterator
from typing import TextIO

from rich.console import Console, RenderableType
from rich.table import Table
from rich.text import Text

from ranktape.analysis.report import Owner
from ranktape.render.plain import for_terminal

MAX_ROWS = 32
_LOG_WIDTH = 110


def write_blocks(blocks: Callable[[int], Iterable[RenderableType]], out: TextIO) -> None:
    """`blocks` is given the width."""
    console = Console(file=out, width=None if out.isatty() else _LOG_WIDTH, highlight=False)
    with console.capture() as captured:
        for block in blocks(console.width):
            console.print(block)
    # One write, so that the reports of several wrappers do not interleave.
    out.write("".join(line.rstrip(" ") + "\n" for line in captured.get().split("\n")[:-1]))


def plain(text: str | None, style: str = "") -> Text:
    """A Text is never read as markup."""
    return Text(for_terminal(text or ""), style)


def heading(title: str, note: str = "") -> Text:
    return Text.assemble("\n", (title, "bold"), (f"  {for_terminal(note)}" if note else "", "dim"))


def new_table(*numbers: str, text: tuple[str, ...]) -> Table:
    table = Table(box=None, header_style="dim", pad_edge=False)
    for header in text:
        table.add_column(header, overflow="fold")
    for header in numbers:
        table.add_column(header, justify="right", no_wrap=True, min_width=len(header))
    return table


def rows_left_out(count: int) -> Iterator[Text]:
    if count > MAX_ROWS:
        yield Text(f"and {count - MAX_ROWS} more; --format json has all", "dim")


def who(rank: Owner) -> str:
    return f"pid {rank['pid']}" if rank["rank"] is None else str(rank["rank"])


def milliseconds(value: float | None) -> str:
    return "-" if value is None else f"{value:,.{2 if abs(value) < 10 else 1}f}"
