"""Joins what a history shows with what the last events do."""

import numpy as np

from ranktape.analysis.findings import Finding
from ranktape.analysis.goodput.ledger import Ledger
from ranktape.analysis.goodput.thresholds import MIN_BADPUT
from ranktape.analysis.goodput.wording import cost_of
from ranktape.analysis.history.history import History
from ranktape.analysis.kinds import BADPUT, BALANCED, SINGLE, UNKNOWN
from ranktape.analysis.verdict import Verdict
from ranktape.store.history import IS_ONE_CALL
from ranktape.util.wording import counted, duration


def said_once(findings: list[Finding], is_mostly_history: bool, has_span: bool) -> list[Finding]:
    """Events tell more of an episode, but a share of the run only if they are of all of it."""
    episodes = [own for own in findings if own.details.get("pattern") == "episode"]
    others = [own for own in findings if own.details.get("pattern") != "episode"]
    if has_span:
        return episodes
    if not is_mostly_history:
        return others + [own for own in episodes if not _has_its_like(own, others)]
    others = [own for own in others if not _has_its_like(own, episodes)]
    for finding in others:
        if "share_of_run" in finding.details:
            finding.summary = finding.summary.replace(" of the run", " of the run's last steps")
    return episodes + others


def _has_its_like(finding: Finding, others: list[Finding]) -> bool:
    return any(
        (finding.kind == other.kind or (finding.cause == other.cause == "cpu" and other.is_fault))
        and not {*finding.ranks}.isdisjoint(other.ranks)
        for other in others
    )


def verdict_on_history(history: History, ledger: Ledger) -> Verdict:
    """For a span, or a job whose events hold no steps, that has no finding."""
    totals = history.totals
    mean = duration(totals.length_ns / totals.steps)
    episodes = history.in_span()
    cost = duration(sum(episode.lost_ns for episode in episodes))
    found = f"{counted(len(episodes), 'episode')}, of {cost} in all" if episodes else "no episode"
    subject, steps = "The span" if history.span else "The job", counted(totals.steps, "step")
    summary = f"{subject} has {steps}, of {mean} on average, and {found}."
    entries = ledger.avoidable()
    is_large = sum(entry.time_ns for entry in entries) >= MIN_BADPUT * ledger.run_ns
    if entries and (is_large or episodes):
        return Verdict(BADPUT.name, f"{cost_of(entries[0], ledger.run_ns)} {summary}")
    if len(totals.recent.ranks) == 1:
        return Verdict(SINGLE.name, summary)
    records = totals.recent.records
    are_compared = history.attempts[-1].is_complete and records["calls"].any()
    if (records["flags"] & IS_ONE_CALL).any():  # ranks that wait by spinning all seem at work
        are_compared = are_compared and np.median(totals.recent.collective_ns.max(axis=0)) > 0
    return Verdict(BALANCED.name if are_compared else UNKNOWN.name, summary)
