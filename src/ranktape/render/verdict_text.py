"""The top of the report: the verdict, its evidence, and what is normal."""

from collections.abc import Iterator

from rich.console import RenderableType
from rich.padding import Padding
from rich.text import Text

from ranktape.analysis.digest import conclusions, is_damaged, other_notes, was_watched
from ranktape.analysis.kinds import Tone, kind_named
from ranktape.analysis.report import FindingRow, Report
from ranktape.render.blocks import plain
from ranktape.render.goodput_text import goodput_blocks
from ranktape.render.history_text import history_blocks

DAMAGE_WARNING = "Some of the input is damaged, so this may be wrong. See Diagnostics."
_MAX_IN_FULL = 2  # findings with their evidence, in the brief report
_FEW_EPISODES, _MAX_EPISODES = 6, 100
_STYLES = {Tone.ERROR: "bold red", Tone.WARNING: "bold yellow"}


def style_of(kind: str) -> str:
    return _STYLES.get(kind_named(kind).tone, "bold")


def _indented(text: str, style: str = "") -> Padding:
    return Padding(plain(text, style), (0, 0, 0, 2))


def finding_blocks(finding: FindingRow, with_evidence: bool = True) -> Iterator[RenderableType]:
    yield plain(finding["summary"], style_of(finding["kind"]))
    yield from map(_indented, finding["evidence"] if with_evidence else ())
    if finding["advice"]:
        yield _indented(f"What to do: {finding['advice']}")
    yield Text()


def verdict_blocks(report: Report, is_full: bool) -> Iterator[RenderableType]:
    if not report["job"]:
        return
    if is_damaged(report):
        yield Text(DAMAGE_WARNING, "red")
    for place, finding in enumerate(conclusions(report)):
        yield from finding_blocks(finding, is_full or place < _MAX_IN_FULL)
    # A capture's ledger has little but its steps, which the headline covers.
    if is_full or any(map(was_watched, report["ranks"])):
        yield from goodput_blocks(report["goodput"])
    yield from history_blocks(report["history"], _MAX_EPISODES if is_full else _FEW_EPISODES)
    for note in (notes := other_notes(report)):
        yield plain(note["summary"])
        yield from (_indented(line, "dim") for line in note["evidence"])
    attempts = report["job"]["attempts"] if report["job"] else 1
    if attempts > 1:
        others = f"--attempt picks another, from 0 to {attempts - 1}"
        yield Text(f"This is one attempt of several in the input; {others}.")
    if notes or attempts > 1:
        yield Text()
