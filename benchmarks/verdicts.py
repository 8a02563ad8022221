"""Prints each measurement beside its peer's and its target."""

from dataclasses import dataclass

from rich.console import Console
from rich.table import Table


@dataclass(frozen=True)
class Verdict:
    measure: str
    ours: str
    peer: str
    result: str
    target: str
    met: bool


def show(title: str, peer: str, verdicts: list[Verdict]) -> int:
    """Returns an exit status."""
    table = Table(title, "ranktape", peer, "result", "target", "", box=None, pad_edge=False)
    for it in verdicts:
        table.add_row(
            it.measure, it.ours, it.peer, it.result, it.target, "ok" if it.met else "MISSED"
        )
    Console(width=130, markup=False).print(table)
    return 0 if all(verdict.met for verdict in verdicts) else 1
