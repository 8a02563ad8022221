"""The outcome of one check."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from ranktape.diagnostics import Diagnostic

Status = Literal["ok", "warning", "failed", "skipped"]


@dataclass(frozen=True)
class Check:
    name: str
    status: Status
    summary: str
    remedy: str = ""
    code: str | None = None  # the diagnostic that a run would get
    figures: dict[str, object] = field(default_factory=dict)


def explained(name: str, status: Status, note: Diagnostic) -> Check:
    return Check(name, status, note.message, note.explanation.remedy, note.code)


@dataclass(frozen=True)
class Outcome:
    """What a check found, before it is given its name."""

    passed: bool | None  # None if it does not apply here
    summary: str
    figures: dict[str, object] = field(default_factory=dict)


def judged(summary: str, conditions: Mapping[str, object], **figures: object) -> Outcome:
    """Passes if all the conditions are true, and otherwise names those that are not."""
    wrong = [name for name, holds in conditions.items() if not holds]
    return Outcome(
        not wrong, f"Wrong: {', '.join(wrong)}. {summary}" if wrong else summary, figures
    )


def is_near(value: float | None, expected: float, tolerance: float) -> bool:
    return value is not None and abs(value - expected) <= tolerance
