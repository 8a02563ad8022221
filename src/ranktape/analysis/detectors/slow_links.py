"""Detects a host or a link whose transfers are slow."""

from ranktape.analysis.analysis import Analysis
from ranktape.analysis.findings import Finding
from ranktape.analysis.kinds import FindingKind, Tone

KINDS = (FindingKind("slow_link", "Slow link", gravity=45, tone=Tone.WARNING),)


def find(analysis: Analysis) -> list[Finding]:
    return [analysis.slow_link] if analysis.slow_link else []
