"""The ledger of the wall time, in words for the terminal and the page."""

from collections.abc import Iterator

from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from ranktape.analysis.digest import LedgerLine, ledger_lines
from ranktape.analysis.report import Goodput
from ranktape.render.blocks import plain
from ranktape.util.wording import duration, named_ranks

TITLES = {
    "productive": "productive steps",
    "startup": "start-up",
    "compile": "compiling",
    "data": "waiting for data",
    "straggler": "waiting for stragglers",
    "checkpoint": "checkpoints",
    "evaluation": "evaluation",
    "hang": "hanging",
    "restart": "restarts",
    "lost_work": "lost work",
    "shutdown": "shutdown",
    "other": "other",
    "unknown": "outside the recorded steps",
    "rest": "smaller entries",
}
_NEARLY_ALL = 0.9  # of an entry: such a part needs no time of its own


def goodput_blocks(goodput: Goodput | None) -> Iterator[RenderableType]:
    if not goodput:
        return
    table = Table.grid(padding=(0, 2))
    for justify in ("left", "right", "right"):
        table.add_column(justify=justify, no_wrap=True)
    table.add_column(overflow="fold")
    for line in ledger_lines(goodput):
        figures = duration(line.seconds * 1e9), share_of(line)
        parts = Text("\n").join(plain(part, "dim") for part in parts_of(line))
        table.add_row(TITLES[line.kind], *figures, parts)
    yield plain(goodput_title(goodput), "bold")
    yield table
    yield Text()


def goodput_title(goodput: Goodput) -> str:
    if unknown_s := sum(line.seconds for line in ledger_lines(goodput) if line.share is None):
        known = duration((goodput["wall_s"] - unknown_s) * 1e9)
        return f"Goodput is {goodput['share']:.0%} of the {known} that the recording shows"
    return f"Goodput is {goodput['share']:.0%} of {duration(goodput['wall_s'] * 1e9)}"


def share_of(line: LedgerLine) -> str:
    return "" if line.share is None else f"{line.share:.0%}"


def parts_of(line: LedgerLine) -> Iterator[str]:
    """Such as "6.0 s on rank 1 at tokenize (train.py:31)"."""
    for part in line.parts:
        is_whole = len(line.parts) == 1 and part["seconds"] >= _NEARLY_ALL * line.seconds
        words = (
            "" if is_whole else duration(part["seconds"] * 1e9),
            part["doing"],
            f"on {named_ranks(part['ranks'])}" if part["ranks"] else "",
            f"at {part['where']}" if part["where"] else "",
        )
        yield " ".join(filter(None, words))
