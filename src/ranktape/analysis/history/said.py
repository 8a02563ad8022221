"""Reads back what the live verdict has said."""

import contextlib
import json
from dataclasses import dataclass
from pathlib import Path

from ranktape.analysis.history.episode import Episode
from ranktape.runformat.history import FINDINGS_FILE

_LONGEST_LINE = 1 << 20


@dataclass(frozen=True)
class Said:
    """One line of the findings' file."""

    id: str
    event: str  # `start` or `end`
    kind: str
    ranks: frozenset[int]
    start_ns: float
    where: str | None
    kept: str | None
    shortage: str | None  # its advice, if its cause is `cpu`

    def is_about(self, episode: Episode) -> bool:
        """Not by its id: a reader that came later, or saw other ranks, may draw other bounds."""
        is_then = episode.start_ns - 5e9 <= self.start_ns <= episode.end_ns
        return is_then and self.kind == episode.kind and not self.ranks.isdisjoint(episode.ranks)


def read_said(run: Path) -> list[Said]:
    """Lines that are cut short or were edited are passed over."""
    said = []
    with contextlib.suppress(OSError), (run / FINDINGS_FILE).open("rb") as file:
        while text := file.readline(_LONGEST_LINE):
            with contextlib.suppress(ValueError, LookupError, TypeError, RecursionError):
                line = json.loads(text)
                names = {key: str(line[key]) for key in ("id", "event", "kind")}
                places = {key: line[key] and str(line[key]) for key in ("where", "kept")}
                places["shortage"] = str(line["advice"]) if line.get("cause") == "cpu" else None
                ranks, start_ns = frozenset(line["ranks"]), 1e9 * line["start_s"]
                said.append(Said(ranks=ranks, start_ns=start_ns, **names, **places))
    return said
