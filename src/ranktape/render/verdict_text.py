"""The top of the report: the verdict, its evidence, and what is normal."""

from collections.abc import Iterator

from rich.console import RenderableType
from rich.padding import Padding
from rich.text import Text

from ranktape.analysis.report import Report
from ranktape.render.blocks import plain
from ranktape.render.damage import DAMAGE_WARNING, is_damaged

_STYLES = {"hang": "bold red", "dead_rank": "bold red", "straggler": "bold yellow"}


def _indented(text: str, style: str = "") -> Padding:
    return Padding(plain(text, style), (0, 0, 0, 2))


def verdict_blocks(report: Report) -> Iterator[RenderableType]:
    verdict = report["verdict"]
    if is_damaged(report):
        yield Text(DAMAGE_WARNING, "red")
    for finding in report["findings"] or [{"kind": verdict["state"], "evidence": [], **verdict}]:
        yield plain(finding["summary"], _STYLES.get(finding["kind"], "bold"))
        yield from map(_indented, finding["evidence"])
        if finding["advice"]:
            yield _indented(f"What to do: {finding['advice']}")
        yield Text()
    for note in report["notes"]:
        yield plain(note["summary"])
        yield from (_indented(line, "dim") for line in note["evidence"])
    if (attempts := report["job"]["attempts"]) > 1:
        others = f"--attempt picks another, from 0 to {attempts - 1}"
        yield Text(f"This is one attempt of several in the input; {others}.")
    if report["notes"] or attempts > 1:
        yield Text()
