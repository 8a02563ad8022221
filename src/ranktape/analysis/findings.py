"""What a detector concludes."""

from dataclasses import dataclass, field
from typing import Any

from ranktape.analysis.kinds import kind_named
from ranktape.analysis.report import FindingRow


@dataclass
class Finding:
    """A fault, or a note on something normal that might be taken for one."""

    kind: str  # the name of a `FindingKind`
    ranks: list[int]  # the culprits, not those who waited for them
    summary: str
    advice: str = ""
    cause: str = "other"
    cost_ms_per_step: float | None = None
    evidence: list[str] = field(default_factory=list)  # sentences, for people
    details: dict[str, Any] = field(default_factory=dict)  # the same, for programs
    where: str | None = None  # the user's function, file and line

    @property
    def is_fault(self) -> bool:
        return kind_named(self.kind).is_fault

    def as_row(self) -> FindingRow:
        return FindingRow(
            kind=self.kind,
            ranks=self.ranks,
            summary=self.summary,
            advice=self.advice,
            cause=self.cause,
            cost_ms_per_step=self.cost_ms_per_step,
            evidence=self.evidence,
            details=self.details,
            where=self.where,
        )
