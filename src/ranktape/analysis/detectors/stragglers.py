"""Detects ranks that hold the others up."""

from ranktape.analysis.analysis import Analysis
from ranktape.analysis.findings import Finding
from ranktape.analysis.kinds import FindingKind, Tone

KINDS = (
    FindingKind("straggler", "Straggler", gravity=50, tone=Tone.WARNING),
    FindingKind("light_rank", "Lightly loaded rank"),
)


def find(analysis: Analysis) -> list[Finding]:
    return analysis.stragglers.findings
