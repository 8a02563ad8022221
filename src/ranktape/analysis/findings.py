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
    lesser_gravity: int | None = None  # for a mild case of its kind; 0 makes it a note

    @property
    def gravity(self) -> int:
        return kind_named(self.kind).gravity if self.lesser_gravity is None else self.lesser_gravity

    @property
    def is_fault(self) -> bool:
        return self.gravity > 0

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
