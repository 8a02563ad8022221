"""The outcome of one check."""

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
