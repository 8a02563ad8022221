"""Detects memory that ran out, and memory that grows."""

from collections.abc import Iterator

from ranktape.analysis.analysis import Analysis
from ranktape.analysis.findings import Finding
from ranktape.analysis.kinds import FindingKind, OpensAt, Tone
from ranktape.analysis.memory.growth import growth_findings
from ranktape.analysis.memory.held import with_holders

KINDS = (
    FindingKind(
        "out_of_memory", "Out of memory", gravity=95, tone=Tone.ERROR, opens_at=OpensAt.STOP
    ),
    FindingKind("memory_growth", "Memory grows", gravity=60, tone=Tone.WARNING),
)


def find(analysis: Analysis) -> Iterator[Finding]:
    """`out_of_memory` is among the failures."""
    ran_out = any(failure.details.get("is_fatal") for failure in analysis.failures)
    for finding in growth_findings(analysis.growths, ran_out):
        yield with_holders(analysis.holders, finding)
