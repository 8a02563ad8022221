"""Gives the episodes of a monitored job."""

from collections.abc import Iterator

from ranktape.analysis.analysis import Analysis
from ranktape.analysis.findings import Finding
from ranktape.analysis.kinds import FindingKind

KINDS: tuple[FindingKind, ...] = ()  # they are stragglers, slowdowns and slow links

_MAX_TOLD = 3  # the costliest; the report's `history` has all
_MIN_SHARE = 0.01  # of the run, for all that are over together


def find(analysis: Analysis) -> Iterator[Finding]:
    if not analysis.history:
        return
    run_ns = analysis.history_ledger.run_ns
    episodes = sorted(analysis.history.in_span(), key=lambda episode: -episode.lost_ns)
    are_costly = sum(episode.lost_ns for episode in episodes) >= _MIN_SHARE * run_ns
    for episode in episodes[:_MAX_TOLD]:
        if are_costly or not episode.is_over or analysis.span:
            yield episode.as_finding(run_ns)
