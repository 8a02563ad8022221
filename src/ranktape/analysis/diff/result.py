"""The shape of a diff: what `diff --format json` prints."""

from typing import TypedDict

from ranktape.analysis.report import FindingRow, StepFacts


class ChangeRow(TypedDict):
    before_ms: float
    after_ms: float
    change_ms: float
    noise_ms: float
    is_clear: bool


class StepChange(ChangeRow):
    change_share: float


class NamedChange(ChangeRow):
    name: str


class PhaseChange(NamedChange):
    ranks: list[int] | None  # None if it changed on most


class NameChange(NamedChange):
    kind: str
    calls_before: float
    calls_after: float


class SideFacts(TypedDict):
    input: str
    ranks: int
    steps: StepFacts
    findings: list[FindingRow]  # the faults, as in the job's own report


class Diff(TypedDict):
    state: str  # `slower`, `faster`, `same` or `unknown`
    summary: str
    before: SideFacts
    after: SideFacts
    step: StepChange
    phases: list[PhaseChange]
    names: list[NameChange]
    collectives: list[NamedChange]
