"""What an analysis concludes, and the words that all of them share."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

from ranktape.jobs.overview import as_runs, listed

FAULTS = ("dead_rank", "hang", "straggler")  # the gravest first. Any other kind is a note.


@dataclass
class Finding:
    """A fault, or a note on something normal that might be taken for one."""

    kind: str
    ranks: list[int]  # the culprits, not those who waited for them
    summary: str
    advice: str = ""
    cause: str = "other"
    cost_ms_per_step: float | None = None
    evidence: list[str] = field(default_factory=list)  # sentences, for people
    details: dict[str, Any] = field(default_factory=dict)  # the same, for programs

    @property
    def is_fault(self) -> bool:
        return self.kind in FAULTS


def named_ranks(ranks: Collection[int]) -> str:
    """ "rank 2", or "ranks 0-3, 7"."""
    return f"rank{'s' if len(ranks) != 1 else ''} {as_runs(ranks)}"


def named_places(nodes: Collection[str | None], pods: Collection[str | None] = ()) -> str:
    """ "node n1", "nodes n1, n2", or "pod train-2 on n1"."""
    machines = sorted({node for node in nodes if node})
    names = sorted({pod.rpartition("/")[2] for pod in pods if pod})
    if names:
        return f"pod{'s' if len(names) > 1 else ''} {listed(names)} on {listed(machines)}"
    return f"node{'s' if len(machines) > 1 else ''} {listed(machines)}" if machines else ""


def capitalised(text: str) -> str:
    return text[:1].upper() + text[1:]


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "es" if noun.endswith("s") else "s")


def duration(ns: float) -> str:
    """With two or three digits, in the unit that suits it."""
    for unit, size in (("s", 1e9), ("ms", 1e6)):
        if abs(ns) >= size:
            return f"{ns / size:,.{1 if abs(ns) < 9.95 * size else 0}f} {unit}"
    return f"{ns / 1e3:.0f} µs"
