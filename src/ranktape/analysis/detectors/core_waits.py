"""Notes a wait for cores that is no fault of the job's ranks: on a busy node, or of a lone rank."""

from collections.abc import Iterator

from ranktape.analysis.analysis import Analysis
from ranktape.analysis.findings import Finding
from ranktape.analysis.kinds import FindingKind, Tone
from ranktape.analysis.stragglers.shared_wait import costs_ns, describe_shared, do_all_wait

KINDS = (FindingKind("cpu_wait", "Waiting for a core", tone=Tone.WARNING, ends_verdict=True),)


def find(analysis: Analysis) -> Iterator[Finding]:
    waits = analysis.core_waits
    if waits and not analysis.stragglers.faults and do_all_wait(waits):
        cost_ns = float(costs_ns(waits).mean())
        yield describe_shared(waits, analysis.breakdown, analysis.run_ns, cost_ns, is_fault=False)
