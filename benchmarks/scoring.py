"""Scores a report's findings against what is known to be wrong with the job."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

COST_TOLERANCE = 0.2

Finding = Mapping[str, Any]


@dataclass(frozen=True)
class Label:
    ranks: tuple[int, ...] = ()  # none for a healthy job
    cause: str | None = None
    cost_ms: float = 0.0  # of a step


@dataclass(frozen=True)
class Score:
    label: Label
    found: Label  # all the stragglers' ranks, with the first one's cause and cost
    kinds: tuple[str, ...]  # of all the findings

    @property
    def is_healthy(self) -> bool:
        return not self.label.ranks

    @property
    def false_alarm(self) -> bool:
        return self.is_healthy and bool(self.kinds)

    @property
    def right_ranks(self) -> bool:
        return set(self.found.ranks) == set(self.label.ranks)

    @property
    def right_cause(self) -> bool:
        return self.found.cause == self.label.cause

    @property
    def right_cost(self) -> bool:
        return abs(self.found.cost_ms - self.label.cost_ms) <= COST_TOLERANCE * self.label.cost_ms

    @property
    def mistakes(self) -> list[str]:
        """Empty if all is right."""
        label, found = self.label, self.found
        if self.false_alarm:
            blame = f" on {_listed(found.ranks)}, {found.cause}, {found.cost_ms:.1f} ms"
            return [f"false alarm: {', '.join(self.kinds)}" + blame * bool(found.ranks)]
        if label.ranks and not found.ranks:
            return [f"no straggler, not {_listed(label.ranks)}, {label.cost_ms:.1f} ms"]
        checks = (
            (self.right_ranks, f"ranks {_listed(found.ranks)}, not {_listed(label.ranks)}"),
            (self.right_cause, f"cause {found.cause}, not {label.cause}"),
            (self.right_cost, f"cost {found.cost_ms:.1f} ms, not {label.cost_ms:.1f}"),
        )
        return [text for is_right, text in checks if not is_right]


def score(label: Label, findings: Sequence[Finding]) -> Score:
    # A job with more ranks than cores truly lacks cores, whatever else was done to it.
    findings = [it for it in findings if it["details"].get("pattern") != "shared"]
    stragglers = [it for it in findings if it["kind"] == "straggler"]
    found = Label()
    if stragglers:
        ranks = tuple(sorted({rank for it in stragglers for rank in it["ranks"]}))
        found = Label(ranks, stragglers[0]["cause"], stragglers[0]["cost_ms_per_step"] or 0.0)
    return Score(label, found, tuple(it["kind"] for it in findings))


def _listed(ranks: Sequence[int], most: int = 12) -> str:
    more = f" and {len(ranks) - most} more" * (len(ranks) > most)
    return f"[{' '.join(map(str, ranks[:most]))}{more}]"
